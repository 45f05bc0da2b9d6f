"""Tolerances, promises and budgets."""

import time

import joblib
import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor

import thinwood
from support import make_rows
from thinwood._files.base import JOBLIB
from thinwood._utils.execution import median_seconds
from thinwood._utils.splits import assign_folds, hold_out

X, y, X_NEW, Y_NEW = make_rows(n_rows=1500, n_new=6000)
FOREST = RandomForestClassifier(64, random_state=0).fit(X, y)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "metric", ["accuracy", "balanced_accuracy", "f1", "roc_auc", "log_loss", "brier"]
)
@pytest.mark.parametrize("validated", [False, True])
def test_the_default_is_within_a_sensible_tolerance(metric, validated):
    validation = (X_NEW, Y_NEW) if validated else None
    figures = thinwood.prune(FOREST, X, y, metric=metric, validation=validation).to_dict()
    score = figures["scores"][metric]
    assert score["loss"] <= figures["tolerance"] <= 0.025 * max(score["whole"], 0.25)
    assert {"accuracy", "log_loss"} <= set(figures["scores"])


def test_a_wider_tolerance_keeps_fewer_and_holds_on_new_rows():
    results = [thinwood.prune(FOREST, X, y, tolerance=t) for t in (0.003, 0.02, 0.3)]
    assert len(results[0].members) > len(results[1].members) > len(results[2].members)
    assert FOREST.score(X_NEW, Y_NEW) - results[1].model.score(X_NEW, Y_NEW) < 0.025


