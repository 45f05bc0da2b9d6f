"""Seeded results of `prune`, `compress` and `select` for every family of models.

`python tests/pinned.py` stores them again. Do that only for a change that is meant to alter them.
"""

import hashlib
import json
import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

import booster_zoo
import thinwood
from support import hasten, make_rows

STORED = Path(__file__).parent / "released" / "results.json"

TWO, THREE = make_rows(2), make_rows(3)
VALUES = TWO._replace(y=TWO.X[:, :3].sum(axis=1) + TWO.y, y_new=TWO.X_new[:, :3].sum(1) + TWO.y_new)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 300)
FOREST = {"n_estimators": 40, "random_state": 0}
MEMBERS = [
    ("linear", LogisticRegression()),
    ("bayes", GaussianNB()),
    ("tree", DecisionTreeClassifier(max_depth=4, random_state=0)),
]
MODELS = {
    "forest": (ensemble.RandomForestClassifier(**FOREST), TWO),
    "forest three": (ensemble.RandomForestClassifier(**FOREST), THREE),
    "forest values": (ensemble.RandomForestRegressor(**FOREST), VALUES),
    "forest weighted": (ensemble.RandomForestClassifier(**FOREST, class_weight={0: 1, 1: 2}), TWO),
    "extra trees": (ensemble.ExtraTreesClassifier(**FOREST), TWO),
    "bagging": (ensemble.BaggingClassifier(**FOREST, max_features=0.7), THREE),
    "adaboost": (ensemble.AdaBoostClassifier(**FOREST), THREE),
    "adaboost values": (ensemble.AdaBoostRegressor(**FOREST), VALUES),
    "voting": (ensemble.VotingClassifier(MEMBERS, voting="soft", weights=[1, 2, 1]), THREE),
    "stacking": (ensemble.StackingClassifier(MEMBERS), TWO),
    "search": (
        GridSearchCV(
            make_pipeline(StandardScaler(), ensemble.RandomForestClassifier(**FOREST)),
            {"randomforestclassifier__max_depth": [6]},
            cv=2,
        ),
        TWO,
    ),
}
BOOSTERS = ["xgb two", "xgb forest", "xgb poisson", "lgb words", "lgb quantile", "old two"]
BOOSTERS += ["hist value", "bare xgb softmax", "bare lgb two"]

