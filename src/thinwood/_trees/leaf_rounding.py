"""Leaves as whole numbers of a few bits: one scale for the model, and an offset for each tree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import InputError


class RoundedLeaves(NamedTuple):
    """A leaf is its tree's offset plus its steps over `unit`. Rounding again changes nothing."""

    steps: list[Ints]
    offsets: list[Floats]
    unit: float  # dividing by it keeps whole votes whole, and so their ties


def round_leaves(leaves: Sequence[Floats], n_bits: int) -> RoundedLeaves:
    """Each tree's are (leaves, outputs)."""
    offsets = [own.min(axis=0) for own in leaves]
    widest = max((float(np.ptp(own, axis=0).max()) for own in leaves), default=0.0)
    unit = (2**n_bits - 1) / (widest or 1)
    steps = [np.rint((own - own.min(axis=0)) * unit).astype(np.int64) for own in leaves]
    return RoundedLeaves(steps, offsets, unit)


def check_leaf_bits(leaf_bits: Any) -> int | None:
    if leaf_bits is not None and leaf_bits not in (8, 16):
        raise InputError(f"leaf_bits is {leaf_bits!r}. Pass 8 or 16, or leave it out to be exact.")
    return None if leaf_bits is None else int(leaf_bits)
