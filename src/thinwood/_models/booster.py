"""What all boosters share: trees as plain arrays, and one way to build a smaller model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from thinwood._metrics.task import Task
from thinwood._models.adapter import Adapter
from thinwood._models.editing import NO_REFIT
from thinwood._models.targets import inverse_of
from thinwood._pool.additive import AdditiveCombiner
from thinwood._pool.combiner import Choice
from thinwood._trees.ensemble import InputRules, TreeEnsemble, joined
from thinwood._trees.heads import Link, sigmoids, to_outputs
from thinwood._trees.tree import Splits, Tree, damaged, forms_tree
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import Finding, InputError, InputTypeError, not_fitted


class Booster(Adapter):
    """A booster's raw prediction is `intercept` plus the sum of `trees`. A member is a round."""

    combiner: AdditiveCombiner
    task = Task("regression")  # a subclass amends it by its objective, and `__init__` adds classes
    counts_rows = True  # whether the trees' covers are plain numbers of rows
    has_stale_covers = False  # whether even the training rows would no longer match them
    records_constraints = True  # in its files too
    limits_interactions = False  # whether it was fitted with such constraints
    n_statistics = 0  # the features that it computes from a row, which follow the columns
    second_wins_ties = False
    decision_scale: float = 1
    shares_trees = False  # among the columns, so that a tree's values are (nodes, columns)
    only_fit_reads: Sequence[str] = ("warm_start",)  # the parameters that can hold `NO_REFIT`

    def __init__(
        self,
        estimator: Any,
        classes: Array | None,
        link: Link,
        intercept: Floats,
        stored: Sequence[Tree],
        n_features: int,
        averaged: bool = False,
    ) -> None:
        """`estimator` is a snapshot, which the caller cannot change by fitting again.

        `stored` has the library's own numbering, in which some nodes may be out of reach.
        """
        self.estimator, self.name = estimator, type(estimator).__name__
        if not stored:
            raise InputError(f"This {self.name} holds no trees. Train it for at least one round.")
        if classes is not None:
            self.task = replace(self.task, kind="classification", classes=classes)
        if link in ("logistic", "sigmoid") and len(intercept) == 1:  # the class says which
            link = "sigmoid" if classes is None else "logistic"
        self.link: Link = link
        self.intercept, self._n_features = intercept, n_features
        if to_outputs(link, intercept).shape != (self.task.n_outputs,):
            raise InputTypeError(
                f"This {self.name} has {len(intercept)} raw scores and the link {link} for "
                f"{self.task.n_outputs} outputs, which thinwood cannot read. Fit it on one target, "
                "with an objective that suits its class."
            )
        self.trees = [_within_reach(tree._replace(number=at)) for at, tree in enumerate(stored)]
        self.members = [[] for _ in range(max(tree.round for tree in stored) + 1)]
        self._positions = [np.full(len(tree.left), -1) for tree in stored]
        self._starts = np.cumsum([0, *map(len, self._positions)])
        for tree, position in zip(self.trees, self._positions, strict=True):
            position[tree.source] = np.arange(len(tree.left))
            self.members[tree.round].append(tree.number)
        self.combiner = AdditiveCombiner(len(self.members), intercept, link, averaged)

    @abstractmethod
    def _stored_leaves(self, prepared: Any) -> Sequence[Array] | Array:
        """Return for each tree the node that each row ends in, numbered as stored."""

    @abstractmethod
    def _write(self, rounds: list[list[Tree]], intercept: Floats) -> Any:
        """Return an estimator of the same class, with one tree for each round and column."""

    @abstractmethod
    def _stored_splits(self, tree: int) -> Splits:
        """Return the splits of a tree, with its nodes numbered as stored."""

    @abstractmethod
    def _input_rules(self) -> InputRules: ...

    def monotonic_cst(self) -> Sequence[int]:
        """Return by feature 1 if the score may only rise, -1 if only fall. It may end early."""
        return []

    def member_nodes(self) -> list[int]:
        return [sum(len(self.trees[at].left) for at in member) for member in self.members]

    def informative_trees(self) -> list[int]:
        """Return the trees whose covers can show whether some rows trained it."""
        return [tree.number for tree in self.trees if len(tree.left) > 1]

    def trees_with_splits(self) -> list[Tree]:
        return [tree.with_splits(self._stored_splits(tree.number)) for tree in self.trees]

    def tree_ensemble(self) -> TreeEnsemble:
        trees = self.trees_with_splits()
        if self.link == "identity" and self.task.classes is not None:
            what = f"a custom objective and {self.task.n_outputs} raw scores a row"
            refuse(self.estimator, what, "Prune or compress it, and serve it with its own library.")
        head = None if self.transformer is None else inverse_of(self.transformer)
        return TreeEnsemble(
            joined(
                trees,
                self._n_features + self.n_statistics,
                len(self.intercept),
                covers_count_rows=False,
            ),
            self._input_rules(),
            self.intercept,
            "raw" if self.link == "sigmoid" else self.link,
            second_wins_ties=self.second_wins_ties and self.link == "logistic",
            head=sigmoids if self.link == "sigmoid" else head,
            threshold=self.task.decision.threshold,
            decision_scale=self.decision_scale,
        )

    def _has_custom_objective(self, predicts_labels: bool) -> None:
        """Note that the objective is the user's, so that nothing records its link."""
        self.task = replace(self.task, has_probabilities=False)
        self.why_imitate = Finding("custom_objective")
        if not predicts_labels:
            self.why_unscored = Finding("custom_raw_scores")

    def _ranks(self) -> None:
        self.task, self.why_imitate = Task("ranking"), Finding("ranks_rows")

    def leaves(self, prepared: Any) -> Ints:
        """Return the node of `trees` that each row ends in, as (trees, rows)."""
        stored = self._stored_leaves(prepared)
        leaves = np.empty((len(self.trees), len(stored[0])), np.int64)
        for nodes, position, stored_nodes in zip(leaves, self._positions, stored, strict=True):
            nodes[:] = position[stored_nodes]
        return leaves

    def row_covers(self, raw_prediction: Floats, target: Array) -> Floats:
        """Return what each row adds to a tree's covers at these scores, as (rows, columns)."""
        return np.ones_like(raw_prediction)

    def row_hessians(self, raw_prediction: Floats, target: Array) -> Floats:
        """Return what each row weighs in the gain of a split, which is mostly its cover."""
        return self.row_covers(raw_prediction, target)

    def outputs(self, prepared: Any) -> Floats:
        """Return what each round adds to the raw scores, as (rounds, rows, columns)."""
        leaves = self.leaves(prepared)
        outputs = np.zeros((len(self.members), leaves.shape[1], len(self.intercept)))
        for tree, leaf in zip(self.trees, leaves, strict=True):
            tree.add_to(outputs[tree.round], leaf)
        return outputs

    @property
    def noun(self) -> str:
        return "tree" if len(self.trees) == len(self.members) else "round"

    def rebuild(self, choice: Choice) -> Any:
        weights = dict(zip(choice.members.tolist(), self.combiner.weights_of(choice), strict=True))
        trees = [
            tree._replace(value=weights[tree.round] * tree.value, source=self.sources_of(tree))
            for tree in self.trees
            if tree.round in weights
        ]
        return self.rebuild_from(trees, self.combiner.intercept_of(choice))

    def rebuild_from(self, trees: Sequence[Tree], intercept: Floats) -> Any:
        """Return an estimator of the same class whose raw scores are `intercept` plus the trees.

        Each split is a copy of the one that its `source` names, as `sources_of` numbers them.
        """
        rounds = in_rounds(trees, 1 if self.shares_trees else len(self.intercept))
        return self._write(rounds, np.asarray(intercept, np.float64))

    def compressed_from(self, trees: Sequence[Tree], intercept: Floats) -> Any:
        """Return what `rebuild_from` does, but refusing `fit`, which would not grow such trees."""
        model = self.rebuild_from(trees, intercept)
        if hasattr(model, "fit"):
            self._refuse_fit(model)
        return model

    def _refuse_fit(self, estimator: Any) -> None:
        vars(estimator).update(dict.fromkeys(self.only_fit_reads, NO_REFIT))

    def sources_of(self, tree: Tree) -> Ints:
        """Return the numbers of the tree's nodes among the stored nodes of all trees."""
        return np.asarray(self._starts[tree.number] + tree.source)


