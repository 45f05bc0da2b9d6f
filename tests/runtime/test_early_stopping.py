"""Statistical instance-based pruning."""

from itertools import product
from math import comb, prod

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier, RandomForestRegressor

import thinwood
from support import booster_zoo as zoo
from support import make_rows
from thinwood._runtime.predictor import risks


def chance_to_win(votes, n_members):
    """The paper's formula, summed over every outcome in which the first class wins outright."""
    outcomes = product(*(range(count, n_members + 1) for count in votes))
    won = (final for final in outcomes if sum(final) == n_members and final[0] > max(final[1:]))
    ways = sum(prod(map(comb, final, votes)) for final in won)
    return ways / comb(n_members + len(votes) - 1, n_members - sum(votes))


def test_the_worked_examples():
    small = risks(5, 2)
    assert [small[1, 0], small[2, 0], small[2, 1]] == pytest.approx([1 / 5, 1 / 20, 1 / 5])
    needed = (risks(101, 2)[:, :11] <= 0.01).argmax(axis=0)
    assert needed.tolist() == [6, 8, 10, 12, 13, 15, 16, 18, 19, 20, 21]


@pytest.mark.parametrize("n_members", [8, 11])
@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_the_risk_is_exact_for_two_classes_and_never_too_low_for_more(n_members, n_classes):
    table = risks(n_members, n_classes)
    for votes in product(range(7), *[range(4)] * (n_classes - 1)):
        if sum(votes) <= n_members and votes[0] > max(votes[1:]):
            risk, true = table[votes[0], list(votes[1:])].sum(), 1 - chance_to_win(votes, n_members)
            assert (
                risk == pytest.approx(true, abs=1e-12) if n_classes == 2 else risk >= true - 1e-12
            )


def plain_poll(votes, n_classes, confidence):
    table, counts = risks(len(votes), n_classes), np.zeros(n_classes, int)
    for asked, vote in enumerate(votes, 1):
        counts[vote] += 1
        first, *others = sorted(counts, reverse=True)
        sure = first - others[0] > len(votes) - asked
        if sure or (first > others[0] and table[first, others].sum() <= 1 - confidence + 1e-12):
            break
    return counts.argmax(), asked


@pytest.mark.sampled
@pytest.mark.parametrize(("n_classes", "confidence"), [(2, 0.99), (2, 0.8), (4, 0.95)])
def test_polling_equals_its_plain_twin(n_classes, confidence):
    X, y, new, _ = make_rows(n_classes, n_new=600)
    forest = RandomForestClassifier(60, random_state=0).fit(X, y)
    order = np.random.default_rng(0).permutation(60)
    votes = np.array([forest.estimators_[at].predict(new) for at in order], int).T
    labels, asked = np.array([plain_poll(row, n_classes, confidence) for row in votes]).T

    fast = thinwood.compile(forest, confidence=confidence)
    polling = fast.polling(new)
    np.testing.assert_array_equal(fast.predict(new), labels)
    np.testing.assert_array_equal(polling.polled, asked)
    assert polling.disagreement == np.mean(labels != forest.predict(new)) <= 1 - confidence
    assert f"Polled {asked.mean():.1f} of 60" in str(polling)
    np.testing.assert_array_equal(fast.predict_proba(new), forest.predict_proba(new))


X, y, NEW, _ = make_rows(3, n_new=2000)
FOREST = RandomForestClassifier(12, random_state=0).fit(X, y)
UNEQUAL = {
    "weighted": lambda: thinwood.subset(FOREST, range(12), np.arange(1, 13) ** 2),
    "compressed": lambda: thinwood.compress(FOREST, X, y, max_nodes=150).model,
    "AdaBoost": lambda: AdaBoostClassifier(random_state=0).fit(X, y),
    "booster": lambda: zoo.lgb.LGBMClassifier(n_estimators=30, verbose=-1).fit(X, y == 1),
    "three boosted": lambda: zoo.xgb.XGBClassifier(n_estimators=20).fit(X, y),
}
EQUAL = {
    "with ties": lambda: FOREST,
    "soft votes": lambda: RandomForestClassifier(20, min_samples_leaf=9, random_state=0).fit(X, y),
    "pruned": lambda: thinwood.prune(FOREST, X, y, size=8).model,
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", [*EQUAL, *UNEQUAL])
def test_full_confidence_never_changes_a_label(name):
    model = (EQUAL | UNEQUAL)[name]()
    fast = thinwood.compile(model, confidence=1)
    np.testing.assert_array_equal(fast.predict(NEW), model.predict(NEW))
    polling = fast.polling(NEW)
    assert polling.disagreement == 0
    assert polling.mean_polled < polling.members
    if name in UNEQUAL:
        with pytest.raises(ValueError, match="do not cast equal votes"):
            thinwood.compile(model, confidence=0.99)


def test_a_ranked_forest_is_polled_in_a_random_order():
    """Its first third all votes the other way."""
    forest = RandomForestClassifier(90, random_state=0).fit(X, y == 0)
    for tree in forest.estimators_[:30]:
        tree.tree_.value[:] = tree.tree_.value[..., ::-1].copy()
    assert thinwood.compile(forest, confidence=0.99).polling(NEW).disagreement < 0.05


def test_a_pool_past_the_table_stops_only_when_sure():
    """The vote is so close that it is still open when the leader's votes leave the table."""
    assert risks(2400, 2).shape == (1025, 1025)
    forest = RandomForestClassifier(1, bootstrap=False).fit([[0], [1]], [0, 1])
    contrary = RandomForestClassifier(1, bootstrap=False).fit([[0], [1]], [1, 0])
    forest.estimators_ = forest.estimators_ * 1201 + contrary.estimators_ * 1199
    polling = thinwood.compile(forest, confidence=1 - 1e-9).polling([[0], [1]])
    assert polling.disagreement == 0
    assert polling.polled.min() > 2300


@pytest.mark.parametrize("confidence", [0, 0.5, 99, np.nan, "high"])
def test_a_confidence_must_be_a_level(confidence):
    with pytest.raises(ValueError, match=r"above 0\.5 and up to 1"):
        thinwood.compile(FOREST, confidence)


def test_numbers_have_no_vote():
    with pytest.raises(ValueError, match="predicts numbers"):
        thinwood.compile(RandomForestRegressor(2).fit(X, y), 0.99)
    with pytest.raises(ValueError, match="one class"):
        thinwood.compile(RandomForestClassifier(2).fit(X, 0 * y), 0.99)
