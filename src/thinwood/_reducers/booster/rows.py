"""The rows on which a booster is imitated: those given, and more made from them.

A booster has all but memorised its training rows, so they say little about its answers elsewhere.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._models.booster import Booster
from thinwood._search.made_up import can_be_mixed, mixed
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.rows import take_rows

_BLOCK_CELLS = 4_000_000  # of leaves or features at a time
_BATCHES = 12  # each has its own idea of which rows are alike
_TREES_A_BATCH = 20
_EARLY_ROUNDS = 30  # later trees follow the noise


def narrow_leaves(booster: Booster, prepared: Any) -> Array:
    """`Booster.leaves`, in the narrowest type and without ever holding it all in a wider one."""
    narrow = np.min_scalar_type(max(len(tree.left) for tree in booster.trees))
    if not can_be_mixed(prepared):
        return booster.leaves(prepared).astype(narrow)
    rows = np.arange(prepared.shape[0])
    blocks = np.array_split(rows, 1 + len(rows) * len(booster.trees) // _BLOCK_CELLS)
    return np.hstack([booster.leaves(take_rows(prepared, at)).astype(narrow) for at in blocks])


def made_leaves(
    booster: Booster, prepared: Any, leaves: Array, weight: Floats, n_made: int, seed: int
) -> Array:
    """The leaves of made rows, each of which mixes the cells of two rows that are alike."""
    rng = np.random.default_rng(seed)
    early = np.flatnonzero([tree.round < _EARLY_ROUNDS for tree in booster.trees])
    pairs = [
        _parents(leaves[rng.choice(early, _TREES_A_BATCH)], weight, len(batch), rng)
        for batch in np.array_split(np.arange(n_made), _BATCHES)
    ]
    parents = rng.permutation(np.concatenate(pairs))
    n_cells = prepared.nnz / len(weight) if sparse.issparse(prepared) else prepared.shape[1]
    blocks = np.array_split(parents, 1 + int(n_made * n_cells) // _BLOCK_CELLS)
    take = partial(take_rows, prepared)
    made = (mixed(take(two[:, 0]), take(two[:, 1]), rng) for two in blocks)
    return np.hstack([narrow_leaves(booster, rows) for rows in made])


def _parents(leaves: Array, weight: Floats, n_pairs: int, rng: np.random.Generator) -> Ints:
    """(pairs, 2): rows drawn by weight, each with its neighbour when sorted by these leaves."""
    order = np.lexsort((rng.random(len(weight)), *leaves))
    order = order[weight[order] > 0]
    first = rng.choice(len(order), n_pairs, p=weight[order] / weight.sum())
    second = np.clip(first + rng.choice([-1, 1], n_pairs), 0, len(order) - 1)
    return np.column_stack([order[first], order[second]])
