"""Taking features and a target from a table: which columns to use, and labels or numbers."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from thinwood._tables import cells
from thinwood._tables.columns import NUMBERS_IN_A_MEASUREMENT
from thinwood._tables.table import Table, find_column, is_nameless, match_features
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing

_ROWS_TO_TELL_AN_ID = 20
_ROWS_GLANCED_AT = 5
_DISTINCT_SHARE = 0.95
_NAME_OF_AN_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|idx)|index|key|row|rowid|id[\W_].*)|.*[a-z](Id|ID)"
)
_MOST_NUMBERED_CLASSES = 30
_WHOLE_NUMBER = re.compile(
    r"[+-]?(0|[1-9][0-9]{0,14})(\.0+)?|[+-]?[0-9](\.[0-9]+)?[eE]\+?[0-9]{1,3}"
)


def ids_in(table: Table) -> list[str]:
    """Return the columns that only tell rows apart: nameless ones, counters and ids."""
    frame = table.frame
    # The first rows rule out most numbers at once, which matters in a wide table.
    top = frame.iloc[:_ROWS_GLANCED_AT].select_dtypes("number", "timedelta")
    no_counters = top.columns[(top.diff().iloc[1:] != 1).any()]
    plain = {name for name in no_counters if not _NAME_OF_AN_ID.fullmatch(name)}
    ids = {name for name in frame if name not in plain and _is_id(table, name)}
    return [name for name in frame if name in ids or is_nameless(name)]


def features_to_train_on(table: Table, keep: Collection[str] = ()) -> pd.DataFrame:
    """Return the features with text and headings as pandas reads them, for the model's users."""
    features = table.frame[without_ids(table, keep)].copy(deep=False)
    table.require(features.columns)
    for name in features.columns.intersection(list(table.written)):
        written, column = table.written[name], features[name]
        if column.dtype.kind != "b" or not written.str.lower().isin(["true", "false"]).all():
            features[name] = written.where(column.notna())
    padded = {name: as_is for name, as_is in table.headings.items() if cells.tidied(as_is) == name}
    features = features.rename(columns=padded)
    dates = features.select_dtypes(["datetime", "datetimetz", "timedelta"])
    return features.astype(dict.fromkeys(dates, str))


def without_ids(table: Table, keep: Collection[str]) -> list[str]:
    kept = {find_column(table.names, name, "--keep") for name in keep}
    ids = [name for name in ids_in(table) if name not in kept]
    if len(ids) == table.frame.shape[1]:  # then they are all there is to learn from
        ids = list(filter(is_nameless, ids))
    if ids:
        table.notes.append(
            f"Leaving out {listing(ids)}, as ids or with no name; --keep overrides that."
        )
    return list(table.frame.columns.difference(ids, sort=False))


def columns_for(table: Table, names: Sequence[str], width: int | None) -> list[str]:
    """Return the column of each feature: by name if both have names, and else in order."""
    columns, wanted = list(table.frame), len(names) or width or table.frame.shape[1]
    matched = match_features(columns, names)
    if names and table.has_header:
        if missing := [name for name in names if name not in matched]:
            if table.target in missing:
                raise InputError(
                    f"The target {table.target!r} is one of the model's inputs. Check --target."
                )
            raise table.error(
                f"lacks the columns {listing(missing)}, which the model was fitted "
                f"on. It has {listing(columns)}. Add or rename them."
            )
        repeated = (name for name in names if matched[name] in table.repeated)
        if twice := [name for name in repeated if f"{name}.1" not in names]:
            raise table.error(f"has several columns {listing(twice)}. Rename all but one.")
        return [matched[name] for name in names]

    columns = [name for name in columns if not is_nameless(name)]
    if len(columns) > wanted:
        # A counter under another name may be a feature, and the extra column the target.
        index = None if table.has_header else table.names[0]
        ids = [name for name in ids_in(table) if _NAME_OF_AN_ID.fullmatch(name) or name == index]
        columns = [name for name in columns if name not in ids]
    if len(columns) != wanted and names and len(matched) == wanted:
        columns = [matched[name] for name in names]  # as numbered in the file that trained it
    if len(columns) != wanted:
        nameless = "does not know their names" if table.has_header else "the file has no header"
        raise table.error(
            f"has {len(columns)} feature columns, but the model takes {wanted} and "
            f"{nameless}. Name any others in --target or --ignore."
        )
    if table.has_header or len(columns) < table.frame.shape[1]:
        table.notes.append(f"Taking as the model's features, in order: {listing(columns)}.")
    return columns


