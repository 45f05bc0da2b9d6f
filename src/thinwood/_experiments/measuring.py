"""Training a pool on some rows of a data set, and scoring choices from it on others."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.pools import new_pool
from thinwood._metrics.base import Metric, Targets
from thinwood._models.model import ModelOutputs
from thinwood._models.registry import parse
from thinwood._pool.combiner import BlendCombiner, Choice, LinearBlend
from thinwood._pool.pool import Objective, Pool
from thinwood._pool.sample import Outputs, Sample
from thinwood._pool.saved import SavedLabels
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import InputError, explaining_refusals
from thinwood.methods import Method
from thinwood.methods._base import checked_choices


class TrainedPool:
    def __init__(
        self, dataset: ExperimentData, rows: Ints, pool: str, size: int, seed: int, **settings: Any
    ) -> None:
        model = new_pool(pool, size, dataset.nominal, seed, dataset.is_regression, **settings)
        with explaining_refusals(f"pool for {dataset.name}"):
            self._model = parse(model.fit(dataset.X[rows], dataset.y[rows]))
        self._dataset = dataset

    def on(self, rows: Ints) -> Sample:
        outputs: Outputs = ModelOutputs(self._model, self._dataset.X[rows])
        if not self._dataset.is_regression:
            outputs = _AllClasses(outputs, self._dataset.n_classes)
        groups = self._dataset.groups
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        return Sample(outputs, self._dataset.y[rows], groups=groups)


class _AllClasses(Outputs):
    """These outputs have a column for every class, whichever the training rows had."""

    def __init__(self, outputs: Outputs, n_classes: int) -> None:
        self._outputs, self.n_members = outputs, outputs.n_members
        self.classes = np.arange(n_classes)

    def read(self, rows: slice | Ints) -> Floats:
        known = self._outputs.read(rows)
        if known.shape[-1] == self.n_outputs:
            return known
        widened = np.zeros((*known.shape[:-1], self.n_outputs))
        widened[..., self._outputs.class_labels] = known
        return widened


def pool_for(sample: Sample, metric: Metric | None, seed: int) -> Pool:
    return Pool(sample, Objective(metric, BlendCombiner(np.ones(sample.n_members)), seed=seed))


def choices_of(method: Method, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
    """Run a copy of the method, so that one with state gives the same in any order of runs."""
    choices = checked_choices(copy.deepcopy(method), pool, sizes)
    for size, choice in zip(sizes, choices, strict=True):
        if len(choice.members) > size:
            raise InputError(
                f"The method {method.name!r} kept {len(choice.members)} members for size {size}, "
                "which is no fair comparison. Have it keep at most that many."
            )
    return choices


def vote_shares(sample: Sample, choices: Sequence[Choice]) -> Floats:
    """Return (choices, rows, classes) shares of votes, or a linear blend's probabilities."""
    if not isinstance(choices[0], LinearBlend):
        sample = Sample(SavedLabels(sample.labels, sample.outputs.class_labels), sample.target)
    return _predictions(sample, choices)


def vote_errors(shares: Floats, target: Ints) -> Floats:
    """Return the error of each choice's vote. A tie among t classes earns 1/t."""
    leads = shares >= shares.max(axis=-1, keepdims=True) - 1e-12
    return np.asarray(1 - (leads[:, np.arange(len(target)), target] / leads.sum(-1)).mean(1))


def scores_of(sample: Sample, choices: Sequence[Choice], metric: Metric | None) -> Floats:
    """Return the metric of the members' mean, or with none the error of their majority vote."""
    if metric is None:
        return vote_errors(vote_shares(sample, choices), sample.target)
    return metric.score(Targets.whole(sample.target, sample.weight), _predictions(sample, choices))


def _predictions(sample: Sample, choices: Sequence[Choice]) -> Floats:
    combiner = BlendCombiner(np.ones(sample.n_members))
    parts = sample.sum(lambda block: [combiner.predict(choices, block.outputs)], "Predicting")
    return np.concatenate(parts, axis=1)
