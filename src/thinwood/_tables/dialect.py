"""What a user may say about how tables are to be read. Whatever is left unsaid is detected."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    separator: str | None = None  # a space stands for any run of spaces and tabs
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    drop_rows: frozenset[int] = frozenset()  # from 1, as a spreadsheet numbers them; -1 is the last
    sheet: str | None = None
    first_index: int | None = None  # of a libsvm file's features
    absent_is_zero: bool = False  # in a libsvm file, even if the model takes them as missing
    missing: tuple[str, ...] = ()  # besides the usual marks
    text: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    allow_unknown: tuple[str, ...] = ()  # columns that may be empty, or mostly new to the model
