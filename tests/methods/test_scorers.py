"""The short cuts of greedy selection against scoring each average in full."""

import numpy as np
import pytest

from thinwood._metrics.base import Targets
from thinwood._metrics.registry import metrics_for
from thinwood.methods._scorers import IncrementalScorer, scorer_for


def outputs_of(style, rng, shape):
    smooth = rng.dirichlet(np.full(shape[2], 0.7), shape[:2])
    if style == "votes":
        return np.eye(shape[2])[smooth.argmax(axis=2)]
    if style == "tenths":
        return rng.multinomial(10, smooth) / 10
    if style == "close":  # distinct, yet in the same bins of AUC
        return 1 / shape[2] + 1e-11 * (smooth - 1 / shape[2])
    if style == "wrong":  # long runs of the smallest probability
        return np.broadcast_to(np.eye(shape[2])[0], shape).copy()
    return smooth


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["accuracy", "f1_macro", "log_loss", "roc_auc"])
@pytest.mark.parametrize("style", ["smooth", "votes", "tenths", "close", "wrong"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [2, 4])
def test_short_cuts_give_the_plain_scores(name, style, weighted, width):
    rng, n_rows = np.random.default_rng(0), 8201  # over one span of rows
    outputs = outputs_of(style, rng, (9, n_rows, width))
    target = rng.integers(min(width, 3), size=n_rows).astype(np.uint8)  # a fourth class is absent
    truth = Targets.whole(target, rng.uniform(0.1, 3, n_rows) if weighted else np.ones(n_rows))
    metric = metrics_for(name, np.arange(width), target, weighted)[0]
    kind = scorer_for(metric)
    assert kind is not IncrementalScorer
    trials = kind(metric, truth, np.asarray(kind.needed(outputs, target), order=kind.layout))
    candidates = np.array([1, 2, 5, 7])
    for picks in ([], [3], [0, 4, 4, 8, 0, 4]):
        size = len(picks) + 1
        means = (sum(outputs[pick] for pick in picks) + outputs[candidates]) / size
        sums = sum((trials.held[pick] for pick in picks), np.zeros(trials.held.shape[1:]))
        scores = trials.scores(np.ascontiguousarray(sums), size, candidates)
        assert scores == pytest.approx(metric.score(truth, means), rel=1e-12)
