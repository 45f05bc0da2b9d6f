"""The EPIC paper's protocol: train, choose and test on thirds, in all six assignments."""

import copy
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.folder import Folder, generator_for
from thinwood._experiments.measuring import TrainedPool, vote_errors
from thinwood._experiments.pools import new_pool
from thinwood._experiments.running import Run
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Ints, code_type
from thinwood._utils.errors import InputError
from thinwood._utils.splits import assign_folds
from thinwood.methods import Method, Unpruned
from thinwood.methods._base import checked_choices, prefixes

_FEWEST_ROWS = 12


@dataclass(frozen=True)
class Thirds:
    """`unp` and `fair` always run. `fair` trains on the training and pruning thirds together."""

    pool: str
    n_members: int
    methods: Mapping[str, Method]
    sizes: Sequence[int]
    seed: int
    learner: Mapping[str, Any] = field(default_factory=dict)
    stratified: bool = False  # the paper's splits are not

    def settings(self) -> dict[str, Any]:
        return {"pool": self.pool, "pool size": self.n_members, "seed": self.seed, **self.learner}

    def results(
        self, folder: Folder, datasets: Sequence[ExperimentData], repeats: int, n_jobs: int | None
    ) -> pd.DataFrame:
        for dataset in datasets:
            if len(dataset.y) < _FEWEST_ROWS:
                raise InputError(
                    f"{dataset.name} has {len(dataset.y)} rows, too few to split into thirds. "
                    f"At least {_FEWEST_ROWS} are needed."
                )
        digest = self._digest()
        runs = [
            Run(data.name, f"{digest}-repeat{at}-third{third}", partial(self._run, data, at, third))
            for at, data, third in product(range(repeats), datasets, range(3))
        ]
        return folder.complete(runs, "Runs", n_jobs)

    def _digest(self) -> str:
        """Other methods or sizes, or a user's method since edited, make other runs."""
        digest = hashlib.sha256(repr([list(self.methods), list(self.sizes)]).encode())
        for method in self.methods.values():
            module = inspect.getmodule(type(method))
            if module is not None and not module.__name__.startswith("thinwood."):
                digest.update(Path(module.__file__ or "").read_bytes())
        return digest.hexdigest()[:8]

    def _run(self, dataset: ExperimentData, repeat: int, third: int) -> pd.DataFrame:
        """The two assignments that train on one third, and the fair pool that tests on it."""
        rng = generator_for(self.seed, dataset.name, repeat)
        thirds = np.array_split(rng.permutation(len(dataset.y)), 3)
        if self.stratified:
            codes = dataset.y.astype(code_type(dataset.n_classes))
            folds = assign_folds(codes, dataset.groups, 3, int(rng.integers(2**31)))
            thirds = [np.flatnonzero(folds == fold) for fold in range(3)]
        if any(len(np.unique(dataset.y[rows])) < 2 for rows in thirds):
            raise InputError(
                "A third of the rows holds fewer than two classes. More rows are needed."
            )
        seed, fair_seed = rng.integers(2**31, size=(3, 2))[third]
        others = [index for index in range(3) if index != third]

        pool = self._train(dataset, thirds[third], seed)
        samples = {index: pool.on(thirds[index]) for index in others}
        fair = self._train(dataset, np.concatenate([thirds[index] for index in others]), fair_seed)
        fair_errors = vote_errors(
            fair.on(thirds[third]), prefixes(range(self.n_members), self.sizes)
        )

        records = []
        for assignment, (training, pruning, test) in enumerate(permutations(range(3))):
            labels = {"repeat": repeat, "assignment": assignment}
            if test == third:
                for size, error in zip(self.sizes, fair_errors, strict=True):
                    records.append({**labels, "method": "fair", "size": size, "error": error})
            if training != third:
                continue
            pruning_pool = Pool(samples[pruning])
            for name, method in {**self.methods, "unp": Unpruned()}.items():
                # A copy, so that a method with state gives the same in any order of runs.
                choices = checked_choices(copy.deepcopy(method), pruning_pool, self.sizes)
                errors = vote_errors(samples[test], choices)
                for size, error, choice in zip(self.sizes, errors, choices, strict=True):
                    row = {"method": name, "size": size, "error": error}
                    records.append({**labels, **row, "threshold": choice.details.get("threshold")})
        return pd.DataFrame(records)

    def _train(self, dataset: ExperimentData, rows: Ints, seed: int) -> TrainedPool:
        model = new_pool(self.pool, self.n_members, dataset.nominal, int(seed), **self.learner)
        return TrainedPool(model, dataset, rows)


def error_table(results: pd.DataFrame, columns: Sequence[tuple[str, int]]) -> pd.DataFrame:
    """Mean error in percent: a row a data set, and a column for each method and size named."""
    means = 100 * results.groupby(["method", "size", "dataset"], sort=False)["error"].mean()
    means = means.sort_index(level=[0, 1], sort_remaining=False)
    return pd.DataFrame({f"{method} {size}": means[method, size] for method, size in columns})
