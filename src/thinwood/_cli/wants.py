"""What a model needs of a table. It is small, so that it can travel without the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from thinwood._arrays import Array
from thinwood._errors import listing
from thinwood._files.tables import Expected, Table
from thinwood._files.tables.targets import labels_of, numbers_of
from thinwood._models.boosters.bare import as_predictor, library_of
from thinwood._models.boosters.columns import categories_of, first_booster
from thinwood._models.inputs import text_columns


@dataclass(frozen=True)
class Wants:
    expected: Expected
    classes: Array | None
    categories: dict[str, pd.Index]  # of a booster

    @classmethod
    def of(cls, model: Any) -> "Wants":
        model = as_predictor(model)
        expected = Expected(
            features=[str(name) for name in getattr(model, "feature_names_in_", ())],
            n_features=getattr(model, "n_features_in_", None),
            text=text_columns(model),
            absent=np.nan if library_of(first_booster(model)) == "xgboost" else 0.0,
        )
        classifies = hasattr(model, "__sklearn_tags__") and is_classifier(model)
        return cls(
            expected, getattr(model, "classes_", None) if classifies else None, categories_of(model)
        )

    def target(self, written: pd.Series) -> Array:
        return numbers_of(written) if self.classes is None else labels_of(written, self.classes)

    def features(self, table: Table, columns: list[str]) -> Any:
        names, text = list(self.expected.features), self.expected.text
        features = table.frame[columns].set_axis(names or columns, axis=1)
        for name, column in features.select_dtypes(exclude=["number", "bool"]).items():
            new = column.dropna()[lambda cells, name=name: ~cells.isin(text.get(name, ()))]
            if len(new) and name in text:
                table.notes.append(
                    f"Column {name!r} has values new to the model: {listing(new.unique())}."
                )
            elif len(new):
                table.notes.append(f"Column {name!r} holds text, such as {listing(new[:1])}.")
        # A booster reads the codes of categories, which must not depend on what this file holds.
        for name, known in self.categories.items():
            features[name] = pd.Categorical.from_codes(known.get_indexer(features[name]), known)
        return features if names else features.to_numpy()