# The model, the rows that it is given, and the options.
PRUNE = [
    *((name, "train", {"size": 2}) for name in MODELS),
    *((name, "unseen", {}) for name in [*MODELS, *BOOSTERS]),
    ("forest", "train", {}),
    ("forest", "train", {"tolerance": 0.08, "confidence": 0.9}),
    ("forest", "train", {"max_bytes": "60kB"}),
    ("forest", "train", {"max_bytes": "20kB", "tolerance": 0.001}),
    ("forest", "validation", {"metric": "roc_auc"}),
    ("forest", "unseen", {"confidence": 0.95}),
    ("forest", "unseen", {"method": "greedy", "metric": "log_loss"}),
    ("forest", "unseen", {"method": "w2p", "size": 9, "sample_weight": WEIGHTS}),
    ("forest three", "unseen", {"method": "epic", "groups": np.arange(300) // 3}),
    ("forest three", "unseen", {"cv": KFold(3), "tolerance": 0.1, "confidence": 0.8}),
    ("forest values", "train", {}),
    ("stacking", "train", {"tolerance": 0.02}),
    ("xgb two", "train", {"size": 3}),
    ("lgb words", "validation", {"method": "unp", "max_bytes": "18kB"}),
]
COMPRESS = [
    *((name, "unseen", {"max_nodes": 60}) for name in BOOSTERS),
    ("forest", "train", {}),
    ("forest", "train", {"max_nodes": 10**6}),
    ("forest", "train", {"tolerance": 0.15, "confidence": 0.9}),
    ("forest", "validation", {"max_bytes": "12kB"}),
    ("forest three", "train", {"max_nodes": 100}),
    ("forest values", "train", {"max_nodes": 100}),
    ("forest weighted", "train", {"max_nodes": 60}),
    ("bagging", "validation", {"max_nodes": 60}),
    ("search", "train", {"max_nodes": 60}),
    ("xgb two", "train", {"max_nodes": 60}),
    ("hist value", "validation", {"tolerance": 0.1}),
    ("lgb words", "unseen", {"confidence": 0.95}),
]
SELECT = [
    ("forest", "unseen", {}),
    ("forest", "train", {"size": 5, "rows": "training"}),
    ("forest three", "unseen", {"method": "greedy", "metric": "log_loss"}),
    ("forest three", "unseen", {"method": "oo"}),
    ("forest values", "unseen", {"tolerance": 0.3, "confidence": 0.9}),
]


@cache
def fitted(name):
    if name in MODELS:
        model, rows = MODELS[name]
        return model.fit(rows.X, rows.y), rows
    zoo = booster_zoo
    train, new = (
        (zoo.rows(name, X), zoo.target(name, y)) for X, y in ((zoo.X, zoo.Y), (zoo.NEW, zoo.NEW_Y))
    )
    return zoo.fitted(name), TWO._make([*train, *new])


def predictions(model, X):
    if type(model).__name__ == "Booster" and hasattr(model, "inplace_predict"):
        return model.inplace_predict(X, predict_type="margin")
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def fingerprint(call, name):
    """What a result rests on: the model that its library fitted, and for `compress` the last bit
    of this machine's arithmetic and scikit-learn's order among tied neighbours, which its many
    small decisions magnify."""
    model, rows = fitted(name)
    parts = [np.round(predictions(model, rows.X_new), 5)]
    if call == "compress":
        parts += [np.tanh(TWO.X.astype(np.float32)), np.exp(TWO.X), WEIGHTS @ TWO.X_new]
        tied = TWO.X[:, :3].round().astype(np.float32)
        parts += [NearestNeighbors(n_neighbors=20, algorithm="brute").fit(tied).kneighbors(tied)[1]]
        if "xgb" in name:  # its versions send the categories that a node never saw different ways
            booster = model.get_booster() if hasattr(model, "get_booster") else model
            parts += [np.array(booster.get_dump())]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]


def run(call, name, given, options):
    model, rows = fitted(name)
    X, y = (rows.X_new, rows.y_new) if given == "unseen" else (rows.X, rows.y)
    if given == "unseen":
        options = {**options, "rows": "unseen"}
    if given == "validation":
        options = {**options, "validation": (rows.X_new, rows.y_new)}
    if call == "select":
        saved = np.stack([predictions(member, X) for member in model.estimators_], axis=1)
        return thinwood.select(saved, y, **options)
    return getattr(thinwood, call)(model, X, y, **options)


def figures(call, name, given, options):
    result = run(call, name, given, options)
    found = {"summary": result.to_dict()}
    for side in ("before", "after"):  # a pickle's size changes with its library's version
        del found["summary"][side]["bytes"]
    found["summary"]["verdict"] = re.sub(
        r" \([\d.]+x smaller.*?\)", "", found["summary"]["verdict"]
    )
    if call != "select":
        found["predictions"] = predictions(result.model, fitted(name)[1].X_new[:4]).tolist()
    if call != "compress":  # there, each size is a whole compression
        found["curve"] = result.curve[["score", "arbitrary", "loss_high"]][::3].to_dict("list")
    return json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.9g}"))


def _name(call, name, given, options):
    plain = (
        f"{key}={value}" if isinstance(value, str | int | float) else key
        for key, value in options.items()
    )
    return ", ".join([f"{call} {name}", given, *plain])


CASES = {
    _name(call, *case): (partial(fingerprint, call, case[0]), partial(figures, call, *case))
    for call, cases in (("prune", PRUNE), ("compress", COMPRESS), ("select", SELECT))
    for case in cases
}

if __name__ == "__main__":
    hasten(pytest.MonkeyPatch())
    threadpool_limits(1)  # as in `make test`, since threads change how sums are rounded
    lines = (
        f"{json.dumps(name)}: {json.dumps({'rests_on': rests_on(), **found()})}"
        for name, (rests_on, found) in CASES.items()
    )
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
