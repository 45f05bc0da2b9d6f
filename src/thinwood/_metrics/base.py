"""What a metric is, and how the usual ones are computed: from sums by bucket, or by ranking."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.jit import kernel

Fraction = tuple[Floats, Floats]  # the numerators and denominators of a score's replicates
SMALLEST_PROBABILITY = np.finfo(np.float64).eps


class Targets(NamedTuple):
    """The rows that predictions are scored on."""

    target: Array
    weight: Floats
    bucket: Ints
    n_buckets: int
    group: Ints | None = None

    @classmethod
    def whole(cls, target: Array, weight: Floats, group: Ints | None = None) -> "Targets":
        """Put all rows in a single bucket, for a score with no interval."""
        return cls(target, weight, np.zeros(len(target), np.int64), 1, group)


@dataclass(frozen=True, kw_only=True, eq=False)
class Metric(ABC):
    name: str
    higher_is_better: bool
    perfect: float
    # In the metric's own units if it has a natural scale; otherwise `relative_tolerance` is used,
    # as a share of the whole ensemble's distance from a perfect score.
    tolerance: float | None = None
    relative_tolerance: float = 0.02
    # What one row counts for: as one of "all" rows, as one of its "class", or "unbounded";
    # "rarest" is unbounded too, and may rest on a single class.
    row_weight: str = "unbounded"
    is_ranking: bool = False  # depends only on the order of the rows' scores
    reads_labels: bool = False  # and no probabilities
    is_squared_error: bool = False  # ranks averages exactly as their squared error does
    quantile: float = 0.5  # of the targets: it or their mean is about the best constant
    note: str | None = None

    @abstractmethod
    def tally(self, targets: Targets, predictions: Floats) -> Any:
        """Return what the metric needs of some rows. Tallies of different rows add with `+`."""

    @abstractmethod
    def replicates(self, tally: Any) -> Floats:
        """Score all rows, then all but each bucket in turn, as (ensembles, 1 + buckets)."""

    def score(self, targets: Targets, predictions: Floats) -> Floats:
        return self.replicates(self.tally(targets, predictions))[:, 0]

    def loss(self, whole: Any, kept: Any) -> Any:
        """Return how much worse `kept` is than `whole`."""
        return whole - kept if self.higher_is_better else kept - whole


@dataclass(frozen=True, kw_only=True, eq=False)
class Summed(Metric):
    """This metric is a function of sums over rows, so it holds no predictions."""

    sums: Callable[[Targets, Floats], Floats]  # (ensembles, buckets, ...)
    finish: Callable[[Floats], Floats]

    def tally(self, targets: Targets, predictions: Floats) -> Floats:
        return self.sums(targets, predictions)

    def replicates(self, tally: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.finish(leaving_each_bucket_out(tally))


def leaving_each_bucket_out(sums: Floats) -> Floats:
    """Return the total, then the total less each bucket, as (ensembles, 1 + buckets, ...)."""
    total = sums.sum(axis=1, keepdims=True)
    return np.concatenate([total, total - sums], axis=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Gathered(Metric):
    """This metric is a function of all the predictions at once, such as a ranking."""

    of_ensemble: Callable[[Targets, Floats], Floats]  # from (rows, outputs) to its replicates

    def tally(self, targets: Targets, predictions: Floats) -> list[tuple[Targets, Floats]]:
        return [(targets, predictions)]

    def replicates(self, tally: list[tuple[Targets, Floats]]) -> Floats:
        all_targets, parts = zip(*tally, strict=True)
        target, weight, bucket = (np.concatenate([t[at] for t in all_targets]) for at in range(3))
        groups = [part.group for part in all_targets if part.group is not None]
        group = np.concatenate(groups) if groups else None
        targets = Targets(target, weight, bucket, all_targets[0].n_buckets, group)
        by_ensemble = map(np.concatenate, zip(*parts, strict=True))
        return np.array([self.of_ensemble(targets, y_pred) for y_pred in by_ensemble])


def confusion(targets: Targets, predictions: Floats) -> Floats:
    """Weigh, for each class, its rows that were predicted right, all its rows, and its votes."""
    return _confusion(predictions, *targets[:4])


def accuracy(sums: Floats) -> Floats:
    return np.asarray(sums[..., 0, :].sum(axis=-1) / sums[..., 1, :].sum(axis=-1))


def recall(code: int, sums: Floats) -> Floats:
    present = sums[..., 1, code] > 1e-12 * sums[..., 1, :].sum(axis=-1)  # see `_mean_over_present`
    return np.where(present, sums[..., 0, code] / sums[..., 1, code], np.nan)


def precision(code: int, sums: Floats) -> Floats:
    return np.nan_to_num(sums[..., 0, code] / sums[..., 2, code])


def predicted_rate(code: int, sums: Floats) -> Floats:
    return np.asarray(sums[..., 2, code] / sums[..., 1, :].sum(axis=-1))


def error_rate(sums: Floats) -> Floats:
    return np.maximum(1 - accuracy(sums), 0)


def balanced_accuracy(sums: Floats) -> Floats:
    return _mean_over_present(sums[..., 0, :], sums[..., 1, :])


def f1(code: int, sums: Floats) -> Floats:
    return np.nan_to_num(2 * sums[..., 0, code] / (sums[..., 1, code] + sums[..., 2, code]))


def f1_macro(sums: Floats) -> Floats:
    return _mean_over_present(2 * sums[..., 0, :], sums[..., 1, :] + sums[..., 2, :])


def log_loss_sums(targets: Targets, predictions: Floats) -> Floats:
    of_truth = predictions[:, np.arange(len(targets.target)), targets.target]
    return sum_rows(targets, -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY)))


def brier(targets: Targets, predictions: Floats) -> Floats:
    width = predictions.shape[-1]
    residuals = predictions - np.eye(width)[targets.target]
    squares = np.einsum("erk,erk->er", residuals, residuals)
    return sum_rows(targets, squares / 2 if width == 2 else squares)


def squared_error(targets: Targets, predictions: Floats) -> Floats:
    return sum_rows(targets, np.square(predictions[..., 0] - targets.target))


def absolute_error(targets: Targets, predictions: Floats) -> Floats:
    return sum_rows(targets, np.abs(predictions[..., 0] - targets.target))


def explained(centre: float, targets: Targets, predictions: Floats) -> Floats:
    """Sum squared errors, then the target's first two moments about `centre`, to spare digits."""
    errors, offsets = squared_error(targets, predictions), targets.target - centre
    moments = sum_rows(targets, np.stack([offsets, offsets**2]))[..., 0].T
    return np.concatenate([errors, np.broadcast_to(moments, errors.shape)], axis=-1)


