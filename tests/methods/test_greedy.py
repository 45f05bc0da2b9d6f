"""Caruana's selection with replacement."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn import metrics

import thinwood
from thinwood._metrics.registry import metrics_for
from thinwood._pool import sample
from thinwood._pool.pool import Objective, Pool
from thinwood._pool.saved import read_saved
from thinwood._utils import execution
from thinwood._utils.execution import TUNING
from thinwood.methods import Greedy

LOSSES = {
    "accuracy": lambda y, p: -np.mean(y == (p > 0.5)),
    "balanced_accuracy": lambda y, p: -metrics.balanced_accuracy_score(y, p > 0.5),
    "f1": lambda y, p: -metrics.f1_score(y, p > 0.5),
    "roc_auc": lambda y, p: -metrics.roc_auc_score(y, p),
    "log_loss": metrics.log_loss,
    "brier": metrics.brier_score_loss,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": lambda y, p: -metrics.r2_score(y, p),
    metrics.average_precision_score: lambda y, p: -metrics.average_precision_score(y, p),
}


def pool(seed, n_rows=80, n_members=6):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    logits = (y[:, None] - 0.5) * rng.uniform(0, 2, n_members) + rng.normal(
        size=(n_rows, n_members)
    )
    return 1 / (1 + np.exp(-logits)), y


def plain_greedy(predictions, y, loss, n_steps, sorted_start):
    def key(picks):
        blend = predictions[:, picks].mean(axis=1)
        return round(loss(y, blend), 12), np.mean((blend - y) ** 2)

    everyone, picks = range(predictions.shape[1]), []
    for member in sorted(everyone, key=lambda member: key([member])) if sorted_start else ():
        if len(picks) == n_steps or (picks and key([*picks, member])[0] >= key(picks)[0]):
            break
        picks.append(member)
    while len(picks) < n_steps:
        picks.append(min(everyone, key=lambda member: key([*picks, member])))
    return picks


@pytest.mark.sampled
@pytest.mark.parametrize("metric", LOSSES)
@pytest.mark.parametrize(("seed", "sorted_start"), [(0, True), (1, True), (2, False)])
def test_against_a_plain_loop(metric, seed, sorted_start):
    predictions, y = pool(seed)
    method = Greedy(sorted_start=sorted_start)
    result = thinwood.select(predictions, y, method=method, size=9, metric=metric)
    counts = Counter(plain_greedy(predictions, y, LOSSES[metric], 9, sorted_start))
    assert result.members.tolist() == list(counts)
    assert 9 * result.weights == pytest.approx(list(counts.values()))


def test_without_a_size_it_keeps_its_best_number_of_steps():
    predictions, y = pool(0)
    result = thinwood.select(predictions, y, method=Greedy(steps=12), metric="log_loss")
    picks = plain_greedy(predictions, y, metrics.log_loss, 12, False)
    best = min(metrics.log_loss(y, predictions[:, picks[:n]].mean(axis=1)) for n in range(1, 13))
    assert metrics.log_loss(y, result.combine(predictions)) == pytest.approx(best)


def test_bags_add_up_selections_among_parts_of_the_pool():
    predictions, y = pool(0, n_members=10)
    predictions[:, 3] = y  # alone, it would take every step

    def select(seed):
        method = Greedy(bags=8, bag_fraction=0.5)
        return thinwood.select(
            predictions, y, method=method, size=5, random_state=seed
        ).named_weights

    assert 40 * select(0).to_numpy() == pytest.approx(np.rint(40 * select(0).to_numpy()))
    assert 8 * select(0)[3] in range(1, 8)
    assert select(0).equals(select(0))
    assert not select(0).equals(select(1))


def test_the_selection_is_cross_validated_beside_its_baselines():
    predictions, y = pool(0, 300)
    halves = np.arange(150), np.arange(150, 300)
    cv, options = [halves, halves[::-1]], {"method": "greedy", "size": 7, "metric": "brier"}
    score = thinwood.select(predictions, y, cv=cv, **options).to_dict()["scores"]["brier"]

    blend, single = np.empty(300), np.empty(300)
    for known, new in cv:
        blend[new] = thinwood.select(predictions[known], y[known], **options).combine(
            predictions[new]
        )
        single[new] = predictions[
            new, np.square(predictions - y[:, None])[known].sum(axis=0).argmin()
        ]
    expected = [np.mean((p - y) ** 2) for p in (blend, single, predictions.mean(axis=1))]
    assert [score["kept"], score["best_member"], score["whole"]] == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "log_loss", "brier", "mae"])
def test_whole_weights_are_repeated_rows_across_blocks(metric, monkeypatch):
    monkeypatch.setattr(TUNING, "block_bytes", 1)
    predictions, y = pool(3, 200)
    weight, options = np.arange(200) % 4, {"method": "greedy", "size": 9, "metric": metric}
    result = thinwood.select(predictions, y, sample_weight=weight, **options)
    repeated = predictions.repeat(weight, axis=0), y.repeat(weight)
    counts = Counter(plain_greedy(*repeated, LOSSES[metric], 9, False))
    assert (9 * result.named_weights).to_dict() == pytest.approx(dict(counts))


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "log_loss", "mae"])
def test_threads_are_for_large_pools_and_change_nothing(metric, monkeypatch):
    predictions, y = pool(4, 8200, 11)  # over one span of rows
    helpers = Mock(wraps=execution._helpers)

    def weights():
        options = {"method": "greedy", "size": 12, "metric": metric, "n_jobs": 2}
        return thinwood.select(predictions, y, **options).named_weights

    monkeypatch.setattr(execution, "_helpers", helpers)
    alone = weights()
    assert not helpers.called
    monkeypatch.setattr(TUNING, "bytes_worth_a_thread", 1)
    assert weights().equals(alone)
    assert helpers.called


def test_a_squared_error_gathers_no_rows(monkeypatch):
    monkeypatch.delattr(Pool, "_blocks")
    predictions, y = pool(0)
    result = thinwood.select(predictions, y, method=Greedy(steps=9), metric="rmse")
    picks = plain_greedy(predictions, y, LOSSES["rmse"], 9, False)
    best = min(LOSSES["rmse"](y, predictions[:, picks[:n]].mean(axis=1)) for n in range(1, 10))
    assert LOSSES["rmse"](y, result.combine(predictions)) == pytest.approx(best)


@pytest.mark.parametrize("sorted_start", [False, True])
def test_costs_stop_new_members_but_not_repeats(sorted_start):
    outputs, target = read_saved(*pool(0))
    metric = metrics_for("log_loss", outputs.classes, target, False)[0]

    def choice(costs):
        members = Pool(sample.Sample(outputs, target), Objective(metric, costs=costs))
        return Greedy(sorted_start=sorted_start).choose(members, [30])[0]

    limited = choice(np.full((1, 6), 0.6))
    assert len(choice(None).members) > 1
    assert limited.weights.tolist() == [30]
