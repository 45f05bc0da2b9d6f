"""Handing a text to pandas, with nothing left for it to guess."""

import io
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._errors import reason
from thinwood._files.tables import cells
from thinwood._files.tables.layout import Layout
from thinwood._files.tables.rows import SPACES
from thinwood._files.tables.source import Feed, Opener
from thinwood._files.tables.table import UnreadableError

_ROWS_A_CATEGORY = 5


@dataclass(frozen=True)
class Parser:
    opener: Opener
    layout: Layout
    decimal: str
    plain: Path | None  # the file, if it is UTF-8 and not compressed

    def optimistic(self, numeric: set[str]) -> pd.DataFrame | None:
        """The table from one pass, or None if anything calls for a look at each row."""
        try:
            frame = self.parse(numeric, ())
        except UnreadableError:
            return None
        first, last = frame.iloc[:, 0], frame.iloc[:, -1]
        repeats_header = first.dtype.kind == "O" and (first == self.layout.names[0]).any()
        if repeats_header or not_numbers(frame, numeric):
            return None
        # pandas fills up a short row in silence, which leaves its last cell missing.
        if not (gaps := last.isna()).any():
            return frame
        if self.layout.separator == SPACES or frame[gaps & first.isna()].isna().all(axis=1).any():
            return None
        text = (frame[name] for name in frame if name not in numeric)
        parting = self._separators_in_file() - sum(map(self._separators_in, text))
        return frame if parting == len(frame) * (frame.shape[1] - 1) else None

    def parse(self, numeric: set[str], dropped: Collection[int]) -> pd.DataFrame:
        above = self.layout.body[0].lines.start
        # Given a path, pandas can use several cores.
        if self.plain and not dropped and above <= 1 and all(map(_is_tame, self._chunks())):
            return self._read(self.plain.absolute(), numeric, above)
        with self.opener() as text:
            return self._read(io.BufferedReader(Feed(text, above, dropped)), numeric, 0)

    def _read(self, source: Any, numeric: set[str], skipped: int) -> pd.DataFrame:
        names, separator = self.layout.names, self.layout.separator
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                return pd.read_csv(
                    source,
                    sep=r"\s+" if separator == SPACES else separator,
                    names=names,
                    header=None,
                    skiprows=skipped,
                    index_col=False,
                    dtype={
                        name: self._text_type(at)
                        for at, name in enumerate(names)
                        if name not in numeric
                    },
                    decimal=self.decimal,
                    keep_default_na=False,  # "NA" and "None" can be labels
                    na_values={name: cells.MISSING if name in numeric else [""] for name in names},
                    skipinitialspace=True,
                    compression=None,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                raise UnreadableError(
                    f"{reason(error)}. Look for a quote that is never closed"
                ) from error

    def _text_type(self, column: int) -> Any:
        """Cells that repeat are parsed once each. With no word, pandas would make them numbers."""
        seen = [row.cells[column] for row in self.layout.body if column < len(row.cells)]
        has_word = any(
            cells.is_word(cell) and cell.lower() not in (*cells.BOOLEANS, "nan")
            for cell in set(seen)
        )
        return "category" if has_word and _ROWS_A_CATEGORY * len(set(seen)) <= len(seen) else str

    def _separators_in(self, column: pd.Series) -> int:
        return (
            int(column.str.count(re.escape(self.layout.separator)).sum()) if column.count() else 0
        )

    def _separators_in_file(self) -> int:
        separator = self.layout.separator
        with self.opener() as text:
            above = sum(
                text.read(0).count(separator) for _ in range(self.layout.body[0].lines.start)
            )
            if self.plain is None:
                return sum(chunk.count(separator) for chunk in iter(lambda: text.read(2**20), ""))
        found = (np.frombuffer(chunk, np.uint8) == ord(separator) for chunk in self._chunks())
        return int(sum(map(np.count_nonzero, found))) - above

    def _chunks(self) -> Iterator[bytes]:
        assert self.plain is not None
        with self.plain.open("rb") as file:
            while chunk := file.read(2**18):
                yield chunk + file.read(chunk.endswith(b"\r"))


def not_numbers(frame: pd.DataFrame, numeric: set[str]) -> set[str]:
    return {
        name for name, dtype in frame.dtypes.items() if name in numeric and dtype.kind not in "fiu"
    }


def _is_tame(chunk: bytes) -> bool:
    """pandas cuts a cell short at a NUL, and can lose its place after an old Mac line end."""
    return b"\0" not in chunk and (b"\r" not in chunk or re.search(rb"\r[^\n]", chunk) is None)
