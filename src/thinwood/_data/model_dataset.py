"""A fitted model and its rows."""

from functools import cached_property
from typing import Any

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.segments import check_segments
from thinwood._data.settings import Settings
from thinwood._data.synthetic import can_be_mixed, near
from thinwood._files.base import Format
from thinwood._leakage.dependence import are_in_time_order, lie_among, near_copies, were_oversampled
from thinwood._leakage.evidence import out_of_bag
from thinwood._leakage.overlap import TrainOverlap, identify_rows
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.calibrated import Calibrated, CalibrationRows
from thinwood._models.model import Model, PreparedRows, outputs_on
from thinwood._models.training import leaky_step, why_not_fitted_to_labels
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.combiner import Choice
from thinwood._pool.sample import Outputs, Sample, target_outputs
from thinwood._utils.arrays import Array
from thinwood._utils.checks import require_variety
from thinwood._utils.errors import InputError
from thinwood._utils.rows import (
    ROWS_FETCHED,
    is_dask,
    refuse_to_gather,
    spread,
    take_rows,
)

OFF_LEVEL = "its mean prediction is not that of the labels, which suggests an offset or weights"

_CALIBRATION_ROWS, _CALIBRATION_CELLS = (1000, 4000), 2**24  # of the members' outputs on them
_STANDARD_ERRORS = 4
_LEVEL_GAP = 0.05  # of the targets' spread


