"""The further measurements that a report shows."""

import io
import pickle
from dataclasses import replace
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from thinwood._metrics.base import Targets
from thinwood._metrics.registry import recalls
from thinwood._models.booster import Booster
from thinwood._models.costs import median_seconds
from thinwood._models.inputs import check_features, count_rows, spread, take_rows
from thinwood._models.model import FittedModel
from thinwood._pool.sample import Block
from thinwood._report.summary import ClassRecall, Diagnostics, Member, Retrained, Timing
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Evaluator
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Bools, Floats, Ints, mean_defined

_MOST_CLASSES = 40
_ROWS_FOR_MEMBERS = 4000


def curve_table(curve: Curve) -> pd.DataFrame:
    low, high = curve.interval()
    scores = {
        "score": curve.kept[:, 0],
        "whole": curve.whole[0],
        "arbitrary": curve.arbitrary[:, 0],
    }
    losses = {"loss": curve.loss, "loss_low": low, "loss_high": high}
    return pd.DataFrame({"size": curve.sizes, **scores, **losses})


def with_members(evidence: Diagnostics, study: Evaluator, kept: Ints) -> Diagnostics:
    scores, distances = _members_alone(study)
    np.fill_diagonal(distances, np.nan)
    among_kept = distances[np.ix_(kept, kept)]
    return replace(
        evidence,
        members=[
            Member(scores[m], mean_defined(row)) for m, row in zip(kept, among_kept, strict=True)
        ],
        kept=Member(mean_defined(scores[kept]), mean_defined(among_kept)),
        pool=Member(mean_defined(scores), mean_defined(distances)),
    )


def timing(model: Any, rows: Any) -> Timing:
    try:
        joblib.dump(model, saved := io.BytesIO())
        load = median_seconds(lambda: joblib.load(io.BytesIO(saved.getbuffer())))
    except (pickle.PicklingError, AttributeError, TypeError):
        load = None
    batch, one_row = (partial(model.predict, part) for part in (rows, take_rows(rows, slice(1))))
    return Timing(load, median_seconds(batch), count_rows(rows), median_seconds(one_row))


def retrained(
    study: Evaluator, fitted: FittedModel, settings: dict[str, int], X: Any, X_validation: Any
) -> Retrained | None:
    """What people do today: fit the same kind of model again, just as small."""
    adapter, sample = fitted.adapter, study.sample
    if (
        not study.seen
        or sample.is_remote
        or study.scored.is_remote
        or isinstance(adapter, Booster)
        or not set(settings) <= set(adapter.model.get_params(deep=False))
    ):
        return None
    fresh = clone(adapter.model).set_params(**settings)
    if getattr(fresh, "oob_score", False):
        fresh.set_params(oob_score=False)
    features = check_features(None, fitted.transform(X))
    y = sample.target if adapter.classes is None else adapter.classes[sample.target]

    def predictions(train: Bools, test: Any) -> Floats:
        options = {} if sample.sample_weight is None else {"sample_weight": sample.weight[train]}
        model = clone(fresh).fit(take_rows(features, np.flatnonzero(train)), y[train], **options)
        if adapter.classes is None:
            return np.asarray(model.predict(test)[:, None])
        probabilities = np.zeros((count_rows(test), adapter.n_outputs))
        probabilities[:, adapter.classes.searchsorted(model.classes_)] = model.predict_proba(test)
        return probabilities

    if study.validation is not None:
        scored, rows = study.validation, np.arange(study.validation.n_rows)
        y_pred = predictions(np.ones(sample.n_rows, bool), fitted.transform(X_validation))
    else:
        splits = study.folds
        parts = [np.flatnonzero(split.test) for split in splits]
        scored, rows = sample, np.concatenate(parts)
        y_pred = np.concatenate(
            [
                predictions(s.train, take_rows(features, part))
                for s, part in zip(splits, parts, strict=True)
            ]
        )
    targets = Targets.whole(scored.target[rows], scored.weight[rows])
    scores = {
        metric.name: float(metric.score(targets, y_pred[None])[0]) for metric in study.metrics
    }
    return Retrained(scores, cross_validated=study.validation is None)


def class_recalls(study: Evaluator, decision: SearchResult) -> list[ClassRecall]:
    classes = study.sample.outputs.classes
    if classes is None:
        return []
    counts = np.bincount(study.scored.target[study.scored_rows], minlength=len(classes))
    shown = np.sort(
        np.argsort(-counts, kind="stable")[: min(_MOST_CLASSES, np.count_nonzero(counts))]
    )
    metrics = recalls(len(classes))
    curves = study.measure([decision.size], [metrics[code] for code in shown]).values()
    whole = study.combiner.is_whole(decision.choice)
    return [
        ClassRecall(
            str(classes[code]),
            int(counts[code]),
            curve.whole[0],
            curve.whole[0] if whole else curve.kept[-1, 0],
        )
        for code, curve in zip(shown, curves, strict=True)
    ]


def _members_alone(study: Evaluator) -> tuple[Floats, Floats]:
    """Each member's accuracy and each pair's disagreement, or for regression their RMS kin."""
    probed = np.zeros(study.scored.n_rows, bool)
    probed[spread(len(probed), _ROWS_FOR_MEMBERS)] = True
    regression = study.sample.outputs.classes is None

    def sums(whole_block: Block) -> Floats:
        assert whole_block.marks is not None
        block = whole_block.where(whole_block.marks)
        counts = np.ones(block.outputs.shape[:2]) if block.out_of_bag is None else block.out_of_bag
        weighed = counts * block.weight
        if regression:
            errors = (block.outputs[..., 0] - block.target) * counts
            own = (errors**2 * block.weight) @ counts.T
            pairs, alone = own + own.T - 2 * (errors * block.weight) @ errors.T, np.diag(own)
        else:
            y_pred = block.outputs.argmax(axis=-1)
            votes = ((y_pred == code) * counts for code in np.unique(y_pred))
            pairs = weighed @ counts.T - sum((vote * block.weight) @ vote.T for vote in votes)
            alone = ((y_pred == block.target) * weighed).sum(axis=1)
        np.fill_diagonal(pairs, alone)
        return np.stack([pairs, weighed @ counts.T])

    totals, weights = study.scored.sum(sums, "Describing members", probed)
    means = np.divide(totals, weights, out=np.full_like(totals, np.nan), where=weights > 0)
    means = np.sqrt(np.abs(means)) if regression else means
    return np.diag(means).copy(), means
