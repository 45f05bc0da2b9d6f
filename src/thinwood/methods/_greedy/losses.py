"""The loss of an average of members with one more added."""

from functools import cached_property, partial

import numpy as np
from joblib import effective_n_jobs

from thinwood._metrics.base import Targets
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block, target_outputs
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.checks import check_pairs
from thinwood._utils.execution import in_parts
from thinwood.methods._greedy.scorers import IncrementalScorer, scorer_for

_CELLS_AT_ONCE = 2**20  # residuals multiplied in one call


class AverageLoss:
    """What is kept of a pool to score its averages: nothing by row, for a squared error."""

    def __init__(self, pool: Pool) -> None:
        pool._require_voters("averages members")
        self._pool, self.n_members = pool, pool.n_members
        self.scorer = None if pool._metric.is_squared_error else _scorer(pool)

    @cached_property
    def products(self) -> Floats:
        """Mean products of residuals over all rows. Other metrics need them only for a tie."""
        check_pairs(self.n_members, 4)
        sums = self._pool._sum(_residual_sums)
        return np.asarray(sums[:-1].reshape(self.n_members, -1) / sums[-1])

    def losses(self, sums: Floats, size: int, candidates: Ints) -> Floats:
        scorer = self.scorer
        assert scorer is not None
        n_threads = effective_n_jobs(self._pool._sample.n_jobs)
        losses = scorer.metric.loss(0, scorer.scores(sums, size, candidates, n_threads))
        return np.where(np.isnan(losses), np.inf, losses)


class Average:
    """The members picked so far."""

    def __init__(self, loss: AverageLoss) -> None:
        self._loss, self.size, self.counts = loss, 0, np.zeros(loss.n_members)
        self._sums = np.zeros(0 if loss.scorer is None else loss.scorer.held.shape[1:])

    def add(self, member: int) -> None:
        self.size += 1
        self.counts[member] += 1
        if self._loss.scorer is not None:
            self._sums += self._loss.scorer.held[member]

    def losses_with(self, candidates: Ints) -> Floats:
        if self._loss.scorer is None:
            return self.squares_with(candidates)
        return self._loss.losses(self._sums, self.size + 1, candidates)

    def squares_with(self, candidates: Ints) -> Floats:
        products = self._loss.products
        overlap = products @ self.counts
        totals = self.counts @ overlap + 2 * overlap + products.diagonal()
        return np.asarray(totals[candidates] / (self.size + 1) ** 2)


def _scorer(pool: Pool) -> IncrementalScorer:
    kind, sample, counted = scorer_for(pool._metric), pool._sample, pool._counted()
    targets = Targets.whole(sample.target[counted], sample.weight[counted])
    held, at = np.empty(0), 0
    for block in pool._blocks():
        part = kind.needed(block.outputs, block.target)
        if part.shape[1] == len(targets.target):
            held = np.asarray(part, order=kind.layout)
            continue
        if not at:  # filled in place, since joining the parts would hold everything twice
            held = np.empty((len(part), len(targets.target), part.shape[2]), order=kind.layout)
        copy = partial(_copy_rows, part, held[:, at:])
        in_parts(copy, part.shape[1], effective_n_jobs(sample.n_jobs), part.nbytes)
        at += part.shape[1]
    return kind(pool._metric, targets, held)


def _copy_rows(source: Floats, destination: Floats, start: int, stop: int) -> None:
    destination[:, start:stop] = source[:, start:stop]


def _residual_sums(block: Block) -> Floats:
    """The weighted products of members' residuals, flattened, and then the rows' weight."""
    n_members, _, width = block.outputs.shape
    flat, y_true = block.outputs.reshape(n_members, -1), target_outputs(block.target, width).ravel()
    roots = None if (block.weight == 1).all() else np.sqrt(block.weight).repeat(width)
    products = np.zeros((n_members, n_members))
    step = max(_CELLS_AT_ONCE // n_members, 2 * n_members)
    for at in range(0, len(y_true), step):
        residuals = flat[:, at : at + step] - y_true[at : at + step]
        if roots is not None:
            residuals *= roots[at : at + step]
        products += residuals @ residuals.T
    return np.append(products, block.weight.sum())
