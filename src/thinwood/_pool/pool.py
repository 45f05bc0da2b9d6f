"""All that a method may know about a pool."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from thinwood._metrics.base import Metric, Targets
from thinwood._metrics.registry import metrics_for
from thinwood._pool.additive import AdditiveCombiner
from thinwood._pool.combiner import Choice, Combiner
from thinwood._pool.sample import Block, Outputs, Sample, Statistic, target_outputs
from thinwood._utils.arrays import Array, Bools, Floats, read_only
from thinwood._utils.checks import check_pairs, encode
from thinwood._utils.errors import InputError
from thinwood._votes import bits
from thinwood._votes.votes import Votes

_MANY_MEMBERS = 2000


@dataclass(frozen=True)
class Objective:
    """What the members are to be chosen for."""

    metric: Metric | None = None
    combiner: Combiner | None = None
    costs: Floats | None = None  # (limits, members): the share of each limit that a member takes
    seed: int = 0
    imitates: bool = False  # whether to follow the original, and not the targets


class Pool:
    """A pool shows a method the members on the rows that it chooses from, computing on demand.

    thinwood makes these and hands them to `Method.choose`; the constructor is private.

    Attributes
    ----------
    n_members : int
    votes : Votes
        The members' hard votes.
    outputs : array of shape (rows, members, outputs)
        Each member's probability of each class, or its one value. Of a booster, what each round
        adds to the raw scores.
    target : array of shape (rows,)
        Positions in `classes`, or values. Where there are no labels, the original's own answers.
    classes : array or None
    sample_weight : array of shape (rows,)
    out_of_bag : array of shape (rows, members) or None
        If these rows trained the members, which of them each one never saw.
    imitates : bool
        Whether the members should follow the original, and not `target`.
    metric : str
        The name of the metric, which `loss` computes.
    costs : array of shape (limits, members) or None
        Under a budget, about the share of each limit that a member takes.
    seed : int
        For any random draw.
    residual_products : array of shape (members, members)
        Means over rows of the product of two members' residuals, out of bag where that applies.
        The squared error of an average of members is the mean of their entries. Where the whole
        ensemble is to be imitated, as when there are no labels, residuals are taken from its mean.
    """

    def __init__(
        self, sample: Sample, objective: Objective | None = None, rows: Bools | None = None
    ) -> None:
        self._sample, self._objective, self._rows = sample, objective or Objective(), rows
        self._shared: tuple[Callable[[], Floats], int] | None = None  # see `_on`
        self.n_members = sample.n_members
        combiner = self._objective.combiner
        self._imitated = combiner.weights if combiner and self.imitates else None

    @cached_property
    def votes(self) -> Votes:
        self._require_voters("counts votes for classes")
        if self._sample.outputs.classes is None:
            raise InputError(
                "This method counts votes for classes, and this is a regression. "
                "Use the method auto, squared_error, greedy or unp."
            )
        return self._sample.votes(self._rows)

    @cached_property
    def residual_products(self) -> Floats:
        self._require_voters("averages members")
        if self._shared is None:
            return read_only(residual_products(self._sample, self._mask()[None], self._imitated)[0])
        products, index = self._shared
        return read_only(products()[index])

    @cached_property
    def outputs(self) -> Floats:
        parts = [block.outputs for block in self._blocks()]
        return read_only(np.concatenate(parts, axis=1).transpose(1, 0, 2))

    @property
    def target(self) -> Array:
        return self._sample.target[self._counted()]

    @property
    def classes(self) -> Array | None:
        return self._sample.outputs.classes

    @property
    def sample_weight(self) -> Floats:
        return self._sample.weight[self._counted()]

    @property
    def out_of_bag(self) -> Bools | None:
        words, n_rows = self._sample.out_of_bag, self._sample.n_rows
        return None if words is None else bits.unpack(words, n_rows).T[self._counted()]

    @property
    def imitates(self) -> bool:
        return self._objective.imitates

    @property
    def metric(self) -> str:
        return self._metric.name

    @property
    def costs(self) -> Floats | None:
        return self._objective.costs

    @property
    def seed(self) -> int:
        return self._objective.seed

    def loss(self, members: Any, weights: Any = None) -> float:
        """Return the metric of some members on these rows, negated if higher is better.

        Parameters
        ----------
        members : array of int
            Distinct positions in the pool. They are combined as the ensemble combines them.
        weights : array of float, optional
            One for each of `members`.
        """
        combiner = self._objective.combiner or Combiner(np.ones(self.n_members))
        choices = combiner.fitted([Choice(members, weights)], self)
        scores = self._scores(lambda b: combiner.predict(choices, b.outputs, b.features))
        return float(self._metric.loss(0, scores[0]))

    @property
    def _metric(self) -> Metric:
        sample, metric = self._sample, self._objective.metric
        return metric or metrics_for(None, sample.outputs.classes, sample.target, False)[0]

    def _residuals(self) -> Floats | None:
        """Return the (members, cells) residuals if they are much smaller than their products."""
        cells = int(self._counted().sum()) * self._sample.outputs.n_outputs
        is_plain = self._sample.out_of_bag is None and not self._sample.is_remote
        if not is_plain or self.n_members < max(cells, _MANY_MEMBERS):
            return None
        self._require_voters("averages members")
        outputs, weight = self.outputs, self.sample_weight
        y_true = target_outputs(self.target, outputs.shape[2])
        if self._imitated is not None:
            y_true = np.average(outputs, axis=1, weights=self._imitated)
        scaled = (outputs - y_true[:, None]) * np.sqrt(weight / weight.sum())[:, None, None]
        return np.asarray(scaled.transpose(1, 0, 2).reshape(self.n_members, -1))

    def _require_voters(self, method_does: str) -> None:
        if isinstance(self._objective.combiner, AdditiveCombiner):
            raise InputError(
                f"This method {method_does}, but a booster's rounds are corrections to be added "
                "up, and none predicts alone. Use the method auto, squared_error or unp."
            )

    def _mask(self) -> Bools:
        return np.ones(self._sample.n_rows, bool) if self._rows is None else self._rows

    def _blocks(self) -> Iterator[Block]:
        """Yield the blocks of the pool's rows, for work that must hold them all."""
        itself = partial(_on_marked, lambda block: block)
        parts = self._sample.map(itself, "Collecting outputs", self._counted())
        return (part for part in parts if part is not None)

    def _sum(self, statistic: Callable[[Block], Statistic]) -> Statistic:
        """Sum a statistic over the pool's rows."""
        return self._sample.sum(partial(_on_marked, statistic), "Scoring", self._counted())

    def _counted(self) -> Bools:
        return self._mask() & (self._sample.weight > 0)

    def _scores(self, predict: Callable[[Block], Floats]) -> Floats:
        """Return the metric for some ensembles, on the rows that choose among them."""
        metric = self._metric
        tally = self._sum(lambda b: metric.tally(Targets.whole(b.target, b.weight), predict(b)))
        return metric.replicates(tally)[:, 0]

    def _code_of(self, label: object, name: str) -> int:
        classes = self._sample.outputs.class_labels
        return int(encode(np.array([label], object), classes, name)[0])

    def _with(self, outputs: Outputs, combiner: Combiner) -> "Pool":
        """Return a pool of another ensemble's members, on the same rows and for the same end."""
        rows = self._sample
        sample = Sample(outputs, rows.target, rows.sample_weight, None, rows.groups, rows.n_jobs)
        return Pool(sample, replace(self._objective, combiner=combiner, costs=None), self._rows)

    def _on(self, row_sets: Sequence[Bools]) -> list["Pool"]:
        """Return this pool on each set of rows. One pass over the rows serves them all."""
        masks = np.array([*row_sets, self._mask()])
        products = cache(partial(residual_products, self._sample, masks, self._imitated))
        pools = [Pool(self._sample, self._objective, rows) for rows in row_sets]
        for index, pool in enumerate([*pools, self]):
            pool._shared = products, index
        return pools


