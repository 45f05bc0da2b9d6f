"""Members' saved predictions, read from one wide table or from a file for each member."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._pool.saved import IF_LOGITS, fold_column
from thinwood._tables import features
from thinwood._tables.cells import MISSING, positions_among, tidied
from thinwood._tables.pieces import ReadTable
from thinwood._tables.reading import read_table
from thinwood._tables.table import Table, TableSchema, find_column, is_nameless, match_features
from thinwood._tables.table_reader import Labelled, TableReader, text_column_names
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputError, listing
from thinwood._utils.rows import some_rows

_ENDING = re.compile(
    r"(?i)\.(csv|tsv|txt|dat|data|arff|xlsx|xls|parquet|pq|np[yz])(\.(gz|bz2|xz|zip))?$"
)
_ROUNDING = 0.02  # of probabilities that were saved to two places
_FEWEST_ROWS_TO_COMPARE = 30
_TIMES_THE_SPREAD = 2.5
_AGREEING = 0.5  # a correlation


@dataclass
class _PredictionReader:
    """Reads saved predictions so that a label and an id mean the same in every file.

    The first target that it reads settles the classes. A subclass is one source of members. Its
    `labelled` returns rows with their targets, and its `unlabelled` new rows with any ids.
    """

    tables: TableReader
    kind: str
    id: str | None
    fold: str | None

    def __post_init__(self) -> None:
        self.target = ""  # the name of its column
        self.folds: Array | None = None
        self._labels: list[Any] = []  # the sorted classes; a numeric target has none
        self._labels_are_text = False
        self._names: list[str] = []

    def _targets(self, rows: Labelled, has_class_columns: bool = False) -> Array:
        if self.target:
            return features.labels_of(rows.y) if self._labels else features.numbers_of(rows.y)
        self.target = str(rows.table.target)
        may_be_values = self.kind == "auto" and not has_class_columns
        if self.kind == "values" or (may_be_values and features.is_measurement(rows.y)):
            return features.numbers_of(rows.y)
        y = features.labels_of(rows.y)
        self._labels = np.unique(y).tolist()
        self._labels_are_text = y.dtype == object and self.kind in ("auto", "labels")
        return y

    def _text_columns(self, holds_labels: bool) -> dict[str, Collection[Any]]:
        """Return the `text` of a schema that keeps ids as written and labels as in the target."""
        ids = {self.id: set(MISSING) - {""}} if self.id else {}
        return {"*": self._labels, **ids} if holds_labels else {**ids}


class WideTable(_PredictionReader):
    """The members are the columns of one table, which also holds the target."""

    def labelled(self, paths: Sequence[Path]) -> Labelled:
        (path,), is_first, notes = paths, not self._names, list[str]()
        tables = replace(self.tables, is_main=is_first)
        if is_first:
            split = partial(tables.split, TableSchema())
            rows = split(tables.first_rows(path))
            if tables.on_a_cluster:  # the first rows may not show what the target is
                rows = rows._replace(y=tables.read(path, split).y)
            y = self._targets(rows, _names_every_class(rows.table, rows.y))
            self._find_members(rows.table, y)
            notes = rows.table.notes
        if is_first and not (self._labels_are_text or tables.on_a_cluster):
            rows = rows._replace(X=self._members(rows.table))  # no need to read it again
        else:
            rows = tables.read(path, partial(self._arranged, tables))
        tables.tell(replace(rows.table, notes=list(dict.fromkeys([*notes, *rows.table.notes]))))
        y = self._targets(rows)
        if is_first and self.kind == "auto" and self._labels and rows.X.columns.nlevels == 1:
            _refuse_strangers(some_rows(rows.X), y, path)
        return rows.finished(rows.X, y)

    def unlabelled(self, path: Path, needed: Sequence[str]) -> tuple[pd.DataFrame, Any]:
        tables = TableReader(self.tables.dialect, self.tables.notify, is_main=False)
        rows = tables.read(path, partial(self._arranged, tables))
        tables.tell(table := rows.table)
        ids = None if self.id is None else table.frame[find_column(table.names, self.id, "--id")]
        return rows.X, ids

    def _find_members(self, table: Table, y: Array) -> None:
        """Settle which columns are members, which has the folds, and whether members are text."""
        frame, id = table.frame, self.id and find_column(table.names, self.id, "--id")
        fold = find_column(table.names, self.fold, "--fold") if self.fold else fold_column(frame)
        if fold is not None:
            if not self.tables.on_a_cluster and frame[fold].nunique() > 1:
                self.folds = frame[fold].to_numpy()
            use = "" if self.folds is None else ": it sets the folds"
            table.notes.append(f"The column {fold!r} is no member{use}.")
        rest = replace(table, frame=frame.drop(columns=list(filter(None, [id, fold]))))
        members = frame[features.without_ids(rest, self.tables.dialect.keep)]
        self._names, text = list(members), text_column_names(members)
        if y.dtype != object and 0 < len(text) < len(self._names):
            table.require(text)
            raise InputError(
                f"The columns {listing(text)} of {table.path} hold text, and the target holds "
                "numbers. Name them in --ignore."
            )
        if members.select_dtypes("number").shape == members.shape and _has_fractions(members):
            self._labels_are_text = False  # they are probabilities

    def _arranged(self, tables: TableReader, read: ReadTable) -> Labelled:
        expected = TableSchema(features=self._names, text=self._text_columns(self._labels_are_text))
        rows = tables.split(expected, read)
        return rows._replace(X=self._members(rows.table))

    def _members(self, table: Table) -> pd.DataFrame:
        """Return the members that the table has, under the names that the first file gave them."""
        columns = match_features(list(table.frame), self._names)
        if not table.has_header:
            columns = dict(
                zip(self._names, features.columns_for(table, self._names, None), strict=True)
            )
        names = [name for name in self._names if name in columns]
        table.require([columns[name] for name in names])
        members = table.frame[[columns[name] for name in names]].set_axis(names, axis=1)
        if len(gaps := np.argwhere(members.isna())):
            raise InputError(
                f"Column {names[gaps[0, 1]]!r} of {table.path} is empty in data row "
                f"{gaps[0, 0] + 1:,}. Drop such rows, or name the column in --ignore."
            )
        pairs = [name.rsplit(":", 1) for name in names if ":" in name]
        labels = [label for _, label in pairs]
        # A class that the target lacks may still have its columns.
        if self._labels and len(pairs) == len(names) and {*map(str, self._labels)} <= {*labels}:
            levels = [member for member, _ in pairs], features.labels_of(pd.Series(labels))
            members.columns = pd.MultiIndex.from_arrays(levels)
        return members


def _names_every_class(table: Table, y: pd.Series) -> bool:
    """Return whether each number in the target has a column MEMBER:CLASS."""
    endings = pd.Series([name.rpartition(":")[2] for name in table.frame if ":" in name])
    numbers = pd.to_numeric(endings, errors="coerce").dropna()
    return bool(len(numbers) and pd.to_numeric(y.dropna(), errors="coerce").isin(numbers).all())


def _has_fractions(table: pd.DataFrame) -> bool:
    return bool((table.select_dtypes("number") % 1 > 0).any(axis=None))


def _refuse_strangers(members: pd.DataFrame, y: Array, path: Path) -> None:
    """Refuse the few columns with other values, where most hold only the target's labels."""
    strange = members.columns[~members.isin(np.unique(y)).all()]
    if 0 < len(strange) < members.shape[1] / 2 and not _has_fractions(members):
        raise InputError(
            f"The columns {listing(strange)} of {path} hold values that the target lacks. Name "
            "them in --ignore, or pass --kind labels if they are members."
        )


