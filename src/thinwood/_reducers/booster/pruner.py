"""Compressing a booster, by cutting its trees."""

from typing import Any

from thinwood._models.adapter import Adapter
from thinwood._models.booster import Booster
from thinwood._models.registry import library_for
from thinwood._reducers.booster.compressor import BoosterCompressor
from thinwood._reducers.compression import Compression, Compressor
from thinwood._search.model_dataset import ModelDataset
from thinwood._utils.arrays import Ints
from thinwood._utils.errors import InputTypeError


class BoosterPruner(Compression):
    span = (1 / 300, 0.7)

    def __init__(self, data: ModelDataset) -> None:
        assert isinstance(data.fitted.adapter, Booster)
        self._booster = booster = data.fitted.adapter
        nodes = [sum(len(booster.trees[at].left) for at in member) for member in booster.members]
        super().__init__(data, nodes, booster.nodes_after([]))

    @staticmethod
    def _check_model(adapter: Adapter) -> None:
        if library_for(adapter.model).is_monotone(adapter.model):
            raise InputTypeError(
                f"This {adapter.name} has monotone constraints, which compress would lose. "
                "Use thinwood.prune."
            )

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        data = self.data
        given = data.fitted.prepare(X), data.sample.target[rows], self._weight[rows]
        return BoosterCompressor(self._booster, *given, data.seen, data.seed).within
