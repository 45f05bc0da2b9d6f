"""What a model's records say about some rows. `overlap` turns this evidence into a verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse, stats

from thinwood._models.adapter import BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._models.model import Model
from thinwood._models.registry import parse
from thinwood._models.training import recorded_row_counts
from thinwood._pool.sample import target_outputs
from thinwood._utils.arrays import Array, Bits, Bools, Floats, Ints
from thinwood._utils.rows import is_dask, spread, take_rows
from thinwood._votes import bits

LEAVES_FOR_CONFIDENCE = 8  # with fewer, unseen rows often fill a tree as training rows would
FAR_MORE = 8  # so many times the training rows fill every leaf, whatever they are
# Before 1.8, fitting sent a few rows down the wrong side of splits on a feature with NaN.
MISCOUNTS_NAN = sklearn.__version__.startswith(("1.6.", "1.7."))
_MEMBERS_CHECKED, _BOOSTER_TREES_CHECKED = 16, 64
_ROWS_AT_ONCE, _LEAVES_AT_ONCE, _ROWS_PROBED = 65_536, 2**23, 2_000
_COVER_PRECISION = 1e-4  # covers may be sums in single precision
_MANY_LEAVES, _MANY_LARGE_NODES, _SMALL_LEAF = 100, 16, 5
_PURE_LEAVES = 0.9  # of those that the rows reach
_OVERFILLED = 0.02  # of the leaves
_CHANCE_MATCH = 0.01
_FEWEST_DISPUTED, _MOST_DISPUTED = 20, 300


class LeafCounts:
    """Each of the `trees` is a pair: the rows in its leaves in training, and as observed now."""

    def __init__(self, trees: Iterable[tuple[Array, Array]] = (), precision: float = 0) -> None:
        self.trees, self.precision = list(trees), precision
        self.stored = np.concatenate([[], *(stored for stored, _ in self.trees)])
        self.observed = np.concatenate([[], *(observed for _, observed in self.trees)])
        self.n_leaves = len(self.stored)
        self.has_splits = self.n_leaves >= 2 * len(self.trees)
        self.has_large_trees = self.n_leaves >= LEAVES_FOR_CONFIDENCE * len(self.trees)
        self.is_informative = self.has_large_trees and self.n_leaves >= 2 * _MANY_LEAVES

    def n_matched(self) -> int:
        """Count the leaves of those trees that are filled exactly as in training."""
        match = partial(np.allclose, rtol=self.precision, atol=self.precision)
        return sum(len(stored) for stored, observed in self.trees if match(stored, observed))

    def dispersion(self) -> float:
        """Return Pearson's statistic for two samples over the leaves, per degree of freedom.

        It is near 1 for independent samples, and falls with the rows that they have in common.
        """
        statistic = 0.0
        for stored, observed in self.trees:
            a, b = float(stored.sum()), float(observed.sum())
            statistic += a * b * ((stored / a - observed / b) ** 2 / (stored + observed)).sum()
        freedom = self.n_leaves - len(self.trees)
        return statistic / freedom if freedom else 1.0

    def vary_as_for_new_rows(self, in_bag: float) -> bool:
        """Return whether the dispersion is near 1, and far above that of so many training rows."""
        n_stored, n_observed = self.stored.sum(), self.observed.sum()
        of_training_rows = 1 - 2 * in_bag * n_observed / (n_stored + n_observed)
        return bool(of_training_rows + 0.25 < self.dispersion() < 1.1)

    def overlap_widely(self, n_training: int) -> bool:
        """Return whether the rows seem to include most of those that trained the trees."""
        n_rows, is_sure = self.trees[0][1].sum(), self.has_large_trees
        # A warm start can leave some trees trained on these rows and others not.
        alone = (LeafCounts([tree]) for tree in self.trees if len(tree[0]) >= _MANY_LEAVES)
        # Uneven draws upset the dispersion, but new rows would still miss some tiny leaves.
        tiny = self.observed[self.stored <= 2]
        return bool(
            (n_rows >= n_training and self._contain_training())
            or (is_sure and 2 * n_rows >= n_training and self.dispersion() < 0.5)
            or (len(tiny) >= 2 * _MANY_LEAVES and tiny.all() and n_rows <= 1.5 * n_training)
            or any(tree._contain_training() for tree in alone)
        )

    def cover_small_leaves(self) -> bool:
        """Return whether many small leaves are all filled. New rows would fall short in some."""
        is_covered = self.observed >= (1 - self.precision) * self.stored
        are_many = (self.stored <= _SMALL_LEAF).sum() >= _MANY_LEAVES
        return bool(are_many and is_covered.all() and self.observed.sum() <= 3 * self.stored.sum())

    def differ_both_ways(self) -> bool:
        """Return whether the rows can be neither a part of the training rows nor include them."""
        surplus = self.observed - self.stored
        return bool((surplus < 0).any() and (surplus > 0).mean() > _OVERFILLED)

    def scaled_up(self) -> "LeafCounts":
        """Raise the stored counts to the observed totals, as small weights look like few rows."""
        return LeafCounts((then * max(now.sum() / then.sum(), 1), now) for then, now in self.trees)

    def _contain_training(self) -> bool:
        n_stored, n_observed = self.stored.sum(), self.observed.sum()
        if (self.observed < self.stored).any() or n_observed > FAR_MORE * n_stored:
            return False
        expected = (n_observed - n_stored) / (n_observed + n_stored)
        slack = 0.35 if self.has_large_trees else 0.15
        return bool(self.dispersion() < expected + slack * (1 - expected))


class TargetProbe(NamedTuple):
    """What a forest's leaves know of the rows' targets, or None if they cannot tell."""

    is_memorised: bool | None = None
    is_pure: bool = False  # mixed leaves seldom rule out the target of a new row either
    share_known: float | None = None  # of the disputed rows, those that are training rows


@dataclass
class Evidence:
    """`Evidence` sets some rows beside a model's records. Each source fills in what it knows."""

    source: Literal["forest", "booster", "bagging", "other"]  # any bagging of trees is a forest
    n_rows: int
    n_training: float
    counts: LeafCounts = field(default_factory=LeafCounts)
    is_even: bool = True  # whether every row was as likely as any other to be in a tree's sample
    counts_rows: bool = True  # or else the counts are sums of weights or of Hessians
    is_stale: bool = False  # whether even the training rows would no longer match the counts
    may_miscount: bool = False  # whether scikit-learn may have counted rows with NaN wrongly
    has_recorded_size: bool = False  # whether a part of the model was fitted on just so many rows
    # What the members' bootstrap draws show when they are taken from these rows, in this order.
    draws_fill_leaves: bool = False
    draws_fill_large_nodes: bool = False
    draws_fit_best: bool = False
    probe: Callable[[], TargetProbe] = TargetProbe  # slow, so it runs only if a rule asks
    # Members that are ensembles with their own records, each with the rows that it is given.
    ensembles: Sequence[tuple[Model, Any]] = ()


