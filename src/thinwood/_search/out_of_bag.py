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

from functools import partial

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._metrics.base import Metric
from thinwood._pool.pool import Pool
from thinwood._pool.sample import Block
from thinwood._search.curve import standard_error
from thinwood._search.resampling import Predictor, Resampling, Scores, Subsets
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel
from thinwood._utils.splits import Split

_OFFSET_SHARE = 0.02  # of one member's distance from perfection; keeps the logarithm off zero


class OutOfBag(Resampling):
    """A resampling of training rows. `voters` counts the members that left each row out."""

    def __init__(self, data: Dataset, splits: list[Split], has_folds: bool, voters: Ints) -> None:
        super().__init__(data, "out-of-bag", splits, has_folds)
        self._sample, self._voters = data.sample, voters

    def predictors(self, subsets: Subsets, pool: Pool) -> tuple[Predictor, Predictor]:
        """The scored predictor gives out-of-bag votes, and then each order's first voters."""
        combiner = self._data.combiner
        table = combiner.weight_table([*subsets.kept, *subsets.arbitrary, combiner.whole()])
        arbitrary = subsets.arbitrary if subsets.compares_arbitrary else []
        compared = [choice.members for choice in (combiner.whole(), *subsets.kept, *arbitrary)]
        # Kept members come first, and the others stand in for those that saw a row.
        rest = subsets.orders[-1][::-1]
        orders = [np.append(members, rest[~np.isin(rest, members)]) for members in compared]
        counts = np.array([len(members) for members in compared])
        scored = partial(_predict, table, subsets.orders, self._stops(subsets.counts))
        return scored, partial(_as_far_from_all_voters, np.array(orders), counts)

    def correct(self, scores: Floats, metric: Metric, subsets: Subsets) -> Scores:
        sizes, n_orders = subsets.counts, len(subsets.orders)
        stops, n_sizes = self._stops(sizes), len(sizes)
        kept, handicapped, walked = np.split(scores, [n_sizes, n_sizes * (1 + n_orders)])
        handicapped = handicapped.reshape(n_orders, n_sizes, -1).mean(axis=0)
        walked = walked.reshape(n_orders, len(stops), -1).mean(axis=0)
        perfect = metric.perfect
        if not np.isfinite(perfect):  # any point well beyond the best score serves
            perfect = walked[-1, 0] + 10 * (walked[-1, 0] - walked[0, 0])
        offset = _OFFSET_SHARE * np.abs(walked[0, 0] - perfect) + 1e-12
        parts = kept, handicapped, walked
        kept, handicapped, walked = (np.log(np.abs(part - perfect) + offset) for part in parts)

        weight, voters = self._sample.weight[self._voters > 0], self._voters[self._voters > 0]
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
        doubt *= self.has_folds
        kept = arbitrary + effect - (doubt * effect[:, 0])[:, None]

        sign = -1 if metric.higher_is_better else 1
        logs = extended[-1], kept, arbitrary
        whole, kept, arbitrary = (perfect + sign * np.maximum(np.exp(x) - offset, 0) for x in logs)
        return Scores(whole, kept, arbitrary, doubt=doubt)

    def _anchor(self) -> int:
        """Return the count of voters where the line starts, far enough back to be steady."""
        return max(round(self._voters.mean() / 4), 1)

    def _stops(self, sizes: Ints) -> Ints:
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


def _as_far_from_all_voters(orders: Ints, counts: Ints, block: Block) -> Floats:
    """Return means of so many of a row's m voters that they stray from all m as k do from all n.

    The variance of such a difference goes with 1 / k - 1 / n. The first count is n itself.
    """
    assert block.out_of_bag is not None
    n_voters = block.out_of_bag.sum(axis=0)
    ideal = 1 / (1 / counts[:, None] - 1 / len(block.outputs) + 1 / n_voters)
    polled = counts[:, None] - 2 * np.rint((counts[:, None] - ideal) / 2)  # an even vote can tie
    # Rounding up to all the voters would compare the original with itself.
    polled = np.minimum(polled, n_voters - (counts[:, None] < len(block.outputs)))
    polled = np.maximum(polled, 1).astype(np.int64)
    both = zip(orders, polled, strict=True)
    means = np.stack([_mean_of_first(block.outputs, block.out_of_bag, *poll) for poll in both])
    if means.shape[2] > 1:
        return means
    # Values have no ties to keep, so scaling undoes the rounding, which is coarse near the whole.
    wanted, reached = np.maximum(1 / ideal - 1 / n_voters, 0), 1 / polled - 1 / n_voters
    scale = np.sqrt(np.divide(wanted, reached, out=np.ones_like(reached), where=reached > 0))
    return np.asarray(means[0] + scale[..., None] * (means - means[0]))


@kernel
def _mean_of_first(outputs: Floats, out_of_bag: Bools, order: Ints, wanted: Ints) -> Floats:
    sums, left = np.zeros(outputs.shape[1:]), wanted.copy()
    n_left = left.sum()
    for member in order:
        for row in range(len(left)):
            votes = out_of_bag[member, row] & (left[row] > 0)
            left[row], n_left = left[row] - votes, n_left - votes
            for column in range(outputs.shape[2]):
                sums[row, column] += votes * outputs[member, row, column]
        if not n_left:
            break
    return sums / wanted.reshape(-1, 1)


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
    """Return (stops, rows, outputs) means of the first so many members that left a row out."""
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
