"""What the counts in a tree's leaves say about a set of rows.

`trained` and `given` hold, for each tree, the number of rows in each leaf: in training, and now.
"""

from typing import Any

import numpy as np

from thinwood._utils.arrays import Array, Bits, Bools, Floats, Ints

LEAVES_FOR_CONFIDENCE = 8  # with fewer, unseen rows often fill a tree as training rows would
FAR_MORE = 8  # so many times the training rows fill every leaf, whatever they are
_LEAVES_TO_SPEAK_ALONE = 100
_TINY_LEAVES_TO_SPEAK = 200
_LARGE_NODES_TO_SPEAK = 16
_CHANCE_MATCH = 0.01
_FEWEST_DISPUTED, _MOST_DISPUTED = 20, 300


def leaf_counts(tree: Any, leaf_of_row: Ints) -> tuple[Ints, Ints]:
    return at_leaves(tree, np.bincount(leaf_of_row, minlength=tree.node_count))


def at_leaves(tree: Any, rows_by_node: Ints) -> tuple[Ints, Ints]:
    is_leaf = tree.children_left < 0
    return tree.n_node_samples[is_leaf], rows_by_node[is_leaf]


def dispersion(trained: list[Ints], given: list[Ints]) -> float:
    """Pearson's statistic for two samples over the leaves, per degree of freedom.

    It is near 1 for independent samples, and falls with the rows that they have in common.
    """
    statistic = 0.0
    for theirs, ours in zip(trained, given, strict=True):
        a, b = float(theirs.sum()), float(ours.sum())
        statistic += a * b * ((theirs / a - ours / b) ** 2 / (theirs + ours)).sum()
    freedom = sum(len(counts) - 1 for counts in trained)
    return statistic / freedom if freedom else 1.0


def overlap_widely(trained: list[Ints], given: list[Ints], n_training: int) -> bool:
    """Whether the rows given seem to include most of those that trained the trees."""
    n_rows, sure = given[0].sum(), np.mean([len(t) for t in trained]) >= LEAVES_FOR_CONFIDENCE
    # A warm start can leave some trees trained on these rows and others not.
    alone = (
        len(theirs) >= _LEAVES_TO_SPEAK_ALONE and _contain([theirs], [ours], sure=True)
        for theirs, ours in zip(trained, given, strict=True)
    )
    # Uneven draws upset the dispersion, but new rows would still miss some of the smallest leaves.
    tiny = np.concatenate(given)[np.concatenate(trained) <= 2]
    return bool(
        (n_rows >= n_training and _contain(trained, given, bool(sure)))
        or (sure and 2 * n_rows >= n_training and dispersion(trained, given) < 0.5)
        or (len(tiny) >= _TINY_LEAVES_TO_SPEAK and tiny.all() and n_rows <= 1.5 * n_training)
        or any(alone)
    )


def fill_large_nodes(trees: list[Any], drawn_by_node: list[Ints], n_rows: int) -> bool:
    """Whether each tree's sample fills its large nodes far more closely than chance would.

    A few rows astray at each split upset the leaves, but hardly these. Rows out of order do.
    """
    error, chance, n_nodes = 0.0, 0.0, 0
    for tree, drawn in zip(trees, drawn_by_node, strict=True):
        left, right, trained = tree.children_left, tree.children_right, tree.n_node_samples
        given, depths = drawn.copy(), tree.compute_node_depths()
        for depth in range(depths.max() - 1, 0, -1):
            splits = np.flatnonzero((depths == depth) & (left >= 0))
            given[splits] = given[left[splits]] + given[right[splits]]
        large = (16 * trained >= trained[0]) & (2 * trained <= trained[0])
        error += ((given - trained)[large] ** 2).sum()
        # A sample of all the rows is the same in any order, so there the rival is other rows.
        chance += trained[large].sum() * (1 - trained[0] / n_rows or 1)
        n_nodes += large.sum()
    return bool(n_nodes >= _LARGE_NODES_TO_SPEAK and error < 0.05 * chance)


def certainty(tree: Any, leaf_of_row: Ints, target: Array) -> Floats:
    """For each row, 1 if its leaf is sure of its target, 0 if it rules it out, else between."""
    if target.dtype.kind != "f":
        return np.asarray(tree.value[leaf_of_row, 0, target])
    value = tree.value[leaf_of_row, 0, 0]
    mixed = tree.impurity[leaf_of_row] > 1e-12 * value**2 + 1e-15
    return np.where(mixed, 0.5, np.isclose(value, target, rtol=1e-6, atol=0))


def memorised(certainties: Floats, share: float, spread: float) -> bool | None:
    """Whether rows are a part of the training rows, or None if the trees cannot tell.

    A tree never rules out the target of a row it saw. So on training rows, however contested, the
    support for the target stops short at the `share` of trees that saw the row.
    """
    support = (certainties > 0).mean(axis=0)
    floor = share - 4 * np.sqrt(max(share * (1 - share), 0) / len(certainties))
    contested = (support < 0.9).sum()
    if (support < floor).sum() > contested // 1000:
        return False
    if share < 1:
        return True if floor > 0.15 and contested * floor >= 20 else None
    # Without bootstrapping nothing is contested; but the trees must be deep enough to object.
    objecting = (certainties == 1).mean() > 0.25
    return True if objecting and len(support) >= 50 and spread < 0.7 else None


def share_in_training(
    rules_out: Bools, out_of_bag: Bits, n_training: int, left_out: float
) -> float | None:
    """Of the rows whose target many trees rule out, the share that are training rows, if it tells.

    Only trees that left a training row out can rule out its target. For a new row, it is unlikely
    that any one training row was left out by all of those trees. `rules_out` is (trees, rows).
    """
    needed = np.log(_CHANCE_MATCH / n_training) / np.log(left_out)
    disputed = np.flatnonzero(rules_out.sum(axis=0) >= needed)[:_MOST_DISPUTED]
    if len(disputed) < _FEWEST_DISPUTED or left_out * len(rules_out) < 2 * needed:
        return None
    in_common = (np.bitwise_and.reduce(out_of_bag[rules_out[:, row]]) for row in disputed)
    return float(np.mean([rows.any() for rows in in_common]))


def _contain(trained: list[Ints], given: list[Ints], sure: bool) -> bool:
    if not all((ours >= theirs).all() for ours, theirs in zip(given, trained, strict=True)):
        return False
    n_trained, n_given = np.concatenate(trained).sum(), np.concatenate(given).sum()
    if n_given > FAR_MORE * n_trained:
        return False
    expected = (n_given - n_trained) / (n_given + n_trained)
    return bool(dispersion(trained, given) < expected + (0.35 if sure else 0.15) * (1 - expected))