@dataclass
class MemberFiles(_PredictionReader):
    """Each member has a file, which is joined to the truth on an id or else goes in its order.

    A lone file may hold many members. A member's first file settles how its later ones are read.
    """

    truth: Path
    order: Path | None  # a table with the ids of the new rows
    output: Path | None

    def labelled(self, paths: Sequence[Path]) -> Labelled:
        files = self._files(paths)
        tables = replace(self.tables, dialect=replace(self.tables.dialect, ignore=()))
        truth = tables.split(TableSchema(), partial(self._read, self.truth))
        tables.tell(truth.table)
        self._names, self._columns = list(files), dict[str, list[str]]()
        self._is_wide = len(files) == 1
        y = self._targets(truth, self._has_class_columns(next(iter(files.values())), truth.y))
        self._headed_by: dict[str, int | None] = {}  # the class that a lone column's heading named
        leader = self._with_ids(truth.table)
        members = {name: _in_order(self._member(path), leader) for name, path in files.items()}
        self._check_same_order([truth.table, *members.values()])
        self._find_folds([truth.table, *members.values()])
        self._weighed_on = self._joined(members, self.fold, truth.y)
        return truth.finished(self._weighed_on, y)

    def unlabelled(self, path: Path, needed: Sequence[str]) -> tuple[pd.DataFrame, Any]:
        paths = self._files([path])
        needed = self._names if self._is_wide else needed
        if self._is_wide and len(paths) == 1:  # which may have any name
            paths = dict(zip(needed, paths.values(), strict=True))
        elif len(set(map(_stem, needed))) == len(needed):  # as oof_a beside test_a
            stems = Counter(map(_stem, paths))
            alone = {_stem(name): path for name, path in paths.items() if stems[_stem(name)] == 1}
            paired = {name: alone[_stem(name)] for name in needed if _stem(name) in alone}
            paths = paired | paths
        if lacking := [name for name in needed if name not in paths]:
            raise InputError(f"--apply has no file for the members {listing(lacking)}. Add them.")
        members = {name: self._member(path) for name, path in paths.items() if name in needed}
        others = (self._member(path) for name, path in paths.items() if name not in needed)
        leader = self._leader(list(members.values()), others)
        ordered = {name: _in_order(member, leader) for name, member in members.items()}
        self._check_same_order(list(ordered.values()))
        joined = self._joined(ordered, None, None)
        for name, why in dict(_drifted(self._weighed_on, joined)).items():
            self.tables.notify(f"Caution: in the new rows, {paths.get(name, name)} {why}.")
        return joined, leader.ids

    def _has_class_columns(self, path: Path, y: pd.Series) -> bool:
        """Return whether a member's file shows that many numbers in the target are classes."""
        if self.kind != "auto" or not features.is_measurement(y):
            return False
        table = self._read(path, TableSchema())
        if self._is_wide:
            return _names_every_class(table, y)
        return bool(len(table.frame.columns.difference(self.tables.dialect.ignore)) >= y.nunique())

    def _files(self, places: Sequence[Path]) -> dict[str, Path]:
        """Return each member's file. A folder stands for its tables that have no other use."""
        taken = {path.resolve() for path in (self.truth, self.order, self.output) if path}
        paths = list[Path]()
        for place in places:
            if not place.is_dir():
                paths.append(place)
            elif inside := [path for path in place.glob("[!.]*") if _ENDING.search(path.name)]:
                paths += sorted(path for path in inside if path.resolve() not in taken)
            else:
                raise InputError(
                    f"{place} has no tables. It needs a file for each member, such as a.csv."
                )
        files: dict[str, Path] = {}
        by_folder = len(paths) > 1 and len({path.name for path in paths}) == 1  # as in a/oof.csv
        for path in paths:
            name = path.resolve().parent.name if by_folder else _ENDING.sub("", path.name)
            if (first := files.setdefault(name, path)) is not path:
                raise InputError(f"{first} and {path} are both the member {name!r}. Rename one.")
        return files

    def _leader(self, members: list[Table], others: Iterable[Table]) -> Table:
        """Return the file that sets the order of new rows: --ids, or else the first with ids."""
        if self.order is not None:
            return self._with_ids(self._read(self.order, TableSchema()))
        lacking = [member for member in members if member.ids is None]
        if self.id is None or not lacking:
            return members[0]
        with_ids = [member for member in (*members, *others) if member.ids is not None]
        if len({tuple(member.ids) for member in with_ids}) != 1:
            raise lacking[0].error(
                f"has no ids, and the other files do not settle its "
                f"order. Pass a table with the column {self.id!r} in that order as --ids."
            )
        self.tables.notify(f"Taking files without ids in the order of {with_ids[0].path}.")
        return with_ids[0]

    def _read(self, path: Path, expected: TableSchema, holds_labels: bool = False) -> Table:
        expected = replace(expected, text=self._text_columns(holds_labels))
        return read_table(path, self.tables.dialect, expected)

    def _member(self, path: Path) -> Table:
        table = self._read(path, TableSchema())
        if self._labels_are_text and (self.kind == "labels" or not _has_fractions(table.frame)):
            table = self._read(path, TableSchema(), holds_labels=True)
        self.tables.tell(table)
        return self._with_ids(table) if table.has_header else table

    def _with_ids(self, table: Table) -> Table:
        """Move the column of ids from the table's frame to its `ids`, and check them."""
        if self.id is None:
            return table
        if (name := find_column(table.names, self.id)) is None:
            raise table.error(f"has no column {self.id!r}. It has {listing(table.names)}.")
        ids = table.frame.pop(name)
        if ids.isna().any():
            raise table.error(f"has no id in data row {ids.isna().argmax() + 1:,}.")
        ids = ids.astype(str).map(tidied)
        if len(repeated := ids[ids.duplicated()].unique()):
            raise table.error(f"repeats the ids {listing(repeated)}. Keep one row each.")
        return replace(table, ids=ids.reset_index(drop=True))

    def _check_same_order(self, tables: list[Table]) -> None:
        """Refuse files that disagree in any other column of ids."""
        named = [table for table in tables if table.has_header]
        for name in dict.fromkeys(name for table in named for name in features.ids_in(table)):
            first, *others = (table for table in named if name in table.frame)
            for table in others if name != self.target and not is_nameless(name) else ():
                if (table.frame[name].astype(str) != first.frame[name].astype(str)).any():
                    raise InputError(
                        f"The column {name!r} of {table.path} differs from that of {first.path}. "
                        "Join them on it with --id, which the truth must then have too."
                    )

    def _find_folds(self, tables: list[Table]) -> None:
        columns = {}
        for table in tables:
            frame = table.frame
            name = fold_column(frame) if self.fold is None else find_column(list(frame), self.fold)
            if name is not None:
                columns[table.path] = frame[name]
        if self.fold is not None and not columns:
            raise InputError(f"No file has the column {self.fold!r}. Check --fold.")
        if not columns or (folds := columns[path := next(iter(columns))]).nunique() < 2:
            return
        self.folds = folds.to_numpy()
        self.tables.notify(f"{path.name}: The column {folds.name!r} sets the folds.")
        if any(column.groupby(self.folds).nunique().max() > 1 for column in columns.values()):
            self.tables.notify("Caution: other files have other folds.")

    def _joined(self, members: dict[str, Table], fold: str | None, y_true: Any) -> pd.DataFrame:
        """Return a column for each member, or with over two classes for each member and class."""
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
            elif not self._is_wide:
                joined |= self._of_one_member(name, table, frame)
            elif all(":" in column for column in columns) and self._labels:
                prefixes = pd.Index([column.rpartition(":")[0] for column in columns])
                for member in prefixes.unique():
                    joined |= self._of_one_member(member, table, frame.loc[:, prefixes == member])
            else:
                joined |= dict(frame.items())
        if len({isinstance(key, tuple) for key in joined}) > 1:
            alone = listing(members[key].path.name for key in joined if not isinstance(key, tuple))
            raise InputError(f"{alone} have one column, and the others one for each class.")
        return pd.DataFrame(joined)

    def _predicting(self, table: Table, fold: str | None, y_true: pd.Series | None) -> list[str]:
        """Return the columns of predictions. One may bear the target's name, or its values."""
        tables, frame = self.tables, table.frame
        named = (fold, tables.weights, tables.groups, *tables.dialect.ignore)
        gone = {find_column(list(frame), name) for name in named if name and table.has_header}
        gone.add(fold_column(frame))
        columns = [column for column in frame if column not in gone]
        if len(columns) > 1 and table.has_header:
            ids = features.ids_in(table)
            columns = [column for column in columns if column not in ids]
        if y_true is not None and len(columns) > 1:
            copies = [column for column in columns if _is_copy(frame[column], y_true)]
            columns = [column for column in columns if column not in copies[: len(columns) - 1]]
            if len(columns) > 1 and self.target in columns:
                raise InputError(
                    f"The column {self.target!r} of {table.path} differs from the truth. If its "
                    "rows are in another order, join them with --id. Or else name it in --ignore."
                )
        n_classes = len(self._labels) or 1
        if not columns:
            raise table.error(f"has no column of predictions, only {listing(table.names)}.")
        if not (self._is_wide or len(columns) in (1, n_classes)):
            needed = "one" if n_classes == 1 else f"one, or one for each of {n_classes} classes"
            raise table.error(
                f"has the columns {listing(columns)}, and a member needs {needed}. "
                "Name the others in --ignore."
            )
        return columns

    def _of_second_class(self, name: str, table: Table, column: pd.Series) -> pd.Series:
        """Turn a lone column round if it is headed by the first of two classes."""
        are_logits = self.kind == "logits"
        if len(self._labels) != 2 or column.dtype.kind not in ("fi" if are_logits else "f"):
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
        return 1 - column if not are_logits and column.between(0, 1).all() else -column

    def _class_in(self, heading: str) -> int | None:
        labels = list(map(str, self._labels))
        start = r"(p|prob|proba|probability|class)[\W_]*" if labels[0].isdigit() else r"(.*[\W_])?"
        patterns = (rf"(?i){start}{re.escape(label)}\W?" for label in labels)
        named = [at for at, pattern in enumerate(patterns) if re.fullmatch(pattern, heading)]
        return max(named, key=lambda at: len(labels[at]), default=None)  # not_fraud ends in fraud

    def _of_one_member(self, name: str, table: Table, frame: pd.DataFrame) -> dict[Any, pd.Series]:
        """Return a member's columns in the order of the classes, or one for two classes."""
        labels, places = self._labels, self._class_columns(table, list(frame))
        is_numeric = all(kind.kind in "fiu" for kind in frame.dtypes)
        sum_to_one = is_numeric and np.allclose(frame.sum(axis=1), 1, atol=_ROUNDING)
        is_numbered = all(re.search(rf"(?<!\d){at}$", column) for at, column in enumerate(frame))
        is_in_order = sum_to_one or (is_numbered and self.kind == "logits")
        is_doubtful = places is None and table.has_header and not is_in_order
        if frame.shape[1] != len(labels) or not is_numeric or is_doubtful:
            raise InputError(
                f"The columns {listing(frame)} of {table.path} are not one for each of the classes "
                f"{listing(labels)}. Name any that is no prediction in --ignore."
                + (f" {IF_LOGITS}" if is_numbered and not is_in_order else "")
            )
        if places is None:
            places, classes = np.arange(len(labels)), listing(labels)
            self.tables.notify(f"{table.path.name}: Taking its columns for {classes}, in order.")
        by_class = [frame.iloc[:, at] for at in places]
        if len(labels) == 2:  # of logits and scores, only the difference tells
            if sum_to_one and self.kind == "logits":
                if len(frame) >= _FEWEST_ROWS_TO_COMPARE:
                    raise table.error("holds probabilities, not logits. Check --kind.")
                sum_to_one = False  # as may happen by chance
            return {name: by_class[1] if sum_to_one else by_class[1] - by_class[0]}
        return {(name, label): column for label, column in zip(labels, by_class, strict=True)}

    def _class_columns(self, table: Table, columns: list[str]) -> Ints | None:
        """Return the position of each class's column, if the headings end in their names."""
        letters = enumerate(zip(*columns, strict=False))
        n_shared = next((at for at, alike in letters if len(set(alike)) > 1), 0)
        for start in range(n_shared + 1) if table.has_header else ():
            positions = positions_among([column[start:] for column in columns], self._labels)
            if set(positions) == set(range(len(self._labels))):
                return np.argsort(np.array(positions))
        return None


