"""A smaller booster: cuts of its trees that imitate the whole, or else its first rounds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from thinwood._models.adapter import Adapter
from thinwood._models.booster import Booster, Cut
from thinwood._models.model import PreparedRows
from thinwood._models.registry import library_for
from thinwood._reducers.booster.path import DistillationLoss, PruningPath
from thinwood._reducers.booster.rows import made_leaves, narrow_leaves
from thinwood._reducers.booster.sweep import Nodes, add_trees
from thinwood._reducers.compression import Compression, Compressor
from thinwood._search.made_up import can_be_mixed
from thinwood._search.model_dataset import ModelDataset
from thinwood._search.reducer import Candidate
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError

_MADE_A_ROW = 2
_FEWEST_MADE = 4_000
_MOST_MADE = 20_000
_CHECKED_SHARE = 0.1  # of the made rows, which are kept out of the fit


class BoosterPruner(Compression):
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
        super().__init__(data, nodes, booster.nodes_after([]))

    @staticmethod
    def _check_model(adapter: Adapter) -> None:
        if library_for(adapter.model).is_monotone(adapter.model):
            raise InputTypeError(
                f"This {adapter.name} has monotone constraints, which compress would lose. "
                "Use thinwood.prune."
            )

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        prepared, seed = self.data.fitted.prepare(X), self.data.seed
        return BoosterCompressor(self._booster, prepared, self._weight[rows], seed).within


class _LeafRows(NamedTuple):
    leaves: Array  # (trees, rows)
    weight: Floats


class CutBooster(Candidate):
    """The raw scores are `intercept` plus the cuts, whose values reach down to the old leaves."""

    def __init__(
        self, booster: Booster, nodes: Nodes, cuts: Sequence[Cut], intercept: Floats
    ) -> None:
        self._booster, self._nodes, self.cuts, self.intercept = booster, nodes, cuts, intercept
        self._trees = np.array([cut.tree for cut in cuts], np.int64)
        self.n_nodes = booster.nodes_after(cuts)
        self.n_members = int(np.bincount(nodes.column[self._trees]).max(initial=1))

    def raw_prediction(self, leaves: Array) -> Floats:
        """(columns, rows)."""
        value = np.zeros(len(self._nodes.left))
        for cut in self.cuts:
            value[self._nodes.start[cut.tree] : self._nodes.start[cut.tree + 1]] = cut.value
        raw_prediction = self.intercept[:, None] + np.zeros(leaves.shape[1])
        add_trees(self._nodes, self._trees, leaves, value, raw_prediction)
        return raw_prediction

    def predict(self, rows: PreparedRows) -> Floats:
        leaves = narrow_leaves(self._booster, rows.prepared)
        return self._booster.link(self.raw_prediction(leaves).T)

    def build(self) -> Any:
        return self._booster.rebuild_from(self.cuts, self.intercept)


class BoosterCompressor:
    def __init__(self, booster: Booster, prepared: Any, weight: Floats, seed: int) -> None:
        self._booster, self._nodes = booster, Nodes.of(booster.trees)
        prepared = prepared.tocsr() if sparse.issparse(prepared) else prepared
        self._whole = self._first_rounds(len(self._nodes.left))
        given = _LeafRows(narrow_leaves(booster, prepared), weight / weight[weight > 0].mean())
        fitted, self._checked = _with_made_rows(booster, prepared, given, seed)
        taught = self._whole.raw_prediction(fitted.leaves)
        self._loss = DistillationLoss(booster.loss, taught, fitted.weight)
        self._path = PruningPath(self._nodes, fitted.leaves, self._loss, seed)
        self._answers = booster.link(self._whole.raw_prediction(self._checked.leaves).T)

    def within(self, max_nodes: int) -> CutBooster:
        if max_nodes >= self._whole.n_nodes:
            return self._whole
        return min(self._first_rounds(max_nodes), self._refitted(max_nodes), key=self._error)

    def _first_rounds(self, max_nodes: int) -> CutBooster:
        booster = self._booster
        sizes = np.bincount([tree.round for tree in booster.trees], np.diff(self._nodes.start))
        n_rounds = int(np.searchsorted(sizes.cumsum(), max_nodes, side="right"))
        # The rounds of a forest in a booster's format share one vote.
        share = len(sizes) / max(n_rounds, 1) if booster.combiner.averaged else 1
        cuts = [
            Cut(index, tree.left >= 0, share * tree.value)
            for index, tree in enumerate(booster.trees)
            if tree.round < n_rounds
        ]
        return CutBooster(booster, self._nodes, cuts, booster.intercept)

    def _refitted(self, max_nodes: int) -> CutBooster:
        state, loss, cuts = self._path.within(max_nodes), self._loss, []
        for tree in self._path.trees_of(state).tolist():
            span = slice(self._nodes.start[tree], self._nodes.start[tree + 1])
            cuts.append(Cut(tree, state.is_split[span], loss.scale * state.value[span]))
        intercept = loss.centre + loss.scale * loss.first_scores
        return CutBooster(self._booster, self._nodes, cuts, intercept)

    def _error(self, candidate: CutBooster) -> float:
        y_pred = self._booster.link(candidate.raw_prediction(self._checked.leaves).T)
        return float(self._checked.weight @ np.square(y_pred - self._answers).sum(axis=1))


def _with_made_rows(
    booster: Booster, prepared: Any, given: _LeafRows, seed: int
) -> tuple[_LeafRows, _LeafRows]:
    """The rows to fit on, and the rows on which to compare candidates."""
    if not can_be_mixed(prepared):
        return given, given
    n_made = int(np.clip(_MADE_A_ROW * len(given.weight), _FEWEST_MADE, _MOST_MADE))
    made = made_leaves(booster, prepared, given.leaves, given.weight, n_made, seed)
    n_checked = int(_CHECKED_SHARE * n_made)
    leaves = np.hstack([given.leaves, made[:, n_checked:]])
    fitted = _LeafRows(leaves, np.append(given.weight, np.ones(n_made - n_checked)))
    return fitted, _LeafRows(made[:, :n_checked].copy(), np.ones(n_checked))
