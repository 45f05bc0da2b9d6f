"""Compressed boosters, against their own libraries."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble

import thinwood
from support import booster_zoo as zoo
from support import make_rows, predictions_of
from thinwood._data.synthetic import between
from thinwood._distill import Effort
from thinwood._distill.binning import BoosterBins
from thinwood._distill.distiller import Distiller
from thinwood._models.registry import count_nodes, parse
from thinwood._trees.heads import to_outputs

pytestmark = pytest.mark.usefixtures("hasty")


def new_booster(library, task, **options):
    kind = "Regressor" if task == "values" else "Classifier"
    if library == "xgboost":
        make = getattr(pytest.importorskip("xgboost"), f"XGB{kind}")
        return make(n_estimators=30, max_depth=4, n_jobs=1, **options)
    if library == "lightgbm":
        make = getattr(pytest.importorskip("lightgbm"), f"LGBM{kind}")
        return make(n_estimators=30, num_leaves=12, n_jobs=1, verbose=-1, **options)
    if library == "histogram":
        make = getattr(ensemble, f"HistGradientBoosting{kind}")
        return make(max_iter=30, max_leaf_nodes=12, **options)
    return getattr(ensemble, f"GradientBoosting{kind}")(n_estimators=30, random_state=0, **options)


@cache
def rows_for(task):
    rows = make_rows(3 if task == "three" else 2)
    if task != "values":
        return rows
    y, y_new = (1000 + 50 * X[:, 0] * np.tanh(X[:, 1]) + 20 * X[:, 2] for X in (rows.X, rows.X_new))
    return rows._replace(y=y, y_new=y_new)


@cache
def fitted(library, task):
    rows = rows_for(task)
    return new_booster(library, task).fit(rows.X, rows.y)


def compressed(model, X, max_nodes, X_new, **options):
    """The model, once it is known to predict on other rows what was scored."""
    result = thinwood.compress(model, X, max_nodes=max_nodes, **options)
    promised = result._search.candidate.predict(parse(model).prepared_rows(X_new))
    np.testing.assert_allclose(predictions_of(result.model, X_new), promised, rtol=1e-5, atol=2e-5)
    assert type(result.model) is type(model)
    assert count_nodes(result.model) <= max_nodes
    return result.model


def distance(small, model, X):
    """As a share of the variance of the model's answers."""
    answers = predictions_of(model, X)
    return np.square(predictions_of(small, X) - answers).mean() / answers.var(axis=0).mean()


@pytest.mark.sampled
@pytest.mark.parametrize("task", ["two", "three", "values"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "histogram", "exact"])
def test_the_result_is_closer_than_the_first_rounds(library, task):
    model, rows = fitted(library, task), rows_for(task)
    first = thinwood.subset(model, range(4))
    small = compressed(model, rows.X, count_nodes(first), rows.X_new)
    assert distance(small, model, rows.X_new) < 0.5 * distance(first, model, rows.X_new)


@pytest.mark.sampled
@zoo.every_kind
def test_the_bins_hold_every_split_of_the_booster(kind):
    model, table = zoo.fitted(kind), zoo.rows(kind, zoo.NEW)
    original = parse(model)
    mapper = BoosterBins(original.adapter, Effort().most_booster_columns)
    raw_prediction = mapper.binned_trees().raw_prediction(mapper.bins(original.prepare(table)))
    y_pred = to_outputs(original.adapter.link, raw_prediction.T)
    np.testing.assert_allclose(y_pred, predictions_of(model, table), rtol=1e-5, atol=2e-5)


