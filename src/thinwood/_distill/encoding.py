"""A raw table as numbers for a student, and the stock steps that do the same without thinwood."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError
from thinwood._utils.rows import spread, take_rows

_NUMBERS = "floating", "integer", "mixed-integer-float", "decimal"
_CATEGORIES = "string", "boolean", "integer", "floating"
_FEWEST_ROWS = 3  # of a category. Rarer ones go with gaps and new ones, and may be names of people
_MOST_RANKED, _MOST_INDICATED = 250, 48  # of one column's categories
_ROWS_TO_FIT_STEPS = 8
_KINDS = "number", "rank", "indicator"  # in the order of the steps


class Input(NamedTuple):
    """One feature of a student. A rank orders a column's categories by the teacher's answers."""

    kind: Literal["number", "rank", "indicator"]
    column: int
    category: int = 0  # its position among those of the column


class Encoding:
    """An encoding holds at most `most` of the inputs that a table offers, in the steps' order."""

    def __init__(
        self, table: Any, answers: Floats, most: int, with_ranks: bool, ignored: Sequence[int]
    ) -> None:
        self._categories: dict[int, pd.Index] = {}  # sorted, as the encoders need numbers to be
        self._ranks: dict[int, Floats] = {}  # by category, and last that of any other cell
        self.unread: list[Any] = []  # the names of columns that no stock step can read
        centred = answers - answers.mean(axis=0)
        if sparse.issparse(table):
            self.inputs = [Input("number", at) for at in range(table.shape[1]) if at not in ignored]
            strength = _strength(table, centred)[[feature.column for feature in self.inputs]]
        else:
            principal = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
            inputs = [
                feature
                for at, (name, cells) in enumerate(pd.DataFrame(table, copy=False).items())
                if at not in ignored
                for feature in self._inputs_of(at, name, cells, principal, with_ranks)
            ]
            self.inputs = sorted(
                inputs, key=lambda feature: (_KINDS.index(feature.kind), *feature[1:])
            )
        if not self.inputs:
            raise InputError(
                "No column of X holds numbers, or categories that recur. Convert them to those."
            )
        if len(self.inputs) > most:
            if not sparse.issparse(table):
                some = spread(len(answers), 20_000)
                ranks = pd.DataFrame(self.matrix(take_rows(table, some))).rank(pct=True).fillna(0)
                strength = _strength(ranks.to_numpy(), centred[some])
            self.inputs = [
                self.inputs[at] for at in np.sort(np.argsort(-strength, kind="stable")[:most])
            ]

    def matrix(self, table: Any) -> Floats:
        """Return (rows, inputs), with NaN for a missing number."""
        numbers = [feature.column for feature in self.inputs if feature.kind == "number"]
        matrix = np.empty((table.shape[0], len(self.inputs)))
        if isinstance(table, pd.DataFrame):
            matrix[:, : len(numbers)] = table.iloc[:, numbers].to_numpy(np.float64, na_value=np.nan)
        else:
            cells = table[:, numbers]
            matrix[:, : len(numbers)] = cells.toarray() if sparse.issparse(cells) else cells
        others = self.inputs[len(numbers) :]
        by_place = table.iloc if isinstance(table, pd.DataFrame) else table
        codes = {
            at: self._codes(by_place[:, at], at) for at in {feature.column for feature in others}
        }
        for place, (kind, at, category) in enumerate(others, len(numbers)):
            matrix[:, place] = (
                self._ranks[at][codes[at]] if kind == "rank" else codes[at] == category
            )
        return matrix

    def step(self, kept: Sequence[int] | Ints, table: Any) -> Any:
        """Return a fitted step that gives these columns of `matrix`, from rows like the table's."""
        by_kind: dict[str, dict[int, list[int]]] = {kind: {} for kind in _KINDS}
        for kind, at, category in (self.inputs[place] for place in kept):
            by_kind[kind].setdefault(at, []).append(category)
        numbers, ranked, indicated = by_kind.values()
        rows = take_rows(table, np.arange(_ROWS_TO_FIT_STEPS) % table.shape[0])
        # A column that is only passed on may not hold pandas' NA.
        dtypes = rows.dtypes.iloc[list(numbers)] if isinstance(rows, pd.DataFrame) else ()
        is_plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
        as_floats = "passthrough" if is_plain else StandardScaler(with_mean=False, with_std=False)
        named = {at: np.union1d(0, np.flatnonzero(self._ranks[at])) for at in ranked}
        ranks = TargetEncoder(
            [self._categories[at][named[at]].tolist() for at in ranked], "continuous", smooth=0.0
        )
        known = [self._categories[at][places].tolist() for at, places in indicated.items()]
        indicators = OneHotEncoder(categories=known, handle_unknown="ignore", sparse_output=False)
        branches = zip(
            ("numbers", "ranks", "indicators"),
            (as_floats, ranks, indicators),
            by_kind.values(),
            strict=True,
        )
        step = ColumnTransformer(
            [(name, branch, list(columns)) for name, branch, columns in branches if columns],
            sparse_threshold=0,
        )
        step.set_output(transform="default").fit(rows, np.zeros(_ROWS_TO_FIT_STEPS))
        if ranked:  # its mean is 0, which is the rank of any other cell
            step.named_transformers_["ranks"].encodings_ = [
                self._ranks[at][named[at]] for at in ranked
            ]
        return step

    def _inputs_of(
        self, at: int, name: Any, cells: pd.Series, answers: Floats, with_ranks: bool
    ) -> list[Input]:
        is_category = isinstance(cells.dtype, pd.CategoricalDtype)
        holds = pd.api.types.infer_dtype(cells.dtype.categories if is_category else cells)
        if not is_category and (cells.dtype.kind in "fiub" or holds in _NUMBERS):
            return [Input("number", at)]
        counts = cells.value_counts() if holds in _CATEGORIES else pd.Series([], dtype=int)
        common = counts[counts >= _FEWEST_ROWS].index.astype(object)[:_MOST_RANKED]
        if common.empty:
            self.unread += [name] if cells.notna().any() else []
            return []
        known = common.sort_values()
        # An encoder takes None and NaN for two categories, and an export can have only one gap.
        gaps = cells[cells.isna()].astype(object)
        has_gaps = holds == "string" and len(gaps) >= _FEWEST_ROWS
        if has_gaps := has_gaps and set(map(type, gaps)) in ({float}, {type(None)}):
            known = pd.Index([*known, gaps.iloc[0]], dtype=object)
        self._categories[at] = known
        codes = self._codes(cells, at) % (len(known) + 1)
        sums, n_rows = (np.bincount(codes, by, len(known) + 1) for by in (answers, None))
        order = (sums / (n_rows + _FEWEST_ROWS)).argsort(kind="stable").argsort()
        self._ranks[at] = (order - order[-1]).astype(np.float64)
        places = common.sort_values().get_indexer(common[:_MOST_INDICATED]).tolist()
        n_others = len(cells) - np.isin(codes, places).sum() - has_gaps * len(gaps)
        if not with_ranks and n_others < _FEWEST_ROWS:
            # A network would never see all indicators off, so a new category joins the commonest.
            places = places[1:]
        if has_gaps and not with_ranks:  # the ranks then only mark a gap
            self._ranks[at] = (np.arange(len(known) + 1) == len(known) - 1).astype(np.float64)
        ranks = [Input("rank", at)] if has_gaps or (with_ranks and len(known) > 2) else []
        return [*ranks, *(Input("indicator", at, place) for place in places)]

    def _codes(self, cells: Any, at: int) -> Array:
        known, (codes, distinct) = self._categories[at], pd.factorize(cells)
        places = np.append(known.dropna().get_indexer(np.asarray(distinct, object)), -1)[codes]
        if known.hasnans:
            gaps = np.flatnonzero(codes < 0)
            is_alike = [type(gap) is type(known[-1]) for gap in np.asarray(cells, object)[gaps]]
            places[gaps[is_alike]] = len(known) - 1
        return np.asarray(places)


def _strength(matrix: Any, centred: Floats) -> Floats:
    """Return how much of the answers each column explains by itself."""
    if sparse.issparse(matrix):
        matrix = matrix.astype(np.float64)
        matrix.data = np.nan_to_num(matrix.data, posinf=0, neginf=0)
    squares = matrix.multiply(matrix) if sparse.issparse(matrix) else matrix**2
    variance = np.ravel(squares.mean(axis=0)) - np.ravel(matrix.mean(axis=0)) ** 2
    return np.asarray(np.square(matrix.T @ centred).sum(axis=1) / np.maximum(variance, 1e-12))
