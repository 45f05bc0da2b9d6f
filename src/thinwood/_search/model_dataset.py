"""A fitted model and its rows."""

from typing import Any

from thinwood._leakage.overlap import TrainOverlap, identify_rows, out_of_bag
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._models.inputs import check_features
from thinwood._models.model import FittedModel, PreparedRows, outputs_on
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.choice import Choice
from thinwood._pool.outputs import Outputs
from thinwood._pool.sample import Sample
from thinwood._search.dataset import Dataset
from thinwood._search.settings import Settings
from thinwood._utils.arrays import Ints
from thinwood._utils.dask.partitions import is_dask, refuse_to_gather
from thinwood._utils.errors import InputError
from thinwood._utils.rows import take_rows


class ModelDataset(Dataset):
    def __init__(self, fitted: FittedModel, X: Any, y: Any, settings: Settings) -> None:
        self.fitted, adapter = fitted, fitted.adapter
        self.combiner, self.names = adapter.combiner, adapter.names
        self.is_mixed, self.transform_output = adapter.names is not None, fitted.transform_output
        if adapter.has_final_estimator and is_dask(X):
            refuse_to_gather("Fitting a stack's final estimator")
        super().__init__(X, y, settings)
        self.sample.out_of_bag = out_of_bag(fitted, self.overlap, self.sample.n_rows)
        if adapter.has_final_estimator:
            self._ready_final_estimator()

    def rebuild(self, choice: Choice) -> Any:
        return self.fitted.adapter.rebuild(choice)

    def scored_rows(self, rows: Ints) -> PreparedRows:
        X = self.X if self.validation is None else self.X_validation
        return PreparedRows(self.fitted, take_rows(X, rows))

    def _read(self, X: Any, y: Any, of: str = "") -> tuple[Any, Outputs]:
        X = check_features(self.fitted.given, X, f"{of}X")
        return X, outputs_on(self.fitted, X)

    def _find_overlap(self) -> TrainOverlap:
        # First, since the trees are evidence only if we read the model correctly.
        self.verifier = PredictionVerifier(self.fitted, self.X)
        self.verifier.check(self.fitted.given, self.verifier.whole, "the model")
        return identify_rows(self.fitted, self.X, self.sample.target, self.settings.rows)

    def _check_unseen(self, validation: Sample) -> None:
        found = identify_rows(self.fitted, self.X_validation, validation.target)
        if found.kind != "unseen" and not found.assumed:
            raise InputError(
                f"The validation rows look like training rows: {found.reason}. Their score would "
                "be no estimate. Pass rows that the model never saw, or leave validation out."
            )
        if found.kind != "unseen":
            self.notes.append(
                f"Caution: the validation rows may be training rows, as {found.reason}."
            )
        if validation.is_remote and not isinstance(self.fitted.adapter, BaggedAdapter | Booster):
            self.notes.append(
                "Caution: on partitions, it is not checked that the members never saw "
                "the validation rows."
            )

    def _own_cv(self) -> Any:
        """A stack's own splitter."""
        cv = getattr(self.fitted.adapter.model, "cv", None)
        return cv if self.seen and hasattr(cv, "split") else None

    def _ready_final_estimator(self) -> None:
        fitted, note = self.fitted, "The stack's final estimator is fitted again"
        if self.seen and (
            honest := fitted.adapter.honest_sample(
                self.sample, fitted.transform(self.X), self.folds
            )
        ):
            self.sample, self.seen = honest, False
            self.notes.append(
                f"{note}. As when the stack was fitted, its input comes from copies of the "
                "members that were cross-validated on these rows."
            )
        else:
            self.notes.append(f"{note}, on the rows given.")
