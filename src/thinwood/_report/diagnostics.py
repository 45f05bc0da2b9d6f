"""The further measurements that a report shows."""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from thinwood._data.dataset import Dataset
from thinwood._data.plan import Plan
from thinwood._files.base import JOBLIB, Format
from thinwood._metrics.base import Targets
from thinwood._models.registry import count_nodes
from thinwood._pool.sample import Block, Sample
from thinwood._report.summarise import by_class
from thinwood._report.summary import Calibration, Diagnostics, Member, Retrained, Timing
from thinwood._search.curve import Curve
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats, Ints, mean_defined
from thinwood._utils.execution import median_seconds
from thinwood._utils.rows import check_table, count_rows, spread, take_rows

_BINS, _FEWEST_IN_A_BIN = 10, 10
_ROWS_FOR_MEMBERS = 4000
_MOST_MEMBERS_DESCRIBED = 5000  # as that compares every pair


def curve_table(curve: Curve) -> pd.DataFrame:
    (low, high), kept, arbitrary = curve.interval(), curve.kept[:, 0], curve.arbitrary[:, 0]
    scores = {"score": kept, "whole": curve.whole[0], "arbitrary": arbitrary}
    losses = {"loss": curve.loss, "loss_low": low, "loss_high": high}
    return pd.DataFrame({"size": curve.sizes, **scores, **losses})


def diagnose(result: SearchResult) -> Diagnostics:
    data, diagnostics = result.data, _about_classes(result)
    # New trees and rounds have no score alone.
    if result.goal.distils or data.combiner.has_rounds or (data.seen and _are_dependent(data)):
        return diagnostics
    if not isinstance(result.candidate, Subset) or data.sample.n_members > _MOST_MEMBERS_DESCRIBED:
        return diagnostics
    kept = result.candidate.choice.members
    scores, distances = _members_alone(data.scored, data.transform_output)
    np.fill_diagonal(distances, np.nan)
    among_kept = distances[np.ix_(kept, kept)]
    return replace(
        diagnostics,
        members=[
            Member(scores[m], mean_defined(row)) for m, row in zip(kept, among_kept, strict=True)
        ],
        kept=Member(mean_defined(scores[kept]), mean_defined(among_kept)),
        pool=Member(mean_defined(scores), mean_defined(distances)),
    )


