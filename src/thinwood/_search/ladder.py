"""The study behind `compress`: sizes are budgets of nodes, and the baseline is the first trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from thinwood._metrics.base import Metric
from thinwood._pool.choice import Choice
from thinwood._pool.sample import Block
from thinwood._reducers.base import Compressed, Compressor
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Evaluator
from thinwood._search.scoring import FoldPredictor, score_folds
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.progress import track
from thinwood._utils.splits import Split

_ALL_ROWS = -1  # in place of the number of a fold
_STEP = 1.6
_ROWS_ENOUGH_TO_SCORE = 3000  # each fold is a whole compression, so not all of them are made


@dataclass(kw_only=True)
class Ladder(Evaluator):
    """`compressor_on(None)` learns from all rows; given some, it knows nothing of the others."""

    compressor_on: Callable[[Bools | None], Compressor]
    scored_features: Callable[[Ints], Any]  # rows of `scored`, prepared for the ensemble
    member_nodes: Ints
    span: tuple[float, float]  # the least and the greatest share of the nodes worth trying
    # A model needs more of the rows than a choice of members does.
    _share_that_vouches: ClassVar[float] = 1 / 3
    _made: dict[tuple[int, int], Compressed] = field(default_factory=dict)
    _compressors: dict[int, Compressor] = field(default_factory=dict)

    @property
    def compressor(self) -> Compressor:
        """What the model returned comes from."""
        return self._compressor(self._final_fold)

    @property
    def grid(self) -> list[int]:
        total, fewest = int(self.member_nodes.sum()), self.compressor.fewest_nodes
        low, high = (max(share * total, fewest) for share in self.span)
        steps = np.arange(int(np.log(high / low) / np.log(_STEP)) + 1)
        return sorted({max(int(float(f"{size:.2g}")), fewest) for size in high / _STEP**steps})

    def choose(self, size: int) -> Choice:
        small = self._within(self._final_fold, size)
        # Weights of its own keep this from ever passing for the whole ensemble.
        return Choice(np.arange(small.n_members), np.ones(small.n_members), _combiner=small)

    def measure(self, sizes: Sequence[int], metrics: Sequence[Metric]) -> dict[str, Curve]:
        first = np.maximum(np.searchsorted(np.cumsum(self.member_nodes), sizes, "right"), 1)
        baselines = super().measure(np.unique(first).tolist(), metrics)
        own_rows = self.basis not in ("validation", "training")
        work = [(fold, size) for fold in range(len(self._splits)) for size in sizes]
        made = [
            self._within(fold if own_rows else _ALL_ROWS, size)
            for fold, size in track(work, "Compressing", len(work))
        ]
        trials = [
            FoldPredictor(
                split.test, partial(self._predict, made[fold * len(sizes) :][: len(sizes)])
            )
            for fold, split in enumerate(self._splits)
        ]
        scores = score_folds(self.scored, trials, metrics, self._buckets())
        return {
            name: replace(
                curve,
                sizes=np.array(sizes),
                kept=scores[name],
                arbitrary=curve.at(first.tolist()).kept,
                is_whole=np.zeros(len(sizes), bool),
            )
            for name, curve in baselines.items()
        }

    @cached_property
    def _splits(self) -> list[Split]:
        splits = super()._splits
        if self.basis in ("validation", "training") or isinstance(self.cv, list):
            return splits
        scored = np.cumsum([split.test.sum() for split in splits])
        return splits[: int(np.searchsorted(scored, _ROWS_ENOUGH_TO_SCORE)) + 1]

    @property
    def _final_fold(self) -> int:
        return 0 if self.promising and self.basis != "validation" else _ALL_ROWS

    def _within(self, fold: int, size: int) -> Compressed:
        if (fold, size) not in self._made:
            self._made[fold, size] = self._compressor(fold).within(size)
        return self._made[fold, size]

    def _compressor(self, fold: int) -> Compressor:
        if fold not in self._compressors:
            rows = None if fold == _ALL_ROWS else self._splits[fold].train
            self._compressors[fold] = self.compressor_on(rows)
        return self._compressors[fold]

    def _predict(self, models: list[Compressed], block: Block) -> Floats:
        prepared = self.scored_features(block.rows)
        return np.stack([model.predict(prepared) for model in models])
