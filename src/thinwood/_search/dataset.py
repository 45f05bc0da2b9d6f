"""An ensemble and its rows, checked: where every search starts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from thinwood._leakage.overlap import TrainOverlap
from thinwood._leakage.validation import check_overlap
from thinwood._metrics.base import Gathered, Metric
from thinwood._metrics.registry import metrics_for
from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._pool.outputs import Outputs
from thinwood._pool.sample import Sample
from thinwood._search.settings import Settings
from thinwood._utils.arrays import Floats
from thinwood._utils.checks import check_jobs, check_seed
from thinwood._utils.dask.partitions import partitioned, refuse_to_gather
from thinwood._utils.errors import InputTypeError
from thinwood._utils.labels import as_target, check_weights, require_variety
from thinwood._utils.rows import count_rows
from thinwood._utils.splits import Split, check_cv, check_groups, k_fold


class Dataset(ABC):
    """`sample` holds the rows that fit a smaller model, and `validation` any that only score it."""

    combiner: Combiner
    names: list[str] | None  # of the members
    is_mixed: bool  # whether members differ enough that the best one alone is a baseline
    transform_output: Callable[[Floats], Floats] = staticmethod(np.asarray)  # see `Wrapper`

    def __init__(self, X: Any, y: Any, settings: Settings) -> None:
        self.settings, self.notes = settings, list[str]()
        self._n_jobs = check_jobs(settings.n_jobs)
        X, y, weight, groups = partitioned(X, y, settings.sample_weight, settings.groups)
        self.X, self.sample = self._sample(X, y, weight, groups)
        require_variety(self.sample.target, self.sample.outputs.classes, "y")
        self.overlap = self._find_overlap()
        self.seen = self.overlap.kind != "unseen"  # the rows of `sample` trained the members
        self.X_validation: Any = None
        self.validation: Sample | None = None
        if settings.validation is not None:
            self._add_validation(settings.validation, groups)
        self.metrics = self._check_metrics()  # the first sets the size
        cv = self._own_cv() if settings.cv is None else settings.cv
        self.cv = check_cv(cv, self.X, y, groups, self.sample.n_rows)
        self.seed = check_seed(settings.random_state)

    @abstractmethod
    def rebuild(self, choice: Choice) -> Any:
        """An ensemble of only these members."""

    @property
    def scored(self) -> Sample:
        return self.validation or self.sample

    @property
    def folds(self) -> list[Split]:
        sample, cv = self.sample, self.cv
        return cv if isinstance(cv, list) else k_fold(sample.target, sample.groups, cv, self.seed)

    @abstractmethod
    def _read(self, X: Any, y: Any, of: str = "") -> tuple[Any, Outputs]:
        """The rows, checked, and the members' outputs on them."""

    @abstractmethod
    def _find_overlap(self) -> TrainOverlap: ...

    def _check_unseen(self, validation: Sample) -> None:  # noqa: B027
        """Refuses validation rows that trained the members, if that can be told."""

    def _own_cv(self) -> Any:
        return None

    def _sample(self, X: Any, y: Any, weight: Any, groups: Any, of: str = "") -> tuple[Any, Sample]:
        X, outputs = self._read(X, y, of)
        target = as_target(y, outputs.classes, f"{of}y", count_rows(X))
        weight = check_weights(weight, f"{of}sample_weight", len(target))
        groups = check_groups(groups, f"{of}groups", len(target))
        return X, Sample(outputs, target, weight, groups=groups, n_jobs=self._n_jobs)

    def _add_validation(self, validation: Any, main_groups: Any) -> None:
        if not isinstance(validation, tuple | list) or not 2 <= len(validation) <= 4:
            raise InputTypeError(
                f"validation is a {type(validation).__name__}, but rows and their targets are "
                "needed. Pass validation=(X, y), or validation=(X, y, sample_weight, groups)."
            )
        X, y, weight, groups = partitioned(*(*validation, None, None)[:4])
        self.X_validation, self.validation = self._sample(X, y, weight, groups, "validation ")
        self._check_unseen(self.validation)
        self.notes += check_overlap(self.X, self.X_validation, main_groups, groups)

    def _check_metrics(self) -> list[Metric]:
        sample, samples = self.sample, (self.sample, self.scored)
        weighted = any(one.sample_weight is not None for one in samples)
        metrics = metrics_for(self.settings.metric, sample.outputs.classes, sample.target, weighted)
        if isinstance(metrics[0], Gathered) and any(one.is_remote for one in samples):
            refuse_to_gather(
                f"The metric {metrics[0].name} needs all predictions in one place, so it",
                "Use a sum over rows, such as accuracy, log_loss or rmse.",
            )
        return metrics
