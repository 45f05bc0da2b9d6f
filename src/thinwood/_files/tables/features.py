"""Which of a table's columns are features: those that a model asks for, or all that are no ids."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from thinwood._errors import InputError, listing
from thinwood._files.tables.names import is_nameless, match_features
from thinwood._files.tables.table import Table

_ROWS_TO_TELL_AN_ID = 20
_DISTINCT_SHARE = 0.95
_NAME_OF_AN_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|idx|index|key|row|rowid))|(?i:id[\W_].*)|.*[a-z](Id|ID)"
)


def ids_in(table: Table) -> list[str]:
    """Columns that only tell rows apart: nameless ones, counters, and ids that all differ."""
    columns = table.frame.items()
    return [
        name
        for name, column in columns
        if is_nameless(name) or _is_id(name, column, name in table.doubts)
    ]


def features_to_train_on(table: Table, keep: Collection[str | None] = ()) -> pd.DataFrame:
    features = table.frame[without_ids(table, keep)]
    table.require(features.columns)
    return features.astype(
        dict.fromkeys(features.select_dtypes(["datetime", "datetimetz", "timedelta"]), str)
    )


def without_ids(table: Table, keep: Collection[str | None]) -> list[str]:
    ids = [name for name in ids_in(table) if name not in keep]
    if len(ids) == table.frame.shape[1]:  # then they are all there is to learn from
        ids = list(filter(is_nameless, ids))
    if ids:
        table.notes.append(
            f"Leaving out {listing(ids)}, as ids or with no name; --keep overrides that."
        )
    return [name for name in table.frame if name not in ids]


def features_for(table: Table, names: Sequence[str], width: int | None) -> Any:
    """By name if the model knows them and the file has them; else in order."""
    frame, wanted = table.frame, len(names) or width or table.frame.shape[1]
    found = match_features(list(frame), names, table.has_header)
    if len(found) < wanted and not (names and table.has_header) and frame.shape[1] > wanted:
        frame = _without_extras(table, wanted)
        found = match_features(list(frame), names, table.has_header)
    if not names or (not table.has_header and len(found) < wanted):
        if frame.shape[1] != wanted:
            nameless = "does not know their names" if table.has_header else "the file has no header"
            raise InputError(
                f"{table.path} has {frame.shape[1]} feature columns, but the model takes {wanted} "
                f"and {nameless}. Name any others in --target or --ignore."
            )
        table.require(frame.columns)
        return frame.to_numpy()
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{table.path} lacks the columns {listing(missing)}, which the model was fitted on. "
            f"It has {listing(frame.columns)}. Add or rename them."
        )
    columns = [found[name] for name in names]
    table.require(columns)
    return frame[columns].set_axis(list(names), axis=1)


def _without_extras(table: Table, wanted: int) -> pd.DataFrame:
    frame = table.frame
    for extras in (list(filter(is_nameless, frame)), ids_in(table)):
        if frame.shape[1] - len(extras) == wanted:
            table.notes.append(f"Leaving out {listing(extras)}, as ids or with no name.")
            return frame.drop(columns=extras)
    return frame


def _is_id(name: str, column: pd.Series, is_doubtful: bool) -> bool:
    some = column.iloc[:10_000]
    if (
        some.dtype.kind in "bmM"
        or some.hasnans
        or (some.dtype.kind == "f" and (some % 1 != 0).any())
    ):
        return False
    if _NAME_OF_AN_ID.fullmatch(name):
        return bool(some.nunique() >= _DISTINCT_SHARE * len(some))
    if len(some) < _ROWS_TO_TELL_AN_ID or is_doubtful:
        return False
    if some.dtype.kind in "iuf":
        return bool((np.diff(some) == 1).all())
    return bool(some.nunique() >= _DISTINCT_SHARE * len(some))
