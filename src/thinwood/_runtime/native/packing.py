"""An ensemble laid out for the kernels."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from thinwood._runtime.native.walking import FEATURE, FIRST_KNOWN, LINKS, ROUNDINGS, ZERO_IS_MISSING
from thinwood._trees.ensemble import Nodes, TreeEnsemble
from thinwood._trees.tree import rounded_down
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError

_MOSTLY = 0.95
# Both are in bytes of a row that are compared, since float64 fills a vector twice as soon.
_SWEEPS_A_STEP = 128  # as costly as one step of a walk
_MOST_SWEPT_WHOLE = 1600  # a tree with no more nodes than this needs no walk at all
_MOST_NODES = 2**32 - 2
_MOST_SLOTS = 2**24  # so that float32 holds a category's position, and 32 bits a cell's


class Packed(NamedTuple):
    """The fields are the kernels' arguments. Node 0 is spare, as a leaf's `left` is one less."""

    slots: Ints
    nodes: Array
    trees: Ints
    busy: Array  # the splits that are swept, tree by tree
    values: Floats
    votes: Array  # by node: the one class that it votes for, or -1. May be empty
    intercept: Floats
    flags: Floats
    categories: tuple[Array, ...] | None


def pack(ensemble: TreeEnsemble) -> Packed:
    nodes, rules = ensemble.nodes, ensemble.rules
    at = np.flatnonzero(nodes.left >= 0)
    by_category = np.isin(at, list(nodes.goes_left))
    kinds = 4 * nodes.feature[at] + 2 * by_category + nodes.zero_is_missing[at]
    keys, pair_of = np.unique(kinds, return_inverse=True)
    # A split by category keeps its way for missing values among its bits.
    slot_of = 2 * pair_of + (nodes.missing_left[at] & ~by_category)
    if len(nodes.left) > _MOST_NODES or len(keys) > _MOST_SLOTS:
        raise InputError(f"The model has {len(nodes.left):,} nodes, too many to compile. Prune it.")
    keys = np.repeat(keys if len(keys) else [0], 2)  # even a leaf reads a cell
    slots = np.full((len(keys), 4), -1)
    slots[:, FEATURE], slots[:, ZERO_IS_MISSING] = keys // 4, keys & 1

    record = np.dtype([("threshold", rules.dtype), ("slot", "u4"), ("left", "u4")], align=True)
    packed = np.zeros(len(nodes.left) + 1, record)
    packed["threshold"], packed["left"][1:] = np.nan, np.arange(len(nodes.left))
    on = nodes.threshold[at]
    packed["threshold"][at + 1] = rounded_down(on) if rules.dtype is np.float32 else on
    packed["slot"][at + 1], packed["left"][at + 1] = slot_of, nodes.left[at] + 1

    link = LINKS.index("identity" if ensemble.link in ("median", "raw") else ensemble.link)
    rounding = ROUNDINGS.index(rules.rounding)
    flags = [rules.takes_missing, rules.takes_infinity, rules.marker]
    flags += [bool(nodes.zero_is_missing.any()), rounding, link, ensemble.divisor]
    categories = _categories(nodes, packed["slot"][1:], slots) if nodes.goes_left else None
    busy, depth_once_swept = _busy_splits(nodes, packed["threshold"].itemsize)
    spans = busy.searchsorted(nodes.start)
    trees = [nodes.start[:-1] + 1, nodes.column, nodes.depth, depth_once_swept]
    return Packed(
        slots,
        packed,
        np.column_stack([*trees, spans[:-1], spans[1:]]),
        (busy + 1).astype(np.uint32),
        np.vstack([np.zeros_like(nodes.value[:1]), nodes.value]),
        _votes(nodes),
        np.array(ensemble.intercept, np.float64),
        np.array(flags, np.float64),
        categories,
    )


def _busy_splits(nodes: Nodes, cell_bytes: int) -> tuple[Ints, Ints]:
    """Return the splits that are quicker swept than walked, and each tree's depth below them."""
    roots, sizes = nodes.start[:-1], np.diff(nodes.start)
    is_busy = (nodes.left >= 0) & (
        np.repeat(sizes * cell_bytes <= _MOST_SWEPT_WHOLE, sizes)
        | (nodes.share * _SWEEPS_A_STEP >= cell_bytes)
    )
    is_busy[list(nodes.goes_left)] = False
    steps = np.zeros(len(is_busy), np.int32)
    for level in nodes.levels():
        children = nodes.left[level] + np.arange(2)[:, None]
        is_busy[children] &= is_busy[level]
        steps[children] = steps[level] + ~is_busy[level]
    return np.flatnonzero(is_busy), np.maximum.reduceat(steps, roots)


def _votes(nodes: Nodes) -> Array:
    is_pure = (nodes.value == 1).any(axis=1) & (np.count_nonzero(nodes.value, axis=1) == 1)
    if nodes.value.shape[1] <= 2 or is_pure[nodes.left < 0].mean() < _MOSTLY:
        return np.empty(0, np.int32)
    return np.append(-1, np.where(is_pure, nodes.value.argmax(axis=1), -1)).astype(np.int32)


def _categories(nodes: Nodes, slot_of: Array, slots: Ints) -> tuple[Array, ...]:
    """Return the tables for splits by category, and write each slot's span into `slots`."""
    splits = defaultdict[int, dict[tuple[int, bool], list[int]]](dict)
    at = list(nodes.goes_left)
    by_split = zip(at, slot_of[at].tolist(), nodes.missing_left[at].tolist(), strict=True)
    for node, slot, missing_left in by_split:
        # The splits of a one-hot feature are very many, and share one array.
        splits[slot].setdefault((id(nodes.goes_left[node]), missing_left), []).append(node)
    all_known, bits, n_known, n_bits = [], [], 0, 0
    first_bit = np.full(len(nodes.left) + 1, -1)
    for slot, groups in splits.items():
        known = np.unique(np.concatenate([nodes.goes_left[same[0]] for same in groups.values()]))
        slots[slot, FIRST_KNOWN:] = n_known, n_known + len(known)
        all_known.append(known)
        n_known += len(known)
        for (_, missing_left), same in groups.items():
            goes_right = np.ones(len(known) + 2, bool)
            goes_right[known.searchsorted(nodes.goes_left[same[0]])] = False
            goes_right[-1] = not missing_left
            bits.append(np.packbits(goes_right, bitorder="little"))
            first_bit[1:][same] = n_bits
            n_bits += 8 * len(bits[-1])
    return np.concatenate(all_known), first_bit, np.concatenate(bits)