def gather_evidence(model: Model, X: Any, target: Array, is_labelled: bool) -> Evidence:
    """Compare the rows with whatever the model has kept of its training rows."""
    adapter = model.adapter
    if isinstance(adapter, Booster):
        return _of_booster(model, adapter, X, target)
    if not isinstance(adapter, BaggedAdapter):
        return _of_members(model, X, len(target))
    if adapter.has_trees:
        return _of_forest(model, adapter, X, target, is_labelled)
    return _of_bagging(model, adapter, X, target)


def out_of_bag(adapter: BaggedAdapter, codes: Ints) -> Bits:
    """Return, for each member, the training rows of whose code it drew none."""
    samples = (codes[adapter.in_bag(member)] for member in range(len(adapter.members)))
    draws = (np.bincount(drawn, minlength=len(codes))[codes] for drawn in samples)
    return np.stack([bits.pack(counts == 0) for counts in draws])


def _of_forest(
    model: Model, forest: BaggedAdapter, X: Any, target: Array, is_labelled: bool
) -> Evidence:
    checked, n_rows = spread(len(forest.members), _MEMBERS_CHECKED), len(target)
    trees = [forest.node_counts(member) for member in checked]
    n_training = forest.n_training_rows
    # A balanced forest knows only the last row that it drew.
    can_draw = n_training is not None and (
        n_rows == n_training or (not forest.records_n_rows and n_rows > n_training)
    )
    draws = np.array([forest.counted_draws(member, n_rows) for member in checked if can_draw])
    count = partial(_rows_by_node, checked)
    sums = model.sum_over_rows(X, draws.reshape(-1, n_rows), count, _ROWS_AT_ONCE)
    ends = np.cumsum([len(left) for left, _, _ in trees])[:-1]
    observed, drawn = (np.split(by_node, ends) for by_node in sums)
    by_tree = zip(trees, observed, strict=True)
    counts = LeafCounts((stored[left < 0], now[left < 0]) for (left, _, stored), now in by_tree)
    evidence = Evidence("forest", n_rows, n_training or n_rows, counts, forest.draws_evenly)
    evidence.probe = partial(_probe_targets, model, X, target, is_labelled, counts)
    evidence.draws_fill_leaves = can_draw and all(map(forest.explains_leaves, checked, drawn))
    if can_draw and MISCOUNTS_NAN and not evidence.draws_fill_leaves:
        n_missing = model.sum_over_rows(X, np.zeros((0, n_rows)), _count_nan, _ROWS_AT_ONCE)
        evidence.may_miscount = bool(n_missing)
        evidence.draws_fill_large_nodes = bool(n_missing) and _fill_large(trees, drawn, n_rows)
    return evidence


