"""Members' saved predictions, in place of a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs

from thinwood._data.dataset import Dataset
from thinwood._data.settings import Settings
from thinwood._leakage.overlap import TrainOverlap
from thinwood._metrics.base import Metric
from thinwood._metrics.registry import is_for_ranking, is_for_regression
from thinwood._pool.combiner import BlendCombiner, Choice
from thinwood._pool.sample import Outputs, RemoteOutputs
from thinwood._pool.saved import SavedFormat, are_scores, fold_column, read_saved
from thinwood._utils.errors import InputError, InputTypeError, unknown_name
from thinwood._utils.rows import is_dask, some_rows

_OVERLAPS = {
    "auto": TrainOverlap("unseen", "select takes out-of-fold predictions"),
    "unseen": TrainOverlap("unseen", "you said so", is_settled=True),
    "training": TrainOverlap("training", "you said so"),
}


class SavedDataset(Dataset):
    saved: SavedFormat
    is_mixed = True

    def __init__(self, X: Any, y: Any, settings: Settings) -> None:
        folds = fold_column(X) if isinstance(X, pd.DataFrame) and X.shape[1] > 1 else None
        is_used = folds is not None and settings.cv is None and X[folds].nunique() > 1
        if folds is not None:
            self.positions = np.flatnonzero(X.columns != folds)
            settings, X = (
                replace(settings, cv=X[folds]) if is_used else settings,
                X.drop(columns=folds),
            )
        super().__init__(X, y, settings)
        if folds is not None:
            self.notes.append(
                f"The column {folds!r} is no member{': it sets the folds' * is_used}."
            )

    def rebuild(self, choice: Choice) -> Choice:
        """Of the members kept, when they are all there is."""
        return replace(choice, members=np.arange(len(choice.members)))

    def _read(self, X: Any, y: Any, of: str = "") -> tuple[Any, Outputs]:
        if of:  # later predictions must be like the first
            return X, self._wherever(X, _read_all(self.saved, some_rows(X)))
        if isinstance(X, dict):
            raise InputTypeError("predictions is a dict. Pass pandas.DataFrame(predictions).")
        here, n_threads = some_rows(X), effective_n_jobs(self._n_jobs)
        n_rows, classes = len(X) if is_dask(X) else None, self.settings.classes
        outputs, _ = read_saved(here, y, self._kind(here, y), classes, n_rows, n_threads)
        self.saved = SavedFormat.of(here, outputs)
        self.combiner, self.names = BlendCombiner(np.ones(outputs.n_members)), self.saved.names
        self.has_probabilities = self.saved.kind != "scores"
        return X, self._wherever(X, outputs)

    def _kind(self, predictions: Any, y: Any) -> Any:
        kind, metric = self.settings.kind, self.settings.metric
        if is_for_regression(metric):
            return "values" if kind == "auto" and np.ndim(predictions) == 2 else kind
        if kind == "values":
            return "scores" if is_for_ranking(metric) else kind
        return "scores" if kind == "auto" and metric and are_scores(predictions, y) else kind

    def _check_metrics(self, asked: Any) -> list[Metric]:
        if self.has_probabilities:
            return super()._check_metrics(asked)
        self.settings = replace(self.settings, metric=asked or "roc_auc")
        if not (metric := super()._check_metrics(self.settings.metric)[0]).is_ranking:
            raise InputError(
                f"The predictions are scores, and {metric.name} needs probabilities. Use roc_auc "
                "or average_precision, or leave out any column that is no member."
            )
        return [metric]

    def _find_overlap(self) -> TrainOverlap:
        if self.settings.rows not in _OVERLAPS:
            raise unknown_name("value of rows", self.settings.rows, _OVERLAPS)
        return _OVERLAPS[self.settings.rows]

    def _wherever(self, X: Any, here: Outputs) -> Outputs:
        """Each partition is checked against what some rows showed the predictions to be."""
        return RemoteOutputs(X, _read_part, self.saved, here) if is_dask(X) else here


def _read_all(saved: SavedFormat, predictions: Any) -> Outputs:
    return saved.read(predictions, np.arange(saved.n_members))


def _read_part(saved: SavedFormat, predictions: Any) -> Outputs:
    try:
        return _read_all(saved, predictions)
    except InputError as error:
        raise InputError(
            f"{error} A sample of the rows showed {saved.kind}; see kind= and classes=."
        ) from error
