"""The reader of a caller's rows: records, frames, arrays and sparse matrices.

It reads the usual cells by a program's columns, into one float each. Any other rows go through the
model's steps, and are then read by the rules of the library that made the trees.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._models.lowered import Lowered
from thinwood._program.agreement import categories_within
from thinwood._program.program import Deriver, Program
from thinwood._trees.ensemble import InputRules, check_unlisted, unlisted_error
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, explaining_refusals, listing, reason
from thinwood._utils.rows import check_columns, from_polars, is_dask, is_polars, refuse_to_gather

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

_LARGEST = 1e30  # beyond it, some step or library may refuse a number
_FEW_ROWS = 8  # of a frame, which are quicker read as records
_OF_NUMBERS = ("floating", "integer", "mixed-integer-float")
_WIDE = {np.dtype(np.float64), np.dtype(np.int64)}
_NUMBERS = (float, int, bool, np.float64, np.integer, np.bool_)


class UnusualRows(InputError):
    """Only the model's steps and its library can say what these rows mean."""


class RowReader:
    """The reader of a caller's rows for one program. It holds no trees.

    With `is_strict`, it takes only the cells that the source model is sure to read in the same
    way. In a record None is missing, but in a frame it is whatever the pipeline makes of it.
    """

    def __init__(self, program: Program, is_strict: bool = True) -> None:
        model, columns, names = program.source, program.columns, program.names
        every_rules = [part.rules for part in model.parts]
        self._is_folded, self._is_strict = program.is_folded, is_strict
        self._takes_few = model.asks_for_few_columns and program.is_folded
        self._knows_columns = self._is_folded or not (
            model.steps or model.branches or any(rules.unlisted for rules in every_rules)
        )
        self.reads_records = self._knows_columns and names is not None
        if not self._is_folded and len(every_rules) > 1:  # each may number categories its own way
            columns = [
                column if column.is_number else column._replace(categories=[], takes_missing=False)
                for column in columns
            ]
        self._names, self._columns, self._space = names, columns, model.space_in_names
        self._takes_float32 = not (is_strict and program.computes)
        is_narrowed = any(rules.through_float32 for rules in every_rules)
        self._largest_integer = 2.0**24 if is_narrowed else 2.0**53  # that is held exactly
        self._take_missing = all(column.takes_missing for column in columns)
        self._needed = [at for at, column in enumerate(columns) if column.is_needed]
        self._needed_names = None if names is None else [names[at] for at in self._needed]
        self._is_plain = [columns[at].categories is None for at in self._needed]
        self._are_all_plain = all(self._is_plain)
        self._dtypes = _WIDE | {FLOATS[0]} if self._takes_float32 else _WIDE
        self._derive, self._n_parts = Deriver(program), len(every_rules)
        self._layout: tuple[Any, list[int]] = None, []  # of the last frame of one row
        self._steps, self._has_branches = model.steps, bool(model.branches)
        self._libraries = [
            (at, replace(branch, core=None, parts=[], branches=()), part.rules)
            for at, branch in enumerate(model.branches or [model])
            for part in branch.parts
        ]

    def read(self, X: Any) -> list[Any]:
        """Return a matrix for each of the program's parts, or raise `UnusualRows`."""
        if not self._knows_columns:
            return self.through_steps(X)
        if are_records(X):
            rows = [self._row(self._values(record, self._needed_names), True) for record in X]
            return [self._derive.of_lists(rows)] * self._n_parts
        if is_polars(X):
            # A record cannot tell that its number was in single precision.
            is_short = 0 < X.height <= _FEW_ROWS and X.columns == self._names
            if is_short and not any(str(dtype) in ("Float32", "Float16") for dtype in X.dtypes):
                return self.read(X.to_dicts())
            X = self.as_trained(X)
        if type(X) is not pd.DataFrame or len(X) != 1:
            return self._read_table(X)
        # Each public way to a frame's cells costs many times as much as predicting does.
        arrays = [*X._iter_column_arrays()]
        layout = X.columns.tolist(), [type(array.dtype) for array in arrays]
        known, places = self._layout
        if layout == known:
            needed = (arrays[at] for at in places)
            values = [array.item(0) if type(array) is np.ndarray else array[0] for array in needed]
            return [self._derive.of_lists([self._row(values, False)])] * self._n_parts
        matrices = self._read_table(X)  # which checks the layout, once
        self._layout = layout, self.places(X)
        return matrices

    def through_steps(self, X: Any) -> list[Any]:
        """Run any steps, and return a matrix for each unfolded part by its library's rules."""
        X = self.as_trained(X)
        for step in self._steps:
            with explaining_refusals(type(step).__name__):
                X = step.transform(X)
        tables = X if self._has_branches else [X]
        return [_as_matrix(tables[at], branch, rules) for at, branch, rules in self._libraries]

    def as_trained(self, X: Any) -> Any:
        """Turn records or a polars frame into a pandas frame, with gaps as the model knows them."""
        if self._knows_columns:
            if is_polars(X):
                return self._widened(self._with_known_gaps(from_polars(X)))
            return self._as_frame(X) if are_records(X) else self._widened(X)
        # A first step without names, such as a DictVectorizer, must read the records itself.
        names = list(getattr(self._steps[0], "feature_names_in_", ())) if self._steps else []
        if not names:
            return X
        if are_records(X):
            names = [name for name in names if any(name in record for record in X)]
            X = pd.DataFrame([self._values(record, names) for record in X], None, names, object)
        elif is_polars(X) and any(part.has_nulls() and not part.dtype.is_numeric() for part in X):
            X = from_polars(X)
        else:
            return X
        X = X if self._knows_none else X.where(X.notna(), nan)
        return X.apply(lambda cells: cells.infer_objects() if cells.notna().any() else cells)

    def places(self, frame: pd.DataFrame) -> list[int]:
        """Return the position in a frame of each column that the program needs."""
        if self._needed_names is None:
            if frame.shape[1] != len(self._columns):
                raise UnusualRows(f"X has {frame.shape[1]} columns, not {len(self._columns)}.")
            return self._needed
        places = {str(name).replace(" ", self._space): at for at, name in enumerate(frame.columns)}
        lacking = [name for name in self._needed_names if name not in places]
        if lacking or len(places) < frame.shape[1]:
            what = f"lacks the columns {listing(lacking)}" if lacking else "repeats a column's name"
            raise UnusualRows(f"X {what}. Pass rows as in training.")
        return [places[name] for name in self._needed_names]

    def table(self, X: Any) -> Floats:
        """Return a frame or an array as one float for each of the program's columns."""
        if self._are_all_plain and (matrix := self._as_a_whole(X)) is not None:
            return matrix
        if isinstance(X, pd.DataFrame):
            needed = [X.iloc[:, at] for at in self.places(X)]
        elif self._fits(X):
            needed = [X[:, at] for at in self._needed]
        else:
            raise UnusualRows(f"X is not a table of {len(self._columns)} columns.")
        matrix = np.zeros((len(X), len(self._columns)))
        for at, is_plain, cells in zip(self._needed, self._is_plain, needed, strict=True):
            matrix[:, at] = self._numbers(at, cells) if is_plain else self._by_value(at, cells)
        return matrix

    def _read_table(self, X: Any) -> list[Any]:
        if not self._is_folded:  # the library's rules keep float32 and sparse rows as they are
            return self.through_steps(X)
        if type(X) is list and all(type(row) is list for row in X):
            X = np.array(X, object) if X else np.zeros((0, len(self._columns)))
        is_named = self._names is not None and isinstance(X, pd.DataFrame)
        return [self._derive(self.table(X if is_named else self._widened(X)))] * self._n_parts

    def _widened(self, X: Any) -> Any:
        """Return all the model's columns, if `max_features` lets a table hold only those needed."""
        if not (self._takes_few and isinstance(X, pd.DataFrame | np.ndarray) and X.ndim == 2):
            return X
        frame, is_named = pd.DataFrame(X), isinstance(X, pd.DataFrame) and self._names is not None
        is_whole = list(frame.columns) == self._names
        if is_whole or not (is_named or X.shape[1] == len(self._needed)):
            return X
        places = self.places(frame) if is_named else range(len(self._needed))
        table = {at: frame.iloc[:, place] for at, place in zip(self._needed, places, strict=True)}
        for at, column in enumerate(self._columns):
            if at not in table:
                # The narrowest type leaves that of the table to the columns that were given.
                cells = pd.Series((column.categories or [np.float32(0)])[0], frame.index, object)
                table[at] = column.typed(cells)
        wide = pd.DataFrame(dict(sorted(table.items())))
        return wide.to_numpy() if self._names is None else wide.set_axis(self._names, axis=1)

    def _values(self, record: Mapping[Any, Any], names: list[str] | None) -> list[Any]:
        if names is None:
            raise InputError("The model was fitted without column names. Pass rows as lists.")
        try:
            if type(record) is dict:  # any other may make up what it lacks
                return [record[name] for name in names]
        except KeyError:
            pass
        if not isinstance(record, Mapping):
            raise InputError(f"X mixes dicts with a {type(record).__name__}. Pass one kind of row.")
        spelled = {str(key).replace(" ", self._space): value for key, value in record.items()}
        if lacking := [name for name in names if name not in spelled]:
            raise InputError(
                f"A record lacks {listing(lacking)}, which the model needs. "
                "Pass None for a missing value."
            )
        return [spelled[name] for name in names]

    def _as_frame(self, records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
        rows = (self._values(record, self._needed_names) for record in records)
        by_place = dict(zip(self._needed, zip(*rows, strict=True), strict=True))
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

    def _with_known_gaps(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Turn each None into NaN, unless the pipeline knows None itself."""
        for place, at in zip(self.places(frame), self._needed, strict=True):
            column, cells = self._columns[at], frame.iloc[:, place]
            knows_none = column.missing is None or None in self._positions[at]
            if cells.dtype == object and not knows_none:
                cells = cells.where(cells.notna(), nan)
            frame.isetitem(place, column.typed(cells) if column.dtype == "category" else cells)
        return frame

    @cached_property
    def _positions(self) -> list[dict[Any, Any]]:
        """By column, the number that each category is read as."""
        return [
            {
                label: label if column.is_number else at
                for at, label in enumerate(column.categories or ())
            }
            for column in self._columns
        ]

    @cached_property
    def _unused(self) -> list[set[Any]]:
        return [set(column.unused) for column in self._columns]

    @cached_property
    def _knows_none(self) -> bool:
        return any(label is None for known in categories_within(self._steps) for label in known)

    def _as_a_whole(self, X: Any) -> Floats | None:
        """Read a table of ordinary numbers without a look at each column, or else return None."""
        if isinstance(X, pd.DataFrame) and set(X.dtypes) <= self._dtypes:
            needed = X.to_numpy(np.float64)[:, self.places(X)]
            X = np.zeros((len(X), len(self._columns)))
            X[:, self._needed] = needed
        if not (self._fits(X) and X.dtype in self._dtypes):
            return None
        if (np.abs(X) > self._largest_integer).any() or not (self._take_missing or (X == X).all()):
            return None
        return np.require(X, np.float64, ["C", "A", "W"])

    def _fits(self, X: Any) -> bool:
        return type(X) is np.ndarray and X.shape[1:] == (len(self._columns),)

    def _row(self, values: Sequence[Any], none_is_missing: bool) -> list[float]:
        """Read the needed cells of a row. The usual ones are read here, to save a call each."""
        row, positions, largest = [0.0] * len(self._columns), self._positions, self._largest_integer
        for at, is_plain, value in zip(self._needed, self._is_plain, values, strict=True):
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
        is_text = isinstance(value, str)
        if (is_number or is_text or value is None) and value in self._positions[at]:
            return float(self._positions[at][value])
        if (is_number or is_text) and value in self._unused[at]:
            return float(value if column.is_number else len(self._positions[at]))
        if value is None or value is pd.NA or (is_number and value != value):
            is_known = value is None if column.missing is None else is_number
            if column.takes_missing and (is_known or is_lenient):
                return nan
        elif column.takes_unknown or column.categories is None:
            if column.is_number and is_number and self._is_in_range(value):
                return float(value)
            if not column.is_number and (is_text if column.holds_text else is_number):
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
        """Read a column by each distinct value, and by each kind of gap."""
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError as error:
            raise self._unusual(at, "lists or the like") from error
        by_code = [self._cell(at, value, False) for value in np.asarray(distinct)]
        numbers = np.array([*by_code, nan])[codes]
        if len(gaps := np.flatnonzero(codes < 0)):
            values = np.asarray(cells.take(gaps), object).tolist()
            of_kind = {type(value): value for value in values}
            of_kind = {kind: self._cell(at, value, False) for kind, value in of_kind.items()}
            numbers[gaps] = [of_kind[type(value)] for value in values]
        return np.asarray(numbers)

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


def _as_matrix(X: Any, model: Lowered, rules: InputRules) -> Any:
    """Return C-ordered floats or a CSR matrix. Categories become their positions."""
    came = type(X).__name__
    if is_dask(X):
        refuse_to_gather("The compiled predictor", "Map it over the partitions.")
    if rules.unlisted and not (isinstance(X, pd.DataFrame | np.ndarray) or sparse.issparse(X)):
        raise unlisted_error((model.names or range(model.n_features))[at] for at in rules.unlisted)
    if hasattr(X, "columns"):
        if model.names is not None and list(X.columns) != model.names:
            check_columns(rules.spelled(X.columns), model.names, "X")
        if rules.labels and not isinstance(X, pd.DataFrame):
            raise InputError(f"This {model.name} has categories, which need pandas. Convert X.")
    if not isinstance(X, pd.DataFrame) and not sparse.issparse(X):
        X = _converted(np.asanyarray, X)
    if X.ndim != 2 or X.shape[1] != model.n_features:
        raise InputError(
            f"X is a {came} of shape {X.shape}, but the model takes (rows, {model.n_features}). "
            "Pass its columns without the target, and a single row as a matrix of one row."
        )
    if sparse.issparse(X):
        _converted((X := X.tocsr(copy=True)).check_format, True)
        X.sum_duplicates()
        return X
    if np.ma.is_masked(X):
        raise InputError("X has masked cells. Pass NaN in their place, with X.filled(np.nan).")
    if rules.labels and rules.takes_labels and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        X = _converted(_numbers_of_frame, X, rules)
    if X.dtype.kind not in "fiubO":
        raise InputError(f"X holds {X.dtype}, but numbers are needed. Encode it as in training.")
    single = rules.dtype is np.float32 or X.dtype.kind in rules.through_float32
    dtype = X.dtype if X.dtype in FLOATS else np.float32 if single else np.float64
    with np.errstate(over="ignore"):  # writable too, or numba would compile again
        return _converted(np.require, X, dtype, "CAWE")


def dense_columns(X: Any, columns: Ints, rules: InputRules) -> Array:
    part = X[:, columns].tocoo()
    dense = np.full(part.shape, rules.absent)
    dense[part.row, part.col] = part.data
    return dense


def _numbers_of_frame(frame: pd.DataFrame, rules: InputRules) -> Array:
    if not rules.labels and rules.takes_labels and (plain := frame.to_numpy()).dtype.kind in "fiub":
        return np.asarray(plain)
    matrix = np.empty(frame.shape)
    for at, (name, column) in enumerate(frame.items()):
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        is_refused_category = is_category and not rules.takes_labels
        if at in rules.labels:
            matrix[:, at] = _positions(name, column, rules.labels[at], rules)
        elif at in rules.unlisted:
            check_unlisted(column, rules.unlisted[at])
            matrix[:, at] = column.cat.codes.where(column.notna())
        elif column.dtype.kind in "mMc" or _holds_text(column) or is_refused_category:
            raise InputError(
                f"Column {name!r} has the type {column.dtype}, and the model takes numbers there. "
                "Convert it as in training."
            )
        else:
            plain = column.astype(object) if is_category else column
            matrix[:, at] = plain.to_numpy(np.float64, na_value=np.nan)
    return matrix


def _positions(name: Any, column: pd.Series, known: pd.Index, rules: InputRules) -> Array:
    plain_numbers = column.dtype.kind in "fiu" and not rules.takes_labels
    if column.notna().any() and (plain_numbers or _holds_text(column) != _holds_text(known)):
        raise InputError(
            f"Column {name!r} holds {column.dtype} such as {listing(column.dropna()[:1])}, but the "
            f"model knows the categories {listing(known)}. Pass those, in a DataFrame."
        )
    if not rules.takes_missing_category and column.isna().any():
        raise InputError(
            f"Column {name!r} has gaps, and {rules.library} takes no missing category. Fill them "
            "as in training."
        )
    positions = known.get_indexer(cells := column.astype(object))
    if rules.takes_labels and "boolean" in (known.inferred_type, pd.api.types.infer_dtype(cells)):
        as_numbers = cells.to_numpy(np.float64, na_value=np.nan)  # True is 1 there
        positions = known.astype(np.float64).get_indexer(as_numbers)
    new = column[(positions < 0) & column.notna().to_numpy()]
    if len(new) and rules.unknown_category == "refused":
        raise InputError(
            f"Column {name!r} has categories that {rules.library} never saw: "
            f"{listing(new.unique())}. Make them missing, or drop those rows."
        )
    return np.where(positions < 0, np.nan, positions)


def _holds_text(values: Any) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.dtype.categories
    return bool(values.dtype.kind == "O" and pd.api.types.infer_dtype(values) == "string")


def _converted(convert: Any, *arguments: Any) -> Any:
    try:
        return convert(*arguments)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"X is not a table of numbers: {reason(error)}. Pass rows as in training."
        ) from error