class ModelDataset(Dataset):
    has_original = True

    def __init__(self, model: Model, X: Any, y: Any, settings: Settings) -> None:
        self.model, adapter = model, model.adapter
        self.combiner, self.names = adapter.combiner, adapter.names
        self.is_mixed, self.transform_output = adapter.names is not None, model.transform_output
        self.transforms_output, self.noun = model.transforms_output, adapter.noun
        self.model_decision, self.has_probabilities = (
            model.task.decision,
            adapter.task.has_probabilities,
        )
        self.is_ranker, self.why_unscored = adapter.task.is_ranker, adapter.why_unscored
        self.objective = model.task.objective
        if adapter.has_final_estimator and is_dask(X):
            refuse_to_gather("Fitting a stack's final estimator")
        super().__init__(X, y, settings)
        if self.overlap.kind == "training" and isinstance(adapter, BaggedAdapter):
            rows = np.arange(self.sample.n_rows) if self.copies is None else self.copies
            masks = out_of_bag(adapter, rows)
            self.sample.out_of_bag = masks if masks.any() else None
        name = "X" if self.validation is None else "the validation X"
        self.segments = check_segments(settings.segments, self.X_scored, name)
        self.why_imitate = why_not_fitted_to_labels(model) or self._off_level()
        self.disguised_by = leaky_step(model)
        if adapter.has_final_estimator:
            self._ready_final_estimator()
        if isinstance(adapter, Calibrated):
            self.is_calibrated = True
            self._ready_calibrators(adapter)
        self.notes += adapter.notes

    @property
    def X_scored(self) -> Any:
        return self.X if self.validation is None else self.X_validation

    @cached_property
    def file_format(self) -> Format:
        """The format that will be shipped, as these rows and this decision shape it."""
        return self.settings.file_format.with_decision(self.decision).with_rows(self.X)

    @cached_property
    def near_copies(self) -> str | None:
        if self.settings.groups is not None:
            return None
        if were_oversampled(self.sample.target, self.copies):
            return "were added until the classes were equal, as SMOTE adds them"
        if self.is_in_time_order:  # blocks keep those apart
            return None
        return near_copies(self._given_rows)

    def rebuild(self, choice: Choice) -> Any:
        return self.model.adapter.rebuild(choice)

    def _read(self, X: Any, y: Any, of: str = "") -> tuple[Any, Outputs]:
        X = self.model.check_rows(X, f"{of}X")
        return X, outputs_on(self.model, X)

    def _as_received(self, X: Any) -> Any:
        return self.model.transform(X)

    def _inward(self, target: Array) -> Array:
        return self.model.transform_target(target)

    def _find_overlap(self) -> TrainOverlap:
        # First, since the trees are evidence only if we read the model correctly.
        self.verifier = PredictionVerifier(self.model, self.X)
        self.verifier.check(self.model.estimator, self.verifier.whole, "the model")
        return identify_rows(
            self.model, self.X, self.sample.target, self.settings.rows, self.sample.is_labelled
        )

    def _check_unseen(self, validation: Sample) -> None:
        found = identify_rows(
            self.model,
            self.X_validation,
            self._inward(validation.target),
            "auto",
            validation.is_labelled,
        )
        if found.kind != "unseen" and not found.assumed:
            raise InputError(
                f"The validation rows look like training rows: {found.reason}. Their score would "
                "be no estimate. Pass rows that the model never saw, or leave validation out."
            )
        if found.kind != "unseen":
            self.notes.append(f"The validation rows count as unseen, although {found.reason}.")
        rows, given = self._validation_rows, self._given_rows
        if rows and (how := near_copies(rows, given)):
            raise InputError(
                f"Many validation rows nearly copy rows of X: they {how}. Their score would be no "
                "estimate. Set the validation rows aside before any resampling or windowing."
            )
        if (
            rows
            and self.settings.groups is None
            and are_in_time_order(given)
            and lie_among(rows, given)
        ):
            raise InputError(
                "X is in time order, and the validation rows lie between its rows. Their score "
                "would be no estimate. Pass validation rows that come after those of X."
            )

    def _off_level(self) -> str | None:
        """A booster keeps no record of an offset or of weights, but its mean gives them away."""
        sample, rows = self.sample, self.verifier.positions
        if not (self.combiner.has_rounds and sample.is_labelled and sample.weight[rows].any()):
            return None
        if not self.objective.fits_mean:
            return None
        y_pred = self.verifier.whole
        if y_pred.shape[1] > 1:  # one against the rest need not sum to 1
            y_pred = y_pred / y_pred.sum(axis=1, keepdims=True)
        y_true, weight = target_outputs(sample.target[rows], y_pred.shape[1]), sample.weight[rows]
        shares = weight / weight.sum()
        gap = shares @ (y_pred - y_true)
        error = np.sqrt(shares**2 @ np.square(y_pred - y_true - gap))
        bound = np.maximum(_STANDARD_ERRORS * error, _LEVEL_GAP * y_true.std(axis=0))
        if not (np.abs(gap) > bound)[np.ptp(y_true, axis=0) > 0].any():
            return None
        return OFF_LEVEL

    def _own_cv(self) -> Any:
        """A stack's own splitter."""
        cv = getattr(self.model.adapter.estimator, "cv", None)
        return cv if self.seen and hasattr(cv, "split") else None

    def _ready_calibrators(self, adapter: Calibrated) -> None:
        """They are fitted on rows that are new to the members, or else on made-up ones."""
        sample, combiner = self.sample, adapter.combiner
        n_rows = int(
            np.clip(
                _CALIBRATION_CELLS // (sample.n_members * adapter.task.n_outputs),
                *_CALIBRATION_ROWS,
            )
        )
        source = np.flatnonzero(sample.weight)
        source = source[spread(len(source), ROWS_FETCHED if sample.is_remote else n_rows)]
        table = self.model.prepare(take_rows(self.X, source))
        on = "the rows given"
        if self.seen and can_be_mixed(table):
            places = np.resize(np.arange(len(source)), n_rows)
            table, source = (
                near(table, places, np.random.default_rng([self.seed, 2])),
                source[places],
            )
            on = "synthetic rows, since the model has memorised the real ones"
        elif self.seen:
            on = "rows that trained the model, as no others can be made from them"
        outputs = PreparedRows(adapter, table).outputs
        self.calibration_table = table
        combiner.rows = CalibrationRows(outputs, sample.weight[source], source)
        self.notes.append(f"The calibrators are fitted again, to the original's answers on {on}.")

    def _ready_final_estimator(self) -> None:
        model, note = self.model, "The stack's final estimator is fitted again"
        if not self.sample.is_labelled:
            require_variety(
                self.sample.target, model.adapter.task.classes, "The stack's prediction"
            )
            self.notes.append(f"{note}, to the original's answers.")
        elif self.seen and (
            honest := model.adapter.honest_sample(self.sample, model.transform(self.X), self.folds)
        ):
            self.sample, self.seen = honest, False
            self.notes.append(
                f"{note}. As when the stack was fitted, its input comes from copies of the "
                "members that were cross-validated on these rows."
            )
        else:
            self.notes.append(f"{note}, on the rows given.")
