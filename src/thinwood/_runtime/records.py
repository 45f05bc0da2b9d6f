"""A caller's records, frames and arrays as one float a column."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from thinwood._program.program import Column
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError, listing

_LARGEST = 1e30  # beyond it, some step or library may refuse a number
_OF_NUMBERS = ("floating", "integer", "mixed-integer-float")
_WIDE = {np.dtype(np.float64), np.dtype(np.int64)}
_NUMBERS = (float, int, bool, np.float64, np.integer, np.bool_)


class UnusualRows(InputError):
    """Only the pipeline's own steps can say what these mean."""


class ColumnReader:
    """With `is_strict`, it takes only what the source model is sure to read in the same way.

    In a record None is missing, but in a frame it is whatever the pipeline makes of it.
    `largest_integer` is the last that the model's library holds exactly.
    """

    def __init__(
        self,
        names: list[str] | None,
        columns: Sequence[Column],
        space_in_names: str = " ",
        takes_float32: bool = True,
        largest_integer: float = _LARGEST,
        is_strict: bool = True,
    ) -> None:
        self._names, self._columns, self._space = names, columns, space_in_names
        self._takes_float32, self._is_strict = takes_float32, is_strict
        self._largest_integer, self.names = largest_integer, names
        self._are_all_plain = all(own.is_needed and own.categories is None for own in columns)
        self._take_missing = all(own.takes_missing for own in columns)
        self._needed: list[tuple[int, Any, bool]] = [
            (at, names[at] if names else at, own.is_number and own.categories is None)
            for at, own in enumerate(columns)
            if own.is_needed
        ]
        self._positions = [
            {one: one if own.is_number else at for at, one in enumerate(own.categories or ())}
            for own in columns
        ]
        self._unused = [set(column.unused) for column in columns]

    def records(self, records: Sequence[Mapping[Any, Any]]) -> Floats:
        return np.array([self._row(self.values_of(record), True) for record in records])

    def row(self, values: Sequence[Any]) -> Floats:
        """`values` are a frame's, for the needed columns."""
        return np.array([self._row(values, False)])

    def values_of(self, record: Mapping[Any, Any]) -> list[Any]:
        """For the needed columns."""
        if self._names is None:
            raise InputError("The model was fitted without column names. Pass rows as lists.")
        try:
            if type(record) is dict:  # any other may make up what it lacks
                return [record[name] for _, name, _ in self._needed]
        except KeyError:
            pass
        if not isinstance(record, Mapping):
            raise InputError(f"X mixes dicts with a {type(record).__name__}. Pass one kind of row.")
        spelled = {str(key).replace(" ", self._space): value for key, value in record.items()}
        if lacking := [name for _, name, _ in self._needed if name not in spelled]:
            raise InputError(
                f"A record lacks {listing(lacking)}, which the model needs. "
                "Pass None for a missing value."
            )
        return [spelled[name] for _, name, _ in self._needed]

    def as_frame(self, records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
        """As the pipeline takes them."""
        given = zip(*map(self.values_of, records), strict=True)
        by_place = dict(zip((at for at, *_ in self._needed), given, strict=True))
        table = {}
        for at, column in enumerate(self._columns):
            values = by_place.get(at, (column.categories or [0.0])[:1] * len(records))
            gap = None if None in (column.categories or ()) else column.missing
            cells = pd.Series([gap if value is None else value for value in values], dtype=object)
            is_numbered = column.categories and not column.holds_text and column.dtype is None
            if is_numbered and str in map(type, values):  # scikit-learn may have fitted "7" as 7
                with suppress(ValueError):
                    cells = cells.astype(np.float64)
            table[at] = column.typed(cells)
        return pd.DataFrame(table).set_axis(self._names, axis=1)

    def with_known_gaps(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each None becomes NaN, unless the pipeline knows None itself."""
        for place, (at, *_) in zip(self.places(frame), self._needed, strict=True):
            column, cells = self._columns[at], frame.iloc[:, place]
            if (
                cells.dtype == object
                and column.missing is not None
                and None not in self._positions[at]
            ):
                cells = cells.where(cells.notna(), nan)
            frame.isetitem(place, column.typed(cells) if column.dtype == "category" else cells)
        return frame

    def places(self, frame: pd.DataFrame) -> list[int]:
        """Of the needed columns."""
        if self._names is None:
            if frame.shape[1] != len(self._columns):
                raise UnusualRows(f"X has {frame.shape[1]} columns, not {len(self._columns)}.")
            return [at for at, *_ in self._needed]
        found = {str(name).replace(" ", self._space): at for at, name in enumerate(frame.columns)}
        lacking = [name for _, name, _ in self._needed if name not in found]
        if lacking or len(found) < frame.shape[1]:
            what = f"lacks the columns {listing(lacking)}" if lacking else "repeats a column's name"
            raise UnusualRows(f"X {what}. Pass rows as in training.")
        return [found[name] for _, name, _ in self._needed]

    def table(self, X: Any) -> Floats:
        if self._are_all_plain and (matrix := self._as_a_whole(X)) is not None:
            return matrix
        if isinstance(X, pd.DataFrame):
            cells = [X.iloc[:, at] for at in self.places(X)]
        elif type(X) is np.ndarray and X.shape[1:] == (len(self._columns),):
            cells = [X[:, at] for at, *_ in self._needed]
        else:
            raise UnusualRows(f"X is not a table of {len(self._columns)} columns.")
        matrix = np.zeros((len(X), len(self._columns)))
        for (at, _, is_plain), own in zip(self._needed, cells, strict=True):
            matrix[:, at] = self._numbers(at, own) if is_plain else self._by_value(at, own)
        return matrix

    def _as_a_whole(self, X: Any) -> Floats | None:
        """A table of ordinary numbers, without a look at each column."""
        if isinstance(X, pd.DataFrame) and set(X.dtypes) <= _WIDE:
            X = X.to_numpy(np.float64)[:, self.places(X)]
        if (
            type(X) is not np.ndarray
            or X.dtype not in _WIDE
            or X.shape[1:] != (len(self._columns),)
        ):
            return None
        if (np.abs(X) > self._largest_integer).any() or not (self._take_missing or (X == X).all()):
            return None
        return np.require(X, np.float64, ["C", "A", "W"])

    def _row(self, values: Sequence[Any], none_is_missing: bool) -> list[float]:
        """Spelled out for the usual cells, as this is most of the time that one row takes."""
        row, positions, largest = [0.0] * len(self._columns), self._positions, self._largest_integer
        for (at, _, is_plain), value in zip(self._needed, values, strict=True):
            kind = type(value)
            if is_plain and (kind is float or kind is int) and -largest <= value <= largest:
                row[at] = float(value)
            elif kind is str and value in positions[at]:
                row[at] = float(positions[at][value])
            else:
                row[at] = self._cell(at, value, none_is_missing)
        return row

    def _cell(self, at: int, value: Any, none_is_missing: bool) -> float:
        column, is_lenient = self._columns[at], none_is_missing or not self._is_strict
        is_number = isinstance(value, _NUMBERS) or (
            isinstance(value, np.floating) and (self._takes_float32 or not column.is_number)
        )
        if (is_number or isinstance(value, str | None)) and value in self._positions[at]:
            return float(self._positions[at][value])
        if (is_number or isinstance(value, str)) and value in self._unused[at]:
            return float(value if column.is_number else len(self._positions[at]))
        if value is None or value is pd.NA or (is_number and value != value):
            is_known = value is None if column.missing is None else is_number
            if column.takes_missing and (is_known or is_lenient):
                return nan
        elif column.takes_unknown or column.categories is None:
            if column.is_number and is_number and self._is_in_range(value):
                return float(value)
            if not column.is_number and (
                isinstance(value, str) if column.holds_text else is_number
            ):
                return float(len(self._positions[at]))
        raise self._unusual(at, value)

    def _numbers(self, at: int, cells: Any) -> Floats:
        if cells.dtype == object and pd.api.types.infer_dtype(cells, skipna=False) in _OF_NUMBERS:
            cells = np.array(cells.tolist())
        if self._is_strict and not isinstance(cells.dtype, np.dtype):
            raise UnusualRows
        if not (isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiub"):
            return self._by_value(at, cells)
        numbers = np.asarray(cells, np.float64)
        if len(numbers):  # the least and the greatest stand for all, and either is NaN if any is
            values = np.asarray(cells)
            for value in (values.min(), np.fmin.reduce(values), np.fmax.reduce(values)):
                self._cell(at, value, False)
        return numbers

    def _by_value(self, at: int, cells: Any) -> Floats:
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError as error:
            raise self._unusual(at, "lists or the like") from error
        found = np.array([*(self._cell(at, one, False) for one in np.asarray(distinct)), nan])[
            codes
        ]
        if len(gaps := np.flatnonzero(codes < 0)):
            values = np.asarray(cells.take(gaps), object).tolist()
            of_kind = {type(value): value for value in values}
            of_kind = {kind: self._cell(at, value, False) for kind, value in of_kind.items()}
            found[gaps] = [of_kind[type(value)] for value in values]
        return np.asarray(found)

    def _is_in_range(self, number: Any) -> bool:
        largest = self._largest_integer if isinstance(number, int | np.integer) else _LARGEST
        return not self._is_strict or -largest <= number <= largest

    def _unusual(self, at: int, value: Any) -> UnusualRows:
        return UnusualRows(
            f"Column {self._names[at] if self._names else at!r} holds {listing([value])}, which "
            "the model does not take. Correct those values, or drop their rows."
        )


def are_records(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and isinstance(X[0], Mapping)


def is_polars(X: Any) -> bool:
    return type(X).__name__ == "DataFrame" and type(X).__module__.startswith("polars")


def from_polars(frame: Any) -> pd.DataFrame:
    """Column by column, which needs no pyarrow. A null among text stays None."""
    columns = ((own.name, own.to_numpy()) for own in frame)
    return pd.DataFrame({name: pd.Series(own, dtype=own.dtype) for name, own in columns})