def test_a_tolerance_needs_rows_that_can_measure_it():
    extra = ExtraTreesClassifier(10, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match=r"validation=\(X, y\)"):
        thinwood.prune(extra, X, y)
    assert thinwood.prune(extra, X, y, validation=(X_NEW, Y_NEW), tolerance=0.3).members.size < 5
    assert thinwood.prune(extra, X, y, max_bytes="150kB").members.size in range(1, 5)
    with pytest.raises(ValueError, match="others of its group in the bag"):
        thinwood.prune(FOREST, X, y, groups=np.arange(1500) // 3)


@pytest.mark.slow
def test_promises_hold_where_plain_estimates_often_do_not():
    votes = np.column_stack([tree.predict(X_NEW) for tree in FOREST.estimators_[:24]]).astype(int)
    whole, rng = np.mean((votes.mean(axis=1) > 0.5) == Y_NEW), np.random.default_rng(0)
    broken, shrunk = {None: 0, 0.9: 0}, 0
    for _ in range(100):
        drawn = rng.integers(6000, size=1200)
        for confidence in broken:
            options = {
                "method": "unp",
                "tolerance": 0.02,
                "confidence": confidence,
                "rows": "unseen",
            }
            result = thinwood.select(votes[drawn], Y_NEW[drawn], **options)
            broken[confidence] += whole - np.mean(result.combine(votes) == Y_NEW) > 0.02
        shrunk += len(result.members) < 24
    assert broken[0.9] <= 10 < broken[None]
    assert shrunk > 80


def test_rows_that_test_a_promise_do_not_choose():
    known, new = np.arange(2000), np.arange(2000, 6000)
    result = thinwood.prune(
        FOREST, X_NEW, Y_NEW, tolerance=0.03, confidence=0.95, cv=[(known, new)], rows="unseen"
    )
    alone = thinwood.prune(FOREST, X_NEW[known], Y_NEW[known], size=len(result.members))
    assert (result.members == alone.members).all()
    score = result.to_dict()["scores"]["accuracy"]
    assert score["kept"] == pytest.approx(result.model.score(X_NEW[new], Y_NEW[new]))
    assert "at most 3.00 points of accuracy with 95% confidence" in " ".join(str(result).split())


def test_too_few_rows_keep_everything_and_say_how_many_would_do():
    options = {"tolerance": 0.01, "confidence": 0.95, "rows": "unseen"}
    result = thinwood.prune(FOREST, X_NEW[:100], Y_NEW[:100], **options)
    needed = result.to_dict()["rows_needed"]
    assert len(result.members) == 64
    assert 1000 < needed < 12_000
    assert f"About {needed:,} rows" in " ".join(str(result).split())
    assert len(thinwood.prune(FOREST, X_NEW, Y_NEW, **options).members) <= 32


def test_agreeing_on_every_row_is_not_certainty():
    votes = np.tile(Y_NEW[:60, None], 8)
    result = thinwood.select(votes, Y_NEW[:60], tolerance=0.01, confidence=0.95, rows="unseen")
    assert len(result.members) == 8


@pytest.mark.parametrize("method", ["auto", "epic", "greedy"])
def test_max_bytes_is_the_real_file(method, tmp_path):
    result = thinwood.prune(FOREST, X_NEW[:999], Y_NEW[:999], method=method, max_bytes="0.3 MB")
    joblib.dump(result.model, tmp_path / "model")
    assert 250_000 < (tmp_path / "model").stat().st_size <= 300_000


def test_a_budget_too_small_names_the_smallest_that_works():
    with pytest.raises(ValueError, match="budget is too small") as refusal:
        thinwood.prune(FOREST, X, y, max_bytes=500)
    smallest = int(str(refusal.value).split("needs ")[1].split()[0].replace(",", ""))
    assert len(thinwood.prune(FOREST, X, y, max_bytes=smallest).members) == 1


def test_a_budget_beats_a_tolerance_but_not_a_promise():
    options = {"tolerance": 0.001, "max_bytes": "100kB"}
    failures = thinwood.prune(FOREST, X, y, **options).to_dict()["failures"]
    assert "not shown to meet the tolerance" in failures[0]
    with pytest.raises(ValueError, match="exceed the budget"):
        thinwood.prune(FOREST, X, y, confidence=0.95, **options)


class Costly(LinearRegression):
    """Wrong in its own direction, and dear in bytes and on a pretend clock."""

    clock = 0.0

    def made(self, error, cost):
        rows = np.random.default_rng(1).normal(size=(50, 8))
        self.fit(rows, rows @ [1, *error])
        self.cost, self.ballast = cost, np.zeros(10_000 * cost)
        return self

    def predict(self, X):
        Costly.clock += self.cost / 1000
        return super().predict(X)


@pytest.mark.parametrize("limit", [{"max_bytes": "420kB"}, {"max_latency": "5.6ms"}], ids=str)
def test_cheap_members_that_do_more_together_beat_the_best_one(limit, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: Costly.clock)
    rng = np.random.default_rng(0)
    new = rng.normal(size=(500, 8))
    members = [Costly().made(0.8 * np.eye(7)[0], 5), *(Costly().made(e, 1) for e in np.eye(7)[1:6])]
    assert thinwood.prune(members, new, new[:, 0], size=1).members.tolist() == [0]
    result = thinwood.prune(members, new, new[:, 0], **limit)
    assert sorted(result.members) == [1, 2, 3, 4, 5]
    assert JOBLIB.size(result.model) <= 420_000
    assert median_seconds(lambda: result.model.predict(new[:1])) <= 0.0056


def test_a_budget_is_not_spent_on_members_that_do_harm():
    members = [DummyRegressor().fit(X, X[:, 0] + 9), LinearRegression().fit(X, X[:, 0])]
    members.append(KNeighborsRegressor().fit(X, -X[:, 0]))
    result = thinwood.prune(members, X_NEW, X_NEW[:, 0], max_bytes="1GB", rows="unseen")
    assert result.members.tolist() == [1]


def test_groups_keep_related_rows_from_scoring_each_other():
    rng = np.random.default_rng(0)
    votes, labels = rng.integers(2, size=(60, 200)), rng.integers(2, size=60)
    groups = np.repeat(np.arange(60), 8)

    def estimate(**options):
        result = thinwood.select(votes[groups], labels[groups], method="rep", size=15, **options)
        return result.to_dict()["scores"]["accuracy"]["kept"]

    assert estimate() > 0.85
    assert estimate(groups=groups) < 0.7
    assert estimate(groups=groups, cv=GroupKFold(3)) < 0.7
    with pytest.raises(ValueError, match="group on both sides"):
        estimate(groups=groups, cv=list(KFold(3, shuffle=True, random_state=0).split(groups)))


def test_a_time_splitter_scores_only_its_test_rows():
    result = thinwood.prune(FOREST, X_NEW, Y_NEW, size=5, cv=TimeSeriesSplit(2))
    figures = result.to_dict()
    assert figures["rows_measured"] == 4000
    assert figures["scores"]["accuracy"]["whole"] == pytest.approx(
        FOREST.score(X_NEW[2000:], Y_NEW[2000:])
    )


@pytest.mark.parametrize("groups", [None, np.arange(400) // 2])
def test_splits_spread_a_rare_class(groups):
    target = np.zeros(400, np.uint8)
    target[[3, 50, 51, 200, 390, 398]] = 1
    rare = np.flatnonzero(target)
    assert set(assign_folds(target, groups, 5, 0)[rare]) == set(range(5))
    held = hold_out(target, groups, 0.25, 0)
    assert held[rare].sum() in (1, 2, 3)
    assert held.mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 3, "tolerance": 0.1}, "size and tolerance would both"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"confidence": 95}, "such as 0.95"),
        ({"max_bytes": "5 parsecs"}, "such as '500kB'"),
        ({"max_latency": 0}, "positive number of seconds"),
        ({"cv": 1}, "cv is 1"),
        ({"groups": np.ones(1500)}, "every row in one group"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        thinwood.prune(FOREST, X, y, **options)


def test_the_interval_covers_a_loss_that_varies_with_the_target():
    rng, covered = np.random.default_rng(0), 0
    members = np.tile([0.5, -0.5], (20_000, 1))
    for _ in range(30):
        result = thinwood.select(
            members, rng.normal(size=20_000), method="unp", size=1, metric="mse"
        )
        score = result.to_dict()["scores"]["mse"]
        covered += score["loss_low"] < 0.25 < score["loss_high"]
    assert covered >= 26


def test_few_groups_or_few_positives_are_few_rows():
    labels, options = (
        (np.arange(4500) % 50 == 0).astype(int),
        {"tolerance": 0.01, "confidence": 0.95, "rows": "unseen"},
    )
    votes = np.tile(labels[:, None], 4)
    votes[:900, :] = 0
    assert len(thinwood.select(votes, labels, **options).members) == 1
    assert (
        len(thinwood.select(votes, labels, groups=np.arange(4500) // 100, **options).members) == 4
    )
    assert len(thinwood.select(votes, labels, metric="recall", **options).members) == 4


@pytest.mark.parametrize("options", [{"cv": TimeSeriesSplit()}, {"method": "greedy"}], ids=str)
def test_out_of_bag_votes_do_not_speak_for_splitters_or_weights(options):
    assert not thinwood.prune(FOREST, X, y, size=5, **options).to_dict()["is_estimate"]


def test_a_size_that_is_clearly_good_enough_is_not_vetoed_by_a_worse_one_above_it():
    votes = np.column_stack([Y_NEW, 1 - Y_NEW, 1 - Y_NEW, Y_NEW, Y_NEW])
    votes[::20, 0] ^= 1
    result = thinwood.select(votes, Y_NEW, method="unp", tolerance=0.1)
    assert result.members.tolist() == [0]
    assert "makes no mistake" in " ".join(result.to_dict()["notes"])
