"""An ensemble as plain arrays, with the rules by which its library reads a row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from thinwood._trees.heads import Head, Link
from thinwood._trees.tree import Tree, damaged, forms_tree
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError, listing

NEARLY_ZERO = float(np.float32(1e-35))  # where zero is missing, so is anything this close to it


@dataclass(frozen=True)
class InputRules:
    """The rules by which a library reads a row, so that serving need not ask which it is.

    The defaults are scikit-learn's.
    """

    library: str = "scikit-learn"  # for messages
    dtype: type[np.floating[Any]] = np.float32  # in which a value is compared with a threshold
    sum_precision: type[np.floating[Any]] = np.float64  # in which the trees are added up
    through_float32: str = ""  # the kinds of array that it casts so, whatever it compares in
    takes_missing: bool = True
    takes_sparse_missing: bool = False  # NaN that is stored in a sparse matrix
    takes_infinity: bool = False
    unread: frozenset[int] = frozenset()  # columns that no member is given, which may hold anything
    marker: float = np.nan  # a number that also means missing
    absent_is_missing: bool = False  # in a sparse matrix; or else it is zero
    space_in_names: str | None = None  # what it writes for one, if it turns names into text
    # By column, the categories whose positions the splits list.
    labels: Mapping[int, Any] = field(default_factory=dict)
    takes_labels: bool = True  # or else only positions, and pandas categories for their codes
    unknown_category: Literal["missing", "refused"] = "missing"
    takes_missing_category: bool = True
    # By column, the fewest categories that it can have had, where the model lists none. Only the
    # codes of pandas categories can then be read.
    unlisted: Mapping[int, int] = field(default_factory=dict)
    rounding: Literal["none", "down", "to zero"] = "none"  # of a category

    @property
    def absent(self) -> float:
        return np.nan if self.absent_is_missing else 0.0

    def spelled(self, columns: Iterable[Any]) -> list[Any]:
        """Return column names as the library would record them."""
        if self.space_in_names is None:
            return list(columns)
        return [str(column).replace(" ", self.space_in_names) for column in columns]


def unlisted_error(names: Iterable[Any], why: str = "") -> InputError:
    return InputError(
        f"The model does not record the categories of {listing(names)}{why}. Give all of them, in "
        "their order in training: with --categories COLUMN=A,B,C on the command line, or in "
        "Python as the pandas categories of that column of X."
    )


def check_unlisted(column: pd.Series, fewest: int) -> None:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        raise unlisted_error([column.name])
    if (n_given := len(column.cat.categories)) < fewest:
        raise unlisted_error([column.name], f", and had more than the {n_given} given")


class Nodes(NamedTuple):
    """The nodes of all the trees lie end to end, and a right child follows its sibling."""

    start: Ints  # (trees + 1,)
    depth: Ints  # (trees,)
    column: Ints  # (trees,)
    left: Ints  # -1 at a leaf
    feature: Ints
    threshold: Floats
    missing_left: Bools
    zero_is_missing: Bools
    value: Floats  # (nodes, outputs); zero at a split
    cover: Floats  # the training rows that reached it, or their weight, as the library has it
    share: Array  # of the rows that reach it, or a guess, which bears only on speed
    goes_left: dict[int, Floats]  # by node, the categories that do
    source_feature: Ints  # in the library's own trees, whatever is folded into the splits later

    def levels(self) -> Iterator[Ints]:
        """Yield the splits of all the trees at each depth, from the roots down."""
        level = self.start[:-1]
        while len(level := level[self.left[level] >= 0]):
            yield level
            level = np.append(self.left[level], self.left[level] + 1)


@dataclass(frozen=True)
class TreeEnsemble:
    """The output is `inverse_link((intercept + the leaves' values) / divisor)`, then any `head`."""

    nodes: Nodes
    rules: InputRules
    intercept: Floats  # (columns,)
    link: Link = "identity"
    divisor: float = 1
    median_weights: Floats | None = None  # for a median, where each tree has a column
    second_wins_ties: bool = False
    head: Head | None = None
    threshold: float | None = None  # of the last output, from which the second class wins
    decision_scale: float = 1  # from what goes into the link to the model's `decision_function`
    # Trees whose raw predictions are further features, which follow the columns of a row.
    statistics: "TreeEnsemble | None" = None
    first_statistic: int = 0

    @property
    def n_trees(self) -> int:
        return len(self.nodes.depth)

    @property
    def casts_equal_votes(self) -> bool:
        """Whether each tree shares out one vote, as the trees of an unweighted forest do."""
        leaves = self.nodes.value[self.nodes.left < 0]
        shares = leaves.min() >= 0 and np.allclose(leaves.sum(axis=1), 1, rtol=0, atol=1e-9)
        return bool(self.link == "identity" and shares)

    @property
    def n_outputs(self) -> int:
        """The number of the link's outputs: a probability for each class, or one value."""
        return {"logistic": 2, "median": 1}.get(self.link, len(self.intercept))


