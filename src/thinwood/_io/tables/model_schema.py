"""What a model needs of a table. It is small, so that it can travel without the model."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.base import is_classifier

from thinwood._io.tables import Table, TableSchema
from thinwood._io.tables.cells import MISSING, positions_among
from thinwood._io.tables.targets import labels_of, numbers_of
from thinwood._models.columns import TextColumns, text_columns
from thinwood._models.inputs import columns_of, rules_for
from thinwood._models.registry import as_predictor
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, listing
from thinwood._utils.labels import as_integers

_ROWS_COMPARED = 1000


@dataclass(frozen=True)
class ModelSchema:
    expected: TableSchema
    classes: Array | None
    categories: TextColumns

    @classmethod
    def of(cls, model: Any) -> "ModelSchema":
        model = as_predictor(model)
        text, (names, width) = text_columns(model), columns_of(model)
        expected = TableSchema(
            features=[str(name) for name in names or ()],
            n_features=width,
            text={**dict.fromkeys(text.hashed, set(MISSING) - {""}), **text.known},
            absent=rules_for(model).absent,
        )
        classifies = hasattr(model, "__sklearn_tags__") and is_classifier(model)
        classes = getattr(model, "classes_", None) if classifies else None
        return cls(expected, classes, text)

    def target(self, written: pd.Series) -> Array:
        return numbers_of(written) if self.classes is None else labels_of(written, self.classes)

    def features(self, table: Table, columns: list[str]) -> Any:
        names = list(self.expected.features)
        features = table.frame[columns].set_axis(names or columns, axis=1)
        for name, column in features.select_dtypes(exclude=["number", "bool"]).items():
            self._check_text(table, name, column)
        if self.categories.untraced:
            self._check_numbers(table, table.frame[columns].select_dtypes(["number", "bool"]))
        for name in self.categories.hashed:  # which hash alike, but an export must know their type
            features[name] = as_integers(features[name])
        # A booster reads the codes of categories, which must not depend on what this file holds.
        for name, known in self.categories.typed.items():
            codes = known.get_indexer(features[name])
            if (
                name in self.categories.numbered
                and (new := (codes < 0) & features[name].notna()).any()
            ):
                values = listing(features[name][new].unique())
                table.notes.append(f"Column {name!r} has values new to the model: {values}.")
            features[name] = pd.Categorical.from_codes(codes, known)
        return features if names else features.to_numpy()

    def _check_text(self, table: Table, name: str, column: pd.Series) -> None:
        new = column[column.notna() & ~column.isin(self.expected.text.get(name, ()))]
        if new.empty or name in self.categories.hashed:
            return
        if name in self.categories.numbered:
            raise InputError(
                f"Column {name!r} of {table.path} was read as text, with {listing(new.unique())}, "
                "but the model's categories are numbers. Name any mark for gaps in --missing, "
                "and leave the column out of --text."
            )
        if name in self.expected.text:
            table.notes.append(
                f"Column {name!r} has values new to the model: {listing(new.unique())}."
            )
        elif not self._may_be_categories(new):
            table.notes.append(f"Column {name!r} holds text, such as {listing(new[:1])}.")

    def _check_numbers(self, table: Table, numbers: pd.DataFrame) -> None:
        if doubtful := [name for name in numbers if self._may_be_categories(numbers[name])]:
            table.notes.append(
                f"Caution: read {listing(doubtful)} as numbers, but the model knows the same "
                "values as text, in a column that it does not name. If it was fitted on these "
                "as text, pass them in --text, or its predictions will be wrong."
            )

    def _may_be_categories(self, column: pd.Series) -> bool:
        """Whether most cells are among the categories of one untraced column."""
        written = column.dropna()[:_ROWS_COMPARED].astype(str).tolist()
        n_unknown = (positions_among(written, own).count(None) for own in self.categories.untraced)
        return any(2 * count < len(written) for count in n_unknown)