def mean(sums: Floats) -> Floats:
    return sums[..., 0] / sums[..., 1]


def root_mean(sums: Floats) -> Floats:
    return np.sqrt(np.maximum(mean(sums), 0))


def r2(sums: Floats) -> Floats:
    return np.asarray(1 - sums[..., 0] / (sums[..., 3] - sums[..., 2] ** 2 / sums[..., 1]))


def _mean_over_present(parts: Floats, totals: Floats) -> Floats:
    # Taking a bucket away leaves rounding error, not zero, of a class that lay wholly in it.
    present = totals > 1e-12 * totals.sum(axis=-1, keepdims=True)
    return np.asarray(np.where(present, parts / totals, 0).sum(axis=-1) / present.sum(axis=-1))


def sum_rows(targets: Targets, values: Array) -> Floats:
    values = np.ascontiguousarray(values, np.float64)
    return _bucket_sums(values, targets.weight, targets.bucket, targets.n_buckets)


@kernel
def _bucket_sums(values: Floats, weight: Floats, bucket: Ints, n_buckets: int) -> Floats:
    """Return the weighted sum of a value a row, and the weight, as (ensembles, buckets, 2)."""
    sums = np.zeros((len(values), n_buckets, 2))
    for ensemble in range(len(values)):
        for row in range(len(bucket)):
            sums[ensemble, bucket[row], 0] += weight[row] * values[ensemble, row]
            sums[ensemble, bucket[row], 1] += weight[row]
    return sums


@kernel
def _confusion(
    predictions: Floats, target: Array, weight: Floats, bucket: Ints, n_buckets: int
) -> Floats:
    n_ensembles, n_rows, width = predictions.shape
    sums = np.zeros((n_ensembles, n_buckets, 3, width))
    for ensemble in range(n_ensembles):
        for row in range(n_rows):
            y_pred, highest = 0, predictions[ensemble, row, 0]
            for code in range(1, width):
                y_pred = code if predictions[ensemble, row, code] > highest else y_pred
                highest = max(highest, predictions[ensemble, row, code])
            true, place = target[row], bucket[row]
            sums[ensemble, place, 0, true] += weight[row] * (y_pred == true)
            sums[ensemble, place, 1, true] += weight[row]
            sums[ensemble, place, 2, y_pred] += weight[row]
    return sums


def auc_replicates(targets: Targets, predictions: Floats) -> Floats:
    codes = [1] if predictions.shape[1] == 2 else range(predictions.shape[1])
    return _against_the_rest(_areas, codes, targets, predictions)


def average_precision_replicates(codes: Sequence[int], targets: Targets, y_pred: Floats) -> Floats:
    return _against_the_rest(_average_precisions, codes, targets, y_pred)


