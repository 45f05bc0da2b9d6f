"""Signs that a member's predictions for new rows are not like those that it was weighed on."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

_FEWEST_ROWS = 30
_TIMES_THE_SPREAD = 2.5
_AGREEING = 0.5  # a correlation


def unlike(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """A member, and how it differs. New rows may well differ for all, so most set the norm."""
    new = new.select_dtypes("number")
    new = new[new.columns.intersection(old.select_dtypes("number").columns)]
    if min(len(old), len(new)) < _FEWEST_ROWS or new.shape[1] < 2:
        return
    old = old[new.columns]
    with np.errstate(all="ignore"):
        spreads, shifts = new.std() / old.std(), (new.mean() - old.mean()) / old.std()
        is_scaled = np.abs(np.log(spreads / spreads.median())) > np.log(_TIMES_THE_SPREAD)
        is_moved = (shifts - shifts.median()).abs() > 1
        agreed, agrees = (own.corr().replace(1, np.nan).max() for own in (old, new))
    is_astray = (agreed > _AGREEING) & (agrees < _AGREEING * agreed)
    for name in new.columns[is_scaled | is_moved | is_astray]:
        why = "has another scale" if (is_scaled | is_moved)[name] else "may be in another order"
        yield name[0] if isinstance(name, tuple) else name, why