def in_rounds(trees: Sequence[Tree], n_columns: int) -> list[list[Tree]]:
    """Return rounds of one tree a column, as every library wants. Single leaves fill the gaps."""
    columns: list[list[Tree]] = [[] for _ in range(n_columns)]
    for tree in trees:
        columns[tree.column].append(tree.with_means())
    leaf = np.array([-1])
    blank = Tree(leaf, leaf, np.zeros(1), np.ones(1), source=np.zeros(1, np.int64))
    return [
        [column[at] if at < len(column) else blank for column in columns]
        for at in range(max(1, *map(len, columns)))
    ]


def booster_in(estimator: Any) -> Any:
    """Return the library's object that holds the trees, which may be the estimator, or None."""
    if hasattr(estimator, "is_fitted"):  # of a library whose estimators wrap no bare booster
        return estimator if estimator.is_fitted() else None
    is_bare = type(estimator).__name__ == "Booster"
    return estimator if is_bare else getattr(estimator, "_Booster", None)


def fitted_booster(estimator: Any) -> Any:
    if (booster := booster_in(estimator)) is None:
        raise not_fitted(type(estimator).__name__)
    return booster


def shifted(rounds: list[list[Tree]], shift: Floats) -> list[list[Tree]]:
    """Return the rounds with a constant for each column added to the first."""
    first = zip(rounds[0], shift, strict=True)
    return [[tree._replace(value=tree.value + by) for tree, by in first], *rounds[1:]]


def set_bits(words: Any) -> Ints:
    """Return the categories in a set that is stored as 32-bit words."""
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little"))


def bare_classes(link: Link, n_columns: int) -> Array | None:
    """Return the classes of a library's bare Booster, which knows them only by number."""
    return np.arange(max(n_columns, 2)) if link == "logistic" or n_columns > 1 else None


def refuse(estimator: Any, what: str, remedy: str) -> NoReturn:
    raise InputTypeError(
        f"This {type(estimator).__name__} has {what}, which thinwood cannot handle exactly. "
        f"{remedy}"
    )


def link_of(estimator: Any, objective: object, links: Mapping[str, Link]) -> Link:
    """Return the link of an objective, or refuse one that the library's table lacks."""
    name = objective if isinstance(objective, str) else type(objective).__name__
    if name not in links:
        refuse(estimator, f"the objective {name!r}", f"Train it with one of {', '.join(links)}.")
    return links[name]


def _within_reach(stored: Tree) -> Tree:
    is_split = stored.left >= 0
    if not forms_tree(stored.left[is_split], stored.right[is_split], len(is_split)):
        raise damaged("the nodes of a tree do not form one")
    tree = stored.top(is_split)
    value = np.where(tree.left < 0, tree.value.T, 0).T.astype(np.float64)
    return tree._replace(value=value, cover=tree.cover.astype(np.float64))
