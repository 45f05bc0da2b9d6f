"""Whether validation rows are apart from the rows that choose."""

from typing import Any

import numpy as np
import pandas as pd

from thinwood._leakage.copies import Repeats
from thinwood._utils.arrays import Array, Bools
from thinwood._utils.errors import InputError, listing

_SHARED_BY_CHANCE = 0.05  # a few rows of most real tables turn up again, as they will in use


def shared_rows(given: Repeats, validation: Repeats, target: Array) -> Bools:
    """The validation rows that must not score, being copies of rows that chose the members."""
    # Where rows repeat by nature, meeting one again proves nothing.
    shared = np.isin(validation.hashes, given.hashes[~given.is_natural])
    shared &= given.is_natural.mean() < 2 * _SHARED_BY_CHANCE
    if np.array_equal(np.sort(given.hashes), np.sort(validation.hashes)):
        shared[:] = True
    if shared.mean() > 0.5:
        raise InputError(
            f"{shared.mean():.0%} of the validation rows are also in X. Pass "
            "other rows, or leave validation out to have X cross-validated."
        )
    # Oversampling before the split shares few of the rows, but most of a rare class.
    strata = np.zeros(len(target)) if target.dtype.kind == "f" else target
    is_many = pd.Series(shared).groupby(strata).mean().max() > _SHARED_BY_CHANCE
    return shared if is_many else np.zeros_like(shared)


def check_groups_apart(groups: Any, validation_groups: Any, certify: bool) -> list[str]:
    """Returns notes for the summary."""
    if groups is not None and validation_groups is None:
        if certify:
            raise InputError(
                "X has groups, so a promise needs those of the validation rows too. Pass "
                "validation=(X, y, None, groups)."
            )
        return ["The validation rows have no groups, so their interval treats them as unrelated."]
    if groups is not None and (common := {*np.ravel(groups)} & {*np.ravel(validation_groups)}):
        raise InputError(
            f"The groups {listing(sorted(common))} are also in the validation rows, which would "
            "flatter the scores. Keep each group on one side."
        )
    return []
