"""ARFF and libsvm, the text formats that may leave cells out."""

import io
import re
from itertools import islice

import numpy as np
import pandas as pd

from thinwood._tables.dialect import Dialect
from thinwood._tables.source import Text, check_cells
from thinwood._tables.table import Table, TableSchema, UnreadableError
from thinwood._utils.errors import optional, reason

LIBSVM_LABEL = "label"
_MOST_CELLS = 500_000_000  # they are all stored, absent or not
_MOST_COLUMNS = 1_000_000
_NUMBER = r"[+-]?[0-9]*\.?[0-9]+\.?(?:[eE][+-]?[0-9]+)?"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:[ \t]+qid:[0-9]+)?((?:[ \t]+[0-9]+:[^\s:,;]+)*)\s*(?:#.*)?")
_ATTRIBUTE = r"""(?im)^([ \t]*@attribute\s+(?:'[^'\n]*'|"[^"\n]*"|\S+)\s+)"""


def text_format(text: Text) -> str:
    lines = (line.strip() for line in islice(text, 5000))
    first = list(islice((line for line in lines if line and line[0] not in "%#"), 20))
    if first and re.match(r"@relation\b", first[0], re.IGNORECASE):
        return "ARFF"
    rows = [_LIBSVM_ROW.fullmatch(line) for line in first]
    return "libsvm" if all(rows) and any(row and row[1] for row in rows) else "text"


def read_arff(text: Text) -> Table:
    arff = optional("arff", "files", "Reading ARFF")
    head, _, rows = re.split(r"(?im)^[ \t]*(@data)\b", text.read() + "\n@data", maxsplit=1)
    rows = rows.removesuffix("@data")
    # The reader refuses dates, cuts the fraction off an "integer", and trips over tabs.
    head = re.sub(rf"{_ATTRIBUTE}date\b.*", r"\1string", head.replace("\t", " "))
    head = re.sub(rf"{_ATTRIBUTE}(integer|real|numeric)\b.*", r"\1numeric", head)
    head = re.sub(r"(?m)^ +", "", head)
    n_rows = len(re.findall(r"(?m)^[ \t]*[^%\s]", rows))
    check_cells(n_rows, len(re.findall(_ATTRIBUTE, head)), _MOST_CELLS)
    try:
        found = arff.load(f"{head}@data{rows}")
    except (arff.ArffException, IndexError, TypeError, ValueError) as error:
        raise UnreadableError(f"it is not valid ARFF ({_about(error)}). Mend that line") from error
    kinds = dict(found["attributes"])
    frame = pd.DataFrame(found["data"], columns=list(kinds), dtype=object)
    numeric = (name for name, kind in kinds.items() if kind == "NUMERIC")
    return Table(frame.astype(dict.fromkeys(numeric, np.float64)), "ARFF")


def read_libsvm(text: Text, dialect: Dialect, expected: TableSchema) -> Table:
    from sklearn.datasets import load_svmlight_file  # a second to import, which CSV need not wait

    try:
        X, y = load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise UnreadableError(
            f"it is not valid libsvm ({reason(error)}). Mend that line"
        ) from error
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
    check_cells(len(y), n_columns, _MOST_CELLS)
    absent = 0.0 if dialect.absent_is_zero else expected.absent
    matrix, cells = np.full((len(y), n_columns), absent), X.tocoo()
    matrix[cells.row, cells.col - first] = cells.data
    frame = pd.DataFrame(matrix, columns=range(1, n_columns + 1), copy=False)
    frame.insert(0, LIBSVM_LABEL, y)
    table = Table(frame, "libsvm", has_header=False, detected={"first_index": first})
    if np.isnan(absent):
        table.notes.append(
            "Caution: absent cells are missing, as the model's library reads them. If it was "
            "trained on dense rows, pass --absent-is-zero."
        )
    return table


def _about(error: Exception) -> str:
    try:
        return reason(error)
    except (TypeError, ValueError):  # its messages are templates, which a % in the file breaks
        return type(error).__name__
