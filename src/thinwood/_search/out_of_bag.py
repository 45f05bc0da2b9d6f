"""Scores from training rows, on which only the members that left a row out may vote.

About 37% of an ensemble's members vote on a row, so a plain out-of-bag score is that of a much
smaller ensemble. The estimate for k chosen members is therefore made of two parts:

- the score of k arbitrary members, polling on each row the first k that left it out;
- what choosing gained: the chosen members' out-of-bag score less that of k arbitrary ones
  under the same handicap.

Beyond the voters that a row has, the score is extended as a straight line in 1 / voters. Both
steps work on the logarithm of the distance from a perfect score: with few voters log-loss is
inflated many times over, and adding or subtracting differences of it would give nonsense.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from thinwood._metrics.base import Metric
from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._pool.sample import Block, Sample
from thinwood._search.scoring import standard_error
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel
from thinwood._votes import bits

_LARGEST_SHARE_WITHOUT_VOTERS = 0.2
_OFFSET_SHARE = 0.02  # of one member's distance from perfection; keeps the logarithm off zero


class OutOfBag:
    def __init__(self, sample: Sample, combiner: Combiner) -> None:
        assert sample.out_of_bag is not None
        self._sample, self._combiner = sample, combiner
        self._voters = bits.count_by_row(sample.out_of_bag, sample.n_rows)
        self.rows: Bools = self._voters > 0

    def covers_every_class(self) -> bool:
        """Heavy class weights put a rare class in nearly every sample, leaving nothing to score."""
        target, weight = self._sample.target, self._sample.weight
        if self._sample.outputs.classes is None:
            target = np.zeros(len(target), int)
        without = np.bincount(target, weight * ~self.rows)
        return bool((without <= _LARGEST_SHARE_WITHOUT_VOTERS * np.bincount(target, weight)).all())

    def predictor(
        self, kept: list[Choice], arbitrary: list[Choice], orders: Ints, sizes: Ints
    ) -> Callable[[Block], Floats]:
        """Handicapped votes of `kept` and `arbitrary`, then each order's first voters."""
        table = self._combiner.weight_table([*kept, *arbitrary, self._combiner.whole()])
        return partial(_predict, table, orders, self._stops(sizes))

    def correct(
        self, scores: Floats, metric: Metric, sizes: Ints, n_orders: int, temper: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The scores of the whole, the kept and the arbitrary, from those of `predictor`."""
        stops, n_sizes = self._stops(sizes), len(sizes)
        kept, handicapped, walked = np.split(scores, [n_sizes, n_sizes * (1 + n_orders)])
        handicapped = handicapped.reshape(n_orders, n_sizes, -1).mean(axis=0)
        walked = walked.reshape(n_orders, len(stops), -1).mean(axis=0)
        perfect = metric.perfect
        if not np.isfinite(perfect):  # any point well beyond the best score serves
            perfect = walked[-1, 0] + 10 * (walked[-1, 0] - walked[0, 0])
        offset = _OFFSET_SHARE * np.abs(walked[0, 0] - perfect) + 1e-12
        kept, handicapped, walked = (
            np.log(np.abs(part - perfect) + offset) for part in (kept, handicapped, walked)
        )

        weight, voters = self._sample.weight[self.rows], self._voters[self.rows]
        polled = np.array([np.average(1 / np.minimum(voters, k), weights=weight) for k in stops])
        anchor = int(np.searchsorted(stops, self._anchor()))
        slope = np.zeros_like(walked[0])
        if polled[anchor] > polled[-1] and walked[anchor, 0] > walked[-1, 0]:
            slope = (walked[anchor] - walked[-1]) / (polled[anchor] - polled[-1])
        extended = walked + (1 / stops - polled)[:, None] * slope
        arbitrary = extended[np.searchsorted(stops, np.minimum(sizes, stops[-1]))]

        # The effect of choosing is measured with few voters, so it is believed only as far as it
        # stands out from its own noise. Its replicates keep their full spread. A bound needs the
        # unbiased figure, and so does without this.
        effect = kept - handicapped
        noise, signal = standard_error(effect) ** 2, effect[:, 0] ** 2
        doubt = np.divide(noise, noise + signal, out=np.ones_like(noise), where=noise + signal > 0)
        kept = arbitrary + effect - (temper * doubt * effect[:, 0])[:, None]

        sign = -1 if metric.higher_is_better else 1
        whole, kept, arbitrary = (
            perfect + sign * np.maximum(np.exp(part) - offset, 0)
            for part in (extended[-1], kept, arbitrary)
        )
        return whole, kept, arbitrary

    def _anchor(self) -> int:
        """The voter count from which the line is drawn: far enough from the end to be steady."""
        return max(round(self._voters.mean() / 4), 1)

    def _stops(self, sizes: Sequence[int] | Ints) -> Ints:
        n_members = self._sample.n_members
        return np.unique([1, *np.minimum(sizes, n_members), self._anchor(), n_members])


def _predict(table: Floats, orders: Ints, stops: Ints, block: Block) -> Floats:
    # Where the members are unanimous, so is every ensemble.
    contested = (block.outputs != block.outputs[0]).any(axis=0).any(axis=1)
    if contested.mean() > 0.5:
        return _poll(table, orders, stops, block)
    votes = _poll(table, orders, stops, block.where(contested))
    predictions = np.repeat(block.outputs[:1], len(votes), axis=0)
    predictions[:, contested] = votes
    return predictions


def _poll(table: Floats, orders: Ints, stops: Ints, block: Block) -> Floats:
    assert block.out_of_bag is not None
    polled = np.tensordot(table, block.outputs * block.out_of_bag[..., None], axes=1)
    voters = table @ block.out_of_bag.astype(np.float64)
    polled /= np.where(voters > 0, voters, 1)[..., None]
    # Where none of an ensemble may vote, the whole pool does, on both sides of the comparison.
    polled = np.where(voters[:-1, :, None] > 0, polled[:-1], polled[-1])
    walks = [_first_voters(block.outputs, block.out_of_bag, order, stops) for order in orders]
    return np.concatenate([polled, *walks])


@kernel
def _first_voters(outputs: Floats, out_of_bag: Bools, order: Ints, stops: Ints) -> Floats:
    """(stops, rows, outputs): the mean over the first so many members that left each row out."""
    _, n_rows, n_outputs = outputs.shape
    means = np.empty((len(stops), n_rows, n_outputs))
    sums = np.zeros((n_rows, n_outputs))
    voters, reached = np.zeros(n_rows, np.int64), np.zeros(n_rows, np.int64)
    eligible = np.empty(n_rows + 1, np.int64)
    for member in order:
        n_eligible = 0
        for row in range(n_rows):  # listed first, as a branch on each row cannot be predicted
            eligible[n_eligible] = row
            n_eligible += out_of_bag[member, row]
        for row in eligible[:n_eligible]:
            voters[row] += 1
            for column in range(n_outputs):
                sums[row, column] += outputs[member, row, column]
            if voters[row] == stops[reached[row]]:
                for column in range(n_outputs):
                    means[reached[row], row, column] = sums[row, column] / voters[row]
                reached[row] += 1
    for row in range(n_rows):
        for stop in range(reached[row], len(stops)):
            for column in range(n_outputs):
                means[stop, row, column] = sums[row, column] / voters[row]
    return means
