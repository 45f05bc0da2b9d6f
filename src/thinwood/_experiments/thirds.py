"""The EPIC paper's protocol: train, choose and test on thirds, in all six assignments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd

from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.digest import digest_of
from thinwood._experiments.folder import Run
from thinwood._experiments.measuring import TrainedPool, choices_of, pool_for, scores_of
from thinwood._metrics.base import Metric
from thinwood._metrics.registry import metrics_for
from thinwood._metrics.task import Decision
from thinwood._utils.arrays import code_type
from thinwood._utils.errors import InputError
from thinwood._utils.splits import assign_folds
from thinwood.methods import Method, Unpruned
from thinwood.methods._base import prefixes

_FEWEST_ROWS = 12
_COLUMNS = "dataset", "repeat", "assignment", "method", "size", "error", "threshold"


@dataclass(frozen=True)
class Thirds:
    """This protocol always runs `unp`, and `fair`, which trains on two thirds together."""

    pool: str
    n_members: int
    methods: Mapping[str, Method]
    sizes: Sequence[int]
    seed: int
    learner: Mapping[str, Any] = field(default_factory=dict)
    stratified: bool = False  # the paper's splits are not
    metric: Any = None  # by default the error of the majority vote

    def settings(self) -> dict[str, Any]:
        return {"pool": self.pool, "pool size": self.n_members, "seed": self.seed, **self.learner}

    def metric_for(self, dataset: ExperimentData) -> Metric | None:
        if self.metric is None:
            return None
        rarest = 1 if dataset.is_regression else int(np.bincount(dataset.y).argmin())
        return metrics_for(self.metric, dataset.classes, dataset.y, False, Decision(rarest))[0]

    def column(self, dataset: ExperimentData) -> str:
        """Return the name of the column of scores."""
        if (metric := self.metric_for(dataset)) is None:
            return "error"
        return f"custom_{metric.name}" if metric.name in _COLUMNS else metric.name

    def runs(self, datasets: Sequence[ExperimentData], repeats: int) -> list[Run]:
        for dataset in datasets:
            if len(dataset.y) < _FEWEST_ROWS:
                raise InputError(
                    f"{dataset.name} has {len(dataset.y)} rows, too few to split into thirds. "
                    f"At least {_FEWEST_ROWS} are needed."
                )
        digest = digest_of(self.methods, self.sizes, self.metric)
        n_rows = 2 * len({*self.methods, "unp", "fair"}) * len(self.sizes)
        runs = []
        for repeat, dataset, third in product(range(repeats), datasets, range(3)):
            work = partial(self._run, dataset, repeat, third)
            runs.append(Run(dataset.name, f"{digest}-repeat{repeat}-third{third}", work, n_rows))
        return runs

    def _run(self, dataset: ExperimentData, repeat: int, third: int) -> pd.DataFrame:
        """Score the two assignments that train on one third, and the fair pool tested on it."""
        rng = dataset.generator(self.seed, repeat)
        thirds = np.array_split(rng.permutation(len(dataset.y)), 3)
        if self.stratified:
            y = dataset.y
            strata = y if dataset.is_regression else y.astype(code_type(dataset.n_classes))
            folds = assign_folds(strata, dataset.groups, 3, int(rng.integers(2**31)))
            thirds = [np.flatnonzero(folds == fold) for fold in range(3)]
        if any(len(np.unique(dataset.y[rows])) < 2 for rows in thirds):
            raise InputError(
                "A third of the rows holds fewer than two classes. More rows are needed."
            )
        seed, fair_seed = rng.integers(2**31, size=(3, 2))[third].tolist()
        others = [index for index in range(3) if index != third]

        train = partial(TrainedPool, dataset, pool=self.pool, size=self.n_members, **self.learner)
        pool = train(rows=thirds[third], seed=seed)
        samples = {index: pool.on(thirds[index]) for index in others}
        fair = train(rows=np.concatenate([thirds[index] for index in others]), seed=fair_seed)
        metric, column = self.metric_for(dataset), self.column(dataset)
        first = prefixes(range(self.n_members), self.sizes)
        fair_scores = scores_of(fair.on(thirds[third]), first, metric)

        records = []
        for assignment, (training, pruning, test) in enumerate(permutations(range(3))):
            labels = {"repeat": repeat, "assignment": assignment}
            if test == third:
                for size, score in zip(self.sizes, fair_scores, strict=True):
                    records.append({**labels, "method": "fair", "size": size, column: score})
            if training != third:
                continue
            pruning_pool = pool_for(samples[pruning], metric, self.seed)
            for name, method in {**self.methods, "unp": Unpruned()}.items():
                choices = choices_of(method, pruning_pool, self.sizes)
                scores = scores_of(samples[test], choices, metric)
                for size, score, choice in zip(self.sizes, scores, choices, strict=True):
                    row = {"method": name, "size": size, column: score}
                    records.append({**labels, **row, "threshold": choice.details.get("threshold")})
        return pd.DataFrame(records)
