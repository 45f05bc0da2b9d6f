"""From a path to a table: what kind of file it is, and readers for all but delimited text.

These read Parquet, NumPy, ARFF, libsvm and spreadsheets. Nothing is ever unpickled.
"""

import codecs
import csv
import io
import lzma
import math
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._tables import cells
from thinwood._tables.columns import typed
from thinwood._tables.data_file import DataFile, Opener, Text, check_bytes, check_cells
from thinwood._tables.delimited import read_delimited
from thinwood._tables.dialect import Dialect
from thinwood._tables.table import Table, TableSchema, UnreadableError, find_column, loosely
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, ThinwoodError, listing, optional, reason

_BAD_PACKING = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_DAMAGE = (OSError, ValueError, csv.Error, tokenize.TokenError, *_BAD_PACKING)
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
_LIBSVM_LABEL = "label"
_MOST_SPARSE_CELLS = 500_000_000  # they are all stored, absent or not
_MOST_SHEET_CELLS = 200_000_000
_MOST_COLUMNS = 1_000_000
_NUMBER = r"[+-]?[0-9]*\.?[0-9]+\.?(?:[eE][+-]?[0-9]+)?"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:[ \t]+qid:[0-9]+)?((?:[ \t]+[0-9]+:[^\s:,;]+)*)\s*(?:#.*)?")
_ATTRIBUTE = r"""(?im)^([ \t]*@attribute\s+(?:'[^'\n]*'|"[^"\n]*"|\S+)\s+)"""


def read_table(
    path: Path, dialect: Dialect | None = None, expected: TableSchema | None = None
) -> Table:
    """Return the table in a file of any format, or raise an error that names the remedy."""
    if not path.is_file() and not (path.is_dir() and any(path.rglob("*.par*q*"))):
        raise InputError(f"There is no data file or folder of Parquet at {path}. Check the path.")
    return explained(partial(_read, path, dialect or Dialect(), expected or TableSchema()), path)


def read_frame(frame: Any, path: Path, dialect: Dialect, expected: TableSchema) -> Table:
    """Return a part of the Parquet at `path`, which Dask has read, with its columns typed."""
    return explained(partial(typed, _of_parquet(frame), dialect, expected), path)


def explained(read: Callable[[], Table], path: Path) -> Table:
    with explaining(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Reading `.npy`")  # advice on files from Python 2
        table = read()
    return replace(table, path=path, names=list(table.frame))


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Put the file's name into any error of reading it."""
    try:
        yield
    except UnreadableError as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split(chr(10)))}.") from error
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error
    except ThinwoodError:
        raise
    except _DAMAGE as error:
        why = reason(error)
        raise InputError(f"Cannot read {path}: {why}. It may be cut short or damaged.") from error


def _read(path: Path, dialect: Dialect, expected: TableSchema) -> Table:
    if path.is_dir():
        return typed(_read_parquet(path), dialect, expected)
    file = DataFile(path)
    start, members = file.start, [] if file.compression else file.members
    if not start:
        raise UnreadableError("it is empty. Pass a table of data")
    if start.startswith(b"PAR1"):
        with file.bytes() as stream:
            parquet = io.BytesIO(stream.read()) if file.compression else path
        table = typed(_read_parquet(parquet), dialect, expected)
    elif start.startswith(b"\x93NUMPY") or (members and all(m.endswith(".npy") for m in members)):
        table = typed(_read_numpy(file), dialect, expected)
    elif start.startswith(b"\xd0\xcf\x11\xe0") or "xl/workbook.xml" in file.members:
        table = _read_workbook(file, dialect, expected)
    elif members:
        raise UnreadableError(f"it is an archive of {listing(members, 3)}. Take out the one table")
    else:
        table = _read_text(file, dialect, expected)
    if file.compression:
        table.detected["compression"] = file.compression
    return table


def encoding_of(file: DataFile, dialect: Dialect) -> str:
    for magic, what in _NOT_TABLES.items():
        if re.match(magic, file.start):
            raise UnreadableError(f"it is {what}. Save the table as CSV or Parquet")
    encoding = dialect.encoding or file.encoding()
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # which also refuses codecs that are not for text
    except LookupError as error:
        raise UnreadableError(
            f"there is no text encoding {encoding!r}. Check --encoding"
        ) from error
    is_marked = codecs.lookup(encoding).name == "utf-8" and file.start.startswith(codecs.BOM_UTF8)
    return "utf-8-sig" if is_marked else encoding


