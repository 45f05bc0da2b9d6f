"""Delimited text. Its layout is detected from the first lines, and then all of it is checked."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from thinwood._tables import cells
from thinwood._tables.columns import Convention, Counts, count_text, settle
from thinwood._tables.data_file import Feed, Opener
from thinwood._tables.dialect import Dialect
from thinwood._tables.layout import SPACES, WIDE, Layout, Row, detect, rows_of
from thinwood._tables.table import Roles, Table, TableSchema, UnreadableError
from thinwood._utils.errors import listing, reason

_LINES_SEEN = 1000
_CHARACTERS_SEEN = 150_000
_FEWEST_LINES_SEEN, _USUAL_LINES_SEEN = 10, 40
_MOST_LABELS = 300  # among the lines seen; a target with more numbers is parsed as numbers
_CELLS_AT_ONCE = 2**22
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totale?|sum|summe|"
    r"gesamt|gesamtergebnis|totaal|somme|suma|mean|average|count)\b.{0,12}",
    re.IGNORECASE,
)
_CHUNK = 2**18
# Before 3.1, pandas' default could miss a float's last bit.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT_FLOATS = {} if _IS_EXACT else {"float_precision": "round_trip"}


def read_delimited(
    opener: Opener, dialect: Dialect, expected: TableSchema, plain: Path | None = None
) -> Table:
    with opener() as text:
        lines = list(islice(text, _FEWEST_LINES_SEEN))
        if sum(map(len, lines)) < _CHARACTERS_SEEN:
            lines += islice(text, _USUAL_LINES_SEEN - _FEWEST_LINES_SEEN)
        room = _CHARACTERS_SEEN * len(lines) // (sum(map(len, lines)) + 1)
        lines += islice(text, min(room, _LINES_SEEN))
        is_whole = not text.readline()
    layout = detect(lines or [""], is_whole, dialect, expected)
    roles = Roles.of(layout.names, layout.header is not None, expected, dialect)
    convention, decimal, numeric = _plan(layout, roles, dialect)
    parser = _Parser(opener, layout, plain, convention.missing, decimal, numeric)

    is_hopeful, notes = not is_whole and not dialect.drop_rows, list[str]()
    is_parsed = is_hopeful and parser.parse_in_one_pass()
    if not is_parsed and parser.has_spaces_before_quotes():
        parser.skips_spaces = True
        is_parsed = is_hopeful and parser.parse_in_one_pass()
    if not is_parsed:
        parser.dropped, notes = audit_rows(opener, layout, dialect.drop_rows)
        parser.parse()
    # A column that is half converted, or converted on too little evidence, is read as written.
    while True:
        convention = _with_marks(convention, parser.counts, roles)
        if not (again := parser.not_numbers or parser.unproven(convention)):
            break
        parser.numeric -= again
        parser.parse()
    frame, counts = parser.frame, parser.counts
    del parser
    if frame.shape[1] > WIDE:  # pandas holds each column apart, which slows every later step
        frame = frame.copy()
    if frame.empty:
        raise UnreadableError("it has a header but no rows. Pass a table of data")
    _refuse_swallowed_rows(frame, counts, layout)
    if _ends_in_a_summary(frame):
        notes.append("Left out the last row, which sums up the others.")
        frame = frame.iloc[:-1].copy()
        counts = count_text(frame)

    table = Table(frame, "text", layout.header is not None, notes=notes)
    settle(table, roles, convention, counts)
    if layout.above:
        words = listing(filter(None, layout.above[0].cells), 2)
        notes.insert(0, f"Left out {len(layout.above):,} rows above the table, from {words}.")
    if layout.header is None:
        notes.append("Found no header, so the columns are numbered from 0.")
    else:
        header = lines[layout.header.lines.start : layout.header.lines.stop]
        headings = next(csv.reader(header, delimiter=layout.separator))
        table.headings = dict(zip(layout.names, headings, strict=False))
        table.repeated = {name for name, times in Counter(layout.header.cells).items() if times > 1}
    decimal = convention.told or ("," if "," in convention.marks else ".")
    if decimal == "," and not convention.told:
        notes.append("Read commas in numbers as decimal.")
    first = layout.body[0].number
    table.detected = {"separator": layout.separator, "decimal": decimal, "first_data_row": first}
    return table


def _with_marks(convention: Convention, counts: Counts, roles: Roles) -> Convention:
    """Return the convention with the decimal marks that the later rows show."""
    marks = set(convention.marks)
    for name, counted in counts.items():
        some = [cells.tidied(cell) for cell in counted.index[:100]]
        if name not in roles.text and 2 * sum(map(cells.is_number, some)) > len(some):
            spread = counted.index[:: len(counted) // 100_000 + 1]
            marks |= cells.decimal_marks(map(cells.tidied, spread))
    return replace(convention, marks=frozenset(marks))


def _plan(layout: Layout, roles: Roles, dialect: Dialect) -> tuple[Convention, str, set[str]]:
    """Return how numbers are written, the decimal mark to parse by, and the numeric columns."""
    rows = (row.cells for row in layout.body if len(row.cells) == len(layout.names))
    missing, samples = {*cells.MISSING, *dialect.missing}, {}
    for name, column in zip(layout.names, zip(*rows, strict=True), strict=False):
        sample = set(column) - missing
        if name not in roles.text and 2 * sum(map(cells.is_number, sample)) >= len(sample):
            samples[name] = sample
    marks = frozenset(cells.decimal_marks(set().union(*samples.values())))
    prefers_point = layout.separator != ";"
    convention = Convention(dialect.decimal, dialect.missing, marks, prefers_point=prefers_point)
    decimal = dialect.decimal or ("," if marks == {","} else ".")
    if decimal == layout.separator:
        return convention, ".", set()
    plain_number = re.compile(cells.PLAIN_NUMBER.pattern.replace(".", decimal))
    numeric = {
        name
        for name, sample in samples.items()
        if all(map(plain_number.fullmatch, sample))
        and (
            marks == {decimal}  # which then settles every column
            or not any(map(cells.is_ambiguous, sample))
            or convention.mark_for(sample) == decimal
        )
        and (sample or not dialect.missing)  # as text, it shows whether --missing emptied it
        and (name != roles.target or len(sample) > _MOST_LABELS)
    }
    return convention, decimal, numeric


class ParseError(UnreadableError):
    """pandas could not parse the text. A look at each row may find the cause."""


class _Scan(NamedTuple):
    is_tame: bool  # pandas cuts a cell short at a NUL, and can get lost after an old Mac line end
    n_separators: int


@dataclass
class _Parser:
    """Hands a text to pandas, with nothing left for it to guess, and holds the latest result."""

    opener: Opener
    layout: Layout
    plain: Path | None  # the file's absolute path, if it is UTF-8 and not compressed
    missing: tuple[str, ...]
    decimal: str
    numeric: set[str]  # the columns that pandas may convert
    dropped: Collection[int] = ()  # lines, from 0
    skips_spaces: bool = False  # at the start of a cell

    def has_spaces_before_quotes(self) -> bool:
        """Return whether to skip leading spaces, which are otherwise part of a category."""
        is_quoted, opening = False, re.compile(rf"[\n{re.escape(self.layout.separator)}] +\Z")
        with self.opener() as text:
            while chunk := text.read(_CHUNK):
                if ' "' in chunk:
                    unquoted = f"\n{chunk}".split('"')[is_quoted:-1:2]
                    if any(opening.search(part) for part in unquoted if part.endswith(" ")):
                        return True
                is_quoted ^= chunk.count('"') % 2 == 1
        return False

    def parse(self) -> None:
        self.frame: Any = None  # so that two tables are never held at once
        text = {name for name in self.layout.names if name not in self.numeric}
        rows = (row.cells for row in self.layout.body[:50])
        # Naming a type doubles pandas' time, and it finds out for itself where there are words.
        worded = {
            name
            for name, seen in zip(self.layout.names, zip(*rows, strict=False), strict=False)
            if name in text
            and any(cells.is_word(cell) and cell.lower() not in cells.BOOLEANS for cell in seen)
        }
        frame = self._read(text - worded)
        kinds = (infer_dtype(frame[name]) if frame[name].dtype.kind == "O" else "" for name in text)
        if not set(kinds) <= {"string", "empty"}:
            del frame
            frame = self._read(text)
        self.frame = frame
        numbers = {name for name, dtype in frame.dtypes.items() if dtype.kind in "fiu"}
        self.not_numbers = self.numeric - numbers  # which calls for another parse
        self.counts = {} if self.not_numbers else count_text(frame)

    def parse_in_one_pass(self) -> bool:
        """Parse the text, and say whether its table can do without a look at each row."""
        try:
            self.parse()
        except ParseError:
            return False
        if self.not_numbers:
            return False
        frame, counts = self.frame, self.counts
        first, last = frame.iloc[:, 0], frame.iloc[:, -1]
        first_cells = counts.get(first.name, pd.Series()).index.astype(str)
        if (first_cells.str.strip() == first.name).any():
            return False  # the header comes again
        filled = list(filter(len, counts.values()))
        hidden = r"\s+$" if self.skips_spaces else r'\s+$| +"'  # an empty row, or a quoted cell
        if any(counted.index.str.match(hidden).any() for counted in filled):
            return False
        # pandas fills up a short row in silence, which leaves its last cell missing.
        if not (gaps := last.isna()).any():
            return True
        if self.layout.separator == SPACES:
            return False
        if (both := gaps & first.isna()).any() and frame[both].isna().all(axis=1).any():
            return False
        mark = re.escape(self.layout.separator)
        quoted = sum(c.index.str.count(mark).to_numpy() @ c.to_numpy() for c in filled)
        return bool(self._separators_in_file() - quoted == len(frame) * (frame.shape[1] - 1))

    def unproven(self, convention: Convention) -> set[str]:
        """Return the columns with points that may be marks for thousands after all."""
        shows_points = "." in convention.marks if convention.marks else convention.prefers_point
        if convention.told or self.decimal == "," or shows_points:
            return set()
        floats = {name for name in self.numeric if self.frame[name].dtype.kind == "f"}
        if convention.marks:  # beside decimal commas, even a whole number may be written as 2.000
            return floats
        return {name for name in floats if (np.modf(self.frame[name])[0].abs() > 0).any()}

    def _read(self, text: Collection[str]) -> pd.DataFrame:
        names, separator, above = self.layout.names, self.layout.separator, self.layout.first_line
        missing = [space + mark for mark in self.missing for space in ("", " ")]
        if len(names) > WIDE:  # each mark costs time in each column; a late one makes it text
            seen = set().union(*(row.cells for row in self.layout.body))
            missing = ["", *(mark for mark in missing if mark.strip() and mark.strip() in seen)]
        marks = {name: missing if name in self.numeric else [""] for name in names}
        # Given a path, pandas can use several cores.
        is_direct = self.plain and not self.dropped and above <= 1 and self._scan.is_tame
        with self.opener() as lines, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                return pd.read_csv(
                    self.plain if is_direct else Feed(lines, above, self.dropped),
                    sep=r"\s+" if separator == SPACES else separator,
                    names=names,
                    header=None,
                    skiprows=above if is_direct else 0,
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
                advice = "Look for a quote that is never closed"
                raise ParseError(f"{reason(error)}. {advice}") from error

    def _separators_in_file(self) -> int:
        separator = self.layout.separator
        with self.opener() as text:
            above = sum(line.count(separator) for line in islice(text, self.layout.first_line))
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


def audit_rows(
    opener: Opener, layout: Layout, unwanted: Collection[int]
) -> tuple[set[int], list[str]]:
    """Return the lines to leave out, from 0, with notes. It refuses a row of the wrong width."""
    width, dropped, n_repeats = len(layout.names), set[int](), 0
    empty, gapless = list[Row](), set(range(width) if width > 1 else ())
    last = wrong = None
    with opener() as text:
        for row in rows_of(text, layout.separator):
            if row.lines.start < layout.first_line:
                continue
            repeats = layout.header is not None and row.cells == layout.header.cells
            if not row.n_filled or row.number in unwanted or repeats:
                dropped.update(row.lines)
                n_repeats += repeats
                is_wide = len(row.cells) > 1 or row.cells == [""] * width
                if is_wide and not row.n_filled and row.number not in unwanted:
                    empty.append(row)
                continue
            last = row
            if "" in row.cells:
                gapless.difference_update(at for at, cell in enumerate(row.cells) if not cell)
            if wrong is not None:
                break
            wrong = row if len(row.cells) != width else None
    if -1 in unwanted and last is not None:
        dropped.update(last.lines)
        wrong = None if wrong is last else wrong
    if wrong is not None:
        raise UnreadableError(
            f"row {wrong.number:,}, {listing(wrong.cells, 3)}, has {len(wrong.cells)} cells where "
            f"the others have {width}. Mend it, or pass --drop-rows {wrong.number}"
        )
    notes = [f"Left out {n_repeats:,} repeats of the header."] if n_repeats else []
    # Where every column has gaps, a row may be nothing but gaps. Else it is a spreadsheet's filler.
    dropped -= {row.lines.start for row in empty if not gapless and len(row.cells) == width}
    if fillers := [row.number for row in empty if row.lines.start in dropped]:
        notes.append(f"Left out the rows that have only empty cells: {listing(fillers)}.")
    return dropped, notes


def _refuse_swallowed_rows(frame: pd.DataFrame, counts: Counts, layout: Layout) -> None:
    """Refuse a cell that two stray quotes have made of all the rows between them."""
    n_separators = len(layout.names) - 1
    if not n_separators or layout.separator == SPACES:
        return
    for name, counted in counts.items():
        texts = counted.index
        for cell in texts[texts.str.contains("\n", regex=False)] if len(texts) else ():
            lines = [line for line in cell.split("\n")[:-1] if line.strip()]
            if not lines or cell.count(layout.separator) < n_separators * len(lines):
                continue
            # With two columns, one separator a line is common in honest text.
            ends = (line.rpartition(layout.separator)[2] for line in lines)
            if n_separators > 1 or set(ends) <= set(frame.iloc[:1000, -1].astype(str)):
                raise UnreadableError(
                    f"the cell of {name!r} in data row {(frame[name] == cell).argmax() + 1:,} "
                    "seems to hold whole rows. Look for a stray quote there"
                )


def _ends_in_a_summary(frame: pd.DataFrame) -> bool:
    """Return whether the last row holds totals. It refuses one that may, or may be a footnote."""
    if len(frame) < 3 or frame.shape[1] < 2:
        return False
    last = frame.iloc[-1].dropna()
    texts = {name: cell.strip() for name, cell in last.items() if isinstance(cell, str)}
    words = {name: cell for name, cell in texts.items() if cells.is_word(cell)}
    labels = [n for n, cell in words.items() if _SUMMARY.fullmatch(cell) and _ends_alone(frame[n])]
    numbers = frame.select_dtypes("number").columns.intersection(last.index)
    if words and not labels and len(last) > 1:
        return False
    sums, means = _sums_up(frame, numbers)
    if labels and any(sums):
        return True
    is_footnote = len(last) == len(words) == 1 and frame.shape[1] > 2 and frame.columns[0] in words
    has_gaps = len(last) < frame.shape[1]
    is_telling = len(frame) > 5 and len(numbers) > (0 if has_gaps else 1)
    adds_up = is_telling and (all(sums) or (all(means) and (last[numbers] % 1).any()))
    if labels or adds_up or (is_footnote and _ends_alone(frame.iloc[:, 0])):
        raise UnreadableError(
            f"its last row, {listing(last, 3)}, looks like a summary or a footnote. Pass "
            "--drop-rows last, or move the row up if it is data"
        )
    return False


def _ends_alone(column: pd.Series) -> bool:
    """Say whether the last cell is unique. A word that recurs, as "average" may, is a category."""
    return bool((column.str.strip() == column.iloc[-1].strip()).sum() == 1)


def _sums_up(frame: pd.DataFrame, columns: pd.Index) -> tuple[list[bool], list[bool]]:
    """Say for each column whether its last cell is the sum of the others, and their mean."""
    sums, means, step = list[bool](), list[bool](), _CELLS_AT_ONCE // len(frame) + 1
    for start in range(0, len(columns), step):
        numbers = frame[columns[start : start + step]].to_numpy(np.float64)
        above, last = numbers[:-1], numbers[-1]
        with np.errstate(all="ignore"):
            total, is_new = np.nansum(above, axis=0), (last != 0) & (above != last).all(axis=0)
            mean = total / np.count_nonzero(~np.isnan(above), axis=0)
            sums += (is_new & np.isclose(total, last, 1e-6, 0)).tolist()
            means += (is_new & np.isclose(mean, last, 1e-6, 0)).tolist()
    return sums, means
