"""Handing a text to pandas, with nothing left for it to guess."""

import io
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from thinwood._tables import cells
from thinwood._tables.columns import Counts
from thinwood._tables.layout import WIDE, Layout
from thinwood._tables.rows import SPACES
from thinwood._tables.source import Feed, Opener
from thinwood._tables.table import UnreadableError
from thinwood._utils.errors import reason

_CHUNK = 2**18
# Before 3.1, pandas' default could miss a float's last bit.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT_FLOATS = {} if _IS_EXACT else {"float_precision": "round_trip"}


class ParseError(UnreadableError):
    """A look at each row may find its cause, or a row to leave out."""


class _Scan(NamedTuple):
    is_tame: bool  # pandas cuts a cell short at a NUL, and can get lost after an old Mac line end
    n_separators: int


@dataclass(frozen=True)
class Parser:
    opener: Opener
    layout: Layout
    decimal: str
    missing: tuple[str, ...]
    plain: Path | None  # the file, if it is UTF-8 and not compressed
    skips_spaces: bool = False  # at the start of a cell

    def is_sound(self, frame: pd.DataFrame, counts: Counts) -> bool:
        """Whether a table from one hopeful pass can do without a look at each row."""
        first, last = frame.iloc[:, 0], frame.iloc[:, -1]
        if (
            first.name in counts
            and (counts[first.name].index.astype(str).str.strip() == first.name).any()
        ):
            return False  # the header comes again
        hidden = r"\s+$" if self.skips_spaces else r'\s+$| +"'  # an empty row, or a quoted cell
        if any(len(own) and own.index.str.match(hidden).any() for own in counts.values()):
            return False
        # pandas fills up a short row in silence, which leaves its last cell missing.
        if not (gaps := last.isna()).any():
            return True
        if self.layout.separator == SPACES:
            return False
        if (both := gaps & first.isna()).any() and frame[both].isna().all(axis=1).any():
            return False
        mark = re.escape(self.layout.separator)
        filled = filter(len, counts.values())
        quoted = sum(int(own.index.str.count(mark).to_numpy() @ own.to_numpy()) for own in filled)
        return bool(self._separators_in_file() - quoted == len(frame) * (frame.shape[1] - 1))

    def has_spaces_before_quotes(self) -> bool:
        """Only then are spaces skipped, for they are otherwise part of a category's spelling."""
        is_quoted, opening = False, re.compile(rf"[\n{re.escape(self.layout.separator)}] +\Z")
        with self.opener() as text:
            while chunk := text.read(_CHUNK):
                if ' "' in chunk:
                    unquoted = f"\n{chunk}".split('"')[is_quoted:-1:2]
                    if any(opening.search(part) for part in unquoted if part.endswith(" ")):
                        return True
                is_quoted ^= chunk.count('"') % 2 == 1
        return False

    def parse(self, numeric: set[str], dropped: Collection[int]) -> pd.DataFrame:
        text = [name for name in self.layout.names if name not in numeric]
        # Naming a type doubles pandas' time, and it finds out for itself where there are words.
        frame = self._parse(numeric, dropped, set(text) - self._worded(numeric))
        if all(
            frame[name].dtype.kind == "O" and infer_dtype(frame[name]) in ("string", "empty")
            for name in text
        ):
            return frame
        del frame
        return self._parse(numeric, dropped, text)

    def _worded(self, numeric: set[str]) -> set[str]:
        rows = (row.cells for row in self.layout.body[:50])
        return {
            name
            for name, seen in zip(self.layout.names, zip(*rows, strict=False), strict=False)
            if name not in numeric
            and any(cells.is_word(cell) and cell.lower() not in cells.BOOLEANS for cell in seen)
        }

    def _parse(
        self, numeric: set[str], dropped: Collection[int], text: Collection[str]
    ) -> pd.DataFrame:
        above = self.layout.first_line
        # Given a path, pandas can use several cores.
        if self.plain and not dropped and above <= 1 and self._scan.is_tame:
            return self._read(self.plain.absolute(), numeric, text, above)
        with self.opener() as lines:
            return self._read(io.BufferedReader(Feed(lines, above, dropped)), numeric, text, 0)

    def _read(
        self, source: Any, numeric: set[str], text: Collection[str], skipped: int
    ) -> pd.DataFrame:
        names, separator = self.layout.names, self.layout.separator
        missing = [space + mark for mark in self.missing for space in ("", " ")]
        if len(names) > WIDE:  # each mark costs time in each column; a late one makes it text
            seen = set().union(*(row.cells for row in self.layout.body))
            missing = ["", *(mark for mark in missing if mark.strip() and mark.strip() in seen)]
        marks = {name: missing if name in numeric else [""] for name in names}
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
                    dtype=dict.fromkeys(text, str) or None,
                    decimal=self.decimal,
                    keep_default_na=False,  # "NA" and "None" can be labels
                    na_values=missing if missing == [""] else marks,
                    skipinitialspace=self.skips_spaces,
                    compression=None,
                    low_memory=len(names) <= WIDE,  # or it would take a few rows at a time
                    **_EXACT_FLOATS,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                raise ParseError(
                    f"{reason(error)}. Look for a quote that is never closed"
                ) from error

    def _separators_in_file(self) -> int:
        separator = self.layout.separator
        with self.opener() as text:
            n_above = self.layout.first_line
            above = sum(text.readline().count(separator) for _ in range(n_above))
            if self.plain is None:
                return sum(chunk.count(separator) for chunk in iter(lambda: text.read(2**20), ""))
        return self._scan.n_separators - above

    @cached_property
    def _scan(self) -> _Scan:
        assert self.plain is not None
        is_tame, n_separators = True, 0
        with self.plain.open("rb") as file:
            while chunk := file.read(_CHUNK):
                octets = np.frombuffer(chunk, np.uint8)
                n_separators += int(np.count_nonzero(octets == ord(self.layout.separator)))
                if b"\r" in chunk:
                    after = np.frombuffer(chunk[1:] + (file.peek()[:1] or b"\n"), np.uint8)
                    is_tame &= not ((octets == ord("\r")) & (after != ord("\n"))).any()
                is_tame &= b"\0" not in chunk
        return _Scan(is_tame, n_separators)


def not_numbers(frame: pd.DataFrame, numeric: set[str]) -> set[str]:
    return numeric & {name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiu"}
