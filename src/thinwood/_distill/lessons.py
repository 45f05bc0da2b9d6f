"""What a family of models gives the compressor: rows in bins, with a teacher's answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thinwood._distill.solver.distillation import (
    Answered,
    Given,
    Recipe,
    joined,
    made_up_rows,
)
from thinwood._distill.solver.splitting import Columns
from thinwood._distill.solver.tree import BinnedTree, SumOfTrees
from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Floats, Ints

# On its training rows a booster's probabilities are nearly 0 or 1. Softer ones show its margins.
FOR_BOOSTERS = Recipe(n_neighbours=15, n_added=(10_000, 12_000), temperature=2, focus=0.6, ridge=2)
_RIDGE_FOR_VALUES = 5  # a row has more curvature without a link
_MADE_A_ROW_KEPT = 6


class BinMapper(ABC):
    """Turns rows into bins, and splits of bins back into the model's own."""

    n_bins: Ints  # by column
    monotonic_cst: Ints

    @abstractmethod
    def bins(self, prepared: Any) -> Array:
        """(columns, rows). A row goes left at a split exactly if its bin is at most the split's."""

    @abstractmethod
    def with_splits(self, tree: Tree, binned: BinnedTree) -> Tree: ...

    def columns(self, bins: Array) -> Columns:
        return Columns(bins, self.n_bins, self.monotonic_cst)


class Lessons(NamedTuple):
    """What a small model is to learn, and how."""

    rows: Answered
    n_kept: int  # of those rows
    recipe: Recipe
    large: SumOfTrees | None  # to start from; or else one is grown on the rows


def own_rows(given: Given, y_true: Floats) -> Answered:
    return Answered(given.bins, y_true, given.weight / given.weight.mean(), np.arange(len(y_true)))


def from_booster(
    answer: Callable[[Any, Array], Floats],
    mapper: BinMapper,
    large: SumOfTrees,
    given: Given,
    rng: np.random.Generator,
    recipe: Recipe = FOR_BOOSTERS,
    points: Array | None = None,
) -> Lessons:
    """Where the teacher is a booster: the user's own, or one that was grown on the labels.

    `answer` is given rows and their bins. `points` are as in `made_up.between`.
    """
    n_rows = len(given.target)
    n_more = int(np.clip(n_rows, *recipe.n_added))
    n_made = _MADE_A_ROW_KEPT * n_more
    if given.target.dtype.kind == "f":
        recipe, n_made = recipe._replace(ridge=_RIDGE_FOR_VALUES), n_more
    rows = own_rows(given, answer(given.prepared, given.bins))
    blocks = made_up_rows(given, n_made, recipe.n_neighbours, rng, points)
    made = [
        Answered(bins := mapper.bins(prepared), answer(prepared, bins), weight, source)
        for prepared, weight, source in blocks
    ]
    return Lessons(joined([rows, *made]), n_rows + n_more, recipe, large)
