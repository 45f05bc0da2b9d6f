"""The further measurements that a report shows."""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from thinwood._data.dataset import Dataset
from thinwood._files.base import JOBLIB, Format
from thinwood._metrics.base import Targets
from thinwood._pool.sample import Block, Sample
from thinwood._report.changes import by_class
from thinwood._report.reasons import compared_reasons
from thinwood._report.summarise import class_names
from thinwood._report.summary import ClassChange, Reasons
from thinwood._search.comparison import Comparison
from thinwood._search.curve import Curve
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Floats, Ints, mean_defined
from thinwood._utils.execution import median_seconds
from thinwood._utils.rows import check_table, count_rows, some_rows, spread, take_rows

_BINS, _FEWEST_IN_A_BIN = 10, 10
_ONE_ROW = "Predict one row"
_ROWS_FOR_MEMBERS = 4000
_MOST_MEMBERS_DESCRIBED = 5000  # as that compares every pair


class Calibration(NamedTuple):
    """The lines of a calibration chart, for the original and for the result."""

    subject: str  # whose probability is drawn
    lines: list[Floats]  # (2, bins): the mean probability, and the share observed
    errors: list[float]  # the mean gap between those two, over the rows


class Members(NamedTuple):
    """Pairs of a member's accuracy or RMSE alone, and its mean distance from the others."""

    each: list[tuple[float, float]]  # of those kept
    kept: tuple[float, float]  # the means over those
    pool: tuple[float, float]  # and over all


class Diagnostics(NamedTuple):
    """What a report adds to a summary."""

    by_class: list[ClassChange]
    calibration: Calibration | None
    members: Members | None
    times: list[dict[str, float]]  # of the original and of the result, in seconds by action
    retrained: dict[str, float] | None  # the scores of a model that is fitted again, as small
    reasons: Reasons | None


def curve_table(curve: Curve) -> pd.DataFrame:
    (low, high), kept, arbitrary = curve.interval(), curve.kept[:, 0], curve.arbitrary[:, 0]
    scores = {"score": kept, "whole": curve.whole[0], "arbitrary": arbitrary}
    losses = {"loss": curve.loss, "loss_low": low, "loss_high": high}
    return pd.DataFrame({"size": curve.sizes, **scores, **losses})


def diagnose(result: SearchResult, smaller: Any, seconds: float | None) -> Diagnostics:
    """Return what a report adds. `smaller` is the model built from the result, if there is one.

    `seconds` is the time for one row of a black box.
    """
    data, comparison = result.data, result.measure().comparison
    labels, times, retrained = class_names(data), [], None
    reasons = None
    has_probabilities, members = labels and data.task.has_probabilities, _members(result)
    calibration = calibration_of(comparison, labels) if has_probabilities else None
    if smaller is not None and not result.candidate.is_whole:
        if data.file_format.runs_here:  # the times of the Python model say nothing of source code
            measure = partial(_times, rows=data.verifier.X, format=data.file_format)
            # A black box is not asked twice about a row, not even to be timed.
            is_asked = not result.plan.facts.is_black_box
            times = [
                measure(data.model.snapshot()) if is_asked else {_ONE_ROW: seconds or 0},
                measure(smaller),
            ]
        retrained = None if result.goal.distils else _retrained(result)
        if not result.plan.facts.is_black_box:
            rows = some_rows(data.X_scored)
            reasons = compared_reasons([data.model.snapshot(), smaller], [rows, rows], data.task)
    classes = by_class(comparison, labels)
    return Diagnostics(classes, calibration, members, times, retrained, reasons)


def _members(result: SearchResult) -> Members | None:
    data = result.data
    # New trees and rounds have no score alone.
    if result.goal.distils or data.combiner.has_rounds or (data.seen and _are_dependent(data)):
        return None
    if not isinstance(result.candidate, Subset) or data.sample.n_members > _MOST_MEMBERS_DESCRIBED:
        return None
    kept = result.candidate.choice.members
    scores, distances = _members_alone(data.scored, data.transform_output)
    np.fill_diagonal(distances, np.nan)
    among_kept = distances[np.ix_(kept, kept)]
    return Members(
        list(zip(scores[kept], map(mean_defined, among_kept), strict=True)),
        (mean_defined(scores[kept]), mean_defined(among_kept)),
        (mean_defined(scores), mean_defined(distances)),
    )


def _are_dependent(data: Dataset) -> bool:
    """Whether the only rows depend on each other, so that no folds of them give a fair figure."""
    return data.validation is None and (data.is_in_time_order or data.near_copies is not None)


def _times(model: Any, rows: Any, format: Format) -> dict[str, float]:
    times = {}
    if format is JOBLIB:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            saved = JOBLIB.dump(model)
            times["Load time"] = median_seconds(lambda: joblib.load(io.BytesIO(saved)))
    times[f"Predict {count_rows(rows):,} rows"] = median_seconds(format.timed_call(model, rows))
    times[_ONE_ROW] = median_seconds(format.timed_call(model, take_rows(rows, slice(1))))
    return times


def _retrained(result: SearchResult) -> dict[str, float] | None:
    """Score what people do instead: they fit the same kind of model again, just as small."""
    data, sample = result.data, result.data.sample
    ensemble = data.model.adapter.estimator
    params = {"n_estimators": result.candidate.n_members}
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
        y, weight = sample.target, result.plan.facts.training_weight
        rival = data.model.refitted(take_rows(data.X, train), y[train], weight[train], **params)
        X_test = check_table(data.model.transform(X_test))
        if (classes := data.task.classes) is None:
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
    return {metric.name: float(metric.score(targets, y_pred)[0]) for metric in data.metrics}


def calibration_of(comparison: Comparison, labels: list[str]) -> Calibration:
    """Without labels, the original's probability stands in for the share observed."""
    target, weight = comparison.rows.target, comparison.rows.weight
    y_true = comparison.reference if target is None else np.eye(len(labels))[target]
    code, lines, errors = comparison.decision.positive, [], []
    is_one_class = len(labels) == 2 or comparison.decision.is_named
    for y_pred in comparison.both:
        cells = np.arange(len(y_pred)), code if is_one_class else y_pred.argmax(axis=1)
        bins = np.minimum(y_pred[cells] * _BINS, _BINS - 1).astype(np.int64).clip(0)
        shown = np.bincount(bins) >= min(_FEWEST_IN_A_BIN, len(bins) / _BINS)
        sums = np.array([np.bincount(bins, weight * y[cells]) for y in (y_pred, y_true)])
        lines.append(sums[:, shown] / np.bincount(bins, weight)[shown])
        errors.append(float(np.abs(sums[0] - sums[1]).sum() / weight.sum()))
    subject = repr(labels[code]) if is_one_class else "the likeliest class"
    return Calibration(subject, lines, errors)


def _members_alone(scored: Sample, transform: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Return each member's accuracy or RMSE, and each pair's disagreement or RMS difference."""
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
            pairs = squares + squares.T - 2 * (errors * block.weight) @ errors.T
            alone = np.diag(squares)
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
