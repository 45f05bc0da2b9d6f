"""A regressor is judged by the loss that it was trained on."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thinwood
from support import native_bytes, strangers
from support.booster_zoo import cat, lgb, xgb
from thinwood._models.registry import library_for, parse
from thinwood._models.training import why_not_fitted_to_labels
from thinwood._report.findings import words

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 3))
y = rng.gamma(2, np.exp(X[:, 0] + np.sin(2 * X[:, 1])))
ENDINGS = {"xgboost": "ubj", "lightgbm": "txt", "catboost": "cbm"}


def xgboost(objective, **options):
    return xgb.XGBRegressor(n_estimators=3, n_jobs=1, objective=objective, **options)


def lightgbm(objective, n_estimators=3, **options):
    options |= {"n_jobs": 1, "verbose": -1}
    return lgb.LGBMRegressor(n_estimators=n_estimators, objective=objective, **options)


def catboost(loss):
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return cat.CatBoostRegressor(3, depth=2, loss_function=loss, **options)


def gradient(loss, **options):
    return ensemble.GradientBoostingRegressor(loss=loss, n_estimators=3, **options)


def histogram(loss, **options):
    return ensemble.HistGradientBoostingRegressor(loss, max_iter=3, **options)


def transformed(regressor, func, inverse_func):
    return TransformedTargetRegressor(regressor, func=func, inverse_func=inverse_func)


def vote(*members):
    return ensemble.VotingRegressor([(str(at), member) for at, member in enumerate(members)])


UPPER = lightgbm("quantile", alpha=0.8)
CASES = [
    (xgboost("reg:squarederror"), "rmse"),
    (xgboost("reg:quantileerror", quantile_alpha=0.95), "pinball@0.95"),
    (xgboost("reg:tweedie", tweedie_variance_power=1.2), "tweedie_deviance@1.2"),
    (xgboost("count:poisson"), "poisson_deviance"),
    (xgboost("reg:gamma"), "gamma_deviance"),
    (xgboost("reg:absoluteerror"), "mae"),
    (xgboost("reg:squaredlogerror"), "rmsle"),
    (UPPER, "pinball@0.8"),
    (lightgbm("tweedie", tweedie_variance_power=1.7), "tweedie_deviance@1.7"),
    (lightgbm("tweedie", tweedie_variance_power=1), "poisson_deviance"),
    (lightgbm("l1"), "mae"),
    (lightgbm("mape"), "mape"),
    (catboost("Quantile:alpha=0.1"), "pinball@0.1"),
    (catboost("Quantile"), "pinball@0.5"),
    (catboost("Expectile:alpha=0.7"), "expectile@0.7"),
    (catboost("Tweedie:variance_power=1.3"), "tweedie_deviance@1.3"),
    (catboost("Poisson"), "poisson_deviance"),
    (catboost("Huber:delta=1"), "mae"),
    (gradient("quantile", alpha=0.3), "pinball@0.3"),
    (gradient("huber"), "mae"),
    (histogram("quantile", quantile=0.6), "pinball@0.6"),
    (histogram("gamma"), "gamma_deviance"),
    (ensemble.RandomForestRegressor(2, criterion="poisson"), "poisson_deviance"),
    (ensemble.ExtraTreesRegressor(2, criterion="absolute_error"), "mae"),
    (make_pipeline(StandardScaler(), UPPER), "pinball@0.8"),
    (transformed(UPPER, np.log, np.exp), "pinball@0.8"),
    (transformed(UPPER, np.negative, np.negative), "pinball@0.2"),
    (transformed(histogram("poisson"), np.sqrt, np.square), "rmse"),
    (ensemble.BaggingRegressor(UPPER, 2), "pinball@0.8"),
    (vote(UPPER, gradient("quantile", alpha=0.8)), "pinball@0.8"),
    (vote(UPPER, gradient("huber")), "rmse"),
    (
        ensemble.StackingRegressor([("a", UPPER)], QuantileRegressor(quantile=0.7), cv=2),
        "pinball@0.7",
    ),
]


@pytest.mark.parametrize(("model", "name"), CASES)
def test_a_model_and_its_file_tell_their_objective(model, name):
    library = library_for(model.fit(X[:100], y[:100]))
    assert str(parse(model).task.objective) == name
    if ending := ENDINGS.get(library.name):
        loaded = library.load(native_bytes(model, ending), ending, "the file")
        assert str(parse(loaded).task.objective) == name


def test_a_target_whose_root_lightgbm_fits(hasty, tmp_path):
    target, held = y * np.sign(X[:, 2]), slice(1000, None)
    model = lightgbm("regression", 30, reg_sqrt=True, num_leaves=8).fit(X[:1000], target[:1000])
    validation = X[held], target[held]
    for result in (
        thinwood.prune(model, X[:1000], target[:1000], size=12, validation=validation),
        thinwood.compress(model.booster_, X[:1000], max_nodes=150),
    ):
        y_pred = result.model.predict(X[held])
        assert np.std(y_pred - model.predict(X[held])) < 0.3 * y_pred.std()
    path = thinwood.export(model, tmp_path / "model.py").paths[0]
    for served in (thinwood.compile(model), strangers.RUNNERS[".py"](path)):
        strangers.assert_agrees(served, model, X)


def test_a_gamma_model_is_imitated_in_proportion_to_its_predictions(hasty):
    model = lightgbm("gamma", 60, num_leaves=8).fit(X, y)
    expected = model.predict(X)
    for result in (thinwood.prune(model, X, size=15), thinwood.compress(model, X, max_nodes=120)):
        misses = np.abs(np.log(result.model.predict(X) / expected))
        assert misses[expected < np.median(expected)].mean() < 1.3 * misses.mean()


def test_members_that_estimate_a_quantile_are_not_chosen_for_being_near_the_mean():
    members = [lightgbm("quantile", n, alpha=0.95).fit(X[:500], y[:500]) for n in (1, 30, 31, 32)]
    assert "pinball@0.95" in words(why_not_fitted_to_labels(parse(members)))
    assert why_not_fitted_to_labels(parse(members[0])) is None


@pytest.mark.sampled
@pytest.mark.parametrize("shrink", [thinwood.prune, thinwood.compress])
def test_the_default_size_keeps_a_quantile_models_pinball_loss(shrink, hasty):
    model, held = lightgbm("quantile", 80, alpha=0.9, num_leaves=8), (X[700:], y[700:])
    result = shrink(model.fit(X[:700], y[:700]), X[:700], y[:700], validation=held)
    figures, y_pred = result.to_dict(), result.model.predict(held[0])
    before = mean_pinball_loss(held[1], model.predict(held[0]), alpha=0.9)
    after = mean_pinball_loss(held[1], y_pred, alpha=0.9)
    assert figures["metric"] == "pinball@0.9"
    assert figures["scores"]["pinball@0.9"]["kept"] == pytest.approx(after)
    assert figures["scores"]["coverage"]["kept"] == pytest.approx(np.mean(held[1] <= y_pred))
    assert after <= 1.0101 * before
    assert "offset" not in str(result)
    assert "coverage" in result.report()
