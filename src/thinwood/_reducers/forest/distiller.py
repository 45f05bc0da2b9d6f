"""Compressing a forest: the rows, weights and splits that its new trees are made from."""

from typing import Any

import numpy as np
from sklearn.base import clone

from thinwood._models.adapter import Adapter, BaggedAdapter
from thinwood._models.inputs import check_features
from thinwood._reducers.compression import Compression, Compressor
from thinwood._reducers.forest import class_weight_offset
from thinwood._reducers.forest.compressor import ForestCompressor
from thinwood._search.model_dataset import ModelDataset
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputTypeError

_FEWEST_NODES = 3
_STAND_IN_TREES = 16
_PASS_WEIGHTS = "Caution: the model was fitted with sample weights. Pass them here too."


class ForestDistiller(Compression):
    span = (1 / 3000, 1 / 5)

    def __init__(self, data: ModelDataset) -> None:
        assert isinstance(data.fitted.adapter, BaggedAdapter)
        self._forest = forest = data.fitted.adapter
        super().__init__(data, [tree.tree_.node_count for tree in forest.members], _FEWEST_NODES)
        if data.seen and data.sample.sample_weight is None:
            self._weight = self._remembered_weights()

    @staticmethod
    def _check_model(adapter: Adapter) -> None:
        if not (isinstance(adapter, BaggedAdapter) and adapter.has_trees):
            raise InputTypeError(
                f"compress takes forests, bagged decision trees and gradient boosters, and this "
                f"{adapter.name} is none of those. Use thinwood.prune to drop whole members."
            )
        tree = adapter.members[0]
        traits = {
            "categorical features": getattr(adapter.model, "is_categorical_", None) is not None
            or getattr(tree, "is_categorical_", None) is not None,
            "monotonic constraints": tree.monotonic_cst is not None,
            f"the criterion {tree.criterion!r}": tree.criterion in ("absolute_error", "poisson"),
        }
        for trait, present in traits.items():
            if present:
                raise InputTypeError(
                    f"This {adapter.name} has {trait}, which compress would lose. "
                    "Use thinwood.prune."
                )

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        data, sample, groups = self.data, self.data.sample, self.data.sample.groups
        target, weight = sample.target[rows], self._weight[rows]
        return ForestCompressor(
            self._forest,
            self._stand_in(X, target, weight) if data.seen and is_fold else self._forest,
            data.fitted.prepare(X),
            target,
            weight,
            None if groups is None else np.unique(groups[rows], return_inverse=True)[1],
            data.seen,
            data.seed,
            lambda: class_weight_offset.forest_labels(sample)[rows],
            most_folds=2 if is_fold else 5,
        ).within

    def _stand_in(self, X: Any, target: Array, weight: Floats) -> BaggedAdapter:
        """The forest's splits have seen the rows that are to score, so a new one gives them."""
        forest = self._forest
        model = clone(forest.model).set_params(
            n_estimators=_STAND_IN_TREES, oob_score=False, random_state=self.data.seed
        )
        model.fit(
            check_features(None, self.data.fitted.transform(X)),
            target if forest.classes is None else forest.classes[target],
            sample_weight=weight if np.ptp(weight) else None,
        )
        return type(forest)(model)

    def _remembered_weights(self) -> Floats:
        """Those that the forest had for these very rows, if it tells; else equal ones."""
        forest, sample = self._forest, self.data.sample
        remembered = getattr(forest.model, "_sample_weight", None)
        weighs_classes = getattr(forest.model, "class_weight", None) is not None
        if remembered is None and not weighs_classes and _shows_weights(forest):
            self.notes.append(_PASS_WEIGHTS)
        if remembered is None or forest.draws_evenly:
            return sample.weight
        if sample.out_of_bag is not None and not weighs_classes:
            self.notes.append("The leaves are fitted with the sample weights that the model was.")
            return np.asarray(remembered, np.float64)
        if not weighs_classes or len(np.unique(remembered)) > forest.n_outputs:
            self.notes.append(_PASS_WEIGHTS)
        return sample.weight


def _shows_weights(adapter: BaggedAdapter) -> bool:
    """Before scikit-learn 1.9 a forest forgot its weights, but its trees counted by them."""
    if adapter.members[0].class_weight is not None:
        return False
    totals = np.array([tree.tree_.weighted_n_node_samples[0] for tree in adapter.members])
    return bool(np.ptp(totals) or (totals % 1).any())
