"""A fixed set of random draws, served in every way. `differential.py` runs many more."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import thinwood
from support import targets
from support.strangers import RUNNERS

for _package in ("catboost", "imblearn", "lightgbm", "onnx", "xgboost"):
    pytest.importorskip(_package)

import differential  # noqa: E402
from differential import Answers, Draw, difference, outcomes_of  # noqa: E402

SEEDS = [*range(20), 45, 20372]  # one with a sampler, and one with a row that float32 would move
SEEDS += [differential.FIRST_DENSE_SEED + seed for seed in (0, 1, 2, 4, 12, 19, 73)]
MOST_REFUSED = 0.1


@cache
def tried(seed):
    draw = Draw(seed)
    return draw, outcomes_of(seed, draw, RUNNERS)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_agrees_with_the_model_or_refuses(seed):
    assert [outcome for outcome in tried(seed)[1] if outcome.verdict == "fault"] == []


@pytest.mark.sampled
@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_languages_and_databases_agree_with_the_model(seed):
    outcomes = outcomes_of(seed, Draw(seed), targets.in_turn(seed))
    assert [outcome for outcome in outcomes if outcome.verdict == "fault"] == []
    assert any(outcome.verdict == "agrees" and "export" in outcome.route for outcome in outcomes)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", SEEDS)
def test_branches_and_integers_agree_with_the_model(seed):
    outcomes = outcomes_of(seed, Draw(seed), differential.FOR_CHIPS)
    assert [outcome for outcome in outcomes if outcome.verdict == "fault"] == []
    assert outcomes[1][1:3] == ("export branches", "agrees")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[::5])
def test_spark_agrees_with_the_model(seed):
    outcomes = outcomes_of(seed, Draw(seed), ["spark"])
    assert [outcome.verdict for outcome in outcomes if "export" in outcome.route] == ["agrees"]


@pytest.mark.slow
def test_the_draws_cover_everything_and_few_are_refused():
    """A part counts as covered only in a draw where every route gave the model's answers."""
    covered, verdicts = set(), Counter()
    for draw, outcomes in map(tried, SEEDS):
        verdicts.update(outcome.verdict for outcome in outcomes)
        covered |= draw.tags if all(outcome.verdict == "agrees" for outcome in outcomes) else set()
    lists = ("LIBRARIES", "DENSE", "NUMBERS", "CATEGORIES", "TASKS", "WRAPPERS", "STEPS")
    wanted = {name for kind in lists for name in getattr(differential, kind)}
    assert wanted | {"gaps", "array", "with X", "without X"} <= covered
    assert verdicts["refused"] <= MOST_REFUSED * verdicts.total()


def first_draw(*tags):
    return next(draw for draw in map(Draw, range(200)) if set(tags) <= draw.tags)


@pytest.mark.slow
def test_a_model_that_changes_after_its_answers_are_taken_is_caught(monkeypatch):
    draw = first_draw("gradient", "regression")
    routes = differential.Trial.routes

    def with_other_leaves(trial, endings):
        trial.model.fit(draw.X, draw.y[::-1])
        return routes(trial, endings)

    monkeypatch.setattr(differential.Trial, "routes", with_other_leaves)
    outcomes = outcomes_of(0, draw, RUNNERS)
    assert len(outcomes) >= 6
    for outcome in outcomes:
        assert outcome.verdict == "fault"
        assert "values differ" in outcome.detail


def test_one_wrong_row_is_caught():
    draw = first_draw("two classes")
    classes, shares = draw.model.classes_, np.array([[0.8, 0.2], [0.5, 0.5]])
    right = Answers(classes[[0, 0]], shares)
    assert difference(right, right, draw, 1e-9) is None
    for wrong in (
        Answers(classes[[1, 0]], shares),
        Answers(classes[[0, 1]], shares),
        Answers(classes[[0, 0]], shares + np.array([[1e-8], [0]])),
        Answers(classes[[0, 0]], shares * [[np.nan], [1]]),
        Answers(classes[[0]], shares[:1]),
    ):
        assert difference(wrong, right, draw, 1e-9)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("error", "writes", "verdict"),
    [
        (thinwood.InputError, False, "refused"),
        (thinwood.InputError, True, "fault"),
        (ValueError, False, "fault"),
    ],
)
def test_only_a_clear_error_that_writes_nothing_is_a_refusal(monkeypatch, error, writes, verdict):
    def export(model, path, X):
        if writes:
            path.touch()
        raise error("No.")

    monkeypatch.setattr(thinwood, "export", export)
    assert outcomes_of(0, Draw(0), [".py"])[1][1:3] == ("export .py", verdict)
