"""What a forest's new trees learn: the labels, or its answers on rows that are new to it."""

from typing import Any, NamedTuple

import numpy as np

from thinwood._models.adapter import BaggedAdapter
from thinwood._pool.outputs import target_outputs
from thinwood._search.made_up import near
from thinwood._utils.arrays import Array, Bits, Floats, Ints
from thinwood._votes import bits

_MADE_UP_ROWS = 24_000
_MOST_WORTH = 10  # of the made-up rows together, as a multiple of the labelled ones
_FEWEST_VOTERS = 8


class Rows(NamedTuple):
    prepared: Any
    y_true: Floats  # (rows, outputs)
    weight: Floats
    source: Ints  # the row given that each one is, or was made from


def from_labels(
    forest: BaggedAdapter,
    prepared: Any,
    target: Array,
    weight: Floats,
    seen: bool,
    rng: np.random.Generator,
) -> list[Rows]:
    y_true, n_rows = target_outputs(target, forest.n_outputs), len(target)
    given = Rows(prepared, y_true, weight / weight.mean(), np.arange(n_rows))
    if seen:
        return [given]
    # A few new rows could not teach what the forest learnt from many, so it counts for as many.
    worth = np.clip((forest.n_training_rows or 0) / n_rows, 1, _MOST_WORTH)
    made = _made_up(forest, prepared, target, weight, rng)
    return [given, made._replace(weight=made.weight * worth * n_rows / len(made.weight))]


def from_model(
    forest: BaggedAdapter,
    prepared: Any,
    target: Array,
    weight: Floats,
    seen: bool,
    out_of_bag: Bits | None,
    rng: np.random.Generator,
) -> list[Rows]:
    """On its training rows the forest repeats the labels, so there only out-of-bag trees answer."""
    made, n_rows = _made_up(forest, prepared, target, weight, rng), len(target)
    if seen and out_of_bag is None:
        return [made]
    weight = weight / weight.mean()
    if out_of_bag is not None:
        weight = weight * (bits.count_by_row(out_of_bag, n_rows) >= _FEWEST_VOTERS)
    return [Rows(prepared, answers(forest, prepared, out_of_bag), weight, np.arange(n_rows)), made]


def answers(forest: BaggedAdapter, prepared: Any, voters: Bits | None = None) -> Floats:
    n_rows = prepared.shape[0]
    sums, counts = np.zeros((n_rows, forest.n_outputs)), np.zeros(n_rows)
    for member in range(len(forest.members)):
        votes = np.ones(n_rows, bool) if voters is None else bits.unpack(voters[member], n_rows)
        sums += votes[:, None] * forest.member_output(member, prepared)
        counts += votes
    return np.asarray(sums / np.maximum(counts, 1)[:, None])


def _made_up(
    forest: BaggedAdapter, prepared: Any, target: Array, weight: Floats, rng: np.random.Generator
) -> Rows:
    """Rows of a rare class are sources more often than their share, and weigh less for it."""
    rarity: Array = np.ones(len(target))
    if forest.classes is not None:
        rarity = np.bincount(target, weight)[target] ** -0.5
    chances = np.cumsum(weight * rarity)
    source = chances.searchsorted((np.arange(_MADE_UP_ROWS) + 0.5) * chances[-1] / _MADE_UP_ROWS)
    rows, weight = near(prepared, source, rng), 1 / rarity[source]
    return Rows(rows, answers(forest, rows), weight / weight.mean(), source)