def _read_text(file: DataFile, dialect: Dialect, expected: TableSchema) -> Table:
    encoding, advice = encoding_of(file, dialect), "Check --encoding"
    opener = partial(file.text, encoding)
    try:
        with opener() as text:
            kind = "text" if dialect.separator else text_format(text)
        if kind == "text":
            is_plain = encoding in ("utf-8", "utf-8-sig") and not file.compression
            plain = file.path.absolute() if is_plain else None
            table = read_delimited(opener, dialect, expected, plain)
        elif kind == "ARFF":
            table = typed(_read_arff(opener), dialect, expected)
        else:
            if not (expected.target or "").lstrip("-").isdecimal():
                expected = replace(expected, target=_LIBSVM_LABEL)  # it has no other name
            table = typed(_read_libsvm(opener, dialect, expected), dialect, expected)
    except UnicodeError as error:
        raise UnreadableError(f"it is not {encoding} text ({reason(error)}). {advice}") from error
    if encoding == "cp1252" and not dialect.encoding:
        table.notes.append("It is not UTF-8, so it was read as cp1252; --encoding overrides that.")
    table.detected["encoding"] = encoding
    return table


def _read_parquet(path_or_bytes: Any) -> Table:
    """Read one file, or a folder of them."""
    parquet = optional("pyarrow.parquet", "files", "Reading Parquet")
    arrow = optional("pyarrow", "files", "Reading Parquet")
    try:
        if isinstance(path_or_bytes, io.BytesIO):
            parts = [parquet.read_metadata(path_or_bytes)]
        else:
            dataset = parquet.ParquetDataset(path_or_bytes)
            parts = [part.metadata for part in dataset.fragments]
            if len(dataset.files) > 1:  # part.10 comes after part.9, as it was written
                path_or_bytes = sorted(dataset.files, key=naturally)
        n_columns = max((part.num_columns for part in parts), default=0)
        check_cells(sum(part.num_rows for part in parts), n_columns)
        row_groups = (part.row_group(at) for part in parts for at in range(part.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in row_groups))
        # Text that is stored once must not be copied for each row.
        schema = parts[0].schema if parts else ()
        text = [column.path for column in schema if column.physical_type == "BYTE_ARRAY"]
        frame = parquet.read_table(path_or_bytes, read_dictionary=text).to_pandas()
    except arrow.ArrowException as error:
        raise UnreadableError(f"it is not whole Parquet ({error}). Write it again") from error
    return _of_parquet(frame)


def naturally(name: str) -> list[int | str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


def _of_parquet(frame: pd.DataFrame) -> Table:
    unwanted = (None, "__null_dask_index__", *frame)
    named = [name for name in frame.index.names if name not in unwanted]
    return Table((frame.reset_index(named) if named else frame).reset_index(drop=True), "Parquet")


def _read_numpy(file: DataFile) -> Table:
    """Read one matrix as numbered columns, and each vector of an archive under its name."""
    if file.compression or not file.members:
        return _of_arrays({"": _array(file.bytes, is_packed=bool(file.compression))})
    with zipfile.ZipFile(file.path) as archive:
        openers = {name.removesuffix(".npy"): partial(archive.open, name) for name in file.members}
        return _of_arrays({name: _array(opener) for name, opener in openers.items()})


def _array(opener: Callable[[], Any], is_packed: bool = False) -> Array:
    npy = np.lib.format
    with opener() as stream:
        is_old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise UnreadableError(
            "it holds Python objects, and a data file is never unpickled. Save numbers or text"
        )
    check_cells(math.prod(shape[:1]), math.prod(shape[1:]) * len(dtype.names or [dtype]))
    check_bytes(math.prod(shape) * dtype.itemsize)
    with opener() as stream:
        return npy.read_array(io.BytesIO(stream.read()) if is_packed else stream)


def _of_arrays(arrays: dict[str, Array]) -> Table:
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and array.shape[1] > 1]
    lengths = {array.shape[:1] for array in arrays.values()}
    is_odd = any(array.ndim not in (1, 2) or array.dtype.kind == "c" for array in arrays.values())
    if len(matrices) > 1 or len(lengths) > 1 or is_odd:
        shapes = listing(f"{name}{array.shape}" for name, array in arrays.items())
        raise UnreadableError(
            f"its arrays, {shapes}, do not form one table of real numbers. "
            "Save one matrix, and vectors of as many rows"
        )
    parts = []
    for name, array in sorted(arrays.items(), key=lambda item: item[0] not in matrices):
        part = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
        for column in part.select_dtypes(exclude=["number", "bool"]):
            part[column] = part[column].map(lambda c: c.decode() if isinstance(c, bytes) else c)
        is_vector = name and name not in matrices and array.dtype.names is None
        parts.append(part.set_axis([name], axis=1) if is_vector else part)
    is_named = all(a.dtype.names or (name and name not in matrices) for name, a in arrays.items())
    return Table(pd.concat(parts, axis=1), "NumPy", has_header=bool(is_named))


