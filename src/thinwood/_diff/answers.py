"""Two models' answers, brought to the same task and the same order of classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._diff.sides import Asked, Side
from thinwood._metrics.task import Decision, Task
from thinwood._tables.cells import positions_among
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import as_numbers, check_classes
from thinwood._utils.errors import InputError, listing

_MOST_NUMBERED_CLASSES = 30
_NEARLY_ONE, _NEAR_A_TIE = 0.02, 1e-3  # for probabilities in fixed point
_ROUNDING, _OF_THE_SPREAD = 1e-5, 1e-3  # by which sums in float32 differ, and at most


class Answers(NamedTuple):
    task: Task  # which has probabilities only if both models give them
    predicted: Array  # (2, rows): the codes of classes, or values
    shares: Floats | None  # (2, rows, classes)
    is_rounding: bool  # whether the values or the shares differ by no more than that

    def under(self, decision: Decision, sides: Sequence[Side]) -> "Answers":
        """Return the answers at any threshold. Rounding that changes no decision is dropped.

        An export that was written with a threshold keeps it, since that is what will be deployed.
        """
        _, predicted, shares, is_rounding = self
        if decision.threshold is not None:
            if shares is None:
                raise InputError("A threshold needs probabilities from both models. Leave it out.")
            chosen = np.take_along_axis(shares, predicted[..., None], axis=2)[..., 0]
            has_rule = (chosen < shares.max(axis=2) - _NEAR_A_TIE).any(axis=1)
            keeps_rule = has_rule & [side.is_export for side in sides]
            predicted = np.where(keeps_rule[:, None], predicted, decision(shares))
        if is_rounding := is_rounding and (shares is None or np.array_equal(*predicted)):
            predicted, shares = predicted[[0, 0]], None if shares is None else shares[[0, 0]]
        return Answers(replace(self.task, decision=decision), predicted, shares, is_rounding)


def matched(sides: Sequence[Side], asked: Sequence[Asked], y: Array | None) -> Answers:
    """Return the answers side by side, or raise if the models do different jobs."""
    pairs = list(zip(sides, asked, strict=True))
    for side, one in pairs:
        _require_whole(side, one)
    classes = _classes(pairs, y)
    if classes is None:
        values = np.array(
            [as_numbers(np.asarray(one.predicted), side.subject) for side, one in pairs]
        )
        sizes = np.abs(values[0])
        most = np.minimum(_ROUNDING * (sizes + np.median(sizes)), _OF_THE_SPREAD * values[0].std())
        is_rounding = bool((np.abs(values[1] - values[0]) <= most).all())
        told = next((side for side in sides if side.task), None)
        task = told.task if told and told.task and told.task.is_ranker else Task("regression")
        return Answers(task, values, None, is_rounding)
    check_classes(len(classes))
    by_class = [_in_order(side, one, classes) for side, one in pairs]
    codes = np.array(
        [
            codes_of(one.predicted, classes, side.subject)
            if one.predicted is not None
            else outputs.argmax(axis=1)
            for (side, one), outputs in zip(pairs, by_class, strict=True)
        ]
    )
    if not all(map(_are_probabilities, by_class)):
        return Answers(Task.of(classes, has_probabilities=False), codes, None, False)
    shares = np.array(by_class)
    is_rounding = bool(np.abs(shares[1] - shares[0]).max() <= _ROUNDING)
    return Answers(Task.of(classes), codes, shares, is_rounding)


def codes_of(labels: Array, classes: Array, subject: str) -> Ints:
    """Return each label's place among the classes. 1, 1.0 and "1" are one class."""
    inverse, distinct = pd.factorize(labels)
    places = positions_among(list(map(str, distinct.tolist())), classes.tolist())
    if unknown := [label for label, at in zip(distinct, places, strict=True) if at is None]:
        raise InputError(
            f"{subject} has the labels {listing(unknown)}, which are not among the classes "
            f"{listing(classes)}. Both models and any labels must use the same classes."
        )
    return np.asarray(np.array(places, np.int64)[inverse])


def _require_whole(side: Side, asked: Asked) -> None:
    by_class, predicted = asked[:2]
    if by_class is not None and not np.isfinite(by_class).all():
        row = np.isfinite(by_class).all(axis=1).argmin()
    elif predicted is not None and (is_missing := pd.isna(predicted)).any():
        row = is_missing.argmax()
    else:
        return
    raise InputError(f"{side.subject} answered with NaN on row {row:,}. Make it answer every row.")


def _listed(side: Side, asked: Asked) -> Array | None:
    return side.classes if asked.names is None else np.array(asked.names)


def _has_values(side: Side, asked: Asked) -> bool | None:
    """Return whether it predicts numbers, or None if its answers may be either."""
    if asked.predicted is None or asked.by_class is not None or side.classes is not None:
        return False
    if side.kind == "regressor" or (side.task and not side.task.has_classes):
        return True
    distinct = pd.unique(asked.predicted)
    holds = pd.api.types.infer_dtype(distinct)
    if holds not in ("integer", "floating", "mixed-integer-float"):
        return False
    return True if holds != "integer" and (distinct % 1).any() else None


def _classes(pairs: list[tuple[Side, Asked]], y: Array | None) -> Array | None:
    """Return the classes of the first model that lists any, or else those that occur."""
    has_values = [_has_values(*pair) for pair in pairs]
    if True in has_values and False in has_values:
        first, second = (pairs[has_values.index(kind)][0].role for kind in (True, False))
        raise InputError(
            f"The {first} predicts numbers, and the {second} predicts classes, so they do "
            "different tasks. A function of classes must return labels, or a column for each."
        )
    if True in has_values:
        return None
    if listed := [classes for pair in pairs if (classes := _listed(*pair)) is not None]:
        return listed[0]
    found = [one for one in (*(asked.predicted for _, asked in pairs), y) if one is not None]
    seen = np.array(
        sorted({label for one in found for label in pd.unique(one).tolist()}, key=_rank)
    )
    if widths := [asked.by_class.shape[1] for _, asked in pairs if asked.by_class is not None]:
        return seen if len(seen) == widths[0] else np.arange(widths[0])
    are_numbers = len(seen) > _MOST_NUMBERED_CLASSES or (
        seen.dtype.kind == "f" and (seen % 1).any()
    )
    if has_values == [None, None] and are_numbers:
        return None
    if len(seen) < 2:
        raise InputError(f"Both models give only the class {listing(seen)}. Pass more rows.")
    return seen


def _rank(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _in_order(side: Side, asked: Asked, classes: Array) -> Any:
    """Return its outputs in the order of these classes. Unnamed ones are in sorted order."""
    listed, outputs = _listed(side, asked), asked.by_class
    if listed is None:
        if outputs is None:
            return None
        listed = (
            np.sort(classes) if outputs.shape[1] == len(classes) else np.arange(outputs.shape[1])
        )
    places = positions_among(list(map(str, classes.tolist())), listed.tolist())
    if None in places or len(listed) != len(classes):
        raise InputError(
            f"The models have different classes: {listing(classes)}, and in the {side.role} "
            f"{listing(listed)}. If they mean the same, wrap one in a function that renames them."
        )
    if outputs is None or outputs.shape[1] != len(classes):
        return None
    return outputs if places == list(range(len(places))) else outputs[:, np.array(places)]


def _are_probabilities(outputs: Floats | None) -> bool:
    if outputs is None or outputs.min() < 0:
        return False
    return bool(np.abs(outputs @ np.ones(outputs.shape[1]) - 1).max() < _NEARLY_ONE)
