"""Compressing a booster, which is its own large model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._data.model_dataset import ModelDataset
from thinwood._distill.booster.binning import BoosterBins, in_blocks
from thinwood._distill.candidates import Compressor, Container
from thinwood._distill.compression import Compression
from thinwood._distill.lessons import BinMapper, Lessons, from_booster
from thinwood._distill.solver.distillation import Given
from thinwood._models.booster import Booster
from thinwood._trees.heads import to_outputs
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError

_FIRST_ROUNDS, _MOST_FIRST = 20, 256  # later trees follow the noise


class LargeBooster:
    """A booster as the compressor starts from it."""

    def __init__(self, booster: Booster) -> None:
        self._booster, self.mapper = booster, BoosterBins(booster)
        self._large = self.mapper.as_binned()
        self.container = Container(booster.link, booster.compressed_from, booster.shares_trees)
        self.fewest_nodes = 1 if booster.shares_trees else len(booster.intercept)
        # Polishing could join features that the booster keeps apart.
        has_stumps = max(len(tree.left) for tree in booster.trees) <= 3
        self.may_be_polished = not (booster.limits_interactions or has_stumps)

    def lessons(
        self, answer: Callable[[Any, Array], Floats], mapper: BinMapper, given: Given, seed: int
    ) -> Lessons:
        # Rows that the first trees treat alike differ in what matters least, and so teach that.
        first = self._large.trees[: min(_FIRST_ROUNDS * self.fewest_nodes, _MOST_FIRST)]
        points = np.hstack([own.value[own.leaves(given.bins)] for own in first], dtype=np.float32)
        rng = np.random.default_rng(seed)
        lessons = from_booster(answer, mapper, self._large, given, rng, points=points)
        if (power := self._booster.combiner.variance_power) == 1:
            return lessons
        # Near the teacher's answer, these weights make the Poisson deviance the booster's own.
        rows = lessons.rows
        weight = rows.weight * rows.y_true[:, 0] ** (1 - power)
        weight /= np.average(rows.y_true[:, 0] ** (1 - power), weights=rows.weight)
        return lessons._replace(rows=rows._replace(weight=weight))

    def answer(self, prepared: Any, bins: Array) -> Floats:
        """From the bins, which is far quicker, unless they lack some of its splits."""
        booster = self._booster
        if sum(len(tree.left) for tree in self._large.trees) == sum(booster.member_nodes()):
            return to_outputs(booster.link, self._large.raw_prediction(bins).T)
        raw_prediction = np.tile(booster.intercept, (bins.shape[1], 1))
        for rows, block in in_blocks(prepared, len(booster.trees)):
            for tree, leaves in zip(booster.trees, booster.leaves(block), strict=True):
                tree.add_to(raw_prediction[rows], leaves)
        return to_outputs(booster.link, raw_prediction)


class BoosterDistiller(Compression):
    span = (1 / 300, 0.7)

    def __init__(self, data: ModelDataset) -> None:
        booster = data.model.adapter
        assert isinstance(booster, Booster)
        if data.settings.learn_from == "labels":
            raise InputError(
                f"This {booster.name} is compressed by imitation, which keeps the loss and weights "
                "that it was fitted with. Leave learn_from out."
            )
        self._large = large = LargeBooster(booster)
        # The result is written, and checked, through these bins. So they answer to the model first.
        prepared = data.verifier.rows.prepared
        answers = large.answer(prepared, large.mapper.bins(prepared))
        data.verifier.check(data.model.estimator, answers, "the model")
        self.most_polishes *= large.may_be_polished
        super().__init__(data, large.container, booster.member_nodes(), large.fewest_nodes)

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        prepared, target = self.data.model.prepare(X), self.data.sample.target[rows]
        prepared = prepared.tocsr() if sparse.issparse(prepared) else prepared
        large, mapper = self._large, self._large.mapper
        given = Given(prepared, mapper.bins(prepared), target, self._weight[rows])
        lessons = large.lessons(large.answer, mapper, given, self.data.seed)
        return Compressor(self._job, mapper, given.bins, lessons)