@pytest.mark.sampled
@zoo.every_kind
def test_every_kind_keeps_its_meaning(kind):
    model, X, X_new = zoo.fitted(kind), zoo.rows(kind, zoo.X), zoo.rows(kind, zoo.NEW)
    assert distance(compressed(model, X, count_nodes(model) // 2, X_new), model, X_new) < 0.1


def test_more_thresholds_than_a_column_holds():
    X = np.random.default_rng(0).random((3000, 1))
    model = new_booster("exact", "values", max_depth=6).fit(X, np.sin(99 * X[:, 0]))
    mapper = BoosterBins(parse(model).adapter, Effort().most_booster_columns)
    assert len(mapper.n_bins) > 1
    y_pred = mapper.binned_trees().raw_prediction(mapper.bins(X.astype(np.float32)))[0]
    np.testing.assert_allclose(y_pred, model.predict(X), atol=1e-9)


@pytest.mark.parametrize("effort", [Effort(most_booster_columns=6), Effort(most_starting_splits=2)])
def test_a_booster_that_the_bins_cannot_hold_still_answers_for_itself(monkeypatch, effort):
    monkeypatch.setattr(Distiller, "effort", effort)
    model, rows = fitted("exact", "values"), rows_for("values")
    assert distance(compressed(model, rows.X, 150, rows.X_new), model, rows.X_new) < 0.05


def test_every_budget_is_kept_whatever_came_before():
    model, rows = fitted("exact", "three"), rows_for("three")
    rising, falling = (
        thinwood.compress(model, rows.X, max_nodes=90)._search.reducer for _ in range(2)
    )
    budgets = [*range(3, 16), 40, 300]
    earlier = {budget: rising.candidate(budget).build() for budget in budgets}
    for budget in reversed(budgets):
        small = falling.candidate(budget).build()
        assert budget * 0.9 - 6 <= count_nodes(small) <= budget
        np.testing.assert_array_equal(*(m.predict_proba(rows.X) for m in (small, earlier[budget])))
    with pytest.raises(ValueError, match="smallest model has 3 nodes"):
        thinwood.compress(model, rows.X, rows.y, max_nodes=2)


def test_neither_threads_nor_the_scale_of_the_weights_matter():
    model, rows = fitted("exact", "two"), rows_for("two")
    weight = np.arange(len(rows.y)) % 3.0
    light = compressed(model, rows.X, 60, rows.X_new, sample_weight=weight * 2**-20)
    heavy = compressed(model, rows.X, 60, rows.X_new, sample_weight=weight * 2**20, n_jobs=2)
    assert distance(light, heavy, rows.X_new) < 1e-12


def test_a_booster_without_splits_and_a_single_row():
    rows = rows_for("values")
    flat = new_booster("exact", "values").fit(rows.X, np.full(len(rows.y), 7.0))
    np.testing.assert_allclose(compressed(flat, rows.X, 5, rows.X_new).predict(rows.X), 7)
    compressed(fitted("exact", "values"), rows.X[:1], 50, rows.X_new)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "exact"])
def test_sparse_rows(library):
    rows = rows_for("two")
    X, X_new = (sparse.csr_matrix(np.maximum(part, 0)) for part in (rows.X, rows.X_new))
    model = new_booster(library, "two").fit(X, rows.y)
    assert distance(compressed(model, X, 120, X_new), model, X_new) < 0.1


def test_a_table_that_cannot_be_mixed():
    model, rows = fitted("xgboost", "two"), rows_for("two")
    assert distance(compressed(model, rows.X.tolist(), 120, rows.X_new), model, rows.X_new) < 0.2


@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_synthetic_rows_keep_codes_valid_and_numbers_in_range(table):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([0, 5, 9], 300), rng.integers(999, size=300), rng.random(300)])
    made = between(table(X), np.arange(900) % 300, 5, rng)[0](np.arange(900), rng)
    made = made.toarray() if sparse.issparse(made) else np.asarray(made)
    assert set(made[:, 0]) == {0, 5, 9}
    assert (made[:, 1] % 1 == 0).all()
    assert X[:, 2].min() <= made[:, 2].min() < made[:, 2].max() <= X[:, 2].max()
    is_new = ~np.isin(made[:, 2], X[:, 2])
    assert is_new.mean() == pytest.approx(0.5 * (table is not sparse.csr_array), abs=0.06)
