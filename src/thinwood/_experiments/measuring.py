"""Training a pool on some rows of a data set, and taking its majority vote on others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinwood._experiments.datasets import ExperimentData
from thinwood._models.model import FittedModel, ModelOutputs
from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._pool.outputs import Outputs, SavedLabels
from thinwood._pool.sample import Block, Sample
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import explaining_refusals


class TrainedPool:
    def __init__(self, model: Any, dataset: ExperimentData, rows: Ints) -> None:
        with explaining_refusals(f"pool for {dataset.name}"):
            self._fitted = FittedModel(model.fit(dataset.X[rows], dataset.y[rows]))
        self._dataset = dataset

    def on(self, rows: Ints) -> Sample:
        outputs = ModelOutputs(self._fitted, self._dataset.X[rows])
        return Sample(_AllClasses(outputs, self._dataset.n_classes), self._dataset.y[rows])


class _AllClasses(Outputs):
    """Outputs with a column for every class of the data set, whichever the training rows had."""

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


def vote_errors(sample: Sample, choices: Sequence[Choice]) -> Floats:
    """The error rate of each choice's majority vote. A tie among t classes earns 1/t."""
    combiner = Combiner(np.ones(sample.n_members))

    def credit(block: Block) -> Floats:
        shares = combiner.predict(choices, block.outputs)
        leads = shares >= shares.max(axis=-1, keepdims=True) - 1e-12
        shares = leads[:, np.arange(len(block.rows)), block.target] / leads.sum(-1)
        return np.asarray(shares.sum(1))

    votes = Sample(SavedLabels(sample.labels, sample.outputs.class_labels), sample.target)
    return 1 - votes.sum(credit, "Voting") / sample.n_rows
