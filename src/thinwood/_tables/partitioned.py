"""A folder of Parquet, read and checked by the workers of a Dask cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._tables import Table, TableSchema
from thinwood._tables.arrays import of_parquet
from thinwood._tables.dialect import Dialect
from thinwood._tables.reading import read_frame
from thinwood._tables.table import Parts, Reader
from thinwood._utils.dask.partitions import Partitions
from thinwood._utils.errors import InputError, optional

Arrange = Callable[[Reader], tuple[Parts, Any]]  # to a table's parts, and its features

_ROWS_LOOKED_AT = 10_000


class Folder:
    """The workers must see it under the same path."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        frames = optional("dask.dataframe", "dask", "--scheduler")
        try:
            table = frames.read_parquet(str(path.resolve()))
        except (OSError, ValueError) as error:
            raise InputError(
                f"With --scheduler, {path} must be Parquet, which workers can read in parts. "
                "Convert it, or leave --scheduler out."
            ) from error
        self._path, self._dialect, self._parts = path, dialect, table.to_delayed()
        self._delayed = optional("dask", "dask", "--scheduler").delayed

    def first_rows(self) -> Reader:
        """Enough to tell what the columns are."""
        head_of = self._delayed(pd.DataFrame.head)
        heads = (head_of(part, _ROWS_LOOKED_AT).compute() for part in self._parts)
        return partial(_read, self._path, self._dialect, next(filter(len, heads), pd.DataFrame()))

    def spread(self, arrange: Arrange) -> tuple[Parts, Partitions]:
        """The features stay with the workers. Targets, weights, groups and notes come here."""
        names = (self._path / f"(part {at})" for at in range(len(self._parts)))
        readers = (partial(_read, name, self._dialect) for name in names)
        both = [
            self._delayed(partial(_arranged, arrange, read), traverse=False)(part)
            for read, part in zip(readers, self._parts, strict=True)
        ]
        features = Partitions([pair[1] for pair in both], [pair[0] for pair in both])
        parts = [part for part in features.beside if part is not None]
        table = replace(parts[0].table, path=self._path)
        table.notes = list(dict.fromkeys(note for part in parts for note in part.table.notes))
        weights, groups = (
            None if own[0] is None else np.concatenate(own)
            for own in ([part.weights for part in parts], [part.groups for part in parts])
        )
        target, segments = (
            None if own[0] is None else pd.concat(own, ignore_index=True)
            for own in ([part.target for part in parts], [part.segments for part in parts])
        )
        return Parts(table, target, weights, groups, segments), features


def _read(path: Path, dialect: Dialect, frame: pd.DataFrame, expected: TableSchema) -> Table:
    return read_frame(of_parquet(frame), path, dialect, expected)


def _arranged(
    arrange: Arrange, read: Callable[..., Table], frame: pd.DataFrame
) -> tuple[Parts | None, Any]:
    if frame.empty:
        return None, frame
    parts, features = arrange(partial(read, frame))
    parts.table.frame, parts.table.written = pd.DataFrame(), {}
    return parts, features
