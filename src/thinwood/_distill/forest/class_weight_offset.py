"""Keeping the effect of a forest's class weights.

Fully grown trees hardly respond to class weights, and a softmax responds in full. So the leaves are
fitted without them, and the intercepts then move as far as makes the two agree best.
"""

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from thinwood._models.adapter import BaggedAdapter
from thinwood._pool.sample import Block, Sample
from thinwood._utils.arrays import Array, Floats, Ints

_STRENGTHS = np.linspace(0, 1, 21)


def class_weights(forest: BaggedAdapter, target: Array) -> Floats | None:
    setting = getattr(forest.estimator, "class_weight", None) or forest.members[0].class_weight
    weights = np.ones(forest.task.n_outputs)
    if forest.balances_classes or isinstance(setting, str):
        present = np.unique(target)
        weights[present] = compute_class_weight("balanced", classes=present, y=target)
        return weights
    if not setting or forest.task.classes is None:
        return None
    # Bagged trees know classes by their codes, and a forest knows them by their labels.
    by_label = hasattr(forest.estimator, "class_weight")
    keys = forest.task.classes.tolist() if by_label else range(forest.task.n_outputs)
    return np.array([setting.get(key, 1.0) for key in keys], float)


def forest_labels(sample: Sample) -> Ints:
    """What the forest says of each row, out of bag if it can; -1 where no tree may vote."""

    def labels(block: Block) -> Ints:
        decided = block.mean(np.ones(len(block.outputs))).argmax(axis=1)
        return (
            decided
            if block.out_of_bag is None
            else np.where(block.out_of_bag.any(axis=0), decided, -1)
        )

    return np.concatenate(list(sample.map(labels, "Asking the forest")))


def best_shift(weights: Floats, labels: Ints, probabilities: Floats, rows: Ints) -> Floats:
    """What to add to the raw scores, from probabilities on `rows` that they were not fitted to."""
    y_true = labels[rows]
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    weights = np.maximum(weights, 1e-6 * weights.max())
    agreeing = [((probabilities * weights**s).argmax(axis=1) == y_true).sum() for s in _STRENGTHS]
    shift = _STRENGTHS[np.argmax(agreeing)] * np.log(weights)
    return np.asarray(np.diff(shift) if len(shift) == 2 else shift)
