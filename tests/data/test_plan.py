"""Every rule of the plan decides some real case."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import thinwood
from support import make_rows
from thinwood._data import plan
from thinwood._data.black_box import dataset_from_black_box
from thinwood._data.from_model import dataset_from_model
from thinwood._data.settings import Settings, check_goal, check_selection_goal
from thinwood._models.registry import parse
from thinwood._report.findings import words

X, Y, NEW, NEW_Y = make_rows()
RNG = np.random.default_rng(0)
SERIES = RNG.normal(size=(900, 6)).cumsum(axis=0)
SERIES_Y = (SERIES[:, 0] > np.median(SERIES[:, 0])).astype(int)
WINDOWS = np.lib.stride_tricks.sliding_window_view(RNG.normal(size=407), 8)
ORDER = RNG.permutation(400)
EARLY, LATE = (SERIES[:500], SERIES_Y[:500]), (SERIES[500:], np.arange(400) % 2)
COPIED = np.vstack([X, np.tile(X[:20], (12, 1))]), np.append(Y, np.tile(Y[:20], 12))


def forest(n_trees=30, **params):
    return RandomForestClassifier(n_trees, random_state=0, **params)


def ranker():
    lightgbm = pytest.importorskip("lightgbm")
    return lightgbm.LGBMRanker(n_estimators=8, verbose=-1).fit(X, Y, group=[20] * 20)


def encoded():
    return make_pipeline(TargetEncoder(), forest()).fit(X.round(), Y)


MODELS = {
    "forest": lambda: forest().fit(X, Y),
    "few trees": lambda: forest(2).fit(X, Y),
    "weighted": lambda: forest(class_weight={0: 1, 1: 2}).fit(X, Y),
    "few weighted": lambda: forest(2, class_weight={0: 1, 1: 2}).fit(X, Y),
    "extra": lambda: ExtraTreesClassifier(20, random_state=0).fit(X, Y),
    "booster": lambda: GradientBoostingClassifier(n_estimators=20).fit(X, Y),
    "stack": lambda: StackingClassifier([("a", forest()), ("b", GaussianNB())]).fit(X, Y),
    "vote": lambda: [LogisticRegression().fit(X, Y), GaussianNB().fit(X, Y)],
    "series vote": lambda: [GaussianNB(var_smoothing=s).fit(*EARLY) for s in (1e-9, 1e-3)],
    "series": lambda: forest().fit(SERIES, SERIES_Y),
    "windows": lambda: forest().fit(WINDOWS, Y),
    "copied": lambda: forest().fit(*COPIED),
    "calibrated": lambda: CalibratedClassifierCV(forest(), cv=2).fit(X, Y),
    "encoded": encoded,
    "ranker": ranker,
    "black box": lambda: GaussianNB().fit(X, Y),
}


@cache
def model(name):
    return MODELS[name]()


def plan_for(name, table, distils=False, follows_original=False, **keywords):
    parsed, settings = parse(model(name)), Settings(**keywords)
    if name == "black box":
        data = dataset_from_black_box(parsed, *table, settings)
        return plan.make_plan(data, replace(check_goal(settings), distils=True))
    goal = replace(check_selection_goal(settings, len(parsed.adapter.members)), distils=distils)
    goal = replace(goal, follows_original=follows_original)
    return plan.make_plan(dataset_from_model(parsed, *table, settings), goal)


def cases(rules, *table):
    """Pairs each rule of a table, in its order, with a case that it is the first to decide."""
    return [
        pytest.param(rules, rule, *case, id=f"{at} {rule.code}")
        for at, (rule, case) in enumerate(zip(rules, table, strict=True))
    ]


UNSEEN = {"rows": "unseen"}
IMITATION = [
    *cases(
        plan.SELECTION_IMITATES,
        ("forest", (X, None), {}),
        ("extra", (X, Y), {"max_changed": 0.05}),
        ("vote", (NEW, NEW_Y), {}),
        ("booster", (X, Y), {"size": 3}),
        ("weighted", (X, Y), {}),
    ),
    *cases(
        plan.DISTILLATION_IMITATES,
        ("forest", (X, None), {}),
        ("weighted", (X, Y), {}),
        ("forest", (X, Y), {"follows_original": True}),
        ("forest", (X, Y), {"max_changed": 0.05}),
        ("black box", (X, Y), {}),
        ("forest", (NEW, NEW_Y), UNSEEN),
        ("forest", (X, 1 - Y), {}),
    ),
]
NO_ESTIMATE = [
    *cases(
        plan.NO_ESTIMATE,
        ("forest", (NEW[:3], [0, 1, 0]), UNSEEN),
        ("windows", (WINDOWS, Y), {}),
        ("series vote", LATE, {}),
        ("vote", (NEW, NEW_Y), {}),
        ("stack", (X, Y), {"confidence": 0.9}),
        ("series vote", LATE, {**UNSEEN, "cv": KFold(3, shuffle=True, random_state=0)}),
    ),
    *cases(
        plan.NOT_OUT_OF_BAG,
        ("black box", (X, Y), {"rows": "training"}),
        ("encoded", (X.round(), Y), {"rows": "training"}),
        ("calibrated", (X, Y), {"rows": "training"}),
        ("ranker", (X, Y), {"rows": "training", "groups": np.arange(400) // 20}),
        ("booster", (X, Y), {}),
        ("forest", (X[ORDER], Y[ORDER]), {}),
        ("extra", (X, Y), {}),
        ("forest", (X, Y), {"groups": np.arange(400) // 2}),
        ("forest", (X, Y), {"cv": KFold(3)}),
        ("forest", (X, Y), {"method": "greedy"}),
        ("forest", (X, 1 - Y), {"distils": True}),
        ("copied", COPIED, {}),
        ("few weighted", (X, Y), {}),
        ("few trees", (X, Y), {}),
    ),
]


def first(rules, facts):
    return next(rule for rule in rules if rule.applies(facts))


@pytest.mark.parametrize(("rules", "rule", "name", "rows", "keywords"), IMITATION)
def test_a_rule_makes_the_result_imitate_the_original(rules, rule, name, rows, keywords):
    distils = rules is plan.DISTILLATION_IMITATES
    made = plan_for(name, rows, distils, **keywords)
    assert first(rules, made.facts) is rule
    assert made.learn_from == "model"
    assert bool(made.why_model and words(made.why_model)) == distils


@pytest.mark.sampled
@pytest.mark.parametrize(("rules", "rule", "name", "rows", "keywords"), NO_ESTIMATE)
def test_a_rule_leaves_no_estimate(rules, rule, name, rows, keywords):
    made = plan_for(name, rows, **keywords)
    assert first(rules, made.facts) is rule
    assert (made.scoring.name, made.scoring.why_no_estimate.code) == ("training", rule.code)
    assert words(made.scoring.why_no_estimate) in words(made.scoring.refusal)
    by_default = rule.fallback in (plan.Fallback.DEFAULT, plan.Fallback.ORIGINAL)
    assert made.scoring.may_use_synthetic_rows == by_default
    assert made.scoring.keeps_original == (rule.fallback is plan.Fallback.ORIGINAL)


@pytest.mark.parametrize("distils", [False, True])
@pytest.mark.parametrize(
    ("name", "rows", "keywords", "scored_on"),
    [
        ("forest", (X, Y), {"validation": (NEW, NEW_Y)}, "validation"),
        ("forest", (X, Y), {}, "out-of-bag"),
        ("series", (SERIES, SERIES_Y), {}, "refitted"),
    ],
)
def test_where_no_rule_applies_the_labels_are_learnt(name, rows, keywords, scored_on, distils):
    made = plan_for(name, rows, distils, **keywords)
    assert (made.learn_from, made.scoring.name) == ("labels", scored_on)
    assert made.scoring.why_no_estimate is None


@pytest.mark.parametrize(("confidence", "name"), [(None, "cross-fitted"), (0.9, "held-out")])
def test_a_promise_holds_unseen_rows_out(confidence, name):
    assert plan_for("forest", (NEW, NEW_Y), confidence=confidence, **UNSEEN).scoring.name == name


def test_a_copy_for_later_rows_has_the_weights_of_the_original():
    """The weights hide a target of pure noise, which an unweighted copy would learn."""
    is_noise = np.random.default_rng(1).random(900) < 0.4
    rows = np.column_stack([SERIES, np.random.default_rng(2).normal(size=900)])
    y = rows[:, -1] + 50 * is_noise
    weight = np.where(is_noise, 1e-9, 1)
    original = RandomForestRegressor(30, random_state=0).fit(rows, y, weight)
    settings = Settings(size=5)
    data = dataset_from_model(parse(original), rows, y, settings)
    scoring = plan.make_plan(data, check_selection_goal(settings, 30)).scoring
    if scoring.copy is None:  # before 1.9, scikit-learn's forests forget their weights
        assert scoring.why_no_estimate.code == "time_series"
    else:
        assert abs(scoring.copy.data.model.estimator.predict(rows[600:]).mean()) < 1


def test_no_copy_stands_in_for_a_forest_whose_weights_are_unknown():
    weight = np.random.default_rng(1).uniform(0.2, 5, 900)
    original = forest(class_weight={0: 1, 1: 2}).fit(SERIES, SERIES_Y, weight)
    if not hasattr(original, "_sample_weight"):
        original = forest().fit(SERIES, SERIES_Y, weight)
    with pytest.raises(thinwood.NoEstimateError, match="as in a time series"):
        thinwood.prune(original, SERIES, SERIES_Y)
    weighted = thinwood.prune(original, SERIES, SERIES_Y, sample_weight=weight)
    assert weighted.to_dict()["measured_on"] == "refitted"


def test_a_series_is_refitted_only_once(monkeypatch):
    fitted, refitted_copy = [], plan.refitted_copy
    monkeypatch.setattr(plan, "refitted_copy", lambda *a: fitted.append(1) or refitted_copy(*a))
    made = plan_for("series", (SERIES, SERIES_Y), max_changed=0.2)
    assert (made.scoring.name, len(fitted)) == ("refitted", 1)