def _against_the_rest(
    score: Callable[..., Fraction], codes: Sequence[int], targets: Targets, predictions: Floats
) -> Floats:
    """Score each class that is present against the rest, and take the mean."""
    by_class = []
    for code in codes:
        scores = np.ascontiguousarray(predictions[:, code])
        rows = targets.target == code, targets.weight, targets.bucket, targets.n_buckets
        by_class.append(score(scores, np.argsort(scores), *rows))
    sums, totals = np.stack(by_class, axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        defined = (totals > 0) & np.isfinite(sums)
        return np.asarray(np.where(defined, sums / totals, 0).sum(axis=0) / defined.sum(axis=0))


@kernel
def _areas(
    scores: Floats, order: Ints, positive: Bools, weight: Floats, bucket: Ints, n_buckets: int
) -> Fraction:
    # Slot 0 holds all rows, and slot 1 + b bucket b.
    negatives, positives = np.zeros(1 + n_buckets), np.zeros(1 + n_buckets)
    tied = np.zeros(1 + n_buckets)
    lost = np.zeros(1 + n_buckets)  # rightly ordered pairs that go when a bucket does
    ordered, n_rows, start = 0.0, len(order), 0
    all_positives = (weight * positive).sum()
    while start < n_rows:
        stop, tied_positives = start, 0.0
        while stop < n_rows and (stop == start or scores[order[stop]] == scores[order[start]]):
            row = order[stop]
            tied_positives += weight[row] * positive[row]
            tied[0] += weight[row] * (not positive[row])
            tied[1 + bucket[row]] += weight[row] * (not positive[row])
            stop += 1
        for row in order[start:stop]:
            slot = 1 + bucket[row]
            if positive[row]:
                below = negatives[0] + tied[0] / 2
                ordered += weight[row] * below
                # Pairs within the bucket are counted from their negative side.
                lost[slot] += weight[row] * (below - negatives[slot] - tied[slot] / 2)
            else:
                lost[slot] += weight[row] * (all_positives - positives[0] - tied_positives / 2)
        for row in order[start:stop]:
            side, slot = positives if positive[row] else negatives, 1 + bucket[row]
            side[0] += weight[row]
            side[slot] += weight[row]
            tied[0] = tied[slot] = 0.0
        start = stop
    pairs = (positives[0] - positives) * (negatives[0] - negatives)
    pairs[0] = positives[0] * negatives[0]
    return ordered - lost, pairs


@kernel
def _average_precisions(
    scores: Floats, order: Ints, positive: Bools, weight: Floats, bucket: Ints, n_buckets: int
) -> Fraction:
    # Slot 0 is the score of all rows, and slot 1 + b leaves out what the arrays hold at 1 + b.
    flagged, bucket_hits = np.zeros(1 + n_buckets), np.zeros(1 + n_buckets)
    recalled, sums = np.zeros(1 + n_buckets), np.zeros(1 + n_buckets)
    all_flagged, all_hits, has_positive = 0.0, 0.0, False
    for at in range(len(order) - 1, -1, -1):
        row = order[at]
        all_flagged += weight[row]
        flagged[1 + bucket[row]] += weight[row]
        if positive[row]:
            all_hits, has_positive = all_hits + weight[row], True
            bucket_hits[1 + bucket[row]] += weight[row]
        if has_positive and (at == 0 or scores[order[at - 1]] != scores[row]):
            has_positive = False
            for slot in range(1 + n_buckets):
                hits = all_hits - bucket_hits[slot]
                if hits > recalled[slot] + 1e-12 * all_hits:
                    sums[slot] += (hits - recalled[slot]) * hits / (all_flagged - flagged[slot])
                    recalled[slot] = hits
    return sums, recalled


def ndcg_replicates(depth: float, targets: Targets, y_pred: Floats) -> Floats:
    """Score as the boosters do: gains are 2 ** y - 1, and a query with none is perfect."""
    assert targets.group is not None
    _, first, query = np.unique(targets.group, return_index=True, return_inverse=True)
    gain = np.exp2(targets.target) - 1
    reached, ideal = (_dcg(query, scores, gain, depth) for scores in (y_pred[:, 0], gain))
    ndcg = np.divide(reached, ideal, out=np.ones_like(reached), where=ideal > 0)
    weight = np.bincount(query, targets.weight) / np.bincount(query)
    bucket = targets.bucket[first]
    sums = [np.bincount(bucket, terms, targets.n_buckets) for terms in (weight * ndcg, weight)]
    totals, weights = leaving_each_bucket_out(np.array(sums))
    with np.errstate(invalid="ignore"):
        return np.asarray(totals / weights)


def _dcg(query: Ints, scores: Floats, gain: Floats, depth: float) -> Floats:
    """Sum each query's discounted gains. Tied rows share theirs, so their order earns nothing."""
    order = np.lexsort((-scores, query))
    query, scores, gain = query[order], scores[order], gain[order]
    rank = np.arange(len(query)) - query.searchsorted(query)
    tie = np.cumsum((rank == 0) | (np.diff(scores, prepend=np.nan) != 0)) - 1
    shared = (np.bincount(tie, gain) / np.bincount(tie))[tie]
    return np.asarray(np.bincount(query, shared * (rank < depth) / np.log2(rank + 2)))
