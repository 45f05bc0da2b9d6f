"""Parquet and NumPy files, which carry their own types. Nothing in them is ever unpickled."""

import io
import math
import re
import zipfile
from typing import IO, Any

import numpy as np
import pandas as pd

from thinwood._tables.source import Source, check_bytes, check_cells
from thinwood._tables.table import Table, UnreadableError
from thinwood._utils.arrays import Array
from thinwood._utils.errors import listing, optional


def read_parquet(path_or_bytes: Any) -> Table:
    """One file, or a folder of them."""
    parquet = optional("pyarrow.parquet", "files", "Reading Parquet")
    arrow = optional("pyarrow", "files", "Reading Parquet")
    try:
        if isinstance(path_or_bytes, io.BytesIO):
            parts = [parquet.read_metadata(path_or_bytes)]
        else:
            dataset = parquet.ParquetDataset(path_or_bytes)
            parts = [part.metadata for part in dataset.fragments]
            if len(dataset.files) > 1:  # part.10 comes after part.9, as it was written
                path_or_bytes = sorted(dataset.files, key=_naturally)
        n_columns = max((part.num_columns for part in parts), default=0)
        check_cells(sum(part.num_rows for part in parts), n_columns)
        row_groups = (part.row_group(at) for part in parts for at in range(part.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in row_groups))
        # Text that is stored once must not be copied for each row.
        text = [
            c.path for part in parts[:1] for c in part.schema if c.physical_type == "BYTE_ARRAY"
        ]
        frame = parquet.read_table(path_or_bytes, read_dictionary=text).to_pandas()
    except arrow.ArrowException as error:
        raise UnreadableError(f"it is not whole Parquet ({error}). Write it again") from error
    return of_parquet(frame)


def _naturally(name: str) -> list[int | str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


def of_parquet(frame: pd.DataFrame) -> Table:
    named = [
        name for name in frame.index.names if name not in (None, "__null_dask_index__", *frame)
    ]
    return Table((frame.reset_index(named) if named else frame).reset_index(drop=True), "Parquet")


def read_npy(source: Source) -> Table:
    with source.bytes() as stream:
        _check_header(stream)
    with source.bytes() as stream:
        array = np.lib.format.read_array(
            io.BytesIO(stream.read()) if source.compression else stream
        )
    return _table({"": array})


def read_npz(source: Source) -> Table:
    """One matrix gives numbered columns, and each vector a column of its own name."""
    arrays = {}
    with zipfile.ZipFile(source.path) as archive:
        for member in source.members:
            with archive.open(member) as stream:
                _check_header(stream)
            with archive.open(member) as stream:
                arrays[member.removesuffix(".npy")] = np.lib.format.read_array(stream)
    return _table(arrays)


def _check_header(stream: IO[bytes]) -> None:
    formats = np.lib.format
    is_old = formats.read_magic(stream) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise UnreadableError(
            "it holds Python objects, and a data file is never unpickled. Save numbers or text"
        )
    check_cells(math.prod(shape[:1]), math.prod(shape[1:]) * len(dtype.names or [dtype]))
    check_bytes(math.prod(shape) * dtype.itemsize)


def _table(arrays: dict[str, Array]) -> Table:
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and array.shape[1] > 1]
    if (
        len(matrices) > 1
        or len({a.shape[:1] for a in arrays.values()}) > 1
        or any(a.ndim not in (1, 2) or a.dtype.kind == "c" for a in arrays.values())
    ):
        shapes = listing(f"{name}{array.shape}" for name, array in arrays.items())
        raise UnreadableError(
            f"its arrays, {shapes}, do not form one table of real numbers. "
            "Save one matrix, and vectors of as many rows"
        )
    parts = []
    for name, array in sorted(arrays.items(), key=lambda item: item[0] not in matrices):
        part = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
        for column in part.select_dtypes(exclude=["number", "bool"]):
            part[column] = part[column].map(
                lambda cell: cell.decode() if isinstance(cell, bytes) else cell
            )
        is_vector = name and name not in matrices and array.dtype.names is None
        parts.append(part.set_axis([name], axis=1) if is_vector else part)
    is_named = all(a.dtype.names or (name and name not in matrices) for name, a in arrays.items())
    return Table(pd.concat(parts, axis=1), "NumPy", has_header=bool(is_named))
