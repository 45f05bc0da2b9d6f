"""How a model is fitted, and what it did to its rows and labels there that its trees hide."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.tree import BaseDecisionTree

from thinwood._models.editing import NO_REFIT, estimators_within
from thinwood._models.model import Model
from thinwood._models.registry import read
from thinwood._utils.arrays import Array
from thinwood._utils.errors import Finding

_LONGEST_GAP = 12  # after the last row drawn, in mean gaps


def leaky_step(model: Model) -> str | None:
    """Name any target encoder or sampler, which gave the members other rows in training."""
    for step in _steps(model):
        # The encoder is known by its name, since other libraries have one too.
        if _is_sampler(step) or "TargetEncoder" in (kind.__name__ for kind in type(step).__mro__):
            return type(step).__name__
    return None


def was_sampled_from(model: Model, labels: Array) -> bool:
    """Return whether what a sampler recorded of its input fits these rows."""
    return any(_fits_record(step, labels) for step in _steps(model) if _is_sampler(step))


def why_not_fitted_to_labels(model: Model) -> Finding | None:
    """Return why fitting the labels, on the features as they come, would give another model."""
    if model.adapter.why_imitate:
        return model.adapter.why_imitate
    if model.task.decision.threshold is not None:
        return Finding("has_threshold")
    # A booster's rounds are always weighted by imitation, so its labels are free to judge them.
    if not (model.task.objective.fits_mean or model.adapter.combiner.has_rounds):
        return Finding("other_loss", loss=model.task.objective)
    for step in _steps(model):
        if _is_sampler(step):
            return Finding("sampler", step=type(step).__name__)
        if _needs_target(step):
            return Finding("step_saw_target", step=type(step).__name__)
    for part in estimators_within(model.adapter.estimator):
        if _is_sampler(part):
            return Finding("resampled_rows")
        if vars(part).get("class_weight") not in (None, NO_REFIT):
            return Finding("class_weights")
    return None


def recorded_row_counts(estimator: Any) -> set[int]:
    """Return the numbers of training rows that any part of a model has recorded."""
    counts = set()
    for part in estimators_within(estimator):
        state = vars(part)
        recorded = [state.get(name) for name in ("_n_samples", "n_samples_fit_", "n_samples_seen_")]
        recorded += [state.get("shape_fit_", [None])[0], np.sum(state.get("class_count_", 0))]
        if isinstance(part, BaseDecisionTree) and "tree_" in state:
            recorded.append(part.tree_.n_node_samples[0])
        counts |= {int(np.max(count)) for count in recorded if count is not None}
    return counts


def _steps(model: Model) -> Iterator[Any]:
    shells = [wrapper.rebuild(None) for wrapper in model.wrappers]
    parts = estimators_within(shells)
    return (part for part in parts if not any(part is shell for shell in shells))


def _fits_record(sampler: Any, labels: Array) -> bool:
    if (drawn := getattr(sampler, "sample_indices_", None)) is not None:
        return bool(0 < len(labels) - drawn.max() <= _LONGEST_GAP * len(labels) / len(drawn) + 1)
    if getattr(sampler, "_sampling_type", None) != "over-sampling":
        return False
    from imblearn.utils import check_sampling_strategy

    try:
        to_add = check_sampling_strategy(sampler.sampling_strategy, labels, "over-sampling")
    except ValueError:  # the strategy cannot be met with these labels
        return False
    return bool(to_add == sampler.sampling_strategy_)


def _is_sampler(step: Any) -> bool:
    return hasattr(step, "fit_resample")


def _needs_target(step: Any) -> bool:
    # A search also holds an unfitted ensemble, which predicts. What holds steps has no say itself.
    is_step = hasattr(step, "transform") and not hasattr(step, "steps")
    is_step &= hasattr(step, "__sklearn_tags__")
    return is_step and bool(step.__sklearn_tags__().target_tags.required)


def fit_weighted(estimator: Any, X: Any, y: Any, weight: Any) -> None:
    """Fit with weights for the ensemble, and under metadata routing for all that ask for them."""
    *outer, ensemble = read(estimator).nested()
    if weight is None:
        estimator.fit(X, y)
    elif get_config()["enable_metadata_routing"]:
        within = set(map(id, estimators_within(ensemble.estimator)))
        for part in estimators_within(estimator):
            _answer_open_requests(part, id(part) in within)
        estimator.fit(X, y, sample_weight=weight)
    else:
        prefix = "".join(node.parts_of(node.estimator)[-1][0] for node in outer)
        estimator.fit(X, y, **{f"{prefix}sample_weight": weight})


def _answer_open_requests(part: Any, wants_weights: bool) -> None:
    """Make the part say whether it wants weights, or routing would refuse it."""
    for method in ("fit", "score"):
        if setter := getattr(part, f"set_{method}_request", None):
            requests = getattr(part._get_metadata_request(), method).requests
            if requests.get("sample_weight", False) is None:
                setter(sample_weight=wants_weights)
