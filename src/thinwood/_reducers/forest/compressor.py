"""Compressing a forest: new trees made of its splits, whose leaves are fitted together.

Cutting down the forest's own trees does worse. Their splits were drawn from random subsets and
fitted to these very rows, so the branches that look best are often those that memorised most.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinwood._models.adapter import BaggedAdapter
from thinwood._models.model import PreparedRows
from thinwood._reducers.forest import class_weight_offset, tuning
from thinwood._reducers.forest.binning import BinMapper
from thinwood._reducers.forest.embedding import as_classifier, as_regressor
from thinwood._reducers.forest.growing import Shape, find_leaves
from thinwood._reducers.forest.joint import path_sums, sum_by_node
from thinwood._reducers.forest.teaching import Rows
from thinwood._search.reducer import Candidate
from thinwood._trees.tree import Splits, Tree
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.splits import assign_folds

_ROWS_TO_TUNE_ON = 1500
_FEWEST_ROWS_TO_TUNE = 30
_TUNING_STEP = 6


class ForestCompressor:
    def __init__(
        self,
        forest: BaggedAdapter,
        splitter: BaggedAdapter,
        parts: Sequence[Rows],
        target: Array,
        groups: Ints | None,
        seed: int,
        forest_labels: Callable[[], Ints] | None,
        is_fold: bool,
    ) -> None:
        """The splits come from `splitter`, which is `forest` unless that must not be trusted.

        Where labels are learnt, `forest_labels` serve to put back the effect of class weights.
        """
        self._forest, self._seed = forest, seed
        self._shares_tuning = is_fold or forest_labels is None
        self._tuned: dict[int, tuning.Hyperparameters] = {}
        self._class_weights = class_weight_offset.class_weights(forest, target)
        self._forest_labels = None
        if self._class_weights is not None and forest_labels is not None:
            self._forest_labels = forest_labels()
        columns = getattr(splitter.model, "estimators_features_", None)
        trees = [tree.tree_ for tree in splitter.members]
        self._bin_mapper = BinMapper(trees, columns, parts[0].prepared.shape[1])
        bins = np.hstack([self._bin_mapper.bins(part.prepared) for part in parts])
        y_true = np.vstack([part.y_true for part in parts])[:, int(forest.n_outputs == 2) :]
        weight = np.concatenate([part.weight for part in parts])
        folds = assign_folds(target, groups, 5, seed)[np.concatenate([p.source for p in parts])]
        # Regression is fitted in standard units, so that one penalty suits any target.
        self._scale = (float(np.std(parts[0].y_true)) or 1.0) if forest.classes is None else 1.0
        classifies = forest.classes is not None
        self._data = tuning.BinnedData(bins, y_true / self._scale, weight, classifies)
        n_folds = min(-(-5 * _ROWS_TO_TUNE_ON // len(folds)), 2 if is_fold else 5)
        n_folds *= len(target) >= _FEWEST_ROWS_TO_TUNE
        self._held = [folds == fold for fold in range(n_folds) if weight[folds != fold].any()]

    def within(self, max_nodes: int) -> Candidate:
        data = self._data
        splits = [(data.on(~held), data.on(held)) for held in self._held]
        # Tuning is most of the work. Only the labels of the model returned get it at each budget.
        tuned_at = max_nodes
        if self._shares_tuning:
            tuned_at = _TUNING_STEP ** max(int(math.log(max_nodes, _TUNING_STEP) + 0.25), 1)
        if tuned_at not in self._tuned:
            self._tuned[tuned_at] = tuning.tune(splits, tuned_at, self._seed)
        chosen = self._tuned[tuned_at]
        regrown = tuning.regrow(data, chosen, max_nodes, self._seed)
        if self._class_weights is not None and self._forest_labels is not None and splits:
            y_pred, y_true = [], []
            for (train, test), held in zip(splits, self._held, strict=True):
                real = held[: len(self._forest_labels)]  # they come first
                y_true.append(self._forest_labels[real])
                model = tuning.regrow(train, chosen, max_nodes, self._seed)
                y_pred.append(model.predict(test.bins)[: len(y_true[-1])])
            shift = class_weight_offset.best_shift(
                self._class_weights, np.vstack(y_pred), np.concatenate(y_true)
            )
            regrown = regrown._replace(intercept=regrown.intercept + shift)
        return _CompressedForest(self._forest, self._bin_mapper, regrown, self._scale, data)


@dataclass
class _CompressedForest(Candidate):
    forest: BaggedAdapter
    bin_mapper: BinMapper
    regrown: tuning.Regrown
    scale: float
    data: tuning.BinnedData

    def __post_init__(self) -> None:
        self.n_members = len(self.regrown.shapes)
        self.notes = [
            "Its trees are terms of one sum, so they cannot be pruned or read one by one."
            if self.forest.classes is None
            else f"A {self.forest.name} cannot express a softmax, so the result is a Pipeline of a "
            "RandomTreesEmbedding for the trees and a LogisticRegression for their leaves."
        ]

    def predict(self, rows: PreparedRows) -> Floats:
        y_pred = self.scale * self.regrown.predict(self.bin_mapper.bins(rows.prepared))
        return np.hstack([1 - y_pred, y_pred]) if self.forest.n_outputs == 2 else y_pred

    def build(self) -> Any:
        trees, statistics, weight = [], [], self.data.weight
        for shape, increments in zip(self.regrown.shapes, self.regrown.increments, strict=True):
            values = self.scale * path_sums(shape.parent, increments)
            leaves = find_leaves(shape, self.data.bins)
            y_pred = values[leaves]
            squares, ones = np.square(y_pred).sum(axis=1), np.ones(len(leaves))
            moments = np.column_stack([ones, weight, weight * squares, weight[:, None] * y_pred])
            sums = sum_by_node(shape.parent, leaves, moments)
            means = sums[:, 2:] / np.maximum(sums[:, [1]], 1e-300)
            variance = np.maximum(means[:, 0] - np.square(means[:, 1:]).sum(axis=1), 0)
            trees.append(self._tree(shape, values, sums[:, 1]))
            # Feature importances follow from the variance of the tree's own output.
            statistics.append({"n_node_samples": sums[:, 0], "impurity": variance})
        assemble = as_regressor if self.forest.classes is None else as_classifier
        return assemble(self.forest.model, trees, statistics, self.scale * self.regrown.intercept)

    def _tree(self, shape: Shape, value: Floats, cover: Floats) -> Tree:
        """Split s of a shape makes the nodes 2s + 1 and 2s + 2."""
        at, left = shape.parent[1::2], np.full(len(value), -1)
        left[at] = 2 * np.arange(len(at)) + 1
        splits = Splits(np.zeros_like(left), np.zeros(len(left)), np.zeros(len(left), bool))
        splits.feature[at] = self.bin_mapper.features[shape.feature]
        splits.threshold[at] = self.bin_mapper.thresholds(shape.feature, shape.last_left_bin)
        splits.missing_left[at] = shape.missing_goes_left
        return Tree(left, left + (left >= 0), value, cover, splits)
