"""From a teacher's answers and a large model, candidates of any size, whatever the model."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from thinwood._distill.lessons import BinMapper, Lessons
from thinwood._distill.solver import boosting
from thinwood._distill.solver.distillation import (
    distillation_loss,
)
from thinwood._distill.solver.path import PruningPath
from thinwood._distill.solver.tree import BinnedTree, SumOfTrees
from thinwood._distill.solver.units import Units
from thinwood._metrics.task import Decision
from thinwood._models.model import PreparedRows
from thinwood._search.reducer import Candidate
from thinwood._trees.heads import Link, to_outputs
from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Floats


class Container(NamedTuple):
    """What a sum of trees is written as."""

    link: Link
    build: Callable[[Sequence[Tree], Floats], Any]  # from trees and an intercept
    shares_trees: bool  # among the classes
    notes: Sequence[str] = ()


class Job(NamedTuple):
    """What is the same in every fold."""

    container: Container
    decision: Decision
    sizes: Sequence[int]
    most_polishes: int  # at one size
    seed: int
    n_threads: int
    leaf_bits: int | None


_LEAVES, _LEARNING_RATE = 96, 0.3  # of a large model that is grown on answers
_MOST_ROUNDS, _FEWEST_ROUNDS, _NODES_A_ROUND = 100, 10, 100


class Compressor:
    def __init__(self, job: Job, mapper: BinMapper, given_bins: Array, lessons: Lessons) -> None:
        """The trees' covers count the rows of `given_bins`."""
        self.container, self._mapper, self._given_bins = job.container, mapper, given_bins
        link, rows, rng = job.container.link, lessons.rows, np.random.default_rng(job.seed)
        self._units = units = Units.of(link, rows.y_true, rows.weight)
        rows = rows._replace(y_true=units.targets(rows.y_true))
        bins, loss = distillation_loss(
            rows, link, lessons.recipe, job.decision, lessons.n_kept, rng
        )
        columns, ridge = mapper.columns(bins), lessons.recipe.ridge
        if lessons.large is None:
            n_rounds = np.clip(job.sizes[-1] // _NODES_A_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS)
            params = boosting.Hyperparameters(_LEAVES, ridge, _LEARNING_RATE)
            large = boosting.boost(columns, loss, params, n_rounds, job.seed, job.n_threads)
        else:
            large = units.to_standard(lessons.large)
        large = large if job.container.shares_trees else large.by_output()
        self._path = PruningPath(
            columns, loss, ridge, large, job.sizes, job.most_polishes, job.seed, job.n_threads
        )
        self._leaf_bits = job.leaf_bits
        self._binned = WeakKeyDictionary[PreparedRows, Array]()  # every size asks for the same

    def within(self, max_nodes: int) -> "Compressed":
        model = self._units.to_true(self._path.within(max_nodes))
        return Compressed(self, model.rounded(self._leaf_bits) if self._leaf_bits else model)

    def bins(self, rows: PreparedRows) -> Array:
        if rows not in self._binned:
            self._binned[rows] = self._mapper.bins(rows.prepared)
        return self._binned[rows]

    def tree_of(self, binned: BinnedTree) -> Tree:
        return self._mapper.with_splits(binned.as_tree(self._given_bins), binned)


class Compressed(Candidate):
    def __init__(self, compressor: Compressor, model: SumOfTrees) -> None:
        self._compressor, self._model, self.notes = compressor, model, compressor.container.notes
        self.n_members = max(Counter(tree.first_output for tree in model.trees).values(), default=1)

    def predict(self, rows: PreparedRows) -> Floats:
        return to_outputs(self._compressor.container.link, self.raw_prediction(rows))

    def raw_prediction(self, rows: PreparedRows) -> Floats:
        return self._model.raw_prediction(self._compressor.bins(rows)).T

    def build(self) -> Any:
        trees = [self._compressor.tree_of(tree) for tree in self._model.trees]
        return self._compressor.container.build(trees, self._model.intercept)
