"""Which of a table's columns are features: those that a model asks for, or all that are no ids."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from thinwood._tables.cells import tidied
from thinwood._tables.table import Table, is_nameless, match_features
from thinwood._utils.errors import InputError, listing

_ROWS_TO_TELL_AN_ID = 20
_ROWS_GLANCED_AT = 5
_DISTINCT_SHARE = 0.95
_NAME_OF_AN_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|idx)|index|key|row|rowid|id[\W_].*)|.*[a-z](Id|ID)"
)


def ids_in(table: Table) -> list[str]:
    """Returns the columns that only tell rows apart: nameless ones, counters and ids."""
    frame = table.frame
    # The first rows rule out most numbers at once, which matters in a wide table.
    top = frame.iloc[:_ROWS_GLANCED_AT].select_dtypes("number", "timedelta")
    no_counters = top.columns[(top.diff().iloc[1:] != 1).any()]
    plain = {name for name in no_counters if not _NAME_OF_AN_ID.fullmatch(name)}
    return [
        name
        for name in frame
        if is_nameless(name)
        or (name not in plain and _is_id(name, frame[name], name in table.doubts))
    ]


def features_to_train_on(table: Table, keep: Collection[str | None] = ()) -> pd.DataFrame:
    """Returns the features with text and headings as pandas reads them, for the model's users."""
    features = table.frame[without_ids(table, keep)].copy(deep=False)
    table.require(features.columns)
    for name in features.columns.intersection(list(table.written)):
        written, column = table.written[name], features[name]
        if column.dtype.kind != "b" or not written.str.lower().isin(["true", "false"]).all():
            features[name] = written.where(column.notna())
    padded = {name: as_is for name, as_is in table.headings.items() if tidied(as_is) == name}
    features = features.rename(columns=padded)
    dates = features.select_dtypes(["datetime", "datetimetz", "timedelta"])
    return features.astype(dict.fromkeys(dates, str))


def without_ids(table: Table, keep: Collection[str | None]) -> list[str]:
    ids = [name for name in ids_in(table) if name not in keep]
    if len(ids) == table.frame.shape[1]:  # then they are all there is to learn from
        ids = list(filter(is_nameless, ids))
    if ids:
        table.notes.append(
            f"Leaving out {listing(ids)}, as ids or with no name; --keep overrides that."
        )
    return list(table.frame.columns.difference(ids, sort=False))


def columns_for(table: Table, names: Sequence[str], width: int | None) -> list[str]:
    """Returns the column of each feature: by name if both have names, and else in order."""
    columns, wanted = list(table.frame), len(names) or width or table.frame.shape[1]
    matched = match_features(columns, names)
    if names and table.has_header:
        if missing := [name for name in names if name not in matched]:
            if table.target in missing:
                raise InputError(
                    f"The target {table.target!r} is one of the model's inputs. Check --target."
                )
            raise InputError(
                f"{table.path} lacks the columns {listing(missing)}, which the model was fitted "
                f"on. It has {listing(columns)}. Add or rename them."
            )
        if twice := [
            name for name in names if matched[name] in table.repeated and f"{name}.1" not in names
        ]:
            raise InputError(
                f"{table.path} has several columns {listing(twice)}. Rename all but one."
            )
        return [matched[name] for name in names]

    columns = [name for name in columns if not is_nameless(name)]
    if len(columns) > wanted:
        # A counter under another name may be a feature, and the extra column the target.
        ids = [
            name
            for name in ids_in(table)
            if _NAME_OF_AN_ID.fullmatch(name) or (name == table.names[0] and not table.has_header)
        ]
        columns = [name for name in columns if name not in ids]
    if len(columns) != wanted and names and len(matched) == wanted:
        columns = [matched[name] for name in names]  # as numbered in the file that trained it
    if len(columns) != wanted:
        nameless = "does not know their names" if table.has_header else "the file has no header"
        raise InputError(
            f"{table.path} has {len(columns)} feature columns, but the model takes {wanted} and "
            f"{nameless}. Name any others in --target or --ignore."
        )
    if table.has_header or len(columns) < table.frame.shape[1]:
        table.notes.append(f"Taking as the model's features, in order: {listing(columns)}.")
    return columns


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
