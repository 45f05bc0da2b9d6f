"""The categories that an export holds. They come from the training rows, and may be private."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from thinwood._program.folded import Column, FoldedModel, Lookup
from thinwood._utils.arrays import Array, Bools, Floats

FNV_BASIS, FNV_PRIME = 2166136261, 16777619
_LIKE_GAPS = ("", "?", "none", "null", "na", "n/a", "nan")
_LARGEST_WHOLE = 2**53  # that a double holds


def with_needed_categories(model: FoldedModel) -> FoldedModel:
    """Those that go as an unknown one does become `unused`. Numbered ones are read as numbers."""
    needed = _needed(model)
    columns = [
        _with_only(column, needed[at]) if at in needed else column
        for at, column in enumerate(model.columns)
    ]
    codes = {
        at: np.array(model.columns[at].categories, float)
        if columns[at].is_number
        else is_needed.cumsum() - 1.0
        for at, is_needed in needed.items()
        if not model.columns[at].is_number
    }
    ensembles = []
    for ensemble in model.ensembles:
        nodes, goes_left = ensemble.nodes, dict(ensemble.nodes.goes_left)
        for node, listed in nodes.goes_left.items():
            if (at := int(nodes.feature[node])) in codes:
                goes_left[node] = codes[at][listed.astype(int)]
        ensembles.append(replace(ensemble, nodes=nodes._replace(goes_left=goes_left)))
    lookups = [
        Lookup(at, values[np.append(needed[at], [True] * 2)]) for at, values in model.lookups
    ]
    return replace(model, columns=columns, ensembles=ensembles, lookups=lookups)


def hashes_of(values: Iterable[Iterable[int]]) -> Array:
    """Their sorted FNV-1a hashes. Each value is given as its bytes, characters or 32-bit words."""
    hashes = []
    for units in values:
        state = FNV_BASIS
        for unit in units:
            state = (state ^ unit) * FNV_PRIME % 2**32
        hashes.append(state)
    return np.unique(np.array(hashes, np.uint32))


def _needed(model: FoldedModel) -> dict[int, Bools]:
    """For each column that has categories."""
    lists: dict[int, dict[int, Floats]] = {}
    for nodes in (ensemble.nodes for ensemble in model.ensembles):
        for node, listed in nodes.goes_left.items():
            lists.setdefault(int(nodes.feature[node]), {})[id(listed)] = listed
    needed = {}
    for at, column in enumerate(model.columns):
        if (known := column.categories) is not None:
            codes = np.array(known, float) if column.is_number else np.arange(len(known))
            needed[at] = np.isin(codes, np.concatenate([[], *lists.get(at, {}).values()]))
            needed[at] |= np.array(list(map(_is_no_secret, known)), bool)
    for lookup in model.lookups:
        needed[lookup.column] |= lookup.ranks[:-2] != lookup.ranks[-2]
    return needed


def _is_no_secret(category: Any) -> bool:
    """Those that look like a gap also stay so that nothing takes them for one."""
    return isinstance(category, bool) or str(category).lower() in _LIKE_GAPS


def _with_only(column: Column, is_needed: Bools) -> Column:
    known = column.categories or []
    are_numbers = all(isinstance(one, int | float) and abs(one) <= _LARGEST_WHOLE for one in known)
    return column._replace(
        categories=list(compress(known, is_needed)),
        unused=list(compress(known, ~is_needed)),
        is_number=column.is_number or (are_numbers and bool(known)),
    )
