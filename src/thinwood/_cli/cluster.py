"""A folder of Parquet, read and checked by the workers of a Dask cluster."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._cluster.partitions import Partitions
from thinwood._errors import InputError, optional, reason
from thinwood._files.dialect import Dialect
from thinwood._files.tables import Expected, Table
from thinwood._files.tables.arrays import of_parquet
from thinwood._files.tables.reading import read_frame
from thinwood._files.tables.table import Parts, Reader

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
                f"With --scheduler, {path} must be Parquet, which workers can read in parts "
                f"({reason(error)}). Convert it, or leave --scheduler out."
            ) from error
        self._read, self._parts = partial(_read, path, dialect), table.to_delayed()

    def first_rows(self) -> Reader:
        """Enough to tell what the columns are."""
        delayed = optional("dask", "dask", "--scheduler").delayed
        heads = (
            delayed(pd.DataFrame.head)(part, _ROWS_LOOKED_AT).compute() for part in self._parts
        )
        return partial(self._read, next((head for head in heads if len(head)), pd.DataFrame()))

    def spread(self, arrange: Arrange) -> tuple[Parts, Partitions]:
        """The features stay with the workers. Targets, weights, groups and notes come here."""
        delayed = optional("dask", "dask", "--scheduler").delayed
        work = delayed(partial(_arranged, arrange, self._read), traverse=False)
        both = [work(part) for part in self._parts]
        features = Partitions([pair[1] for pair in both], [pair[0] for pair in both])
        parts = [part for part in features.beside if part is not None]
        table = parts[0].table
        table.notes = list(dict.fromkeys(note for part in parts for note in part.table.notes))
        weights, groups = (
            None if own[0] is None else np.concatenate(own)
            for own in ([part.weights for part in parts], [part.groups for part in parts])
        )
        target = pd.concat([part.target for part in parts], ignore_index=True)
        return Parts(table, target, weights, groups), features


def _read(path: Path, dialect: Dialect, frame: pd.DataFrame, expected: Expected) -> Table:
    return read_frame(of_parquet(frame), path, dialect, expected)


def _arranged(
    arrange: Arrange, read: Callable[..., Table], frame: pd.DataFrame
) -> tuple[Parts | None, Any]:
    if frame.empty:
        return None, frame
    parts, features = arrange(partial(read, frame))
    parts.table.frame = pd.DataFrame()
    return parts, features
