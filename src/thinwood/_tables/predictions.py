"""Files of saved predictions, read alike so that labels mean the same in all of them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._pool.saved import fold_column
from thinwood._tables.cells import MISSING, positions_among, tidied
from thinwood._tables.features import columns_for, ids_in, without_ids
from thinwood._tables.reading import read_table
from thinwood._tables.table import (
    Parts,
    ReadTable,
    Table,
    TableSchema,
    find_column,
    is_nameless,
    match_features,
)
from thinwood._tables.table_reader import Labelled, TableReader
from thinwood._tables.targets import is_measurement, labels_of, numbers_of
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputError, listing
from thinwood._utils.rows import some_rows


class PredictionFiles:
    """The first file that is read settles the classes, and whether members are read as text."""

    def __init__(self, tables: TableReader, kind: str, id: str | None, fold: str | None) -> None:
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
        tables = TableReader(self._tables.dialect, self._tables.notify)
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

    def _arranged(
        self, tables: TableReader, main: bool, read: ReadTable
    ) -> tuple[Parts, pd.DataFrame]:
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


def _whole(tables: TableReader, read: ReadTable) -> tuple[Parts, pd.DataFrame]:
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


_ENDING = re.compile(
    r"(?i)\.(csv|tsv|txt|dat|data|arff|xlsx|xls|parquet|pq|np[yz])(\.(gz|bz2|xz|zip))?$"
)


class _Member(NamedTuple):
    table: Table
    ids: pd.Series | None


def member_paths(given: Sequence[Path], besides: Sequence[Path | None]) -> dict[str, Path]:
    """By name, the files, and the tables in any folders but for those that are `besides`."""
    others, paths = {path.resolve() for path in besides if path is not None}, list[Path]()
    for path in given:
        inside = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        tables = [own for own in inside if own == path or _ENDING.search(own.name)]
        if not tables:
            raise InputError(
                f"{path} has no tables. It needs a file for each member, such as a.csv."
            )
        paths += (own for own in tables if own == path or own.resolve() not in others)
    found: dict[str, Path] = {}
    by_folder = (
        len(paths) > 1 and len({path.name for path in paths}) == 1
    )  # as a/oof.csv, b/oof.csv
    for path in paths:
        name = path.resolve().parent.name if by_folder else _ENDING.sub("", path.name)
        if found.setdefault(name, path) is not path:
            raise InputError(f"{found[name]} and {path} are both the member {name!r}. Rename one.")
    return found


class MemberFiles:
    """The truth settles the classes. A file without ids, such as an array, goes in its order."""

    def __init__(self, tables: TableReader, kind: str, id: str | None) -> None:
        self._tables, self._kind, self._id = tables, kind, id
        self._classes: Array | None = None

    def labelled(
        self, paths: dict[str, Path], truth: Path, fold: str | None
    ) -> tuple[Labelled, Any]:
        """With each row's fold, if any file has them."""
        tables = replace(self._tables, dialect=replace(self._tables.dialect, ignore=()))
        parts = tables.parts(lambda expected: self._read(truth, expected), TableSchema())
        assert parts.target is not None
        tables.tell(parts.table)
        self.target = str(parts.table.target)
        is_numeric = self._kind == "values" or (
            self._kind == "auto" and is_measurement(parts.target)
        )
        y = numbers_of(parts.target) if is_numeric else labels_of(parts.target, None)
        self._classes, self._names = None if is_numeric else np.unique(y), list(paths)
        self._columns = MemberColumns(self._tables, self._classes, is_wide=len(paths) == 1)
        leader = _Member(parts.table, self._ids(parts.table, is_needed=True))
        members = {name: self._in_order(self._member(path), leader) for name, path in paths.items()}
        self._check_same_order([parts.table, *members.values()])
        folds = self._folds([parts.table, *members.values()], fold)
        self._weighed_on = self._columns.joined(members, fold, parts.target.rename(self.target))
        return Labelled(self._weighed_on, y, parts.weights, parts.groups), folds

    def unlabelled(
        self, paths: dict[str, Path], needed: Sequence[str], order: Path | None
    ) -> tuple[pd.DataFrame, pd.Series | None]:
        """With the ids, in the order of the file `order`, or else of the first that has any."""
        needed = self._names if self._columns.is_wide else needed
        if self._columns.is_wide and len(paths) == 1:  # which may have any name
            paths = dict(zip(needed, paths.values(), strict=True))
        elif len(set(map(_stem, needed))) == len(needed):  # as oof_a beside test_a
            stems = Counter(map(_stem, paths))
            alone = {_stem(name): path for name, path in paths.items() if stems[_stem(name)] == 1}
            paths = {**{own: alone[_stem(own)] for own in needed if _stem(own) in alone}, **paths}
        if lacking := [name for name in needed if name not in paths]:
            raise InputError(f"--apply has no file for the members {listing(lacking)}. Add them.")
        members = {name: self._member(path) for name, path in paths.items() if name in needed}
        with_ids = [own for own in members.values() if own.ids is not None]
        others = (self._member(path) for name, path in paths.items() if name not in needed)
        leader = next(iter(with_ids or members.values()))
        if order is not None:
            leader = _Member(table := self._read(order, TableSchema()), self._ids(table, True))
        elif self._id is not None and len(with_ids) < len(members):
            with_ids += (own for own in others if own.ids is not None)
            if len({tuple(own.ids) for own in with_ids if own.ids is not None}) != 1:
                path = next(own.table.path for own in members.values() if own.ids is None)
                raise InputError(
                    f"{path} has no ids, and the other files do not settle its order. Pass a table "
                    f"with the column {self._id!r} in that order as --ids."
                )
            leader = with_ids[0]
            self._tables.notify(f"Taking files without ids in the order of {leader.table.path}.")
        ordered = {name: self._in_order(own, leader) for name, own in members.items()}
        self._check_same_order(list(ordered.values()))
        joined = self._columns.joined(ordered, None)
        for name, why in dict(unlike(self._weighed_on, joined)).items():
            self._tables.notify(f"Caution: in the new rows, {paths.get(name, name)} {why}.")
        return joined, leader.ids

    def _read(self, path: Path, expected: TableSchema) -> Table:
        """Ids stay as they are written."""
        text = {**expected.text, **({self._id: set(MISSING) - {""}} if self._id else {})}
        return read_table(path, self._tables.dialect, replace(expected, text=text))

    def _member(self, path: Path) -> _Member:
        table = self._read(path, TableSchema())
        classes = self._classes
        if classes is not None and classes.dtype == object and self._kind in ("auto", "labels"):
            numbers = table.frame.select_dtypes("number")
            if self._kind == "labels" or not (numbers % 1 > 0).any(axis=None):  # labels, as text
                table = self._read(path, TableSchema(text={"*": classes.tolist()}))
        self._tables.tell(table)
        return _Member(table, self._ids(table, is_needed=table.has_header))

    def _ids(self, table: Table, is_needed: bool) -> pd.Series | None:
        """They leave the table."""
        if self._id is None or not is_needed:
            return None
        if (name := find_column(table.names, self._id)) is None:
            raise InputError(
                f"{table.path} has no column {self._id!r}. It has {listing(table.names)}."
            )
        ids = table.frame.pop(name)
        if ids.isna().any():
            raise InputError(f"{table.path} has no id in data row {ids.isna().argmax() + 1:,}.")
        ids = ids.astype(str).map(tidied)
        if len(repeated := ids[ids.duplicated()].unique()):
            raise InputError(
                f"{table.path} repeats the ids {listing(repeated)}. Keep one row each."
            )
        return ids.reset_index(drop=True)

    def _in_order(self, member: _Member, leader: _Member) -> Table:
        table, n_rows = member.table, len(leader.table.frame)
        if member.ids is not None and leader.ids is not None:
            return replace(
                table, frame=table.frame.iloc[_places(member, leader)].reset_index(drop=True)
            )
        if len(table.frame) != n_rows:
            raise InputError(
                f"{table.path} has {len(table.frame):,} rows, and {leader.table.path} has "
                f"{n_rows:,}. Without ids they are paired in order, so they must be as many."
            )
        return table

    def _check_same_order(self, tables: list[Table]) -> None:
        """Any other column of ids must agree, wherever it occurs."""
        named = [table for table in tables if table.has_header]
        for name in dict.fromkeys(name for table in named for name in ids_in(table)):
            first, *others = (table for table in named if name in table.frame)
            for table in others if name != self.target and not is_nameless(name) else ():
                if (table.frame[name].astype(str) != first.frame[name].astype(str)).any():
                    raise InputError(
                        f"The column {name!r} of {table.path} differs from that of {first.path}. "
                        "Join them on it with --id, which the truth must then have too."
                    )

    def _folds(self, tables: list[Table], fold: str | None) -> Any:
        found = []
        for table in tables:
            name = (
                fold_column(table.frame) if fold is None else find_column(list(table.frame), fold)
            )
            found += [(table.path, table.frame[name])] if name is not None else []
        if fold is not None and not found:
            raise InputError(f"No file has the column {fold!r}. Check --fold.")
        if not found or found[0][1].nunique() < 2:
            return None
        (path, folds), notify = found[0], self._tables.notify
        notify(f"{path.name}: The column {folds.name!r} sets the folds.")
        if any(own.groupby(folds.to_numpy()).nunique().max() > 1 for _, own in found):
            notify("Caution: other files have other folds.")
        return folds.to_numpy()


def _stem(name: str) -> str:
    return re.sub(
        r"(?i)(^|[\W_])(oof|train|val|test|preds?|sub|submission)(?=$|[\W_])", "", name
    ).strip("_-.")


def _places(member: _Member, leader: _Member) -> Ints:
    assert member.ids is not None
    assert leader.ids is not None
    places = pd.Index(member.ids).get_indexer(leader.ids)
    for lacking, ids, other in (
        (member, leader.ids[places < 0], leader),
        (leader, member.ids[~member.ids.isin(leader.ids)], member),
    ):
        if len(ids):
            raise InputError(
                f"{lacking.table.path} lacks the ids {listing(ids)}, which {other.table.path} has. "
                f"Its own begin {listing(() if lacking.ids is None else lacking.ids[:2])}. "
                "Each file needs one row for every id."
            )
    return np.asarray(places)


_ROUNDING = 0.02  # of probabilities that were saved to two places


class MemberColumns:
    """A member's first file settles how its later ones are read. A wide file has many members."""

    def __init__(self, tables: TableReader, classes: Array | None, is_wide: bool) -> None:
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
