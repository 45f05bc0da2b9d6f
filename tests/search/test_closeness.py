"""Where labels are too few to judge a size, the default stays close to the original instead."""

from functools import cache

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import thinwood
from support import make_rows
from thinwood._data.synthetic import near
from thinwood._search import closeness, evaluator
from thinwood._search.criteria import Guard, class_guards

pytestmark = pytest.mark.usefixtures("hasty")

X, y, X_NEW, Y_NEW = make_rows(n_rows=300, n_new=20_000)
FOREST = RandomForestClassifier(60, random_state=0).fit(X, y)


@cache
def default():
    return thinwood.compress(FOREST, X, y)


@pytest.mark.slow
def test_a_small_table_gets_a_small_model_that_loses_little():
    figures, small = default().to_dict(), default().model
    assert figures["after"]["nodes"] * 5 <= figures["before"]["nodes"]
    assert figures["learn_from"] == "model"
    assert figures["closeness"]["changed"] <= figures["closeness"]["limit"]
    assert small.score(X_NEW, Y_NEW) > FOREST.score(X_NEW, Y_NEW) - 0.015


def test_the_verdict_says_what_was_and_was_not_shown():
    verdict = " ".join(default().verdict.split())
    assert "300 rows are too few to show that it loses at most 0.50 points of accuracy" in verdict
    assert "On synthetic rows it changes" in verdict
    assert "with another seed" in verdict
    assert default().to_dict()["measured_on"] == "out-of-bag"


def test_the_figures_are_those_of_real_copies_and_of_the_model_returned():
    shares = default().to_dict()["closeness"]
    rows = near(X, np.arange(12_000) % len(X), np.random.default_rng(1))
    decided = FOREST.predict(rows)
    copies = (clone(FOREST).set_params(random_state=seed).fit(X, y) for seed in range(1, 7))
    reseeded = np.mean([copy.predict(rows) != decided for copy in copies])
    assert shares["reseeded"] == pytest.approx(reseeded, rel=0.2)
    assert shares["limit"] == pytest.approx(shares["reseeded"] + min(shares["reseeded"], 0.03) / 2)
    changed = np.mean(default().model.predict(rows) != decided)
    assert shares["changed"] == pytest.approx(changed, rel=0.2)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "options", [{"tolerance": 0.005}, {"metric": "log_loss"}, {"learn_from": "labels"}], ids=str
)
def test_closeness_never_stands_in_for_what_the_caller_named(options):
    assert thinwood.compress(FOREST, X, y, **options).to_dict()["closeness"] is None


def test_enough_rows_are_not_overruled(monkeypatch):
    monkeypatch.setattr(evaluator, "ROWS_ENOUGH", 300)
    assert thinwood.compress(FOREST, X, y).to_dict()["closeness"] is None


@pytest.mark.slow
def test_a_rare_class_keeps_its_recall():
    rare, new_rare = (labels * (rows[:, 0] > 0.5) for rows, labels in ((X, y), (X_NEW, Y_NEW)))
    forest = clone(FOREST).fit(X, rare)
    result = thinwood.compress(forest, X, rare)
    before, after = (model.predict(X_NEW[new_rare > 0]).mean() for model in (forest, result.model))
    assert result.to_dict()["closeness"]
    assert after > before - 0.08


@pytest.mark.slow
@pytest.mark.full_effort
def test_a_regression_stays_within_a_share_of_the_spread():
    rows, target = load_diabetes(return_X_y=True)
    forest = RandomForestRegressor(40, random_state=0).fit(rows[:200], target[:200])
    result = thinwood.compress(
        forest, rows[:200], target[:200], validation=(rows[200:215], target[200:215])
    )
    assert "of the spread, within a limit of" in " ".join(result.verdict.split())
    before, after = (np.std(m.predict(rows[215:]) - target[215:]) for m in (forest, result.model))
    assert after < 1.03 * before


@pytest.mark.slow
def test_labels_that_show_a_broken_check_overrule_closeness(monkeypatch):
    def with_a_clear_loss(comparison, data):
        yield from class_guards(comparison, data)
        if comparison.rows.target is not None:
            yield Guard("recall", np.full((1, 9), 0.05), 0.04, 0.005, 0.08)

    monkeypatch.setattr(closeness, "class_guards", with_a_clear_loss)
    assert thinwood.compress(FOREST, X, y).to_dict()["why_original"]
