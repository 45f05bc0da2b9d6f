"""Which columns of a member's file hold its predictions, and of which class each is."""

import re
from typing import Any

import numpy as np
import pandas as pd

from thinwood._tables import Table
from thinwood._tables.cells import positions_among
from thinwood._tables.features import ids_in
from thinwood._tables.labelled import Tables
from thinwood._tables.names import find_column, is_nameless
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputError, listing
from thinwood._utils.splits import fold_column

_ROUNDING = 0.02  # of probabilities that were saved to two places


class MemberColumns:
    """A member's first file settles how its later ones are read. A wide file has many members."""

    def __init__(self, tables: Tables, classes: Array | None, is_wide: bool) -> None:
        self._tables, self.is_wide = tables, is_wide
        self._labels: list[Any] = [] if classes is None else classes.tolist()
        self._columns: dict[str, list[str]] = {}
        self._headed_by: dict[str, int | None] = {}  # the class that a lone column's heading named

    def joined(
        self, members: dict[str, Table], fold: str | None, y_true: pd.Series | None = None
    ) -> pd.DataFrame:
        """A column for each member, or with over two classes for each member and class."""
        joined: dict[Any, pd.Series] = {}
        for name, table in members.items():
            if name not in self._columns or not set(self._columns[name]) <= set(table.frame):
                self._columns[name] = self._predicting(table, fold, y_true)
            table.require(columns := self._columns[name])
            frame = table.frame[columns]
            if len(gaps := np.argwhere(frame.isna())):
                raise InputError(f"Column {columns[gaps[0, 1]]!r} of {table.path} has empty cells.")
            if len(columns) == 1:
                joined[name] = self._of_second_class(name, table, frame.iloc[:, 0])
            elif not self.is_wide:
                joined |= self._of_one_member(name, table, frame)
            elif all(":" in own for own in columns) and self._labels:
                for member, own in frame.T.groupby(lambda own: own.rpartition(":")[0], sort=False):
                    joined |= self._of_one_member(member, table, own.T)
            else:
                joined |= dict(frame.items())
        if len({isinstance(key, tuple) for key in joined}) > 1:
            alone = [members[key].path.name for key in joined if not isinstance(key, tuple)]
            raise InputError(
                f"{listing(alone)} have one column, and the others one for each class."
            )
        return pd.DataFrame(joined)

    def _predicting(self, table: Table, fold: str | None, y_true: pd.Series | None) -> list[str]:
        """The columns that hold predictions. One may bear the target's name, or its values."""
        tables, frame = self._tables, table.frame
        named = (fold, tables.weights, tables.groups, *tables.dialect.ignore)
        gone = {find_column(list(frame), name) for name in named if name and table.has_header}
        gone.add(fold_column(frame))
        columns = [own for own in frame if own not in gone]
        if len(columns) > 1 and table.has_header:
            ids = ids_in(table)
            columns = [own for own in columns if own not in ids and not is_nameless(own)]
        if y_true is not None and len(columns) > 1:
            copies = [own for own in columns if _is_copy(frame[own], y_true)]
            columns = [own for own in columns if own not in copies[: len(columns) - 1]]
            if len(columns) > 1 and y_true.name in columns:
                raise InputError(
                    f"The column {y_true.name!r} of {table.path} differs from the truth. If its "
                    "rows are in another order, join them with --id. Or else name it in --ignore."
                )
        n_classes = len(self._labels) or 1
        if not columns:
            raise InputError(
                f"{table.path} has no column of predictions, only {listing(table.names)}."
            )
        if not (self.is_wide or len(columns) in (1, n_classes)):
            needed = "one" if n_classes == 1 else f"one, or one for each of {n_classes} classes"
            raise InputError(
                f"{table.path} has the columns {listing(columns)}, and a member needs {needed}. "
                "Name the others in --ignore."
            )
        return columns

    def _of_second_class(self, name: str, table: Table, column: pd.Series) -> pd.Series:
        """A lone column may be headed by the first of two, as prob_fraud is beside legit."""
        if len(self._labels) != 2 or column.dtype.kind != "f":
            return column
        now = self._class_in(str(column.name))
        before = self._headed_by.setdefault(name, now)
        if now == 0 and before is None:
            raise InputError(
                f"The column {column.name!r} of {table.path} is of the class {self._labels[0]!r}, "
                f"but this member's first file named no class, and was read as {self._labels[1]!r}"
                ". Name the class in both headings."
            )
        if (before if now is None else now) != 0:
            return column
        return 1 - column if column.between(0, 1).all() else -column

    def _class_in(self, heading: str) -> int | None:
        labels = list(map(str, self._labels))
        start = r"(p|prob|proba|probability|class)[\W_]*" if labels[0].isdigit() else r"(.*[\W_])?"
        named = [
            at
            for at, label in enumerate(labels)
            if re.fullmatch(rf"(?i){start}{re.escape(label)}\W?", heading)
        ]
        return max(named, key=lambda at: len(labels[at]), default=None)  # not_fraud ends in fraud

    def _of_one_member(self, name: str, table: Table, frame: pd.DataFrame) -> dict[Any, pd.Series]:
        """From a column for each class. Two classes need only one."""
        labels, places = self._labels, self._class_columns(table, list(frame))
        is_numeric = all(kind.kind in "fiu" for kind in frame.dtypes)
        sum_to_one = is_numeric and np.allclose(frame.sum(axis=1), 1, atol=_ROUNDING)
        is_doubtful = places is None and table.has_header and not sum_to_one
        if frame.shape[1] != len(labels) or not is_numeric or is_doubtful:
            raise InputError(
                f"The columns {listing(frame)} of {table.path} are not one for each of the classes "
                f"{listing(labels)}. Name any that is no prediction in --ignore."
            )
        if places is None:
            self._tables.notify(
                f"{table.path.name}: Taking its columns for {listing(labels)}, in order."
            )
        by_class = [frame.iloc[:, at] for at in (range(len(labels)) if places is None else places)]
        if len(labels) == 2:  # of scores, only the difference tells
            return {name: by_class[1] if sum_to_one else by_class[1] - by_class[0]}
        return {(name, label): own for label, own in zip(labels, by_class, strict=True)}

    def _class_columns(self, table: Table, columns: list[str]) -> Ints | None:
        """By a class's name, alone or at the end of a heading."""
        n_shared = next(
            (at for at, own in enumerate(zip(*columns, strict=False)) if len(set(own)) > 1), 0
        )
        for start in range(n_shared + 1) if table.has_header else ():
            found = positions_among([own[start:] for own in columns], self._labels)
            if set(found) == set(range(len(self._labels))):
                return np.argsort(np.array(found))
        return None


def _is_copy(column: pd.Series, y_true: pd.Series) -> bool:
    ours, theirs = (pd.to_numeric(own, errors="coerce").to_numpy(float) for own in (column, y_true))
    is_same_text = column.astype(str).tolist() == y_true.astype(str).tolist()
    return is_same_text or np.allclose(ours, theirs, rtol=1e-6, atol=0)
