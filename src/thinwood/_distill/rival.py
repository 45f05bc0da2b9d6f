"""What people do in place of compressing: they train a booster of the same size, and tune it."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from thinwood._data.plan import Plan
from thinwood._distill.distiller import Distiller
from thinwood._distill.encoding import Encoding
from thinwood._distill.folds import Fold, Folds
from thinwood._models.model import PreparedRows
from thinwood._models.registry import count_nodes
from thinwood._pool.sample import target_outputs
from thinwood._search.cost import Cost
from thinwood._search.reducer import Candidate
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputError
from thinwood._utils.rows import as_indexable, take_rows
from thinwood._utils.splits import hold_out

_LEAVES, _RATES = (4, 8, 16, 32, 64), (0.1, 0.25, 0.6)
_HELD_OUT, _FEWEST_ROWS = 0.2, 20
_MOST_INPUTS, _MOST_NODES, _BYTES_A_NODE = 512, 100_000, 16


def retrained(result: SearchResult, smaller: Any) -> SearchResult | None:
    """Return a booster with the result's nodes, or with a network's bytes; or None if none fits."""
    data, reducer = result.data, result.reducer
    assert isinstance(reducer, Distiller)
    if result.candidate.is_whole or data.task.is_ranker or data.sample.n_rows < _FEWEST_ROWS:
        return None
    rival, n_nodes = Retraining(result.plan, reducer.folds), count_nodes(smaller)
    # A booster's file has a large fixed part. Where that alone exceeds a network's, nodes count.
    budgets = [(n_nodes or result.candidate.n_weights, None)]
    for max_nodes, max_bytes in (
        budgets if n_nodes else [(None, data.file_format.size(smaller)), *budgets]
    ):
        goal = replace(result.plan.goal, max_nodes=max_nodes, max_bytes=max_bytes)
        with suppress(InputError):
            size = rival.size_within(goal)
            assert size is not None
            return SearchResult(rival, goal, size, rival.candidate(size))
    return None


class Retraining(Distiller):
    """It learns the labels, or without any the model's own decisions on the real rows."""

    unit, has_baseline = "nodes", False

    def __init__(self, plan: Plan, folds: Folds | None = None) -> None:
        super().__init__(plan, folds)
        n_outputs = self.data.task.n_outputs
        self.span = self.bounds = 3 * (n_outputs if n_outputs > 2 else 1), _MOST_NODES
        self.tuned: dict[int, Any] = {}  # by size; the folds share it, which can only help them

    def _distil(self, fold: Fold) -> "_Boosters":
        return _Boosters(self, fold)

    def _shaped(self, size: int) -> Candidate:
        """Return a booster that is not tuned. One that stops early would hide what fits."""
        boosters: _Boosters = self._ready(self.pool, [], 1)[1]
        return boosters.untuned(size)

    def _bytes_a_unit(self, cost: Cost) -> float:
        return _BYTES_A_NODE


class _Boosters:
    def __init__(self, rival: Retraining, fold: Fold) -> None:
        self._rival, self._rows, self._options = rival, fold.rows, fold.options
        self.task, table = rival.data.task, as_indexable(fold.rows.prepared)
        self._y_true = target_outputs(fold.rows.target, self.task.n_outputs)
        self.encoding = Encoding(table, self._y_true, _MOST_INPUTS, True, fold.options.ignored)
        self.table = take_rows(rival.data.verifier.rows.table, slice(8))
        self._matrix = self.encoding.matrix(table)
        self._boosters: dict[int, _Booster] = {}

    def within(self, size: int, n_threads: int = 1) -> "_Booster":
        if size not in self._boosters:
            rows, tuned = self._rows, self._rival.tuned
            with threadpool_limits(n_threads, "openmp"):
                tuned[size] = tuned.get(size) or self._tuned(size)
                booster = clone(tuned[size]).fit(
                    self._matrix, rows.target, _unless_even(rows.weight)
                )
            self._boosters[size] = _Booster(self, booster)
        return self._boosters[size]

    def untuned(self, size: int) -> "_Booster":
        n_leaves = self._shapes(size)[:3][-1]
        booster = self._booster(size, n_leaves, _RATES[1])
        with threadpool_limits(1, "openmp"):
            return _Booster(self, booster.fit(self._matrix, self._rows.target))

    def answers(self, booster: Any, y_pred: Floats) -> Floats:
        """Return (rows, outputs), though the booster's rows may have lacked a class."""
        if not self.task.has_classes:
            return y_pred[:, None]
        return np.asarray(
            y_pred[:, : len(booster.classes_)] @ np.eye(self.task.n_outputs)[booster.classes_]
        )

    def _tuned(self, size: int) -> Any:
        """Return the unfitted booster whose shape and rounds do best on some rows held out."""
        matrix, target, weight = self._matrix, self._rows.target, self._rows.weight
        held, trials = hold_out(target, None, _HELD_OUT, self._options.seed), []
        for n_leaves, rate in product(self._shapes(size), _RATES):
            booster = self._booster(size, n_leaves, rate)
            booster.fit(matrix[~held], target[~held], _unless_even(weight[~held]))
            stages = getattr(booster, "staged_predict_proba", booster.staged_predict)(matrix[held])
            for count, y_pred in enumerate(stages, 1):
                gaps = self._y_true[held] - self.answers(booster, y_pred)
                level = getattr(booster, "quantile", None)
                losses = np.square(gaps) if level is None else gaps * (level - (gaps < 0))
                trials.append((weight[held] @ losses.sum(axis=1), count, booster))
        _, n_rounds, booster = min(trials, key=lambda trial: trial[0])
        return clone(booster).set_params(max_iter=n_rounds)

    def _shapes(self, size: int) -> list[int]:
        return [n_leaves for n_leaves in _LEAVES if self._rounds(size, n_leaves)] or [2]

    def _rounds(self, size: int, n_leaves: int) -> int:
        return size // (self._rival.bounds[0] // 3 * (2 * n_leaves - 1))

    def _booster(self, size: int, n_leaves: int, rate: float) -> Any:
        n_rounds = min(self._rounds(size, n_leaves), self._options.effort.most_rounds)
        params: dict[str, Any] = {
            "max_iter": n_rounds,
            "max_leaf_nodes": n_leaves,
            "learning_rate": rate,
        }
        params |= {"l2_regularization": 1, "early_stopping": False, "random_state": 0}
        if self.task.has_classes:
            return HistGradientBoostingClassifier(**params)
        objective = self.task.objective
        if (objective.variance_power or 0) >= 1:
            params["loss"] = "poisson"
        elif not objective.fits_mean:
            params |= {"loss": "quantile", "quantile": self._rival.data.default_metric.quantile}
        return HistGradientBoostingRegressor(**params)


def _unless_even(weight: Floats) -> Floats | None:
    return weight if np.ptp(weight) else None  # with which binning is far slower


class _Booster(Candidate):
    def __init__(self, boosters: _Boosters, booster: Any) -> None:
        self._boosters, self._booster, self.n_members = boosters, booster, booster.n_iter_

    def predict(self, rows: PreparedRows) -> Floats:
        ask = getattr(self._booster, "predict_proba", self._booster.predict)
        matrix = self._boosters.encoding.matrix(as_indexable(rows.prepared))
        return self._boosters.answers(self._booster, ask(matrix))

    def build(self) -> Any:
        """Return a model to measure the size of."""
        encoding = self._boosters.encoding
        columns = encoding.step(range(len(encoding.inputs)), self._boosters.table)
        return Pipeline([("columns", columns), ("trees", self._booster)])
