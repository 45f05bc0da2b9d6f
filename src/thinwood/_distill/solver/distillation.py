"""The rows on which a small model imitates a large one, and the loss by which it does.

A model has all but memorised its training rows, so they say little about its answers elsewhere.
Made-up rows say more, and with them a search can go as far as it likes without fitting noise.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from thinwood._data.synthetic import between, can_be_mixed
from thinwood._distill.solver.loss import Loss, Term
from thinwood._metrics.task import Decision
from thinwood._trees.heads import Link
from thinwood._utils.arrays import Array, Floats, Ints

_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 4_000_000
_MOST_CELLS = 40_000_000
_OWN_SCALE = 0.1  # the weight of the term that keeps probabilities true
_SCALINGS = 30  # bring the chances' sum near the count wanted, though none may pass 1


class Answered(NamedTuple):
    bins: Array  # (columns, rows)
    y_true: Floats  # (rows, outputs): a probability for every class, or a value
    weight: Floats
    source: Ints  # the row given that each one is, or was made from


class Recipe(NamedTuple):
    """How a kind of teacher is best imitated."""

    n_neighbours: int  # among which a made-up row's source finds its partner
    n_added: tuple[int, int]  # the fewest and the most made-up rows, after thinning
    temperature: float
    focus: float  # from 0 to 1: how much more the rows near the decision's threshold weigh
    ridge: float


class Given(NamedTuple):
    """The rows that one fold may learn from."""

    prepared: Any
    bins: Array
    target: Array  # class codes or values; without labels, the model's own
    weight: Floats


def joined(parts: Sequence[Answered]) -> Answered:
    bins, *rest = zip(*parts, strict=True)
    return Answered(np.hstack(bins), *map(np.concatenate, rest))


def made_up_rows(
    given: Given,
    n_made: int,
    n_neighbours: int,
    rng: np.random.Generator,
    points: Array | None = None,
) -> Iterator[tuple[Any, Floats, Ints]]:
    """Blocks of rows, with their weights and sources; none if the table's cells cannot be mixed.

    Rows of a rare class are sources more often than their share, and weigh less for it.
    """
    prepared, bins, target, weight = given
    if not can_be_mixed(prepared):
        return
    rarity: Array = np.ones(len(target))
    if target.dtype.kind != "f":
        rarity = np.bincount(target, weight)[target] ** -0.5
    n_cells = max(
        prepared.nnz // len(target) if sparse.issparse(prepared) else prepared.shape[1], 1
    )
    n_made = min(n_made, _MOST_CELLS // max(n_cells, len(bins)))
    chances = np.cumsum(weight * rarity)
    source = chances.searchsorted((np.arange(n_made) + 0.5) * chances[-1] / n_made)
    made_weight = 1 / rarity[source] / np.mean(1 / rarity[source])
    make = between(prepared, source, n_neighbours, rng, points)
    for block in np.array_split(
        np.arange(n_made), 1 + n_made // min(_BLOCK_ROWS, _BLOCK_CELLS // n_cells + 1)
    ):
        yield make(block), made_weight[block], source[block]


def as_targets(link: Link, y_true: Floats) -> Floats:
    """From (rows, outputs) to the layout of a `Loss`."""
    return y_true.T[int(link == "logistic") :]


def distillation_loss(
    rows: Answered,
    link: Link,
    recipe: Recipe,
    decision: Decision,
    n_kept: int,
    rng: np.random.Generator,
) -> tuple[Array, Loss]:
    """The bins of about `n_kept` of the rows, and the loss on those.

    For classes it has a second term, at a temperature about the decision's threshold (Hinton et
    al., 2015). Rows near that threshold are all kept, and the others thinned.
    """
    if link in ("identity", "exp") or rows.y_true.shape[1] == 1:
        kept = rng.permutation(len(rows.weight)) < n_kept
        term = Term(rows.y_true[kept].T, rows.weight[kept] / rows.weight[kept].mean())
        return rows.bins.compress(kept, axis=1), Loss(link, [term])
    offset = np.zeros(rows.y_true.shape[1])
    if decision.threshold is not None:
        offset[decision.thresholded] = logit(np.clip(decision.threshold, 1e-6, 1 - 1e-6))
    logits = np.log(rows.y_true + 1e-30) - offset
    top_two = np.partition(logits, -2, axis=1)[:, -2:]
    order = np.lexsort((rng.random(len(logits)), top_two[:, 1] - top_two[:, 0]))
    # Rows are kept class by class, to spare a rare one. Weighted so, they would move the boundary.
    chance = _chances(order, logits.argmax(axis=1), n_kept)
    nearness = _chances(order, np.zeros(len(order), int), n_kept)
    kept = rng.random(len(chance)) < chance
    powers = np.exp((logits - logits.max(axis=1, keepdims=True))[kept] / recipe.temperature)
    tempered = as_targets(link, powers / powers.sum(axis=1, keepdims=True))
    if link == "sigmoid":  # each class stands alone
        tempered = expit((logit(rows.y_true[kept]) - offset) / recipe.temperature).T
    weight = (rows.weight / chance)[kept]
    focused = weight * nearness[kept] ** recipe.focus
    offset = np.diff(offset) if link == "logistic" else offset
    terms = [
        Term(as_targets(link, rows.y_true[kept]), _OWN_SCALE * weight / weight.mean()),
        Term(tempered, focused / focused.mean(), recipe.temperature, offset[:, None]),
    ]
    return rows.bins.compress(kept, axis=1), Loss(link, terms)


def _chances(order: Ints, strata: Ints, n_kept: int) -> Floats:
    """Inverse to a row's rank within its stratum. They sum to about `n_kept`."""
    order = order[np.argsort(strata[order], kind="stable")]
    rank = np.empty(len(order))
    rank[order] = 1 + np.arange(len(order)) - strata[order].searchsorted(strata[order])
    chance = 1 / rank
    for _ in range(_SCALINGS):
        chance = np.minimum(chance * n_kept / chance.sum(), 1)
    return chance