def _stem(name: str) -> str:
    """Return a file's name without the words that say which rows it is for."""
    words = r"(?i)(^|[\W_])(oof|train|val|test|preds?|sub|submission)(?=$|[\W_])"
    return re.sub(words, "", name).strip("_-.")


def _in_order(member: Table, leader: Table) -> Table:
    """Return the member's table with its rows in the leader's order."""
    if member.ids is None or leader.ids is None:
        if len(member.frame) != len(leader.frame):
            raise member.error(
                f"has {len(member.frame):,} rows, and {leader.path} has {len(leader.frame):,}. "
                "Without ids they are paired in order, so they must be as many."
            )
        return member
    for lacking, having in ((member, leader), (leader, member)):
        if len(ids := having.ids[~having.ids.isin(lacking.ids)]):
            raise lacking.error(
                f"lacks the ids {listing(ids)}, which {having.path} has. Its own begin "
                f"{listing(lacking.ids[:2])}. Each file needs one row for every id."
            )
    places = pd.Index(member.ids).get_indexer(leader.ids)
    return replace(member, frame=member.frame.iloc[places].reset_index(drop=True), ids=leader.ids)


def _is_copy(column: pd.Series, y_true: pd.Series) -> bool:
    left, right = (pd.to_numeric(c, errors="coerce").to_numpy(float) for c in (column, y_true))
    is_same_text = column.astype(str).tolist() == y_true.astype(str).tolist()
    return is_same_text or np.allclose(left, right, rtol=1e-6, atol=0)


def _drifted(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield each member whose new predictions changed unlike the others', and how."""
    new = new.select_dtypes("number")
    new = new[new.columns.intersection(old.select_dtypes("number").columns)]
    if min(len(old), len(new)) < _FEWEST_ROWS_TO_COMPARE or new.shape[1] < 2:
        return
    old = old[new.columns]
    with np.errstate(all="ignore"):
        spreads, shifts = new.std() / old.std(), (new.mean() - old.mean()) / old.std()
        is_scaled = np.abs(np.log(spreads / spreads.median())) > np.log(_TIMES_THE_SPREAD)
        is_moved = (shifts - shifts.median()).abs() > 1
        agreed, agrees = (rows.corr().replace(1, np.nan).max() for rows in (old, new))
    is_astray = (agreed > _AGREEING) & (agrees < _AGREEING * agreed)
    for name in new.columns[is_scaled | is_moved | is_astray]:
        why = "has another scale" if (is_scaled | is_moved)[name] else "may be in another order"
        yield name[0] if isinstance(name, tuple) else name, why
