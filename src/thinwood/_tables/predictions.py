"""Files of saved predictions, read alike so that labels mean the same in all of them."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._tables import Table, TableSchema
from thinwood._tables.cells import MISSING
from thinwood._tables.features import columns_for, without_ids
from thinwood._tables.labelled import Labelled, Tables
from thinwood._tables.names import find_column, match_features
from thinwood._tables.table import Parts, Reader
from thinwood._tables.targets import is_measurement, labels_of, numbers_of
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing
from thinwood._utils.rows import some_rows
from thinwood._utils.splits import fold_column


class PredictionFiles:
    """The first file that is read settles the classes, and whether members are read as text."""

    def __init__(self, tables: Tables, kind: str, id: str | None, fold: str | None) -> None:
        self._tables, self._kind, self._id, self._fold = tables, kind, id, fold
        self.folds: Any = None
        self._names: list[str] = []
        self._classes: Array | None = None
        self._as_text = self._numeric = False

    def labelled(self, path: Path) -> Labelled:
        tables, first, notes = self._tables, not self._names, list[str]()
        if first:
            parts = tables.parts(tables.first_rows(path), TableSchema())
            if tables.on_a_cluster:  # the first rows may not show what the target is
                parts = parts._replace(target=tables.read(path, partial(_whole, tables))[0].target)
            self._settle(parts)
            notes = parts.table.notes
        if first and not (self._as_text or tables.on_a_cluster):
            members = self._members(parts.table)  # no need to read it again
        else:
            parts, members = tables.read(path, partial(self._arranged, tables, first))
        tables.tell(replace(parts.table, notes=list(dict.fromkeys([*notes, *parts.table.notes]))))
        y = self._target(parts)
        if first and self._kind == "auto" and not self._numeric and members.columns.nlevels == 1:
            _refuse_strangers(some_rows(members), y, path)
        return Labelled(members, y, parts.weights, parts.groups)

    def unlabelled(self, path: Path) -> tuple[pd.DataFrame, pd.Series | None]:
        """With any ids, as they are written."""
        tables = Tables(self._tables.dialect, self._tables.notify)
        parts, members = tables.read(path, partial(self._arranged, tables, False))
        tables.tell(parts.table)
        if self._id is None:
            return members, None
        return members, parts.table.frame[find_column(parts.table.names, self._id, "--id")]

    def _target(self, parts: Parts) -> Array:
        return numbers_of(parts.target) if self._numeric else labels_of(parts.target, None)

    def _settle(self, parts: Parts) -> None:
        self._numeric = self._kind == "values" or (
            self._kind == "auto" and is_measurement(parts.target)
        )
        table, y = parts.table, self._target(parts)
        self.target, others = (
            str(table.target),
            [self._id and find_column(table.names, self._id, "--id")],
        )
        fold = (
            find_column(table.names, self._fold, "--fold")
            if self._fold
            else fold_column(table.frame)
        )
        if fold is not None:
            is_used = not self._tables.on_a_cluster and table.frame[fold].nunique() > 1
            self.folds = table.frame[fold].to_numpy() if is_used else None
            table.notes.append(
                f"The column {fold!r} is no member{': it sets the folds' * is_used}."
            )
        rest = replace(table, frame=table.frame.drop(columns=list(filter(None, [*others, fold]))))
        members = table.frame[without_ids(rest, self._tables.kept(table))]
        self._names, text = list(members), members.select_dtypes(exclude=["number", "bool"]).columns
        if y.dtype != object and 0 < len(text) < len(self._names):
            table.require(text)
            raise InputError(
                f"The columns {listing(text)} of {table.path} hold text, and the target holds "
                "numbers. Name them in --ignore."
            )
        if not self._numeric:
            self._classes, numbers = np.unique(y), members.select_dtypes("number")
            probabilities = numbers.shape == members.shape and (numbers % 1 > 0).any(axis=None)
            self._as_text = (
                y.dtype == object and not probabilities and self._kind in ("auto", "labels")
            )

    def _arranged(self, tables: Tables, main: bool, read: Reader) -> tuple[Parts, pd.DataFrame]:
        parts = tables.parts(read, self._expected(), main)
        return parts, self._members(parts.table)

    def _expected(self) -> TableSchema:
        labels = (
            {"*": self._classes.tolist()} if self._as_text and self._classes is not None else {}
        )
        ids = {self._id: set(MISSING) - {""}} if self._id else {}
        return TableSchema(features=self._names, text={**labels, **ids})

    def _members(self, read: Table) -> pd.DataFrame:
        """Under the first file's names. To be blended, a file needs only the members kept."""
        found = match_features(list(read.frame), self._names)
        if not read.has_header:
            found = dict(zip(self._names, columns_for(read, self._names, None), strict=True))
        names = [name for name in self._names if name in found]
        read.require([found[name] for name in names])
        table = read.frame[[found[name] for name in names]].set_axis(names, axis=1)
        if len(gaps := np.argwhere(table.isna())):
            raise InputError(
                f"Column {names[gaps[0, 1]]!r} of {read.path} is empty in data row "
                f"{gaps[0, 0] + 1:,}. Drop such rows, or name the column in --ignore."
            )
        classes = [] if self._classes is None else self._classes.tolist()
        by_label = {str(label): label for label in classes}
        parts = [name.rpartition(":") for name in table.columns]
        # A class that the target lacks may still have its columns.
        if (
            all(colon for _, colon, _ in parts)
            and set(by_label) <= {label for *_, label in parts}
            and by_label
        ):
            labels = labels_of(pd.Series([label for *_, label in parts]), None)
            table.columns = pd.MultiIndex.from_arrays([[member for member, *_ in parts], labels])
        return table


def prediction_table(y_pred: Array, classes: Any = (), probabilities: Any = ()) -> pd.DataFrame:
    pairs = zip(classes, np.transpose(probabilities), strict=True)
    return pd.DataFrame({"prediction": y_pred, **{f"probability_{c}": own for c, own in pairs}})


def _whole(tables: Tables, read: Reader) -> tuple[Parts, pd.DataFrame]:
    parts = tables.parts(read, TableSchema())
    return parts, parts.table.frame


def _refuse_strangers(members: pd.DataFrame, y: Array, path: Path) -> None:
    """Where most columns hold the target's labels, one that does not is seldom a member."""
    strange = members.columns[~members.isin(np.unique(y)).all()]
    if 0 < len(strange) < members.shape[1] / 2 and not (members.select_dtypes("float") % 1 > 0).any(
        axis=None
    ):
        raise InputError(
            f"The columns {listing(strange)} of {path} hold values that the target lacks. Name "
            "them in --ignore, or pass --kind labels if they are members."
        )
