"""Metrics of a ranking (AUC, average precision, NDCG), with their jackknife replicates."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from thinwood._metrics.base import Gathered, Metric, Targets, leaving_each_bucket_out
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError
from thinwood._utils.jit import kernel

_MOST_RELEVANCE = 31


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
    """Score each class that is present against the rest, and take the mean."""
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
    precisions = np.full(1 + n_buckets, np.nan)
    for slot in range(1 + n_buckets):
        if recalled[slot] > 0:
            precisions[slot] = sums[slot] / recalled[slot]
    return precisions


def metrics_for_ranker(metric: Any, relevance: Array) -> list[Metric]:
    """Return the metric asked for, then those that are always shown beside it."""
    name = "ndcg" if metric is None else str(metric).lower()
    if not re.fullmatch(r"ndcg(@[1-9]\d*)?", name):
        raise InputError(f"metric is {metric!r}. A ranker takes 'ndcg', or one such as 'ndcg@5'.")
    if not 0 <= relevance.min() <= relevance.max() <= _MOST_RELEVANCE:
        raise InputError(f"A ranker's y must be grades of relevance, from 0 to {_MOST_RELEVANCE}.")
    return [
        Gathered(
            name=shown,
            higher_is_better=True,
            perfect=1,
            tolerance=0.005,
            is_ranking=True,
            of_ensemble=partial(_ndcg_replicates, float(shown.partition("@")[2] or np.inf)),
        )
        for shown in dict.fromkeys([name, "ndcg", "ndcg@10"])
    ]


def _ndcg_replicates(depth: float, targets: Targets, y_pred: Floats) -> Floats:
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