def _rows_by_node(members: Ints, forest: BaggedAdapter, prepared: Any, draws: Array) -> Ints:
    """Count, for the members' nodes, the rows that end in each and the drawn ones among them."""
    counts = []
    for at, member in enumerate(members):
        leaves, drawn = forest.leaves(member, prepared), draws[at] if len(draws) else None
        n_nodes = len(forest.node_counts(member)[0])
        counts.append([np.bincount(leaves, weight, n_nodes) for weight in (None, drawn)])
    return np.concatenate(counts, axis=1).astype(np.int64)


def _count_nan(forest: BaggedAdapter, prepared: Any, marks: Array) -> int:
    return 0 if sparse.issparse(prepared) else int(pd.isna(prepared).sum())


def _fill_large(trees: Sequence[tuple[Ints, Ints, Ints]], drawn: list[Ints], n_rows: int) -> bool:
    """Return whether each tree's sample fills its large nodes far more closely than chance would.

    A few rows astray at each split upset the leaves, but hardly these. Rows out of order do.
    """
    error, chance, n_nodes = 0.0, 0.0, 0
    for (left, right, stored), by_leaf in zip(trees, drawn, strict=True):
        observed, levels, nodes = by_leaf.copy(), [], np.zeros(1, np.int64)
        while len(splits := nodes[left[nodes] >= 0]):
            levels.append(splits)
            nodes = np.concatenate([left[splits], right[splits]])
        for splits in reversed(levels):
            observed[splits] = observed[left[splits]] + observed[right[splits]]
        large = (16 * stored >= stored[0]) & (2 * stored <= stored[0])
        error += ((observed - stored)[large] ** 2).sum()
        # A sample of all the rows is the same in any order, so there the rival is other rows.
        chance += stored[large].sum() * (1 - stored[0] / n_rows or 1)
        n_nodes += large.sum()
    return bool(n_nodes >= _MANY_LARGE_NODES and error < 0.05 * chance)


