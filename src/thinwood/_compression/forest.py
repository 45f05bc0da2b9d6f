"""Compressing a forest: new trees made of its splits, whose leaves are fitted together.

Cutting down the forest's own trees does worse. Their splits were drawn from random subsets and
fitted to these very rows, so the branches that look best are often those that memorised most.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinwood._arrays import Array, Floats, Ints
from thinwood._compression import favour, recipe
from thinwood._compression.base import Compressed, Compressor
from thinwood._compression.growing import find_leaves
from thinwood._compression.joint import path_sums, sum_by_node
from thinwood._compression.mixing import mixed
from thinwood._compression.vocabulary import Vocabulary
from thinwood._errors import InputTypeError
from thinwood._models.base import BaggedEnsemble
from thinwood._models.embedding import PlainTree, as_classifier, as_regressor
from thinwood._splits import deal

_ROWS_TO_TUNE_ON = 1500
_FEWEST_ROWS_TO_TUNE = 30
_MADE_UP_ROWS = 24_000
_MADE_UP_BATCHES = 24
_MOST_WEIGHT_OF_THE_FOREST = 10


class ForestCompressor(Compressor):
    fewest_nodes = 3

    def __init__(
        self,
        forest: BaggedEnsemble,
        splitter: BaggedEnsemble,
        prepared: Any,
        target: Array,
        weight: Floats,
        groups: Ints | None,
        seen: bool,
        seed: int,
        forest_labels: Callable[[], Ints],
        most_folds: int,
    ) -> None:
        """The splits come from `splitter`, which is `forest` unless that must not be trusted."""
        self._forest, self._seed = forest, seed
        self._class_weights = favour.class_weights(forest, target)
        self._forest_labels = None if self._class_weights is None else forest_labels()
        columns = getattr(splitter.model, "estimators_features_", None)
        self._vocabulary = Vocabulary(
            [tree.tree_ for tree in splitter.members], columns, prepared.shape[1]
        )
        wanted, weight = _as_columns(forest, target), weight / weight.mean()
        hands, bins = deal(target, groups, 5, seed), self._vocabulary.bins(prepared)
        # Regression is fitted in standard units, so that one penalty suits any target.
        self._scale = (float(np.std(target)) or 1.0) if forest.classes is None else 1.0
        if not seen:
            made_up, taught, sources = self._made_up_rows(prepared)
            # The forest knows as much as the rows that it was trained on, and counts accordingly.
            worth = np.clip(
                (forest.n_training_rows or 0) / len(target), 1, _MOST_WEIGHT_OF_THE_FOREST
            )
            share = weight[sources] * worth * len(target) / len(sources)
            bins, wanted = np.hstack([bins, made_up]), np.vstack([wanted, taught])
            weight, hands = np.concatenate([weight, share]), np.concatenate([hands, hands[sources]])
        self._lesson = recipe.Lesson(bins, wanted / self._scale, weight, forest.classes is not None)
        n_folds = (
            min(-(-5 * _ROWS_TO_TUNE_ON // len(hands)), most_folds)
            if len(target) >= _FEWEST_ROWS_TO_TUNE
            else 0
        )
        self._held = [hands == hand for hand in range(n_folds) if weight[hands != hand].any()]

    def within(self, max_nodes: int) -> Compressed:
        lesson = self._lesson
        trials = [(lesson.on(~held), lesson.on(held)) for held in self._held]
        chosen = recipe.tune(trials, max_nodes, self._seed)
        regrown = recipe.regrow(lesson, chosen, max_nodes, self._seed)
        if self._class_weights is not None and self._forest_labels is not None and trials:
            said, wanted = [], []
            for (known, new), held in zip(trials, self._held, strict=True):
                wanted.append(
                    self._forest_labels[held[: len(self._forest_labels)]]
                )  # real rows come first
                model = recipe.regrow(known, chosen, max_nodes, self._seed)
                said.append(model.predict(new.bins)[: len(wanted[-1])])
            shift = favour.best_shift(self._class_weights, np.vstack(said), np.concatenate(wanted))
            regrown = regrown._replace(constant=regrown.constant + shift)
        return _CompressedForest(self._forest, self._vocabulary, regrown, self._scale, lesson)

    def notes(self) -> list[str]:
        if self._forest.classes is None:
            return ["Its trees are terms of one sum, so they cannot be pruned or read one by one."]
        return [
            f"A {self._forest.name} cannot express a softmax, so the result is a Pipeline of a "
            "RandomTreesEmbedding for the trees and a LogisticRegression for their leaves."
        ]

    def _made_up_rows(self, prepared: Any) -> tuple[Array, Floats, Ints]:
        """Rows that mix the features of two neighbours, with the forest's answer for each.

        A few new rows could not teach what the forest learnt from many. Returns the rows' bins,
        the answers, and the row that each one started from.
        """
        rng, forest, n_rows = np.random.default_rng(self._seed), self._forest, prepared.shape[0]
        bins, answers, sources = [], [], []
        for _ in range(_MADE_UP_BATCHES):
            leaves = forest.leaves(int(rng.integers(len(forest.members))), prepared)
            order = np.lexsort((rng.random(n_rows), leaves))  # close nodes are close regions
            first = rng.integers(n_rows, size=_MADE_UP_ROWS // _MADE_UP_BATCHES)
            reach = int(2 ** rng.uniform(2, 6))
            second = np.clip(first + rng.integers(-reach, reach + 1, len(first)), 0, n_rows - 1)
            rows = mixed(prepared[order[first]], prepared[order[second]], rng)
            mean = forest.outputs(rows).mean(axis=0)
            bins.append(self._vocabulary.bins(rows))
            answers.append(mean[:, 1:] if forest.width == 2 else mean)
            sources.append(order[first])
        return np.hstack(bins), np.vstack(answers), np.concatenate(sources)


@dataclass
class _CompressedForest(Compressed):
    forest: BaggedEnsemble
    vocabulary: Vocabulary
    regrown: recipe.Regrown
    scale: float
    lesson: recipe.Lesson

    def __post_init__(self) -> None:
        self.n_members = len(self.regrown.shapes)
        self.n_nodes = sum(len(shape.parent) for shape in self.regrown.shapes)

    def predict(self, prepared: Any) -> Floats:
        said = self.scale * self.regrown.predict(self.vocabulary.bins(prepared))
        return np.hstack([1 - said, said]) if self.forest.width == 2 else said

    def build(self) -> Any:
        trees, weight = [], self.lesson.weight
        for shape, increments in zip(self.regrown.shapes, self.regrown.increments, strict=True):
            values = self.scale * path_sums(shape.parent, increments)
            leaves = find_leaves(shape, self.lesson.bins)
            said = values[leaves]
            moments = np.column_stack(
                [
                    np.ones(len(leaves)),
                    weight,
                    weight * np.square(said).sum(axis=1),
                    weight[:, None] * said,
                ]
            )
            sums = sum_by_node(shape.parent, leaves, moments)
            means = sums[:, 2:] / np.maximum(sums[:, [1]], 1e-300)
            trees.append(
                PlainTree(
                    parent=shape.parent,
                    feature=self.vocabulary.features[shape.feature],
                    threshold=self.vocabulary.thresholds(shape.feature, shape.last_left_bin),
                    missing_goes_left=shape.missing_goes_left,
                    values=values,
                    n_rows=sums[:, 0],
                    weight=sums[:, 1],
                    variance=np.maximum(means[:, 0] - np.square(means[:, 1:]).sum(axis=1), 0),
                )
            )
        assemble = as_regressor if self.forest.classes is None else as_classifier
        return assemble(self.forest.model, trees, self.scale * self.regrown.constant)


def refuse_unsupported(forest: Any) -> None:
    if not (isinstance(forest, BaggedEnsemble) and forest.has_trees):
        raise InputTypeError(
            f"compress takes forests, bagged decision trees and gradient boosters, and this "
            f"{forest.name} is none of those. Use thinwood.prune to drop whole members."
        )
    tree = forest.members[0]
    traits = {
        "categorical features": getattr(forest.model, "is_categorical_", None) is not None
        or getattr(tree, "is_categorical_", None) is not None,
        "monotonic constraints": tree.monotonic_cst is not None,
        f"the criterion {tree.criterion!r}": tree.criterion in ("absolute_error", "poisson"),
    }
    for trait, present in traits.items():
        if present:
            raise InputTypeError(
                f"This {forest.name} has {trait}, which compress would lose. Use thinwood.prune."
            )


def _as_columns(forest: BaggedEnsemble, target: Array) -> Floats:
    if forest.width <= 2:
        return target[:, None].astype(np.float64)
    return np.asarray(np.eye(forest.width)[target])
