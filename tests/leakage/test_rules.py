"""Each rule of overlap detection gives the verdict on some real model and rows."""

from functools import cache

import numpy as np
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn import ensemble
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import thinwood
from support import make_rows
from thinwood._leakage import evidence
from thinwood._leakage.overlap import RULES, identify_rows
from thinwood._models.registry import parse

X, y = make_rows(n_rows=6000)[:2]
y = y.astype(np.uint8)
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
TRAINING, REVERSED, NEW = np.r_[:600], np.r_[599:-1:-1], np.r_[600:1200]
MODELS = {
    "forest": ensemble.RandomForestClassifier(100),
    "gaps": ensemble.RandomForestClassifier(20),
    "extra trees": ensemble.ExtraTreesClassifier(40),
    "balanced": BalancedRandomForestClassifier(10),
    "booster": ensemble.HistGradientBoostingClassifier(max_iter=20),
    "stumps": ensemble.GradientBoostingClassifier(n_estimators=2, max_depth=1),
    "leaves": ensemble.GradientBoostingClassifier(n_estimators=2, min_samples_split=1000),
    "neighbours": ensemble.BaggingClassifier(KNeighborsClassifier(1)),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=20),
    "voting": ensemble.VotingClassifier([("a", GaussianNB()), ("b", GaussianNB())]),
}
# The model, the rows, and the verdict's kind, its code, and whether it is only assumed.
CASES = [
    ("forest", TRAINING, "training", "match_record", False),
    ("gaps", np.r_[700:703, 3:600], "training", "match_but_miscounted", True),
    ("gaps", REVERSED, "shuffled", "nearly_match_or_miscounted", False),
    ("forest", REVERSED, "shuffled", "nearly_match_record", False),
    ("forest", np.r_[600:6000], "unseen", "far_more", True),
    ("balanced", np.r_[:200], "unseen", "uneven_samples", True),
    ("extra trees", np.r_[:200], "shuffled", "targets_memorised", False),
    ("forest", np.r_[300:900], "shuffled", "some_known", True),
    ("forest", np.r_[480:1080], "unseen", "some_known", True),
    ("forest", NEW, "unseen", "differ_from_record", False),
    ("forest", np.r_[:20], "unseen", "may_be_a_part", True),
    ("leaves", TRAINING, "unseen", "no_record", True),
    ("booster", REVERSED, "training", "match_record", False),
    ("stumps", TRAINING, "training", "match_short", True),
    ("booster", np.r_[:595], "shuffled", "nearly_match_record", False),
    ("compressed", np.r_[:100], "shuffled", "stale_record", True),
    ("booster", NEW, "unseen", "differ_from_record", False),
    ("booster", np.r_[:200], "unseen", "trees_tell_no_more", True),
    ("neighbours", TRAINING, "training", "best_on_samples", False),
    ("neighbours", np.r_[:800], "shuffled", "best_on_samples", False),
    ("neighbours", REVERSED, "shuffled", "fitted_on", True),
    ("neighbours", np.r_[600:660], "unseen", "fitted_on", True),
    ("adaboost", TRAINING, "training", "match_record", False),
    ("adaboost", np.r_[:800], "shuffled", "nearly_match_record", True),
    ("voting", TRAINING, "training", "fitted_on_as_many", True),
    ("voting", np.r_[:200], "unseen", "not_the_full_set", True),
]


@cache
def fitted(name):
    if name == "compressed":
        return thinwood.compress(fitted("booster"), X[:600], y[:600], max_nodes=60).model
    model = MODELS[name]
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model.fit((GAPS if name == "gaps" else X)[:600], y[:600])


@pytest.mark.sampled
@pytest.mark.parametrize(("name", "rows", "kind", "code", "assumed"), CASES)
def test_a_rule_gives_its_verdict(name, rows, kind, code, assumed, monkeypatch):
    # With three rows changed, any scikit-learn looks like the versions that miscount NaN.
    monkeypatch.setattr(evidence, "MISCOUNTS_NAN", True)
    verdict = identify_rows(parse(fitted(name)), (GAPS if name == "gaps" else X)[rows], y[rows])
    assert (verdict.kind, verdict.reason.code, verdict.assumed) == (kind, code, assumed)


def test_every_rule_has_a_case():
    models = (parse(fitted(name)) for name in ("forest", "booster", "neighbours", "voting"))
    records = [evidence.gather_evidence(model, X[NEW], y[NEW], True) for model in models]
    assert [record.source for record in records] == list(RULES)
    rules = [rule[:2] for record in records for rule in RULES[record.source](record)]
    assert rules == [case[2:4] for case in CASES]
