"""Writing tables in which text stays text."""

from pathlib import Path
from typing import Any

import pandas as pd

from thinwood._io.output import replacing
from thinwood._io.tables.cells import PLAIN_NUMBER
from thinwood._utils.errors import InputError

_OTHER_FORMATS = (".arff", ".json", ".npy", ".npz", ".parquet", ".xls", ".xlsx")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_table_name(path: Path | None) -> None:
    if path is not None and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"The output {path} would hold text under a {path.suffix} name. Use .csv or .tsv."
        )


def write_table(table: pd.DataFrame, path: Path) -> None:
    separator = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
    with replacing(path) as scratch:
        as_cells(table).to_csv(scratch, index=False, sep=separator)


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map({value: _as_text(value) for value in safe[name].unique()})
    return safe


def _as_text(value: Any) -> Any:
    # A sign on its own, a common label, is no formula.
    risky = isinstance(value, str) and len(value) > 1 and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if risky and not PLAIN_NUMBER.fullmatch(value) else value