def _on_marked(statistic: Callable[[Block], Statistic], block: Block) -> Statistic | None:
    assert block.marks is not None
    return statistic(block.where(block.marks)) if block.marks.any() else None


def residual_products(sample: Sample, row_sets: Bools, imitated: Floats | None = None) -> Floats:
    """Return the mean products of members' residuals for each of (row sets, rows), in one pass.

    On training rows, a pair's entry uses only the rows that both members left out of bag. Given
    the members' weights as `imitated`, their weighted mean takes the place of the target.
    """
    check_pairs(sample.n_members, 3 * len(row_sets) + 2)
    products, weights = sample.sum(partial(_block_sums, imitated), "Comparing pairs", row_sets)
    means = np.empty_like(products)
    for mean, product, weight in zip(means, products, weights, strict=True):
        # A pair with no row in common, or a member with none at all, is taken to be average.
        pairs = ~np.eye(sample.n_members, dtype=bool)
        for entries in (pairs, ~pairs):
            total = weight[entries].sum()
            mean[entries] = product[entries].sum() / total if total else 0.0
        np.divide(product, weight, out=mean, where=weight > 0)
    return np.asarray(means)


def _block_sums(imitated: Floats | None, block: Block) -> Floats:
    n_members, membership = len(block.outputs), block.marks
    assert membership is not None
    sums = np.zeros((2, len(membership), n_members, n_members))
    # Rows that belong to the same sets are multiplied once, however many sets that is.
    left = membership.any(axis=0)
    while left.any():
        in_sets = membership[:, left.argmax()]
        alike = (membership == in_sets[:, None]).all(axis=0)
        products = _products(block.where(alike), imitated)
        for row_set in np.flatnonzero(in_sets):  # in place, where a mask would copy them all
            sums[:, row_set] += products
        left &= ~alike
    return sums


def _products(block: Block, imitated: Floats | None) -> Floats:
    """Sum weighted residual products and their weights, as (2, members, members)."""
    n_members, _, n_outputs = block.outputs.shape
    wanted = target_outputs(block.target, n_outputs) if imitated is None else block.mean(imitated)
    flat, y_true = block.outputs.reshape(n_members, -1), wanted.ravel()
    # With many classes or easy rows, most cells are ones that every member has exactly right.
    live = (flat != y_true).any(axis=0)
    if n_outputs == 2:
        live[::2] = False  # two classes mirror each other
    residuals, rows = flat.compress(live, axis=1) - y_true[live], np.flatnonzero(live) // n_outputs
    if block.out_of_bag is None:
        residuals *= np.sqrt(block.weight)[rows]
        products = residuals @ residuals.T
        return np.stack([products, np.full_like(products, block.weight.sum())])

    # Class and sample weights make some rows rarely out of bag; those count for more when they are.
    chance = np.maximum(block.out_of_bag.mean(axis=0), 1 / n_members)
    scale = block.out_of_bag * (np.sqrt(block.weight) / chance)
    residuals *= scale.take(rows, axis=1)
    products, weights = residuals @ residuals.T, scale @ scale.T
    np.fill_diagonal(products, np.square(residuals) @ chance[rows])
    np.fill_diagonal(weights, np.square(scale) @ chance)
    return np.stack([products, weights])
