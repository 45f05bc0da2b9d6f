"""A large file of text or Parquet, read a piece at a time."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd
from pandas.api.types import infer_dtype

from thinwood._tables.data_file import DataFile, Text
from thinwood._tables.delimited import read_delimited
from thinwood._tables.dialect import Dialect
from thinwood._tables.layout import detect
from thinwood._tables.reading import (
    encoding_of,
    explained,
    explaining,
    naturally,
    read_frame,
    read_table,
    text_format,
)
from thinwood._tables.table import Table, TableSchema
from thinwood._utils.errors import optional

_BYTES_OF_A_PIECE, _USUAL_PACKING = 2**24, 4
_LINES_FOR_A_LAYOUT, _CHARACTERS_FOR_A_LAYOUT = 1000, 2**22
_BINARY = b"PAR1", b"\x93NUMPY", b"\xd0\xcf\x11\xe0"

ReadTable = Callable[[TableSchema], Table]


class TextInOtherPieces(Exception):
    """A column holds only numbers in some pieces, so all must be read again with it as text."""


def in_pieces(path: Path, dialect: Dialect, expected: TableSchema) -> Iterator[ReadTable]:
    """Yield a reader for each piece of large text or Parquet, or one for any other table."""
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    n_bytes = sum(file.stat().st_size for file in files if file.exists())
    pieces: Iterator[ReadTable] = iter([partial(read_table, path, dialect)])
    with explaining(path):
        if n_bytes > _BYTES_OF_A_PIECE / _USUAL_PACKING and not dialect.drop_rows:
            file = None if path.is_dir() else DataFile(path, most_bytes=sys.maxsize)
            if file is None or (file.start.startswith(b"PAR1") and not file.compression):
                pieces = _parquet_pieces(path, dialect)
            elif file.compression or n_bytes > _BYTES_OF_A_PIECE:
                pieces = _text_pieces(file, dialect, expected) or pieces
        yield from pieces


def _parquet_pieces(path: Path, dialect: Dialect) -> Iterator[ReadTable]:
    parquet = optional("pyarrow.parquet", "files", "Reading Parquet")
    dataset = parquet.ParquetDataset(path)
    n_rows, frames = _BYTES_OF_A_PIECE // (8 * len(dataset.schema)) + 1, list[pd.DataFrame]()
    for part in sorted(dataset.fragments, key=lambda part: naturally(part.path)):
        for batch in part.to_batches(dataset.schema, batch_size=n_rows, batch_readahead=0):
            if batch.num_rows and sum(len(frame) for frame in frames) >= n_rows:
                yield partial(read_frame, pd.concat(frames), path, dialect)
                frames = []
            frames.append(batch.to_pandas())
    yield partial(read_frame, pd.concat(frames), path, dialect)


def _text_pieces(
    file: DataFile, dialect: Dialect, expected: TableSchema
) -> Iterator[ReadTable] | None:
    """Each piece gets the lines above the first row, and the marks that the first piece showed."""
    if file.start.startswith(_BINARY) or (file.members and not file.compression):
        return None
    with file.text(encoding := encoding_of(file, dialect)) as text:
        if not dialect.separator and text_format(text) != "text":
            return None

    kinds: dict[tuple[str, ...], bool] = {}  # whether a column is text, by what was expected

    def read(content: str, place: Path, expected: TableSchema) -> Table:
        nonlocal dialect
        opener = partial(_opened, content.encode())
        table = explained(partial(read_delimited, opener, dialect, expected), place)
        for name, cells in table.frame.dropna(axis=1, how="all").items():
            kind = kinds.setdefault(
                (name, *expected.text), is_text := infer_dtype(cells) == "string"
            )
            if kind != is_text and name != table.target and name not in dialect.text:
                raise TextInOtherPieces(name)
        found = {name: table.detected[name] for name in ("separator", "decimal")}
        dialect = replace(dialect, header=table.has_header, **found)
        return table

    def pieces() -> Iterator[ReadTable]:
        with file.text(encoding) as text:
            block, above, line = _whole_rows(text, _BYTES_OF_A_PIECE), "", 1
            lines = list(islice(io.StringIO(block[:_CHARACTERS_FOR_A_LAYOUT]), _LINES_FOR_A_LAYOUT))
            head = "".join(lines[: detect(lines, False, dialect, expected).first_line])
            while block:
                following = _whole_rows(text, _BYTES_OF_A_PIECE)
                if len(following) < _BYTES_OF_A_PIECE / 2:  # too few rows to judge by themselves
                    block, following = block + following, ""
                place = Path(f"{file.path} (from line {line:,})") if line > 1 else file.path
                yield partial(read, above + block, place)
                block, above, line = following, head, line + block.count("\n")

    return pieces()


def _opened(content: bytes) -> AbstractContextManager[Text]:
    return nullcontext(Text(io.TextIOWrapper(io.BytesIO(content), "utf-8")))


def _whole_rows(text: Text, size: int) -> str:
    """Return at least so many characters. A stray quote must not draw in the rest of the file."""
    lines = [text.read(size)]
    n_quotes = lines[0].count('"')
    while n_quotes % 2 and lines[-1] and len(lines) < _LINES_FOR_A_LAYOUT:
        lines.append(text.readline())
        n_quotes += lines[-1].count('"')
    return "".join(lines)
