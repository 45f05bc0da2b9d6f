"""Members' saved predictions, in place of a model."""

from typing import Any

import numpy as np
from joblib import effective_n_jobs

from thinwood._leakage.overlap import TrainOverlap
from thinwood._metrics.registry import is_for_regression
from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._pool.outputs import Outputs, RemoteOutputs
from thinwood._pool.saved import SavedFormat, read_saved
from thinwood._search.dataset import Dataset
from thinwood._utils.dask.partitions import is_dask
from thinwood._utils.errors import InputError, InputTypeError, unknown_name
from thinwood._utils.rows import some_rows

_OVERLAPS = {
    "auto": TrainOverlap("unseen", "saved predictions keep no trace of training", assumed=True),
    "unseen": TrainOverlap("unseen", "you said so"),
    "training": TrainOverlap("training", "you said so"),
}


class SavedDataset(Dataset):
    saved: SavedFormat
    is_mixed = True

    def rebuild(self, choice: Choice) -> Combiner:
        return Combiner(self.combiner.weights_of(choice))

    def _read(self, X: Any, y: Any, of: str = "") -> tuple[Any, Outputs]:
        if of:  # later predictions must be like the first
            return X, self._wherever(X, _read_all(self.saved, some_rows(X)))
        if isinstance(X, dict):
            raise InputTypeError("predictions is a dict. Pass pandas.DataFrame(predictions).")
        settings, here = self.settings, some_rows(X)
        kind, n_rows = settings.kind, len(X) if is_dask(X) else None
        if kind == "auto" and is_for_regression(settings.metric) and np.ndim(here) == 2:
            kind = "values"
        n_threads = effective_n_jobs(self._n_jobs)
        outputs, _ = read_saved(here, y, kind, settings.classes, n_rows, n_threads)
        self.saved = SavedFormat.of(here, outputs)
        self.combiner, self.names = Combiner(np.ones(outputs.n_members)), self.saved.names
        return X, self._wherever(X, outputs)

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
