"""The further measurements that a report shows."""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from thinwood._data.dataset import Dataset
from thinwood._data.model_dataset import ModelDataset
from thinwood._files.base import JOBLIB, Format
from thinwood._metrics.base import Targets
from thinwood._models.registry import count_nodes
from thinwood._pool.sample import Block, Sample
from thinwood._report.changes import by_class
from thinwood._report.summarise import measure_result
from thinwood._report.summary import Calibration, Diagnostics, Member, Retrained, Timing
from thinwood._search.curve import Curve
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Bools, Floats, mean_defined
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


def diagnose(found: SearchResult) -> Diagnostics:
    data = found.evaluator.data
    diagnostics = _about_classes(found)
    kept = (
        found.candidate.choice.members if isinstance(found.candidate, Subset) else np.zeros(0, int)
    )
    kept = kept[: 0 if found.evaluator.reducer.makes_new_trees else None]
    if data.validation is None and data.seen and _are_dependent(data):
        return diagnostics
    # Rounds have no score alone.
    if not len(kept) or data.combiner.has_rounds or data.sample.n_members > _MOST_MEMBERS_DESCRIBED:
        return diagnostics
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


def with_models(
    diagnostics: Diagnostics, found: SearchResult, data: ModelDataset, model: Any
) -> Diagnostics:
    if found.candidate.is_whole:  # there is nothing to set beside it
        return diagnostics
    format, timings = data.file_format, None
    if format.runs_here:  # the times of the Python model say nothing of source code
        whole, small = (
            _timing(own, data.verifier.X, format) for own in (data.model.snapshot(), model)
        )
        timings = whole, small
    settings = {"n_estimators": (n_trees := found.candidate.n_members)}
    if found.evaluator.reducer.makes_new_trees:
        settings["max_leaf_nodes"] = max(((count_nodes(model) or 0) // n_trees + 1) // 2, 2)
    return replace(diagnostics, timings=timings, retrained=_retrained(data, settings))


def _are_dependent(data: Dataset) -> bool:
    """If so, neither out-of-bag votes nor folds of these rows give a figure to show."""
    return data.is_in_time_order or data.near_copies is not None


def _timing(model: Any, rows: Any, format: Format) -> Timing:
    load = None
    if format is JOBLIB:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            saved = JOBLIB.dump(model)
            load = median_seconds(lambda: joblib.load(io.BytesIO(saved)))
    batch, one_row = (format.timed_call(model, part) for part in (rows, take_rows(rows, slice(1))))
    return Timing(load, median_seconds(batch), count_rows(rows), median_seconds(one_row))


def _retrained(data: ModelDataset, settings: dict[str, int]) -> Retrained | None:
    """What people do today: fit the same kind of model again, just as small."""
    fitted, adapter, sample = data.model, data.model.adapter, data.sample
    if (
        not (data.seen and sample.is_labelled and data.scored.is_labelled)
        or (data.validation is None and _are_dependent(data))
        or data.disguised_by  # which the ensemble alone cannot repeat
        or sample.is_remote
        or data.scored.is_remote
        or data.combiner.has_rounds
        or not (
            sample.sample_weight is None or has_fit_parameter(adapter.estimator, "sample_weight")
        )
        or not set(settings) <= set(adapter.estimator.get_params(deep=False))
    ):
        return None
    fresh = clone(adapter.estimator).set_params(**settings)
    if getattr(fresh, "oob_score", False):
        fresh.set_params(oob_score=False)
    features = check_table(fitted.transform(data.X))
    y = sample.target if adapter.task.classes is None else adapter.task.classes[sample.target]

    def predictions(train: Bools, test: Any) -> Floats:
        options = {} if sample.sample_weight is None else {"sample_weight": sample.weight[train]}
        model = clone(fresh).fit(take_rows(features, np.flatnonzero(train)), y[train], **options)
        if adapter.task.classes is None:
            return np.asarray(model.predict(test)[:, None])
        probabilities = np.zeros((count_rows(test), adapter.task.n_outputs))
        probabilities[:, adapter.task.classes.searchsorted(model.classes_)] = model.predict_proba(
            test
        )
        return probabilities

    if data.validation is not None:
        scored, rows = data.validation, np.arange(data.validation.n_rows)
        y_pred = predictions(np.ones(sample.n_rows, bool), fitted.transform(data.X_validation))
    else:
        folds = [(train, np.flatnonzero(test)) for train, test in data.folds]
        scored, rows = data.scored, np.concatenate([test for _, test in folds])
        y_pred = np.vstack([predictions(train, take_rows(features, test)) for train, test in folds])
    targets = Targets.whole(scored.target[rows], scored.weight[rows])
    scores = {
        metric.name: float(metric.score(targets, fitted.transform_output(y_pred[None]))[0])
        for metric in data.metrics
    }
    return Retrained(scores, cross_validated=data.validation is None)


def _about_classes(found: SearchResult) -> Diagnostics:
    classes = found.evaluator.data.sample.outputs.classes
    if classes is None:
        return Diagnostics(True, [], None)
    comparison = measure_result(found).comparison
    labels, target = [str(label) for label in classes], comparison.rows.target
    if not found.evaluator.data.has_probabilities:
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
    totals, *sums = (np.bincount(bins, weight * own)[shown] for own in (1, y_prob, y_true))
    return Calibration(*((own / totals).tolist() for own in sums))


def _members_alone(scored: Sample, transform: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Each member's accuracy and each pair's disagreement, or for regression their RMS kin."""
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
            own = (errors**2 * block.weight) @ counts.T
            pairs, alone = own + own.T - 2 * (errors * block.weight) @ errors.T, np.diag(own)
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
