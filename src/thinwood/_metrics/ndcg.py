"""Normalised discounted cumulative gain, by which rankers are judged."""

import re
from functools import partial
from typing import Any

import numpy as np

from thinwood._metrics.base import Gathered, Metric, Targets, leaving_each_bucket_out
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError

_MOST_RELEVANCE = 31


def metrics_for_ranker(metric: Any, relevance: Array) -> list[Metric]:
    """The one asked for, then those that are always shown beside it."""
    name = "ndcg" if metric is None else str(metric).lower()
    if not re.fullmatch(r"ndcg(@[1-9]\d*)?", name):
        raise InputError(f"metric is {metric!r}. A ranker takes 'ndcg', or one such as 'ndcg@5'.")
    if not 0 <= relevance.min() <= relevance.max() <= _MOST_RELEVANCE:
        raise InputError(f"A ranker's y must be grades of relevance, from 0 to {_MOST_RELEVANCE}.")
    return [
        Gathered(
            name=own,
            higher_is_better=True,
            perfect=1,
            tolerance=0.005,
            is_ranking=True,
            of_one=partial(_replicates, float(own.partition("@")[2] or np.inf)),
        )
        for own in dict.fromkeys([name, "ndcg", "ndcg@10"])
    ]


def _replicates(depth: float, targets: Targets, y_pred: Floats) -> Floats:
    """As the boosters have it: gains are 2 ** y - 1, and a query with none counts as perfect."""
    assert targets.group is not None
    _, first, query = np.unique(targets.group, return_index=True, return_inverse=True)
    gain = np.exp2(targets.target) - 1
    found, ideal = (_dcg(query, scores, gain, depth) for scores in (y_pred[:, 0], gain))
    ndcg = np.divide(found, ideal, out=np.ones_like(found), where=ideal > 0)
    weight = np.bincount(query, targets.weight) / np.bincount(query)
    sums = [
        np.bincount(targets.bucket[first], weight * own, targets.n_buckets) for own in (ndcg, 1)
    ]
    totals, weights = leaving_each_bucket_out(np.array(sums))
    with np.errstate(invalid="ignore"):
        return np.asarray(totals / weights)


def _dcg(query: Ints, scores: Floats, gain: Floats, depth: float) -> Floats:
    """By query. Rows that tie share their gains, so their order in the table earns nothing."""
    order = np.lexsort((-scores, query))
    query, scores, gain = query[order], scores[order], gain[order]
    rank = np.arange(len(query)) - query.searchsorted(query)
    tie = np.cumsum((rank == 0) | (np.diff(scores, prepend=np.nan) != 0)) - 1
    shared = (np.bincount(tie, gain) / np.bincount(tie))[tie]
    return np.asarray(np.bincount(query, shared * (rank < depth) / np.log2(rank + 2)))
