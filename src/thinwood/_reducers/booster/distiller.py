"""Compressing a booster, which is its own large model."""

from typing import Any

import numpy as np
from scipy import sparse

from thinwood._models.booster import Booster
from thinwood._pool.additive import LINKS
from thinwood._reducers.booster.binning import BoosterBins, in_blocks
from thinwood._reducers.candidates import Compressor, Container
from thinwood._reducers.compression import Compression
from thinwood._reducers.compressor.distillation import Given
from thinwood._reducers.lessons import from_booster
from thinwood._search.model_dataset import ModelDataset
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError

_FIRST_ROUNDS, _MOST_FIRST = 20, 256  # later trees follow the noise


class BoosterDistiller(Compression):
    span = (1 / 300, 0.7)

    def __init__(self, data: ModelDataset) -> None:
        assert isinstance(data.fitted.adapter, Booster)
        self._booster = booster = data.fitted.adapter
        if data.settings.learn_from == "labels":
            raise InputError(
                f"This {booster.name} is compressed by imitation, which keeps the loss and weights "
                "that it was fitted with. Leave learn_from out."
            )
        nodes = [sum(len(booster.trees[at].left) for at in member) for member in booster.members]
        container = Container(LINKS[booster.loss], booster.rebuild_from, shares_trees=False)
        if booster.limits_interactions or max(len(tree.left) for tree in booster.trees) <= 3:
            self.most_polishes = 0  # which could join features that the booster keeps apart
        super().__init__(data, container, nodes, len(booster.intercept))
        self._mapper = BoosterBins(booster)
        self._large = self._mapper.as_binned()

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        prepared, target = self.data.fitted.prepare(X), self.data.sample.target[rows]
        prepared = prepared.tocsr() if sparse.issparse(prepared) else prepared
        given = Given(prepared, self._mapper.bins(prepared), target, self._weight[rows])
        rng = np.random.default_rng(self.data.seed)
        # Rows that the first trees treat alike differ in what matters least, and so teach that.
        first = self._large.trees[: min(_FIRST_ROUNDS * len(self._large.intercept), _MOST_FIRST)]
        points = np.hstack([own.value[own.leaves(given.bins)] for own in first], dtype=np.float32)
        lessons = from_booster(self._answer, self._mapper, self._large, given, rng, points=points)
        return Compressor(self._job, self._mapper, given.bins, lessons)

    def _answer(self, prepared: Any, bins: Array) -> Floats:
        """From the bins, which is far quicker, unless they lack some of its splits."""
        booster = self._booster
        if sum(len(tree.left) for tree in self._large.trees) == self.bounds[1]:
            return booster.link(self._large.raw_prediction(bins).T)
        raw_prediction = np.tile(booster.intercept, (bins.shape[1], 1))
        for rows, block in in_blocks(prepared, len(booster.trees)):
            for tree, leaves in zip(booster.trees, booster.leaves(block), strict=True):
                raw_prediction[rows, tree.column] += tree.value[leaves]
        return booster.link(raw_prediction)
