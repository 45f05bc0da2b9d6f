"""The table of models against calls in docs/models.md is true."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import thinwood
from support import targets
from support.booster_zoo import cat, lgb, xgb
from thinwood._utils.errors import ThinwoodError

imblearn = pytest.importorskip("imblearn.ensemble")

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "c": np.arange(200) % 5})
y = (X.a + X.c % 2 + rng.normal(size=200) / 2 > 0.5).to_numpy(int)
LGB = {"n_estimators": 4, "n_jobs": 1, "verbose": -1}
CAT = {"iterations": 8, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def forest():
    return ensemble.RandomForestClassifier(6, max_depth=4, random_state=0)


def squared(y_true, raw):
    y_true = y_true if raw.ndim == 1 else np.eye(raw.shape[1])[y_true.astype(int)]
    return raw - y_true, np.ones(raw.shape)


def fit(model, target=y, **options):
    return lambda: model.fit(X, target, **options)


MODELS = {
    "random forest, extra trees": fit(ensemble.ExtraTreesClassifier(6, max_depth=4)),
    "`BalancedRandomForestClassifier`": fit(imblearn.BalancedRandomForestClassifier(6)),
    "bagged trees": fit(ensemble.BaggingClassifier(n_estimators=6)),
    "`BalancedBaggingClassifier` of trees": fit(imblearn.BalancedBaggingClassifier(n_estimators=6)),
    "bagged forests or boosters of scikit-learn": fit(ensemble.BaggingClassifier(forest(), 3)),
    "`EasyEnsembleClassifier`": fit(
        imblearn.EasyEnsembleClassifier(3, ensemble.AdaBoostClassifier(n_estimators=4))
    ),
    "bagging of other estimators": fit(ensemble.BaggingClassifier(GaussianNB(), 4)),
    "AdaBoost of trees": fit(ensemble.AdaBoostClassifier(n_estimators=6)),
    "`RUSBoostClassifier`": fit(imblearn.RUSBoostClassifier(n_estimators=6, learning_rate=0.1)),
    "voting or a list, of tree models": lambda: [fit(forest())() for _ in range(3)],
    "voting or a list, of other estimators": lambda: [fit(GaussianNB())() for _ in range(3)],
    "stacking of trees, linear models or perceptrons": fit(
        ensemble.StackingClassifier([(name, forest()) for name in "abc"], cv=2)
    ),
    "any other stacking": fit(
        ensemble.StackingClassifier([(name, GaussianNB()) for name in "abc"], cv=2)
    ),
    "one decision tree": fit(DecisionTreeClassifier()),
    "a linear model, or scikit-learn's or thinwood's perceptron": fit(LogisticRegression()),
    "bagging or voting of those": fit(ensemble.BaggingClassifier(LogisticRegression(), 4)),
    "`GradientBoosting`": fit(ensemble.GradientBoostingClassifier(n_estimators=6)),
    "`HistGradientBoosting`": fit(ensemble.HistGradientBoostingClassifier(max_iter=6)),
    "XGBoost": fit(xgb.XGBClassifier(n_estimators=6, n_jobs=1)),
    "LightGBM": fit(lgb.LGBMClassifier(**LGB)),
    "CatBoost": fit(cat.CatBoostClassifier(**CAT)),
    "CatBoost with one-hot categories": fit(
        cat.CatBoostClassifier(**CAT, one_hot_max_size=5), cat_features=["c"]
    ),
    "CatBoost with target statistics": fit(cat.CatBoostClassifier(**CAT), cat_features=["c"]),
    "a ranker": fit(lgb.LGBMRanker(**LGB), group=[10] * 20),
    "a custom objective": fit(lgb.LGBMRegressor(**LGB, objective=squared)),
    "a custom objective with several raw scores": fit(
        lgb.LGBMClassifier(**LGB, objective=squared), y + (X.b > 0)
    ),
    "`IsolationForest`": fit(ensemble.IsolationForest(n_estimators=6)),
    "`CalibratedClassifierCV`": fit(CalibratedClassifierCV(forest(), cv=2)),
    "`TunedThresholdClassifierCV`": fit(TunedThresholdClassifierCV(forest(), cv=2)),
    "`FixedThresholdClassifier`": fit(FixedThresholdClassifier(forest(), threshold=0.3)),
    "`TransformedTargetRegressor`": fit(
        TransformedTargetRegressor(ensemble.RandomForestRegressor(6), transformer=StandardScaler())
    ),
    "a pipeline, a search or a `FrozenEstimator`": lambda: FrozenEstimator(
        GridSearchCV(make_pipeline(StandardScaler(), forest()), {}, cv=2).fit(X, y)
    ),
    "a pipeline with a step that cannot be folded": fit(make_pipeline(Normalizer(), forest())),
    "`OneVsRestClassifier`, a subclass, or any other estimator": fit(OneVsRestClassifier(forest())),
    "a function of rows": lambda: lambda rows: rows.a + rows.b,
    "several targets or quantiles": fit(forest(), np.c_[y, y]),
}
CALLS = {
    "prune": lambda model, rows: thinwood.prune(model, X, size=2),
    "subset": lambda model, rows: thinwood.subset(model, [0, 1], X=rows),
    "compress": lambda model, rows: thinwood.compress(model, X, max_nodes=20),
    "compile": lambda model, rows: thinwood.compile(model),
    "export": lambda model, rows: thinwood.export(model, "model.py", rows),
}
PAGE = (Path(__file__).parents[1] / "docs" / "models.md").read_text("utf-8")
HEADINGS, _, *ROWS = (
    [re.sub(r"\[(.*)\]\(.*\)", r"\1", cell.strip()) for cell in line.strip("|").split("|")]
    for line in re.search(r"(?m)(^\|.*\n)+", PAGE)[0].splitlines()
)
TABLE = {
    name: dict(zip((heading.strip("`") for heading in HEADINGS[1:]), cells, strict=True))
    for name, *cells in ROWS
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at", "name"), [*enumerate(name for name in TABLE if TABLE[name]["export"] != "no")]
)
def test_what_exports_to_python_exports_to_the_other_languages(tmp_path, at, name):
    """Each export is run on its own toolchain and compared with the model, or else it raises."""
    for target in targets.in_turn(at):
        assert targets.write(target, MODELS[name](), tmp_path / targets.file_of(target), X).was_run


def test_every_row_has_a_model():
    assert list(TABLE) == list(MODELS)


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
def test_a_call_works_or_says_what_to_do_instead(name, hasty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, answers = MODELS[name](), {}
    for call, run in CALLS.items():
        answers[call] = "no"
        for rows, answer in ((None, "yes"), (X, "with `X`")):
            try:
                run(model, rows)
            except ThinwoodError as error:
                advice = r"[.] (Use|Pass|Fit|Serve|Prune|Do|Give|Export) "
                assert re.search(advice, str(error)), str(error)  # noqa: PT017
            else:
                answers[call] = answer
                break
    assert answers == TABLE[name]
