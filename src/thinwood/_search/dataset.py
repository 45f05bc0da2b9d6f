"""A model and its rows, checked: where both `prune` and `compress` start."""

from typing import Any

from thinwood._api import arguments
from thinwood._leakage.chunked import outputs_on
from thinwood._leakage.overlap import identify_rows, out_of_bag
from thinwood._metrics.base import Metric
from thinwood._metrics.registry import metrics_for
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._models.inputs import check_features, count_rows
from thinwood._models.model import FittedModel
from thinwood._models.verify import PredictionVerifier
from thinwood._pool.sample import Sample
from thinwood._utils.checks import check_jobs
from thinwood._utils.errors import InputError
from thinwood._utils.labels import require_variety


class Dataset:
    def __init__(
        self,
        model: Any,
        fitted: FittedModel,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        rows: str,
        n_jobs: int | None,
    ) -> None:
        self._model, self._groups, self._n_jobs = model, groups, check_jobs(n_jobs)
        self.fitted, self.X = fitted, check_features(model, X)
        self.sample = self._sample(self.X, y, sample_weight, groups)
        require_variety(self.sample.target, fitted.adapter.classes, "y")
        self.guard = PredictionVerifier(fitted, self.X)
        self.guard.check(model, fitted.adapter.combiner.whole(), "the model")
        self.provenance = identify_rows(fitted, self.X, self.sample.target, rows)
        self.sample.out_of_bag = out_of_bag(fitted, self.provenance, self.sample.n_rows)
        self.seen = self.provenance.kind != "unseen"
        self.validation: Sample | None = None
        self.X_validation: Any = None
        self.notes: list[str] = []

    def add_validation(self, validation: Any) -> None:
        X, y, weight, groups = arguments.check_validation(validation)
        self.X_validation = X = check_features(self._model, X, "validation X")
        self.validation = self._sample(X, y, weight, groups, "validation ")
        found = identify_rows(self.fitted, X, self.validation.target)
        if found.kind != "unseen" and not found.assumed:
            raise InputError(
                f"The validation rows look like training rows: {found.reason}. Their score would "
                "be no estimate. Pass rows that the model never saw, or leave validation out."
            )
        if found.kind != "unseen":
            self.notes.append(
                f"Caution: the validation rows may be training rows, as {found.reason}."
            )
        if self.validation.is_remote and not isinstance(
            self.fitted.adapter, BaggedAdapter | Booster
        ):
            self.notes.append(
                "Caution: on partitions, it is not checked that the members never saw "
                "the validation rows."
            )
        self.notes += arguments.check_overlap(self.X, X, self._groups, groups)

    def metrics(self, metric: Any) -> list[Metric]:
        weighted = arguments.is_weighted(self.sample, self.validation)
        metrics = metrics_for(metric, self.fitted.adapter.classes, self.sample.target, weighted)
        return arguments.check_summable(metrics, self.sample, self.validation)

    def _sample(self, X: Any, y: Any, weight: Any, groups: Any, of: str = "") -> Sample:
        outputs = outputs_on(self.fitted, X)
        return arguments.check_sample(outputs, count_rows(X), y, weight, groups, self._n_jobs, of)