def with_models(diagnostics: Diagnostics, result: SearchResult, smaller: Any) -> Diagnostics:
    """Adds the times of both models, and the scores of one that is retrained to the same size."""
    if result.candidate.is_whole:  # there is nothing to set beside it
        return diagnostics
    data, timings = result.data, None
    if data.file_format.runs_here:  # the times of the Python model say nothing of source code
        time = partial(_timing, rows=data.verifier.X, format=data.file_format)
        timings = time(data.model.snapshot()), time(smaller)
    params = {"n_estimators": (n_trees := result.candidate.n_members)}
    if result.goal.distils:
        params["max_leaf_nodes"] = max(((count_nodes(smaller) or 0) // n_trees + 1) // 2, 2)
    return replace(diagnostics, timings=timings, retrained=_retrained(result.plan, params))


def _are_dependent(data: Dataset) -> bool:
    """Whether the only rows depend on each other, so that no folds of them give a fair figure."""
    return data.validation is None and (data.is_in_time_order or data.near_copies is not None)


def _timing(model: Any, rows: Any, format: Format) -> Timing:
    load = None
    if format is JOBLIB:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            saved = JOBLIB.dump(model)
            load = median_seconds(lambda: joblib.load(io.BytesIO(saved)))
    batch, one_row = (format.timed_call(model, part) for part in (rows, take_rows(rows, slice(1))))
    return Timing(load, median_seconds(batch), count_rows(rows), median_seconds(one_row))


def _retrained(plan: Plan, params: dict[str, int]) -> Retrained | None:
    """Scores what people do instead: they fit the same kind of model again, just as small."""
    data, sample, ensemble = plan.data, plan.data.sample, plan.data.model.adapter.estimator
    if (
        not (data.seen and sample.is_labelled and data.scored.is_labelled)
        or _are_dependent(data)
        or data.leaky_step  # which the ensemble alone cannot repeat
        or sample.is_remote
        or data.scored.is_remote
        or data.combiner.has_rounds
        or not (sample.sample_weight is None or has_fit_parameter(ensemble, "sample_weight"))
        or not set(params) <= set(ensemble.get_params(deep=False))
    ):
        return None

    def predictions(train: Ints, X_test: Any) -> Floats:
        X, weight, classes = take_rows(data.X, train), plan.facts.training_weight, data.task.classes
        rival = data.model.refitted(X, sample.target[train], weight[train], **params)
        X_test = check_table(data.model.transform(X_test))
        if classes is None:
            return np.asarray(rival.predict(X_test)[:, None])
        return np.asarray(rival.predict_proba(X_test) @ (rival.classes_[:, None] == classes))

    if data.validation is not None:
        rows = np.arange(data.validation.n_rows)
        y_pred = predictions(np.arange(sample.n_rows), data.X_validation)
    else:
        folds = [list(map(np.flatnonzero, split)) for split in data.folds]
        rows = np.concatenate([test for _, test in folds])
        y_pred = np.vstack([predictions(train, take_rows(data.X, test)) for train, test in folds])
    targets = Targets.whole(data.scored.target[rows], data.scored.weight[rows])
    y_pred = data.transform_output(y_pred[None])
    scores = {metric.name: float(metric.score(targets, y_pred)[0]) for metric in data.metrics}
    return Retrained(scores, cross_validated=data.validation is None)


def _about_classes(result: SearchResult) -> Diagnostics:
    classes = result.data.task.classes
    if classes is None:
        return Diagnostics(True, [], None)
    comparison = result.measure().comparison
    labels, target = [str(label) for label in classes], comparison.rows.target
    if not result.data.task.has_probabilities:
        return Diagnostics(False, by_class(comparison, labels), None)
    y_true = comparison.reference if target is None else np.eye(len(classes))[target]
    code = comparison.decision.positive
    is_one_class = len(classes) == 2 or comparison.decision.is_named
    lines = []
    for y_pred in comparison.both:
        codes = np.arange(len(y_pred)), code if is_one_class else y_pred.argmax(axis=1)
        lines.append(_calibration(y_pred[codes], y_true[codes], comparison.rows.weight))
    name = repr(labels[code]) if is_one_class else "the likeliest class"
    return Diagnostics(False, by_class(comparison, labels), (lines[0], lines[1]), name)


def _calibration(y_prob: Floats, y_true: Floats, weight: Floats) -> Calibration:
    bins = np.minimum(y_prob * _BINS, _BINS - 1).astype(np.int64).clip(0)
    shown = np.bincount(bins) >= min(_FEWEST_IN_A_BIN, len(bins) / _BINS)
    totals, *sums = (np.bincount(bins, weight * term)[shown] for term in (1, y_prob, y_true))
    return Calibration(*((total / totals).tolist() for total in sums))


def _members_alone(scored: Sample, transform: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Returns each member's accuracy or RMSE, and each pair's disagreement or RMS difference."""
    probed = np.zeros(scored.n_rows, bool)
    probed[spread(len(probed), _ROWS_FOR_MEMBERS)] = True
    regression = scored.outputs.classes is None

    def sums(whole_block: Block) -> Floats:
        assert whole_block.marks is not None
        block = whole_block.where(whole_block.marks)
        counts = np.ones(block.outputs.shape[:2]) if block.out_of_bag is None else block.out_of_bag
        weighed = counts * block.weight
        if regression:
            errors = (transform(block.outputs)[..., 0] - block.target) * counts
            squares = (errors**2 * block.weight) @ counts.T
            pairs, alone = (
                squares + squares.T - 2 * (errors * block.weight) @ errors.T,
                np.diag(squares),
            )
        else:
            y_pred = block.outputs.argmax(axis=-1)
            votes = ((y_pred == code) * counts for code in np.unique(y_pred))
            pairs = weighed @ counts.T - sum((vote * block.weight) @ vote.T for vote in votes)
            alone = ((y_pred == block.target) * weighed).sum(axis=1)
        np.fill_diagonal(pairs, alone)
        return np.stack([pairs, weighed @ counts.T])

    totals, weights = scored.sum(sums, "Measuring diversity", probed)
    means = np.divide(totals, weights, out=np.full_like(totals, np.nan), where=weights > 0)
    means = np.sqrt(np.abs(means)) if regression else means
    return np.diag(means).copy(), means
