"""The loss that a whole regressor was trained on, through its wrappers and its members."""

from typing import Any

import numpy as np
from sklearn import ensemble

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._models import targets
from thinwood._models.registry import library_for
from thinwood._models.wrappers import unwrap
from thinwood._trees.heads import applied

_OF_ANY_MEMBERS = ensemble.VotingRegressor, ensemble.BaggingRegressor, ensemble.AdaBoostRegressor


def objective_of(model: Any) -> TrainingLoss:
    """Members that disagree on it are judged by squared error."""
    wrappers, inner = unwrap(model)
    if isinstance(inner, ensemble.StackingRegressor):
        objective = objective_of(inner.final_estimator_)
    elif isinstance(inner, _OF_ANY_MEMBERS):
        found = set(map(objective_of, inner.estimators_))
        objective = found.pop() if len(found) == 1 else SQUARED_ERROR
    else:
        objective = library_for(inner).objective(inner)
    for wrapper in wrappers:
        if wrapper.transformer is not None:
            objective = _after(wrapper.transformer, objective)
    return objective


def _after(transformer: Any, objective: TrainingLoss) -> TrainingLoss:
    """Only a quantile is still one once the target's transform is undone."""
    if objective.name != "pinball" or objective.parameter is None:
        return objective if objective == ABSOLUTE_ERROR else SQUARED_ERROR
    with np.errstate(all="ignore"):
        low, high = applied(targets.inverse_of(transformer), np.array([[0.25], [0.5]]))[:, 0]
    return objective._replace(parameter=1 - objective.parameter) if high < low else objective
