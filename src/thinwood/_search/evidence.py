"""What the rows can show: the most honest resampling that is proved or declared to be valid."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from thinwood._data.model_dataset import ModelDataset
from thinwood._leakage.overlap import JUST_FITTED
from thinwood._models.registry import parse
from thinwood._search.out_of_bag import OutOfBag, from_training_rows
from thinwood._search.reducer import Reducer
from thinwood._search.resampling import CrossFitted, Fallback, Resampling, Training
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.errors import reason
from thinwood._utils.rows import check_table, take_rows
from thinwood._utils.splits import Split, hold_out

_FEWEST_ROWS_TO_SPLIT = 4
_SET_ASIDE = "Pass rows that were set aside before any resampling or windowing"
_DECLARE = "Set rows to 'unseen' if the model never saw them. Or pass unseen rows"
_LATER = 1 / 3  # of rows in time order: these score a copy of the model that the others fitted


class Refitted(Resampling):
    """A copy of the model is fitted on the earlier rows, made smaller, and scored on the later."""

    name = "refitted"

    def __init__(self, data: ModelDataset) -> None:
        sample, classes = data.sample, data.sample.outputs.classes
        is_later = hold_out(sample.target, sample.groups, _LATER, data.seed, in_order=True)
        super().__init__(data, [Split(~is_later, is_later)])
        earlier, self.later = np.flatnonzero(~is_later), np.flatnonzero(is_later)
        y_true, weight = data.scored.target, sample.sample_weight
        first, second = (
            (
                take_rows(data.X, rows),
                y_true[rows] if classes is None else classes[y_true[rows]],
                None if weight is None else weight[rows],
            )
            for rows in (earlier, self.later)
        )
        ensemble = fit_again(data, first[0], earlier, sample.weight)
        settings = replace(
            data.settings,
            rows=JUST_FITTED,
            validation=second,
            sample_weight=first[2],
            groups=None,
            segments=None,
        )
        self.copy = ModelDataset(parse(data.model.wrapped(ensemble)), *first[:2], settings)


def choose_resampling(reducer: Reducer, certify: bool) -> Resampling:
    """With `certify`, the very model that is returned must be the one scored."""
    data = reducer.data
    if data.validation is not None:
        return Resampling(data)
    if np.count_nonzero(data.sample.weight) < _FEWEST_ROWS_TO_SPLIT:
        return Training(data, "there are too few rows to hold any out")
    if data.near_copies:
        return Training(data, f"many rows {data.near_copies}", Fallback.NONE, _SET_ASIDE)
    is_unsettled = certify and data.overlap.kind == "unseen" and not data.overlap.is_settled
    if data.overlap.assumed or is_unsettled:
        hides = f"{data.disguised_by} hides" if data.disguised_by else "it is not certain"
        why = f"{hides} whether these rows trained the model"
        fallback = Fallback.NONE if data.is_in_time_order else Fallback.DEFAULT
        remedy = _DECLARE
        if data.overlap.kind == "training":
            remedy = f"Set rows to 'training' if they did. {remedy}"
        return Training(data, why, fallback, remedy)
    if not data.seen:
        if certify and data.overlap.kind != "unseen":  # copies of its members gave their outputs
            return Training(data, "the rows trained the stack", Fallback.NONE)
        splits = data.cv if data.has_original and isinstance(data.cv, list) else []
        if any(_is_scattered(split.test) for split in splits) and data.is_in_time_order:
            why = "the rows are in time order, and cv puts neighbours on both sides of a split"
            return Training(data, why, Fallback.NONE, "Leave cv out. Or pass later rows")
        return CrossFitted(reducer, certify)
    found = from_training_rows(reducer, certify)
    if not data.is_in_time_order:
        return found
    why = "the rows trained the model, and each resembles those before it, as in a time series"
    # Only a model with out-of-bag votes is known to need no more than its rows to be fitted again.
    if isinstance(found, OutOfBag) and isinstance(data, ModelDataset) and not certify:
        try:
            if data.sample.is_labelled and not data.sample.is_remote:
                return Refitted(data)
        except ValueError as error:  # as when the later rows nearly copy the earlier
            why += f", and a copy that is fitted on the earlier ones fails ({reason(error)})"
    return Training(data, why, Fallback.NONE, "Pass later rows")


def _is_scattered(is_held: Bools) -> bool:
    """Whether held rows begin and end at least half as often as randomly drawn ones would."""
    return bool(np.diff(is_held).mean() > is_held.var())


def fit_again(data: ModelDataset, X: Any, rows: Ints, weight: Floats, **params: Any) -> Any:
    """A bagged ensemble like the model's, fitted on `X`, which holds these `rows` of the sample."""
    adapter, target, weight = data.model.adapter, data.sample.target[rows], weight[rows]
    model = clone(adapter.estimator).set_params(oob_score=False, random_state=data.seed, **params)
    is_weighted = np.ptp(weight) > 0 and has_fit_parameter(model, "sample_weight")
    return model.fit(
        check_table(data.model.transform(X)),
        target if adapter.task.classes is None else adapter.task.classes[target],
        **({"sample_weight": weight} if is_weighted else {}),
    )
