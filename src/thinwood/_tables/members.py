"""Saved predictions in one file for each member, joined to the truth on an id."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinwood._tables import Table, TableSchema, read_table
from thinwood._tables.cells import MISSING, tidied
from thinwood._tables.drift import unlike
from thinwood._tables.features import ids_in
from thinwood._tables.labelled import Labelled, Tables
from thinwood._tables.member_columns import MemberColumns
from thinwood._tables.names import find_column, is_nameless
from thinwood._tables.targets import is_measurement, labels_of, numbers_of
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputError, listing
from thinwood._utils.splits import fold_column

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

    def __init__(self, tables: Tables, kind: str, id: str | None) -> None:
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
