import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

import thinwood
from thinwood.methods import Choice, Method

rng = np.random.default_rng(0)
FEATURES = rng.normal(size=(3000, 6)) + rng.normal(size=(3000, 1))
SCORE = 1 + 1.5 * FEATURES[:, 1] - FEATURES[:, 4]
VALUES, LABELS = SCORE + rng.normal(size=3000) / 2, (rng.random(3000) < expit(SCORE)).astype(int)


@pytest.mark.parametrize("size", [2, None])
def test_values_get_signed_weights_and_an_intercept(size):
    result = thinwood.select(FEATURES, VALUES, method="linear", size=size)
    plain = LinearRegression().fit(FEATURES[:, result.members], VALUES)
    assert size is None or sorted(result.members) == [1, 4]
    assert result.weights == pytest.approx(plain.coef_, abs=0.02)
    by_hand = FEATURES[:, result.members] @ result.weights + result.intercept
    assert result.combine(FEATURES) == pytest.approx(by_hand)


@pytest.mark.parametrize("size", [2, None])
def test_probabilities_are_blended_as_logits(size):
    shares = expit(FEATURES / 2)
    result = thinwood.select(shares, LABELS, method="linear", size=size, metric="log_loss")
    logits = logit(shares[:, result.members])
    plain = LogisticRegression(C=1e6).fit(logits, LABELS)
    assert size is None or sorted(result.members) == [1, 4]
    assert result.weights == pytest.approx(plain.coef_[0], abs=0.2)
    assert log_loss(LABELS, result.combine(shares)) < log_loss(LABELS, expit(SCORE)) + 0.002


def test_many_classes():
    truth = 2 * rng.normal(size=(1500, 4))
    y = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    noise = rng.normal(size=truth.shape)  # which only a negative weight removes
    shares = softmax(np.stack([truth / 2 + noise, noise, rng.normal(size=truth.shape)], 1), axis=2)
    result = thinwood.select(shares, y, method="linear", metric="log_loss")
    assert result.weights[:2] == pytest.approx([2, -2], abs=0.2)
    assert log_loss(y, result.combine(shares)) < log_loss(y, softmax(truth, axis=1)) + 0.01


@pytest.mark.parametrize("seed", range(4))
def test_members_that_are_alike_and_nearly_perfect(seed):
    X, y = load_iris(return_X_y=True)
    forest = RandomForestClassifier(20, random_state=seed).fit(X[::3], y[::3])
    shares = np.stack([tree.predict_proba(X[1::3]) for tree in forest], axis=1)
    result = thinwood.select(shares, y[1::3], method="linear", size=3)
    assert np.mean(result.combine(shares).argmax(axis=1) == y[1::3]) > 0.9


def test_it_is_scored_on_rows_that_did_not_fit_it():
    noise, y = rng.normal(size=(80, 60)), rng.normal(size=80)
    result = thinwood.select(noise, y, method="linear", size=20)
    assert result.to_dict()["scores"]["rmse"]["kept"] > 0.95 * y.std()
    assert np.std(result.combine(noise) - y) < 0.8 * y.std()


def test_rows_with_no_weight_count_for_nothing():
    weight, spoilt = np.arange(3000) % 2, np.where(np.arange(3000) % 2, VALUES, -VALUES)
    result = thinwood.select(FEATURES, spoilt, method="linear", size=2, sample_weight=weight)
    assert sorted(result.weights) == pytest.approx([-1, 1.5], abs=0.05)


def test_no_ensemble_can_hold_it():
    forest = RandomForestRegressor(5).fit(FEATURES[:99], VALUES[:99])
    with pytest.raises(ValueError, match="signed weights"):
        thinwood.prune(forest, FEATURES[99:], VALUES[99:], method="linear", size=2)


def test_a_users_method_reaches_the_probabilities_the_metric_and_the_seed():
    shares, seen = expit(FEATURES), []

    class Best(Method):
        def choose(self, pool, sizes):
            seen.append((pool.metric, pool.seed, pool.outputs.shape[1:]))
            losses = [pool.loss([member]) for member in range(pool.n_members)]
            assert losses[0] == pytest.approx(log_loss(pool.target, pool.outputs[:, 0]))
            return [Choice(np.argsort(losses)[:size]) for size in sizes]

    result = thinwood.select(
        shares, LABELS, method=Best(), size=1, metric="log_loss", random_state=7
    )
    assert (result.members.tolist(), set(seen)) == ([1], {("log_loss", 7, (6, 2))})
