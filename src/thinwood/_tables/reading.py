"""From a path to a table: what kind of file it is, and the reader for that."""

import codecs
import csv
import io
import lzma
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from thinwood._tables import cells, formats
from thinwood._tables.columns import Convention, probe, settle
from thinwood._tables.data_file import DataFile
from thinwood._tables.delimited import read_delimited
from thinwood._tables.dialect import Dialect
from thinwood._tables.table import Roles, Table, TableSchema, UnreadableError, as_pandas_names
from thinwood._utils.errors import InputError, ThinwoodError, listing, reason

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    csv.Error,
    lzma.LZMAError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
_NOT_TABLES = {
    rb"\x80[\x02-\x05][\x95c}\](]": "a pickle, and a data file is never unpickled",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"ARROW1|FEA1": "an Arrow file",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "a database",
    rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\x00": "a Stata file",
    rb"\$FL[23]": "an SPSS file",
    rb"%PDF": "a PDF",
    rb"(?s).{257}ustar": "a tar archive",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "XML or HTML",
    rb'\s*(\[\s*[\[{]|\{\s*")': "JSON",
}


def read_table(
    path: Path, dialect: Dialect | None = None, expected: TableSchema | None = None
) -> Table:
    """Returns the table in a file of any format, or raises an error that names the remedy."""
    if not path.is_file() and not (path.is_dir() and any(path.rglob("*.par*q*"))):
        raise InputError(f"There is no data file or folder of Parquet at {path}. Check the path.")
    return _explained(partial(_read, path, dialect or Dialect(), expected or TableSchema()), path)


def read_frame(frame: Any, path: Path, dialect: Dialect, expected: TableSchema) -> Table:
    """Returns a part of the Parquet at `path`, which Dask has read, with its columns typed."""
    return _explained(partial(_typed, formats.of_parquet(frame), dialect, expected), path)


def _explained(read: Callable[[], Table], path: Path) -> Table:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Reading `.npy`")  # advice on files from Python 2
            table = read()
    except UnreadableError as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split(chr(10)))}.") from error
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error
    except ThinwoodError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"Cannot read {path}: {reason(error)}. It may be cut short or damaged."
        ) from error
    return replace(table, path=path, names=list(table.frame))


def _read(path: Path, dialect: Dialect, expected: TableSchema) -> Table:
    if path.is_dir():
        return _typed(formats.read_parquet(path), dialect, expected)
    file = DataFile(path)
    start, members = file.start, [] if file.compression else file.members
    if not start:
        raise UnreadableError("it is empty. Pass a table of data")
    if start.startswith(b"PAR1"):
        with file.bytes() as stream:
            parquet = io.BytesIO(stream.read()) if file.compression else path
        table = _typed(formats.read_parquet(parquet), dialect, expected)
    elif start.startswith(b"\x93NUMPY") or (members and all(m.endswith(".npy") for m in members)):
        table = _typed(formats.read_numpy(file), dialect, expected)
    elif start.startswith(b"\xd0\xcf\x11\xe0") or "xl/workbook.xml" in file.members:
        table = formats.read_workbook(file, dialect, expected)
    elif members:
        raise UnreadableError(f"it is an archive of {listing(members, 3)}. Take out the one table")
    else:
        table = _read_text(file, dialect, expected)
    if file.compression:
        table.detected["compression"] = file.compression
    return table


def _read_text(file: DataFile, dialect: Dialect, expected: TableSchema) -> Table:
    for magic, what in _NOT_TABLES.items():
        if re.match(magic, file.start):
            raise UnreadableError(f"it is {what}. Save the table as CSV or Parquet")
    encoding, advice = dialect.encoding or file.encoding(), "Check --encoding"
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # which also refuses codecs that are not for text
    except LookupError as error:
        raise UnreadableError(f"there is no text encoding {encoding!r}. {advice}") from error
    if codecs.lookup(encoding).name == "utf-8" and file.start.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    opener = partial(file.text, encoding)
    try:
        with opener() as text:
            kind = "text" if dialect.separator else formats.text_format(text)
        if kind == "text":
            is_plain = encoding in ("utf-8", "utf-8-sig") and not file.compression
            plain = file.path.absolute() if is_plain else None
            table = read_delimited(opener, dialect, expected, plain)
        elif kind == "ARFF":
            table = _typed(formats.read_arff(opener), dialect, expected)
        else:
            if not (expected.target or "").lstrip("-").isdecimal():
                expected = replace(expected, target=formats.LIBSVM_LABEL)  # it has no other name
            table = _typed(formats.read_libsvm(opener, dialect, expected), dialect, expected)
    except UnicodeError as error:
        raise UnreadableError(f"it is not {encoding} text ({reason(error)}). {advice}") from error
    if encoding == "cp1252" and not dialect.encoding:
        table.notes.append("It is not UTF-8, so it was read as cp1252; --encoding overrides that.")
    table.detected["encoding"] = encoding
    return table


def _typed(table: Table, dialect: Dialect, expected: TableSchema) -> Table:
    """Types the columns of a format that stores its names and its marks for missing cells."""
    if table.frame.empty:
        raise UnreadableError("it has no rows. Pass a table of data")
    if dialect.drop_rows:
        raise UnreadableError(
            f"--drop-rows is for text and spreadsheets, and this is {table.format}"
        )
    names = as_pandas_names([cells.tidied(str(name)) for name in table.frame.columns])
    table.headings = dict(zip(names, map(str, table.frame.columns), strict=True))
    table.frame.columns = names
    some = [probe(column) for _, column in table.frame.select_dtypes(exclude="number").items()]
    numbers = (cell for probed in some if all(map(cells.is_number, probed)) for cell in probed)
    marks = frozenset(cells.decimal_marks(numbers))
    gaps = () if table.format == "ARFF" else ("", "?", "NA")
    convention = Convention(dialect.decimal, dialect.missing, marks, gaps, has_nulls=True)
    settle(table, Roles.of(names, table.has_header, expected, dialect), convention, {})
    return table