def text_format(text: Text) -> str:
    lines = (line.strip() for line in islice(text, 5000))
    first = list(islice((line for line in lines if line and line[0] not in "%#"), 20))
    if first and re.match(r"@relation\b", first[0], re.IGNORECASE):
        return "ARFF"
    rows = [_LIBSVM_ROW.fullmatch(line) for line in first]
    return "libsvm" if all(rows) and any(row and row[1] for row in rows) else "text"


def _read_arff(opener: Opener) -> Table:
    arff = optional("arff", "files", "Reading ARFF")
    with opener() as text:
        head, rows = re.split(r"(?im)^[ \t]*@data\b", text.read() + "\n@data", maxsplit=1)
    rows = rows.removesuffix("@data")
    # The reader refuses dates, cuts the fraction off an "integer", and trips over tabs.
    head = re.sub(rf"{_ATTRIBUTE}date\b.*", r"\1string", head.replace("\t", " "))
    head = re.sub(rf"{_ATTRIBUTE}(integer|real|numeric)\b.*", r"\1numeric", head)
    head = re.sub(r"(?m)^ +", "", head)
    n_rows = len(re.findall(r"(?m)^[ \t]*[^%\s]", rows))
    check_cells(n_rows, len(re.findall(_ATTRIBUTE, head)), _MOST_SPARSE_CELLS)
    try:
        parsed = arff.load(f"{head}@data{rows}")
    except (arff.ArffException, IndexError, TypeError, ValueError) as error:
        why = type(error).__name__
        with suppress(TypeError, ValueError):  # a % in the file breaks the message's template
            why = reason(error)
        raise UnreadableError(f"it is not valid ARFF ({why}). Mend that line") from error
    kinds = dict(parsed["attributes"])
    frame = pd.DataFrame(parsed["data"], columns=list(kinds), dtype=object)
    numeric = (name for name, kind in kinds.items() if kind == "NUMERIC")
    return Table(frame.astype(dict.fromkeys(numeric, np.float64)), "ARFF")


def _read_libsvm(opener: Opener, dialect: Dialect, expected: TableSchema) -> Table:
    from sklearn.datasets import load_svmlight_file  # a second to import, which CSV need not wait

    with opener() as text:
        content = io.BytesIO(text.read().encode())
    try:
        X, y = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        why = reason(error)
        raise UnreadableError(f"it is not valid libsvm ({why}). Mend that line") from error
    first, width = dialect.first_index, expected.n_features
    has_zero = bool((X.indices == 0).any())
    if first is None and not has_zero and width is not None and X.shape[1] <= width:
        raise UnreadableError(
            f"it uses neither feature 0 nor feature {width}, so it does not show where its numbers "
            "start. Pass --first-index 1, or 0"
        )
    first = int(not has_zero) if first is None else first
    if first and has_zero:
        raise UnreadableError("it has a feature 0. Leave out --first-index")
    n_columns = max(X.shape[1] - first, width or 0)
    if n_columns > _MOST_COLUMNS:
        raise UnreadableError(
            f"it has {len(y):,} rows of {n_columns:,} columns, and the limit for libsvm is "
            f"{_MOST_COLUMNS:,} columns. Pass a sparse matrix to the library from Python"
        )
    check_cells(len(y), n_columns, _MOST_SPARSE_CELLS)
    absent = 0.0 if dialect.absent_is_zero else expected.absent
    matrix, stored = np.full((len(y), n_columns), absent), X.tocoo()
    matrix[stored.row, stored.col - first] = stored.data
    frame = pd.DataFrame(matrix, columns=range(1, n_columns + 1), copy=False)
    frame.insert(0, _LIBSVM_LABEL, y)
    table = Table(frame, "libsvm", has_header=False, detected={"first_index": first})
    if np.isnan(absent):
        table.notes.append(
            "Caution: absent cells are missing, as the model's library reads them. If it was "
            "trained on dense rows, pass --absent-is-zero."
        )
    return table