def _probe_targets(
    model: Model, X: Any, target: Array, is_labelled: bool, counts: LeafCounts
) -> TargetProbe:
    forest = cast(BaggedAdapter, model.adapter)
    rows, n_training = spread(len(target), _ROWS_PROBED), forest.n_training_rows or len(target)
    prepared, target = model.prepare(take_rows(X, rows)), target[rows]
    if not is_labelled and forest.task.classes is None:  # most trees give a training row its target
        target = np.median(forest.outputs(prepared)[..., 0], axis=0)
    members = range(len(forest.members))
    certainties = np.array([forest.certainty(member, prepared, target) for member in members])
    in_bag = float(np.mean([stored.sum() for stored, _ in counts.trees]) / n_training)
    is_pure = bool(np.isin(certainties, (0, 1)).mean() >= _PURE_LEAVES)
    is_memorised = share_known = None
    # A model's own answer has many votes on any row, so it cannot show a memorised class.
    if is_labelled or forest.task.classes is None or in_bag >= 1:
        is_memorised = _is_memorised(certainties, in_bag, counts.dispersion())
    if is_memorised and not is_pure and counts.vary_as_for_new_rows(in_bag):
        is_memorised = None  # shallow trees may rule out no new row's target, by luck
    if not is_memorised and in_bag < 1 and forest.n_training_rows:
        masks = out_of_bag(forest, np.arange(n_training))
        share_known = _share_known(certainties == 0, masks, n_training, 1 - in_bag)
    return TargetProbe(is_memorised, is_pure, share_known)


def _is_memorised(certainties: Floats, in_bag: float, dispersion: float) -> bool | None:
    """Return whether the rows are a part of the training rows, or return None if it is unclear.

    A tree never rules out the target of a row it saw. So on training rows, however contested, the
    support for the target stops short at the share of trees that have the row `in_bag`.
    """
    support = (certainties > 0).mean(axis=0)
    floor = in_bag - 4 * np.sqrt(max(in_bag * (1 - in_bag), 0) / len(certainties))
    n_contested = (support < 0.9).sum()
    if (support < floor).sum() > n_contested // 1000:
        return False
    if in_bag < 1:
        return True if floor > 0.15 and n_contested * floor >= 20 else None
    # Without bootstrapping nothing is contested; but the trees must be deep enough to object.
    can_object = (certainties == 1).mean() > 0.25
    return True if can_object and len(support) >= 50 and dispersion < 0.7 else None


def _share_known(rules_out: Bools, masks: Bits, n_training: int, left_out: float) -> float | None:
    """Return the share of training rows among those whose target many trees rule out.

    Only trees that left a training row out can rule out its target. For a new row, it is unlikely
    that any one training row was left out by all of those trees. `rules_out` is (trees, rows).
    """
    needed = np.log(_CHANCE_MATCH / n_training) / np.log(left_out)
    disputed = np.flatnonzero(rules_out.sum(axis=0) >= needed)[:_MOST_DISPUTED]
    if len(disputed) < _FEWEST_DISPUTED or left_out * len(rules_out) < 2 * needed:
        return None
    in_common = (np.bitwise_and.reduce(masks[rules_out[:, row]]) for row in disputed)
    return float(np.mean([rows.any() for rows in in_common]))


