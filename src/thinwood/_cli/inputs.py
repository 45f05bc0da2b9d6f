"""A command's tables, read into what the library takes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from thinwood._arrays import Array
from thinwood._cli.console import notify
from thinwood._errors import listing, unknown_name
from thinwood._experiments.pools import text_column_names
from thinwood._files.dialect import Dialect
from thinwood._files.tables import Expected, Table, read_table
from thinwood._files.tables.features import features_for, features_to_train_on
from thinwood._files.tables.names import find_column, match_features
from thinwood._files.tables.targets import is_measurement, labels_of, numbers_of
from thinwood._models.boosters.bare import as_predictor, library_of
from thinwood._models.boosters.columns import categories_of, first_booster
from thinwood._models.inputs import text_columns

_TASKS = ("auto", "classification", "regression")


class Labelled(NamedTuple):
    X: Any
    y: Array
    weights: Array | None
    groups: Array | None


class Parts(NamedTuple):
    table: Table  # with the columns that may be features
    target: pd.Series | None
    weights: Array | None
    groups: Array | None


@dataclass(frozen=True)
class Tables:
    """How a command reads its tables. Only its `main` one must have every column that is named."""

    dialect: Dialect
    target: str | None = None
    weights: str | None = None
    groups: str | None = None

    def for_model(self, model: Any, path: Path, main: bool = True) -> Labelled:
        model = as_predictor(model)
        parts = self.parts(path, _expected_by(model), main)
        X = _model_features(model, parts.table)
        y = (
            labels_of(parts.target, model.classes_)
            if is_classifier(model)
            else numbers_of(parts.target)
        )
        return Labelled(X, y, parts.weights, parts.groups)

    def features(self, model: Any, path: Path) -> Any:
        return _model_features(model, self.parts(path, _expected_by(model), labelled=False).table)

    def to_train_on(self, path: Path, task: str) -> Labelled:
        """The targets are floats for regression, and never for classification."""
        if task not in _TASKS:
            raise unknown_name("task", task, _TASKS)
        table, written, weights, groups = self.parts(path, Expected())
        assert written is not None
        if task == "auto" and is_measurement(written):
            table.notes.append(
                f"Treating {table.target!r} as a number to predict; "
                "--task classification overrides that."
            )
            task = "regression"
        y = numbers_of(written) if task == "regression" else labels_of(written, None)
        features = features_to_train_on(table, self.kept(table))
        if text := text_column_names(features):
            table.notes.append(f"Treating as categories: {listing(text)}.")
        tell(table)
        return Labelled(features, y, weights, groups)

    def kept(self, table: Table) -> set[str | None]:
        return {find_column(table.names, name, "--keep") for name in self.dialect.keep}

    def parts(
        self, path: Path, expected: Expected, main: bool = True, labelled: bool = True
    ) -> Parts:
        aside = [name for name in (self.weights, self.groups) if name is not None]
        table = read_table(path, self.dialect, replace(expected, target=self.target, aside=aside))
        frame, names = table.frame, table.names

        def find(name: str | None, flag: str) -> str | None:
            if name is None:
                return None
            return find_column(names, name, flag) if main else find_column(names, name)

        weights, groups = find(self.weights, "--weights"), find(self.groups, "--groups")
        ignored = [find(name, "--ignore") for name in self.dialect.ignore]
        table.require([name for name in (table.target if labelled else None, weights) if name])
        if self.target not in (None, table.target) and table.has_header:
            table.notes.append(f"The target is the column {table.target!r}.")
        # Weights and groups stay if the model takes them as features too.
        used = match_features(names, expected.features, True).values() if table.has_header else ()
        gone = {table.target, *ignored, *({weights, groups} - set(used))}
        table.frame = frame.drop(columns=[name for name in names if name in gone])
        return Parts(
            table,
            None if table.target is None else frame[table.target],
            None if weights is None else numbers_of(frame[weights]),
            None if groups is None else np.asarray(frame[groups]),
        )


def tell(table: Table) -> None:
    for note in table.notes:
        notify(f"{table.path.name}: {note}")


def _expected_by(model: Any) -> Expected:
    is_xgboost = library_of(first_booster(model)) == "xgboost"
    return Expected(
        features=[str(name) for name in getattr(model, "feature_names_in_", ())],
        n_features=getattr(model, "n_features_in_", None),
        text=text_columns(model),
        absent=np.nan if is_xgboost else 0.0,
    )


def _model_features(model: Any, table: Table) -> Any:
    expected = _expected_by(model)
    features = features_for(table, expected.features, expected.n_features)
    for name in set(expected.features) & set(expected.text):
        column = features[name].dropna()
        if len(new := column[~column.isin(expected.text[name])]):
            table.notes.append(
                f"Column {name!r} has values new to the model: {listing(new.unique())}."
            )
    # A booster reads the codes of categories, which must not depend on what this file holds.
    for name, known in categories_of(model).items():
        features[name] = pd.Categorical.from_codes(known.get_indexer(features[name]), known)
    tell(table)
    return features
