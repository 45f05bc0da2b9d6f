"""What comes after the sum of the trees: a link, and then any head.

A head is a vote, a calibration or an inverse transform. It takes a list of columns and returns
one. It uses only NumPy's arithmetic, so an export can trace it, and it must be safe on both sides
of an `np.where`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
from scipy.special import expit, softmax

from thinwood._utils.arrays import Floats, usual_errors

# "logistic" is of two classes, and "sigmoid" of each column alone. "raw" is the identity, where
# something else is still to make probabilities of the columns. The last two are for exports that
# keep only the second of two shares of a vote, or shares whose sum is no longer one.
Link = Literal[
    "identity", "logistic", "softmax", "sigmoid", "exp", "median", "raw",
    "second share", "rounded shares",
]  # fmt: skip


_TINY = 1e-30


def inverse_link(link: Link, raw_prediction: Floats) -> Floats:
    """Return the link's (..., columns). Of two classes, that is the second's probability."""
    if link in ("logistic", "sigmoid"):
        return np.asarray(expit(raw_prediction))
    if link == "softmax":
        return np.asarray(softmax(raw_prediction, axis=-1))
    return np.exp(raw_prediction) if link == "exp" else raw_prediction


def to_outputs(link: Link, raw_prediction: Floats) -> Floats:
    """Return (..., outputs): a probability for every class, or a value."""
    if link == "logistic":
        raw_prediction = np.concatenate([-raw_prediction, raw_prediction], axis=-1)
    return inverse_link(link, raw_prediction)


def weighted_medians(values: Floats, weight_sets: Floats) -> Floats:
    """Return (sets, rows, 1) medians, from (rows, members) values and (sets, members) weights."""
    order, rows = np.argsort(values, axis=1), np.arange(len(values))
    medians = np.empty((len(weight_sets), len(values), 1))
    for median, weights in zip(medians, weight_sets, strict=True):
        passed = np.cumsum(weights[order], axis=1)
        median[:, 0] = values[rows, order[rows, (passed >= passed[:, -1:] / 2).argmax(axis=1)]]
    return medians


Columns = list[Any]
Head = Callable[[Columns], Columns]


@usual_errors()
def applied(head: Head, y_pred: Floats) -> Floats:
    """Return what the head makes of (..., columns)."""
    return np.stack(head([y_pred[..., at] for at in range(y_pred.shape[-1])]), axis=-1)


def in_turn(*heads: Head | None) -> Head | None:
    present = [head for head in heads if head is not None]
    return partial(_in_turn, present) if len(present) > 1 else next(iter(present), None)


def voted(weights: Floats, heads: Sequence[Head | None], widths: Sequence[int]) -> Head:
    """Return the head that takes the weighted mean of heads, each on its width of columns."""
    return partial(_voted, heads, widths, weights.tolist())


def stacked(heads: Sequence[Head | None], widths: Sequence[int]) -> Head:
    """Return the head that gives the columns of all these heads, as a stack's final step reads."""
    return partial(_stacked, heads, widths)


def linked(link: Link, columns: Columns) -> Columns:
    """Return the outputs of a link that is inside a head."""
    if link == "softmax":
        top = reduce(np.maximum, columns)
        return normalised([np.exp(column - top) for column in columns])
    if link == "logistic":
        return with_complement(sigmoids(columns))
    return list(map(np.exp, columns)) if link == "exp" else columns


def normalised(shares: Columns) -> Columns:
    """Return probabilities that sum to 1. Where all shares are zero, the classes are level."""
    if len(shares) == 1:
        return with_complement(shares)
    total = sum(shares[1:], shares[0])
    is_zero, divisor = total <= _TINY, np.maximum(total, _TINY)
    return [np.where(is_zero, 1 / len(shares), share / divisor) for share in shares]


def scaled(factor: float, columns: Columns) -> Columns:
    return columns if factor == 1 else [factor * column for column in columns]


def difference(columns: Columns) -> Columns:
    return [columns[1] - columns[0]]


def second(columns: Columns) -> Columns:
    return columns[1:]


def sigmoids(columns: Columns) -> Columns:
    return [expit(column) for column in columns]


def with_complement(columns: Columns) -> Columns:
    return [1 - columns[0], columns[0]]


def _in_turn(heads: Sequence[Head], columns: Columns) -> Columns:
    for head in heads:
        columns = head(columns)
    return columns


def _stacked(heads: Sequence[Head | None], widths: Sequence[int], columns: Columns) -> Columns:
    given, start = [], 0
    for head, width in zip(heads, widths, strict=True):
        taken, start = columns[start : start + width], start + width
        given += taken if head is None else head(taken)
    return given


def _voted(
    heads: Sequence[Head | None], widths: Sequence[int], weights: list[float], columns: Columns
) -> Columns:
    votes, start = [], 0
    for head, width, weight in zip(heads, widths, weights, strict=True):
        taken, start = columns[start : start + width], start + width
        votes.append(scaled(weight, taken if head is None else head(taken)))
    return [sum(others, first) / sum(weights) for first, *others in zip(*votes, strict=True)]
