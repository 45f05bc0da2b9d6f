"""What all boosters share: trees as plain arrays, and one way to build a smaller model."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from thinwood._models.adapter import Adapter
from thinwood._models.boosters.bare import as_predictor
from thinwood._models.boosters.columns import labels_by_column
from thinwood._models.boosters.trees import BoostedTree, Cut
from thinwood._pool.additive import AdditiveCombiner, Loss, link
from thinwood._pool.choice import Choice
from thinwood._trees.ensemble import InputRules, Link, Splits, Tree, TreeEnsemble, damaged, joined
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError

_LINKS: dict[Loss, Link] = {"logistic": "logistic", "softmax": "softmax", "poisson": "exp"}


class Stored(NamedTuple):
    """A tree in its library's numbering, from a root at 0. Some nodes may be out of reach."""

    round: int
    column: int
    left: Array  # negative at a leaf
    right: Array
    value: Array  # on the scale of `BoostedTree.value`
    cover: Array  # the training rows in each node, or their weight


class Piece(NamedTuple):
    """A tree to be written, in breadth-first order."""

    tree: int  # the one that it was cut from
    source: Ints  # each node's number there, as the library has it
    left: Ints
    right: Ints
    value: Floats  # at a split, the mean of the leaves below

    def depths(self) -> Ints:
        depths = np.zeros(len(self.left), np.int64)
        for node in np.flatnonzero(self.left >= 0):
            depths[self.left[node]] = depths[self.right[node]] = depths[node] + 1
        return depths


class Booster(Adapter):
    """The raw prediction is `intercept` plus the sum of `trees`. A member lists a round's."""

    combiner: AdditiveCombiner
    counts_rows = True  # whether `covers` are plain numbers of rows
    has_stale_covers = False  # whether even the training rows would no longer match them
    second_wins_ties = False

    def __init__(
        self,
        model: Any,
        classes: Array | None,
        loss: Loss,
        intercept: Floats,
        stored: Sequence[Stored],
        averaged: bool = False,
    ) -> None:
        """`model` is a snapshot, which the caller cannot change by fitting again."""
        self.model, self.name, self.classes = model, type(model).__name__, classes
        if not stored:
            raise InputError(f"This {self.name} holds no trees. Train it for at least one round.")
        self.n_outputs = 1 if classes is None else len(classes)
        self.loss: Loss = loss
        self.intercept = intercept
        if link(loss, intercept).shape != (self.n_outputs,):
            raise InputTypeError(
                f"This {self.name} has {len(intercept)} raw scores and a {loss} loss for "
                f"{self.n_outputs} outputs, which thinwood cannot read. Fit it on one target, "
                "with an objective that suits its class."
            )
        self.trees: list[BoostedTree] = []
        self.covers: list[Floats] = []
        self._sources: list[Ints] = []
        self._positions: list[Ints] = []
        self.members = [[] for _ in range(max(tree.round for tree in stored) + 1)]
        for index, tree in enumerate(stored):
            source, position, left, right = _walk(tree.left, tree.right)
            value = np.where(left < 0, tree.value[source], 0).astype(np.float64)
            self.trees.append(BoostedTree(tree.round, tree.column, left, right, value))
            self.covers.append(tree.cover[source].astype(np.float64))
            self._sources.append(source)
            self._positions.append(position)
            self.members[tree.round].append(index)
        self.combiner = AdditiveCombiner(len(self.members), intercept, loss, averaged)

    @abstractmethod
    def _stored_leaves(self, prepared: Any) -> Sequence[Array] | Array:
        """For each tree, the node that each row ends in, numbered as in `Stored`."""

    @abstractmethod
    def _write(self, rounds: list[list[Piece]], intercept: Floats) -> Any:
        """A model of the same class, from one piece for each round and column."""

    @abstractmethod
    def _stored_splits(self, tree: int) -> Splits:
        """Numbered as in `Stored`."""

    @abstractmethod
    def _inputs(self) -> InputRules: ...

    def table(self) -> TreeEnsemble:
        trees = []
        for index, tree in enumerate(self.trees):
            stored, source, place = (
                self._stored_splits(index),
                self._sources[index],
                self._positions[index],
            )
            splits = Splits(
                stored.feature[source],
                stored.threshold[source],
                stored.missing_left[source],
                None if stored.zero_is_missing is None else stored.zero_is_missing[source],
                {
                    int(place[node]): listed
                    for node, listed in stored.categories.items()
                    if place[node] >= 0 and tree.left[place[node]] >= 0
                },
            )
            trees.append(Tree(tree.left, tree.right, splits, tree.value[:, None], tree.column))
        nodes = joined(trees, as_predictor(self.model).n_features_in_, len(self.intercept))
        return TreeEnsemble(
            nodes,
            self._inputs(),
            self.intercept,
            _LINKS.get(self.loss, "identity"),
            second_wins_ties=self.second_wins_ties and self.loss == "logistic",
        )

    def link(self, raw_prediction: Floats) -> Floats:
        """(..., outputs) probabilities or values, from (..., columns) raw scores."""
        return link(self.loss, raw_prediction)

    def leaves(self, prepared: Any) -> Ints:
        """(trees, rows): the node of `trees` that each row ends in."""
        stored = self._stored_leaves(prepared)
        leaves = np.empty((len(self.trees), len(stored[0])), np.int64)
        for ours, position, theirs in zip(leaves, self._positions, stored, strict=True):
            ours[:] = position[theirs]
        return leaves

    def row_covers(self, raw_prediction: Floats, target: Array) -> Floats:
        """(rows, columns): what a row adds to the cover of a tree grown from these scores."""
        return np.ones_like(raw_prediction)

    def outputs(self, prepared: Any) -> Floats:
        """(rounds, rows, columns): what each round adds to the raw scores."""
        leaves = self.leaves(prepared)
        outputs = np.zeros((len(self.members), leaves.shape[1], len(self.intercept)))
        for tree, leaf in zip(self.trees, leaves, strict=True):
            outputs[tree.round, :, tree.column] += tree.value[leaf]
        return outputs

    def member_output(self, member: int, prepared: Any) -> Array:
        return np.asarray(self.outputs(prepared)[member])

    def predictions_of(self, model: Any, X: Any) -> Floats:
        return super().predictions_of(as_predictor(model), X)

    def rebuild(self, choice: Choice) -> Any:
        weights = dict(zip(choice.members.tolist(), self.combiner.weights_of(choice), strict=True))
        cuts = [
            Cut(index, tree.left >= 0, weights[tree.round] * tree.value)
            for index, tree in enumerate(self.trees)
            if tree.round in weights
        ]
        return self.rebuild_from(cuts, self.combiner.intercept_of(choice))

    def rebuild_from(self, cuts: Sequence[Cut], intercept: Floats) -> Any:
        """A model of the same class whose raw scores are `intercept` plus these cuts."""
        rounds = [[self._piece(cut) for cut in row] for row in self._in_rounds(cuts)]
        return self._write(rounds, np.asarray(intercept, np.float64))

    def nodes_after(self, cuts: Sequence[Cut]) -> int:
        """The nodes of the model that `rebuild_from` makes, with its padding."""
        return sum(1 + 2 * int(cut.is_split.sum()) for row in self._in_rounds(cuts) for cut in row)

    def _in_rounds(self, cuts: Sequence[Cut]) -> list[list[Cut]]:
        """Every library wants one tree a column in each round, so single leaves fill the gaps."""
        columns: list[list[Cut]] = [[] for _ in self.intercept]
        for cut in sorted(cuts, key=lambda cut: cut.tree):
            columns[self.trees[cut.tree].column].append(cut)
        n_nodes = len(self.trees[0].left)
        blank = Cut(0, np.zeros(n_nodes, bool), np.zeros(n_nodes))
        return [
            [column[at] if at < len(column) else blank for column in columns]
            for at in range(max(1, *map(len, columns)))
        ]

    def _piece(self, cut: Cut) -> Piece:
        tree = self.trees[cut.tree]
        nodes, _, left, right = _walk(np.where(cut.is_split, tree.left, -1), tree.right)
        value = np.asarray(cut.value, np.float64)[nodes].tolist()
        cover = np.maximum(self.covers[cut.tree][nodes], 1e-12).tolist()
        for node in np.flatnonzero(left >= 0)[::-1].tolist():
            a, b = int(left[node]), int(right[node])
            value[node] = (cover[a] * value[a] + cover[b] * value[b]) / (cover[a] + cover[b])
        return Piece(cut.tree, self._sources[cut.tree][nodes], left, right, np.array(value))