def _is_id(table: Table, name: str) -> bool:
    some = table.frame[name].iloc[:10_000]
    kind = some.dtype.kind
    if kind in "bmM" or some.hasnans or (kind == "f" and (some % 1 != 0).any()):
        return False
    if not _NAME_OF_AN_ID.fullmatch(name):
        if len(some) < _ROWS_TO_TELL_AN_ID or name in table.doubts:
            return False
        if kind in "iuf":
            return bool((np.diff(some) == 1).all())
    return bool(some.nunique() >= _DISTINCT_SHARE * len(some))


def labels_of(column: pd.Series, classes: Array | None = None) -> Array:
    """Return a file's labels typed as the model's `classes`, or as numbers if all are."""
    inverse, distinct = pd.factorize(column)
    written = [str(label) for label in distinct]
    absent = [at for at, label in enumerate(written) if label in cells.MISSING]
    is_empty = inverse < 0
    if absent and not is_empty.any() and _are_whole(set(written) - set(cells.MISSING)):
        is_empty = np.isin(inverse, absent)  # among numbers, NA is no label
    if is_empty.any():
        row = is_empty.argmax() + 1
        raise InputError(
            f"The target {column.name!r} is empty in data row {row:,}. Drop or fill such rows."
        )
    if classes is None:
        if _are_whole(set(written)):
            return np.asarray(np.array([int(float(label)) for label in written])[inverse])
        if all(label.lower() in cells.BOOLEANS for label in written):
            first = {label.lower(): label for label in reversed(written)}
            written = [first[label.lower()] for label in written]
        # Labels such as 007 or 1.10 stay text, so that they are written back as they came.
        return np.asarray(np.array(written, object)[inverse])
    positions = cells.positions_among(written, classes.tolist())
    unknown = [label for label, at in zip(written, positions, strict=True) if at is None]
    if unknown:
        remedy = "drop those rows"
        if len(unknown) == len(written):  # as a booster's own file has only numbers for classes
            remedy = "write each label as the class that stood for it in training"
        raise InputError(
            f"The target {column.name!r} has the labels {listing(unknown)}, but the model's "
            f"classes are {listing(classes)}. Check --target, or {remedy}."
        )
    return np.asarray(classes[np.array(positions)][inverse])


def as_label(written: str | None, classes: Array | None) -> Any:
    """Return the class that some text spells, or else the text, for its user to refuse."""
    if written is None:
        return None
    if classes is None:  # as of a function, which shows them only once it is asked
        return int(written) if written.lstrip("-").isdecimal() else written
    (position,) = cells.positions_among([written], classes.tolist())
    return written if position is None else classes.tolist()[position]


def is_measurement(column: pd.Series) -> bool:
    """Return whether a written target is numbers with too many values to be classes."""
    values = pd.to_numeric(pd.Series(column.dropna().unique()), errors="coerce").astype(np.float64)
    most = _MOST_NUMBERED_CLASSES if not (values % 1 > 0).any() else NUMBERS_IN_A_MEASUREMENT
    return bool(values.notna().mean() > 0.5 and values.nunique() > most)


def numbers_of(column: pd.Series) -> Array:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        row = int(np.isfinite(numbers).argmin())
        came = "empty" if pd.isna(column.iloc[row]) else listing(column.iloc[row : row + 1])
        raise InputError(
            f"The column {column.name!r} must hold numbers, but is {came} in data row "
            f"{row + 1:,}. Correct or drop such rows."
        )
    return np.asarray(numbers)


def _are_whole(labels: set[str]) -> bool:
    return bool(labels) and all(
        _WHOLE_NUMBER.fullmatch(label) and abs(float(label)) < 1e15 and float(label).is_integer()
        for label in labels
    )