def _of_booster(model: Model, booster: Booster, X: Any, target: Array) -> Evidence:
    informative = booster.informative_trees()
    checked = [informative[at] for at in spread(len(informative), _BOOSTER_TREES_CHECKED)]
    rows_at_once = max(_LEAVES_AT_ONCE // len(booster.trees), 1)
    sums = model.sum_over_rows(X, target, partial(_covers, checked), rows_at_once)
    trees = [booster.trees[index] for index in checked]
    ends = np.cumsum([len(tree.left) for tree in trees], dtype=int)
    # Rounds often repeat a split, and the repeats are no further evidence.
    distinct = {}
    for tree, (cover, squares) in zip(trees, np.split(sums, ends, axis=1), strict=False):
        is_leaf = (tree.left < 0) & (tree.cover > 0)
        # Where rows count unequally, a leaf's cover varies as that of fewer, equal rows would.
        typical = squares.sum() / cover.sum() if squares.any() else 1.0
        unit = np.divide(squares, cover, out=np.full(len(cover), typical), where=squares > 0)
        then, now = (tree.cover / unit)[is_leaf], (cover / unit)[is_leaf]
        if len(then) > 1 and now.any():
            distinct[np.sort(then).tobytes()] = then, now
    counts = LeafCounts(distinct.values(), _COVER_PRECISION)
    # A round may have been grown on a sample of the rows, or with weights.
    totals = {stored.sum() for stored, _ in counts.trees}
    evidence = Evidence("booster", len(target), max(totals, default=0), counts)
    evidence.counts_rows, evidence.is_stale = booster.counts_rows, booster.has_stale_covers
    evidence.is_even = booster.counts_rows and len(totals) == 1
    return evidence


def _covers(checked: list[int], booster: Booster, prepared: Any, target: Array) -> Floats:
    """Replay the rounds, and sum what the rows add to each node's cover, and its square."""
    sums = {index: np.zeros((2, len(booster.trees[index].left))) for index in checked}
    leaves, raw_prediction = booster.leaves(prepared), np.tile(booster.intercept, (len(target), 1))
    for indexes in booster.members:
        if of_round := [index for index in indexes if index in sums]:
            covers = booster.row_covers(raw_prediction, target)
            for index in of_round:
                cover = covers[:, booster.trees[index].column]
                for total, term in zip(sums[index], (cover, cover**2), strict=True):
                    total += np.bincount(leaves[index], term, len(total))
        for index in () if booster.combiner.averaged else indexes:
            booster.trees[index].add_to(raw_prediction, leaves[index])
    return np.concatenate([np.zeros((2, 0)), *sums.values()], axis=1)


def _of_bagging(model: Model, bagging: BaggedAdapter, X: Any, target: Array) -> Evidence:
    """Test whether each member does a little better on the rows of its sample than on others."""
    n_training = bagging.n_training_rows or len(target)
    evidence = Evidence("bagging", len(target), n_training)
    rows, members = spread(min(len(target), n_training), _ROWS_PROBED), range(len(bagging.members))
    outputs = bagging.outputs(model.prepare(take_rows(X, rows)))
    closeness = -np.abs(outputs - target_outputs(target[rows], bagging.task.n_outputs)).sum(axis=-1)
    draws = np.array([np.bincount(bagging.in_bag(m), minlength=n_training)[rows] for m in members])
    advantage = ((closeness - closeness.mean(axis=0)) * (draws - draws.mean(axis=0))).sum(axis=1)
    if len(members) > 2:
        noise = advantage.std(ddof=1) / np.sqrt(len(members) - 1)
        evidence.draws_fit_best = advantage.mean() > stats.t.isf(1e-4, len(members) - 2) * noise
    return evidence


def _of_members(model: Model, X: Any, n_rows: int) -> Evidence:
    """Ask the members of an ensemble that keeps no samples: trees, ensembles, or any others."""
    adapter, trees, ensembles = model.adapter, [], []
    # Asking the members takes all rows at once, so of partitions only the count is known.
    n_asked = 0 if is_dask(X) else len(adapter.names or ()) or _MEMBERS_CHECKED
    prepared = model.prepare(X) if n_asked else None
    for member in spread(len(adapter.members), n_asked):
        inner = parse(adapter.members[member])
        if by_leaf := inner.leaf_counts(prepared):
            trees.append(by_leaf)
        elif inner.is_ensemble:
            ensembles.append((inner, prepared))
    counts, n_training = LeafCounts(trees), trees[0][0].sum() if trees else 0
    is_refuted = bool(trees) and not counts.n_matched() and not adapter.resamples_rows
    evidence = Evidence("other", n_rows, n_training, counts, ensembles=ensembles)
    evidence.has_recorded_size = not is_refuted and n_rows in recorded_row_counts(adapter.estimator)
    return evidence
