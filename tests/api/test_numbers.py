"""Unusual settings of NumPy, and unusual kinds of number."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import thinwood
from support import booster_zoo as zoo


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(12, random_state=0),
        HistGradientBoostingClassifier(max_iter=12, learning_rate=1),
        CalibratedClassifierCV(RandomForestClassifier(6, random_state=0), cv=2),
    ],
)
def test_every_call_works_when_numpy_raises_on_everything(model, three_classes, hasty, tmp_path):
    X, y, X_new, y_new = three_classes
    model.fit(X, y)
    shares = np.random.default_rng(0).dirichlet(np.full(3, 0.01), (len(y), 4))
    with np.errstate(all="raise"):
        for result in (
            thinwood.prune(model, X_new, y_new),
            thinwood.compress(model, X, y, max_nodes=100),
            thinwood.select(shares, y, metric="log_loss"),
        ):
            assert all([str(result), result.report(), len(result.curve), result._repr_html_()])
        small = thinwood.subset(model, [0, 1], X=X)
        assert len(thinwood.compile(small).predict(X)) == len(X)
        assert thinwood.export(small, tmp_path / "model.py", X).was_run
        assert thinwood.PrunedClassifier(RandomForestClassifier(8)).fit(X, y).score(X, y) > 0.5
        assert np.geterr()["under"] == "raise"


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i4", np.longdouble])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_any_kind_of_number_gets_the_answer_of_its_values(library, dtype, two_classes):
    X, y = (4 * two_classes.X).round(), two_classes.y
    model = (
        zoo.xgb.XGBClassifier(**zoo.XGB)
        if library == "xgboost"
        else zoo.lgb.LGBMClassifier(**zoo.LGB)
    )
    expected, given = model.fit(X, y).predict_proba(X), X.astype(dtype)
    np.testing.assert_allclose(thinwood.compile(model).predict_proba(given), expected, atol=1e-6)
    summary, plain = (thinwood.prune(model, rows, y, size=3).to_dict() for rows in (given, X))
    assert summary["scores"] == plain["scores"]


def test_polars_categories_reach_a_compiled_lightgbm():
    polars = pytest.importorskip("polars")
    model, rows = zoo.fitted("lgb two"), zoo.NEW
    frame = polars.DataFrame({name: column.tolist() for name, column in rows.items()})
    frame = frame.with_columns(polars.col("kind").cast(polars.Categorical))
    np.testing.assert_allclose(
        thinwood.compile(model).predict_proba(frame), model.predict_proba(rows)
    )
