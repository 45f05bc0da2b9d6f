"""The limits on members and classes, at every way in."""

import bz2
import copy
import gzip
import lzma
import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier

import thinwood
from support import booster_zoo as zoo
from thinwood import analysis
from thinwood._files import compression
from thinwood._files.registry import load_model
from thinwood._models.library import Family
from thinwood._utils import checks
from thinwood._utils.errors import InputError

X, y = np.arange(20.0)[:, None], np.arange(20) % 2
FOREST = RandomForestClassifier(2, random_state=0).fit(X, y)
MEMBERS, CLASSES = checks.MAX_MEMBERS + 1, checks.MAX_CLASSES + 1
VOTES = np.broadcast_to(0.5, (2000, MEMBERS))  # 800 MB, if anything made it real
IDS = np.arange(2 * CLASSES) // 2


def forest_with(**attributes):
    forest = copy.copy(FOREST)
    vars(forest).update(attributes)
    return forest


MANY_TREES = forest_with(estimators_=FOREST.estimators_[:1] * MEMBERS)
MANY_CLASSES = forest_with(classes_=np.arange(CLASSES))
TOO_MANY_MEMBERS = {
    "prune": lambda: thinwood.prune(MANY_TREES, X, y),
    "compress": lambda: thinwood.compress(MANY_TREES, X, y),
    "subset": lambda: thinwood.subset(MANY_TREES, [0]),
    "list": lambda: thinwood.prune([FOREST] * MEMBERS, X, y),
    "select": lambda: thinwood.select(VOTES, np.arange(2000) % 2),
    "analysis": lambda: analysis.diversity(VOTES, np.arange(2000) % 2, "kappa"),
    "estimator": lambda: thinwood.PrunedClassifier(RandomForestClassifier(MEMBERS)).fit(X, y),
}
TOO_MANY_CLASSES = {
    "prune": lambda: thinwood.prune(MANY_CLASSES, X, y),
    "select": lambda: thinwood.select(np.c_[IDS, IDS], IDS),
    "probabilities": lambda: thinwood.select(np.broadcast_to(0.0, (len(IDS), 2, CLASSES)), IDS),
    "analysis": lambda: analysis.diversity(np.c_[IDS, IDS], IDS, "kappa"),
    "Bayes": lambda: analysis.bayes_estimate(IDS[:, None], IDS),
    "estimator": lambda: thinwood.PrunedClassifier().fit(IDS[:, None], IDS),
}


def assert_refused_without_allocating(call, message):
    with pytest.raises(InputError, match=message):
        call()  # once for its imports
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            call()
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("way", TOO_MANY_MEMBERS)
def test_too_many_members(way):
    assert_refused_without_allocating(TOO_MANY_MEMBERS[way], "50,001 trees.*limit is 50,000")


@pytest.mark.parametrize("way", TOO_MANY_CLASSES)
def test_too_many_classes(way):
    assert_refused_without_allocating(TOO_MANY_CLASSES[way], "10,001 classes.*limit is 10,000")


@pytest.mark.parametrize(
    "kind", ["xgb three", "bare xgb two", "lgb words", "old words", "hist two"]
)
def test_a_boosters_rounds_are_counted_before_its_trees_are_read(kind, monkeypatch):
    model = zoo.fitted(kind)

    def refuse(count):
        raise InputError(f"Got {count} trees")

    monkeypatch.setattr("thinwood._models.model.check_members", refuse)
    monkeypatch.setattr("thinwood._models.registry.family_of", lambda _: Family(pytest.fail, None))
    with pytest.raises(InputError, match=f"Got {zoo.ROUNDS} trees"):
        thinwood.subset(model, [0])


@pytest.mark.slow
def test_large_real_problems_pass():
    forest = forest_with(estimators_=FOREST.estimators_[:1] * 5000)
    assert len(thinwood.subset(forest, [4999]).estimators_) == 1
    booster = HistGradientBoostingRegressor(max_iter=1).fit(X, y)
    booster._predictors *= 20_000
    assert thinwood.subset(booster, [19_999]).n_iter_ == 1
    labels = np.arange(2000) // 2
    chosen = thinwood.select(np.c_[labels[::-1], labels], labels, method="epic", size=1)
    assert chosen.members.tolist() == [1]


def test_a_numeric_target_has_no_classes_to_count():
    values = np.c_[IDS + 0.5, IDS + 9.5]
    assert thinwood.select(values, IDS, size=1).members.tolist() == [0]


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_a_huge_compressed_model_is_refused(codec, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(codec.compress(b"\x80\x04" + bytes(2**20)) * 1000)
    pieces = compression.pieces(path)  # each comes 640 times, as a real 32 GB would take minutes
    monkeypatch.setattr(compression, "pieces", lambda _: (p for p in pieces for _ in range(640)))
    with pytest.raises(InputError, match="expands to more than the limit"):
        load_model(path, print)


@pytest.mark.parametrize("key", ["learner", "features_info"])
@pytest.mark.parametrize(
    ("make_value", "message"),
    [
        (lambda: "[" * 100_000 + "]" * 100_000, "nested 100,001 deep, and the limit is 500"),
        (lambda: '{"a\\"}":' * 600 + "0" + "}" * 600, "nested 601 deep"),
        (lambda: "[" + "[]," * 10**6 + "0]", "the limit is one for every 12"),
    ],
)
def test_json_past_a_limit_is_never_parsed(tmp_path, key, make_value, message):
    (path := tmp_path / "model.json").write_text(f'{{"{key}": {make_value()}}}')
    with pytest.raises(InputError, match=message):
        load_model(path, print)


@pytest.mark.parametrize("key", ["learner", "trees"])
def test_json_without_the_keys_of_a_model_is_never_parsed(tmp_path, key):
    (path := tmp_path / "model.json").write_text(f'{{"{key}": ["{"[" * 900}", 0, 0]}}')
    with pytest.raises(InputError, match="JSON without the keys"):
        load_model(path, print)
