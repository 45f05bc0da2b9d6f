"""Metrics of a ranking, with all their jackknife replicates from one sort."""

from collections.abc import Callable, Sequence

import numpy as np

from thinwood._metrics.base import Targets
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.jit import kernel


def auc_replicates(targets: Targets, predictions: Floats) -> Floats:
    codes = [1] if predictions.shape[1] == 2 else range(predictions.shape[1])
    return _against_the_rest(_areas, codes, targets, predictions)


def average_precision_replicates(
    codes: Sequence[int], targets: Targets, predictions: Floats
) -> Floats:
    return _against_the_rest(_average_precisions, codes, targets, predictions)


def _against_the_rest(
    score: Callable[..., Floats], codes: Sequence[int], targets: Targets, predictions: Floats
) -> Floats:
    """The mean over those of the classes that are present."""
    by_class = []
    for code in codes:
        scores = np.ascontiguousarray(predictions[:, code])
        rows = targets.target == code, targets.weight, targets.bucket, targets.n_buckets
        by_class.append(score(scores, np.argsort(scores), *rows))
    defined = np.isfinite(by_class)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(defined, by_class, 0).sum(axis=0) / defined.sum(axis=0))


@kernel
def _areas(
    scores: Floats, order: Ints, positive: Bools, weight: Floats, bucket: Ints, n_buckets: int
) -> Floats:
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

    areas = np.full(1 + n_buckets, np.nan)
    for slot in range(1 + n_buckets):
        pairs = positives[0] * negatives[0]
        if slot:
            pairs = (positives[0] - positives[slot]) * (negatives[0] - negatives[slot])
        if pairs > 0:
            areas[slot] = (ordered - lost[slot]) / pairs
    return areas


@kernel
def _average_precisions(
    scores: Floats, order: Ints, positive: Bools, weight: Floats, bucket: Ints, n_buckets: int
) -> Floats:
    # Slot 0 is the score of all rows, and slot 1 + b leaves out what the arrays hold at 1 + b.
    flagged, found = np.zeros(1 + n_buckets), np.zeros(1 + n_buckets)
    recalled, sums = np.zeros(1 + n_buckets), np.zeros(1 + n_buckets)
    all_flagged, all_found, has_positive = 0.0, 0.0, False
    for at in range(len(order) - 1, -1, -1):
        row = order[at]
        all_flagged += weight[row]
        flagged[1 + bucket[row]] += weight[row]
        if positive[row]:
            all_found, has_positive = all_found + weight[row], True
            found[1 + bucket[row]] += weight[row]
        if has_positive and (at == 0 or scores[order[at - 1]] != scores[row]):
            has_positive = False
            for slot in range(1 + n_buckets):
                hits = all_found - found[slot]
                if hits > recalled[slot] + 1e-12 * all_found:
                    sums[slot] += (hits - recalled[slot]) * hits / (all_flagged - flagged[slot])
                    recalled[slot] = hits
    precisions = np.full(1 + n_buckets, np.nan)
    for slot in range(1 + n_buckets):
        if recalled[slot] > 0:
            precisions[slot] = sums[slot] / recalled[slot]
    return precisions
