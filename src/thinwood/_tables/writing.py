"""Writing tables in which text stays text."""

import csv
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from thinwood._files.output import replacing
from thinwood._tables.cells import PLAIN_NUMBER
from thinwood._utils.errors import InputError

_OTHER_FORMATS = (".arff", ".json", ".npy", ".npz", ".parquet", ".xls", ".xlsx")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def check_table_name(path: Path | None) -> None:
    if path is not None and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"The output {path} would hold text under a {path.suffix} name. Use .csv or .tsv."
        )


def prediction_table(y_pred: Any, classes: Any = (), probabilities: Any = ()) -> pd.DataFrame:
    """Return the predictions as a table, with a column for any probabilities of each class."""
    by_class = {f"probability_{label}": probabilities[:, at] for at, label in enumerate(classes)}
    return pd.DataFrame({"prediction": y_pred, **by_class})


def write_table(table: pd.DataFrame, path: Path) -> None:
    separator = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
    with replacing(path) as scratch:
        write_csv(as_cells(table), scratch, separator)


def write_csv(table: pd.DataFrame, file: Path | TextIO, separator: str = ",") -> None:
    columns = table.select_dtypes(exclude=["number", "bool"]).items()
    texts = chain(table.columns, *(column.unique() for _, column in columns))
    # Before Python 3.13, text with a carriage return is quoted only if all text is.
    quoting = csv.QUOTE_NONNUMERIC if any("\r" in str(text) for text in texts) else None
    table.to_csv(file, index=False, sep=separator, quoting=quoting)


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map({value: _as_text(value) for value in safe[name].unique()})
    return safe


def _as_text(value: Any) -> Any:
    # A sign on its own, a common label, is no formula.
    risky = isinstance(value, str) and len(value) > 1 and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if risky and not PLAIN_NUMBER.fullmatch(value) else value