def shifted(rounds: list[list[Piece]], shift: Floats) -> list[list[Piece]]:
    """The rounds with a constant for each column added to the first."""
    first = zip(rounds[0], shift, strict=True)
    return [[piece._replace(value=piece.value + by) for piece, by in first], *rounds[1:]]


def set_bits(words: Any) -> Ints:
    """The categories in a set that is stored as 32-bit words."""
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little"))


def bare_classes(loss: Loss, n_columns: int) -> Array | None:
    """A library's own Booster knows its classes only by number."""
    return np.arange(max(n_columns, 2)) if loss in ("logistic", "softmax") else None


def refuse(model: Any, what: str, remedy: str) -> NoReturn:
    raise InputTypeError(
        f"This {type(model).__name__} has {what}, which thinwood cannot handle exactly. {remedy}"
    )


def recorded_labels(model: Any, booster: Any) -> dict[int, Any]:
    try:
        return labels_by_column(booster)
    except InputError:
        what = "categories that it does not record in full (ordered, numbered or not ASCII)"
        refuse(model, what, "Use it as it is, or train it on plain, unordered ASCII categories.")


def refuse_objective(model: Any, objective: object, known: Collection[str]) -> NoReturn:
    came = f"the objective {objective!r}" if isinstance(objective, str) else "a custom objective"
    refuse(model, came, f"Train it with one of {', '.join(known)}.")


def require_fitted(model: Any, attribute: str) -> None:
    if vars(model).get(attribute) is None:
        raise InputError(
            f"The model is a {type(model).__name__} that is not fitted. Call its fit method first."
        )


def _walk(left: Array, right: Array) -> tuple[Ints, Ints, Ints, Ints]:
    """The nodes in reach, breadth first; each node's place among them; and their children."""
    lefts, rights, reached = left.tolist(), right.tolist(), [0]
    for node in reached:
        if lefts[node] >= 0:
            reached += (lefts[node], rights[node])
            if len(reached) > len(lefts) or not 0 < min(reached[-2:]) <= max(reached[-2:]) < len(
                lefts
            ):
                raise damaged("the nodes of a tree do not form one")
    nodes, position = np.array(reached), np.full(len(left), -1)
    position[nodes] = np.arange(len(nodes))
    is_split = left[nodes] >= 0
    first_child = np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)
    return nodes, position, first_child, first_child + is_split
