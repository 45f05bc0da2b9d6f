"""What a model needs of a table. It is small, so that it can travel without the model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.columns import TextColumns, classes_of, column_names, text_columns
from thinwood._models.registry import as_predictor, read
from thinwood._tables.cells import BOOLEANS, MISSING, TEXT_TO_PANDAS, positions_among
from thinwood._tables.columns import as_known
from thinwood._tables.table import Table, TableSchema, find_column
from thinwood._utils.arrays import Array
from thinwood._utils.checks import as_integers
from thinwood._utils.errors import InputError, explaining_refusals, listing

_ROWS_COMPARED = 1000
_ROWS_FOR_A_PATTERN = 10  # in fewer, a column may be empty or new by chance
_FILLS = (-1e30, 1e30, 0.0)
_MISSING_TO_PANDAS = set(MISSING) - set(TEXT_TO_PANDAS)


@dataclass(frozen=True)
class ModelSchema:
    expected: TableSchema
    classes: Array | None
    categories: TextColumns
    names: list[str]  # of the model's columns, which are numbered if it has none
    is_opaque: bool  # so that only the target shows whether it holds classes or values

    @classmethod
    def of(cls, model: Any) -> "ModelSchema":
        model = as_predictor(model)
        text, (names, width) = text_columns(model), read(model).columns()
        expected = TableSchema(
            features=[str(name) for name in names or ()],
            n_features=width,
            text={**dict.fromkeys(text.keyed, ()), **text.known},
            absent=read(model).nested(0)[-1].library.rules.absent,
        )
        kind = (
            model.__sklearn_tags__().estimator_type if hasattr(model, "__sklearn_tags__") else None
        )
        classes = classes_of(model) if kind in (None, "classifier") else None
        return cls(expected, classes, text, column_names(model), kind is None and classes is None)

    def of_columns(self, names: list[str]) -> "ModelSchema":
        """Return the schema of only these columns."""
        text, typed = self.expected.text, self.categories.typed
        text, typed = (
            {name: part[name] for name in names if name in part} for part in (text, typed)
        )
        expected = replace(self.expected, features=names, n_features=len(names), text=text)
        categories = replace(self.categories, typed=typed)
        return replace(self, expected=expected, categories=categories, names=names)

    def features(self, table: Table, columns: list[str], allow_unknown: Collection[str]) -> Any:
        """Return the `columns` as pandas would give them, but spelled as the model knows them."""
        allowed = {find_column(table.names, name, "--allow-unknown") for name in allow_unknown}
        categories, names = self.categories, self.names or columns
        features = table.frame[columns].set_axis(names, axis=1)
        if categories.untraced:
            numbers = table.frame[columns].select_dtypes(["number", "bool"])
            if doubtful := [name for name in numbers if self._may_be_categories(numbers[name])]:
                table.notes.append(
                    f"Caution: read {listing(doubtful)} as numbers, but the model knows the same "
                    "values as text, in a column that it does not name. If it was fitted on these "
                    "as text, pass them in --text, or its predictions will be wrong."
                )
        for name, column, dtype in zip(names, columns, features.dtypes, strict=True):
            check = _NewValues(table, column, column in allowed or name in categories.rewritten)
            if table.format == "ARFF" and column in table.written and self._knows(name, "?"):
                features[name] = features[name].fillna("?")  # which is how ARFF writes a gap
                table.written[column] = table.written[column].fillna("?")
            if name in categories.keyed:
                features[name] = self._keyed(name, table.written[column], check)
            elif name in categories.known:
                check.among(features[name], categories.known[name])
            elif name in categories.numbered:
                features[name] = _numbered(features[name], categories.numbered[name], check)
            elif dtype.kind == "O":
                features[name] = self._untraced(table, column)
            # An imputer refuses booleans, and whole numbers where it was fitted on fractions.
            fitted_on = np.dtype(categories.imputed.get(name, bool))
            if features[name].dtype.kind in "biu" and fitted_on.kind in "fO":
                features[name] = features[name].astype(np.result_type(fitted_on, np.float64))
        for at in np.flatnonzero(features.isna().all()):
            if columns[at] not in allowed | table.marked:
                table.empty[int(at)] = columns[at]
        # A booster reads the codes of categories, which must not depend on what this file holds.
        for name, known in categories.typed.items():
            features[name] = pd.Categorical.from_codes(known.get_indexer(features[name]), known)
        if self.expected.features:
            return features
        return features.to_numpy(object if self.expected.text else None)

    def check_empty(self, model: Any, table: Table, X: Any) -> None:
        """Refuse a wholly empty column, unless the model answers alike whatever is put there."""
        model, some = as_predictor(model), X[:_ROWS_COMPARED]
        needed = [name for at, name in table.empty.items() if self._is_needed(model, some, at)]
        if needed and len(X) >= _ROWS_FOR_A_PATTERN:
            raise table.error(
                f"has nothing in the columns {listing(needed)}, which the model "
                "needs. Fill them in, or name them in --allow-unknown if they are truly missing."
            )
        if needed:
            table.notes.append(f"The columns {listing(needed)} are empty in every row.")

    def _knows(self, name: str, word: str) -> bool:
        if name in self.categories.keyed:
            return bool(self.categories.keyed[name].known_among([word]))
        return word in self.categories.known.get(name, chain(*self.categories.untraced))

    def _is_needed(self, model: Any, X: Any, at: int) -> bool:
        categories, name = self.categories, (self.names or [""] * (at + 1))[at]
        if name in categories.keyed:
            return bool(categories.keyed[name].keys)
        fills = list(categories.known.get(name, categories.numbered.get(name, _FILLS)))
        # Each row is tried with each value, as far as a few thousand rows allow.
        n_rows = max(1, min(len(X), len(_FILLS) * _ROWS_COMPARED // max(len(fills), 1)))
        rows = np.tile(np.arange(n_rows), len(fills))
        cells = np.repeat(np.array(fills, object), n_rows)
        if isinstance(X, pd.DataFrame):
            empty, filled = X.iloc[rows], X.iloc[rows].copy()
            filled[name] = pd.Series(cells, filled.index).astype(X[name].dtype)
        else:
            empty, filled = X[rows], X[rows]
            filled[:, at] = cells
        ask = getattr(model, "predict_proba", None) or model.predict
        try:
            with explaining_refusals("model"):
                return not np.array_equal(ask(empty), ask(filled))
        except InputError:
            return True

    def _keyed(self, name: str, written: pd.Series, check: "_NewValues") -> pd.Series:
        """Spell a column for a model that cannot list its categories, but can look one up."""
        keys, text = self.categories.keyed[name], written.fillna("").astype(object)
        distinct = text.unique().tolist()
        known = keys.respelled(distinct)
        is_short = len(text) < _ROWS_FOR_A_PATTERN
        guessed = [cell for cell in known if cell != known[cell] and cell.lower() not in BOOLEANS]
        if len(guessed) == 1 and is_short and not keys.is_complete:
            # A lone cell may be a known category, or one that no split tests.
            category = known.pop(guessed[0])
            if not check.is_allowed:
                raise InputError(
                    f"Column {check.column!r} of {check.table.path} has {guessed[0]!r}, and the "
                    f"model knows {category!r}. If they are one category, spell it as the model "
                    "does. If they are two, name the column in --allow-unknown."
                )
        spelled = {cell: known.get(cell, cell) for cell in distinct}
        n_known, gaps = len(set(known.values())), _MISSING_TO_PANDAS - set(known)
        if name not in self.categories.gapless:
            spelled |= dict.fromkeys(gaps & set(distinct), np.nan)
        elif "" in gaps & set(distinct) and n_known < len(keys.keys) and not check.is_allowed:
            # One of the keys that no cell matches may be that of the word that filled the gaps.
            raise InputError(
                f"Column {check.column!r} of {check.table.path} has empty cells, and the model "
                "takes no missing category. Fill them as in training, or name the column in "
                "--allow-unknown to pass them as empty text."
            )
        is_all_new = not (n_known or is_short) and len(distinct) >= max(len(keys.keys), 2)
        if keys.is_complete or is_all_new:
            check.among(text.mask(text.isin(gaps)), known if keys.keys else distinct)
        else:  # a cell that matches nothing may be a category that no split tests
            unknown = [cell for cell in distinct if cell not in known]
            near = keys.near_misses(unknown, known.values())
            check.among(text, {*near.values(), *(cell for cell in distinct if cell not in near)})
        column = text.map(spelled).astype(object)
        if name not in self.categories.gapless:
            return column
        # These hash alike, but an export must know their type.
        are_booleans = set(distinct) <= {"True", "False", "TRUE", "FALSE", "true", "false"}
        if are_booleans and set(known.values()) <= {"0", "1"}:
            return text.str.lower() == "true"
        return as_integers(column)

    def _untraced(self, table: Table, name: str) -> pd.Series:
        """Spell a column of text that the model may encode in a way that is hidden."""
        words = {word for word in chain(*self.categories.untraced) if isinstance(word, str)}
        column = as_known(table.written[name], words, _MISSING_TO_PANDAS)
        if column.notna().any() and not self._may_be_categories(column):
            example = listing(column.dropna()[:1])
            table.notes.append(f"Column {name!r} holds text, such as {example}.")
        return column

    def _may_be_categories(self, column: pd.Series) -> bool:
        """Return whether most cells are among the categories of one untraced column."""
        written = column.dropna()[:_ROWS_COMPARED].astype(str).tolist()
        matches = (positions_among(written, known) for known in self.categories.untraced)
        return any(2 * positions.count(None) < len(written) for positions in matches)


@dataclass(frozen=True)
class _NewValues:
    """Checks a column's categories. A few new ones are ordinary, but mostly new ones are not."""

    table: Table
    column: str
    is_allowed: bool

    def among(self, cells: pd.Series, known: Collection[Any]) -> None:
        filled = cells.dropna()
        new = filled[~filled.isin(list(known))]
        if new.empty:
            return
        values = new.unique()
        folded = {str(value).casefold() for value in known}
        is_respelled = all(str(value).strip().casefold() in folded for value in values)
        is_pattern = len(new) >= _ROWS_FOR_A_PATTERN or len(values) > 2 or is_respelled
        if 2 * len(new) > len(filled) and is_pattern and not self.is_allowed:
            examples = f" It knows {listing(sorted(known, key=str))}." if len(known) else ""
            raise InputError(
                f"Column {self.column!r} of {self.table.path} is new to the model in {len(new):,} "
                f"of {len(filled):,} rows, with {listing(values)}.{examples} Spell the categories "
                "as in training, or name the column in --allow-unknown if they are truly new."
            )
        self.table.notes.append(
            f"Column {self.column!r} has values new to the model: {listing(values)}."
        )


def _numbered(column: pd.Series, known: pd.Index, check: _NewValues) -> pd.Series:
    if column.dtype.kind == "O" and column.notna().any():
        raise InputError(
            f"Column {check.column!r} of {check.table.path} was read as text, with "
            f"{listing(column.dropna().unique())}, but the model's categories are numbers. Name "
            "any mark for gaps in --missing, and leave the column out of --text."
        )
    if column.dtype.kind == "f":  # a float32 is written with too few digits for a float64
        with np.errstate(over="ignore"):
            narrow = column.astype(np.float32).astype(np.float64)
        known = pd.Index(known.tolist())
        column = column.mask(~column.isin(known) & narrow.isin(known) & (narrow % 1 > 0), narrow)
    check.among(column.astype(np.int64) if column.dtype.kind == "b" else column, known)
    return column
