"""What a model computes from its ensembles' outputs: a vote, a calibration, an inverse transform.

A head takes a list of columns and gives one. It uses only NumPy's arithmetic, so an export can
trace it, and it must be safe on both sides of an `np.where`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from thinwood._utils.arrays import Floats, usual_errors

Columns = list[Any]
Head = Callable[[Columns], Columns]


@usual_errors()
def applied(head: Head, y_pred: Floats) -> Floats:
    """To (..., columns)."""
    return np.stack(head([y_pred[..., at] for at in range(y_pred.shape[-1])]), axis=-1)


def in_turn(*heads: Head | None) -> Head | None:
    given = [head for head in heads if head is not None]
    return partial(_in_turn, given) if given else None


def voted(heads: Sequence[Head | None], widths: Sequence[int], weights: Floats) -> Head:
    """The weighted mean of what each head makes of its own so many columns."""
    return partial(_voted, heads, widths, weights.tolist())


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


def _voted(
    heads: Sequence[Head | None], widths: Sequence[int], weights: list[float], columns: Columns
) -> Columns:
    votes, start = [], 0
    for head, width, weight in zip(heads, widths, weights, strict=True):
        own, start = columns[start : start + width], start + width
        votes.append(scaled(weight, own if head is None else head(own)))
    return [sum(others, first) / sum(weights) for first, *others in zip(*votes, strict=True)]