def joined(
    trees: Sequence[Tree], n_features: int, n_columns: int, covers_count_rows: bool = True
) -> Nodes:
    """Return the trees end to end. The kernels check no index, so a damaged tree is refused."""
    if not trees:
        raise damaged("it has no trees")
    start = np.cumsum([0, *(len(tree.left) for tree in trees)])
    trees = [tree._replace(value=tree.value.reshape(len(tree.value), -1)) for tree in trees]
    n_nodes, n_outputs = int(start[-1]), trees[0].value.shape[1]
    nodes = Nodes(
        start,
        np.zeros(len(trees), np.int64),
        np.array([tree.column for tree in trees], np.int64),
        np.full(n_nodes, -1),
        np.zeros(n_nodes, np.int64),
        np.zeros(n_nodes),
        np.zeros(n_nodes, bool),
        np.zeros(n_nodes, bool),
        np.zeros((n_nodes, n_outputs)),
        np.zeros(n_nodes),
        np.full(n_nodes, np.nan, np.float32),
        {},
        np.zeros(n_nodes, np.int32),
    )
    for index, tree in enumerate(trees):
        has_its_columns = 0 <= tree.column <= n_columns - n_outputs
        if tree.value.shape != (len(tree.left), n_outputs) or not has_its_columns:
            raise damaged(f"tree {index} has values of the wrong shape")
        _place(nodes, index, tree, covers_count_rows)
    if nodes.feature.min() < 0 or nodes.feature.max() >= n_features:
        raise damaged(f"a tree splits on a feature that is not among its {n_features}")
    if not np.isfinite(nodes.value).all():
        raise damaged("a leaf is not a number")
    depths = np.zeros(n_nodes, np.int32)
    for depth, splits in enumerate(nodes.levels(), 1):
        depths[nodes.left[splits]] = depths[nodes.left[splits] + 1] = depth
    nodes.depth[:] = np.maximum.reduceat(depths, start[:-1])
    is_guessed = np.isnan(nodes.share)
    nodes.share[is_guessed] = 0.5 ** depths[is_guessed]
    return nodes


def _place(nodes: Nodes, index: int, tree: Tree, covers_count_rows: bool) -> None:
    """Store a tree. Split s gets the children 2s + 1 and 2s + 2, which keeps a path together."""
    splits, at = tree.splits, np.flatnonzero(tree.left >= 0)
    children = np.column_stack([tree.left[at], tree.right[at]]).astype(np.int64)
    assert splits is not None
    # The kernels also need every node in reach, and after its parent.
    is_in_order = len(tree.left) == children.size + 1 and (children > at[:, None]).all()
    if not (is_in_order and forms_tree(children[:, 0], children[:, 1], len(tree.left))):
        raise damaged(f"the nodes of tree {index} do not form a tree")
    listed_right = [node for node, listed in splits.categories.items() if not listed.go_left]
    # scikit-learn can learn a threshold of NaN, which sends every number right.
    all_right = np.isnan(splits.threshold[at]) & ~np.isin(at, list(splits.categories))
    swapped = np.isin(at, listed_right) | all_right
    children[swapped] = children[swapped, ::-1]

    place = np.full(len(tree.left), nodes.start[index])
    place[children.ravel()] += np.arange(1, len(tree.left))
    placed = place[at]
    nodes.left[placed] = place[children[:, 0]]
    nodes.feature[placed] = nodes.source_feature[placed] = splits.feature[at]
    nodes.threshold[placed] = np.where(all_right, np.inf, splits.threshold[at])
    nodes.missing_left[placed] = splits.missing_left[at].astype(bool) ^ swapped
    if splits.zero_is_missing is not None:
        nodes.zero_is_missing[placed] = splits.zero_is_missing[at]
    nodes.value[place[tree.left < 0]] = tree.value[tree.left < 0]
    nodes.cover[place] = tree.cover
    for node, listed in splits.categories.items():
        nodes.goes_left[int(place[node])] = np.asarray(listed.values, np.float64)
        nodes.threshold[place[node]] = 0

    with np.errstate(all="ignore"):  # an edited tree's counts need not add up
        share = tree.cover / tree.cover[0]
        is_usable = covers_count_rows and share.min() > 0
        if is_usable and np.allclose(share[children].sum(axis=1), share[at]):
            nodes.share[place] = share