def _read_workbook(file: DataFile, dialect: Dialect, expected: TableSchema) -> Table:
    """Read a sheet as delimited text, since people lay out both alike."""
    calamine = optional("python_calamine", "files", "Reading a spreadsheet")
    _check_extent(file)
    try:
        with file.path.open("rb") as stream:
            book = calamine.load_workbook(stream)
            names = book.sheet_names
            if dialect.sheet is not None:
                names = [find_column(names, dialect.sheet) or _no_sheet(dialect.sheet, names)]
            read = partial(book.get_sheet_by_name, load_merged_cells=False)
            sheets = {name: read(name).to_python(skip_empty_area=False) for name in names}
    except calamine.CalamineError as error:
        raise UnreadableError(f"it is not a whole workbook ({error}). Save it again") from error
    name = _chosen({name: rows for name, rows in sheets.items() if rows}, expected)
    written, rows = io.StringIO(), sheets[name]
    # Where some number is typed as text with a comma, true numbers must leave no doubt.
    has_commas = any(
        isinstance(cell, str) and "," in cell and cells.is_number(cell) for cell in chain(*rows)
    )
    mark = dialect.decimal or ("." if has_commas else None)
    writer = csv.writer(written, delimiter="\t")
    writer.writerows([_as_written(cell, mark) for cell in row] for row in rows)
    decimal = dialect.decimal or (None if has_commas else ".")
    tabbed, text = replace(dialect, separator="\t", decimal=decimal), written.getvalue()
    table = read_delimited(lambda: nullcontext(Text(io.StringIO(text, None))), tabbed, expected)
    del table.detected["separator"]
    return replace(table, format="spreadsheet", detected={**table.detected, "sheet": name})


def _as_written(cell: Any, mark: str | None) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else repr(cell)
    if mark is None:
        return text
    return (f"{text}0" if cells.is_ambiguous(text) else text).replace(".", mark)


def _chosen(sheets: dict[str, list[list[Any]]], expected: TableSchema) -> str:
    if not sheets:
        raise UnreadableError("it is empty. Pass a table of data")
    wanted = set(map(loosely, filter(None, (expected.target, *expected.features))))
    having = [
        name
        for name, rows in sheets.items()
        if wanted and any(wanted <= {loosely(str(cell)) for cell in row} for row in rows[:20])
    ]
    if len(sheets) > 1 and len(having) != 1:
        raise UnreadableError(f"it has the sheets {listing(sheets)}. Name one in --sheet")
    return having[0] if having else next(iter(sheets))


def _no_sheet(wanted: str, names: list[str]) -> str:
    raise UnreadableError(f"it has no sheet {wanted!r}, only {listing(names)}. Check --sheet")


def _check_extent(file: DataFile) -> None:
    """Refuse a sheet with a cell in a far corner, whose whole rectangle would be allocated."""
    for member in file.members:
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            n_rows, letters, rest = 0, {b"A"}, b""
            with zipfile.ZipFile(file.path) as archive, archive.open(member) as sheet:
                while chunk := sheet.read(2**22):
                    places = re.findall(rb' r="([A-Z]{1,7})([0-9]{1,12})"', rest + chunk)
                    letters.update(column for column, _ in places)
                    n_rows, rest = max([n_rows, *(int(row) for _, row in places)]), chunk[-32:]
            widest = max(letters, key=lambda column: (len(column), column))
            n_columns = reduce(lambda total, letter: 26 * total + letter - 64, widest, 0)
            check_cells(n_rows, n_columns, _MOST_SHEET_CELLS)
