"""Holding a predictor or an export against the source model, on the rows most likely to differ."""

import warnings
from typing import Any

import numpy as np

from thinwood._metrics.decision import MOST_PROBABLE, Decision
from thinwood._models.branches import Tables
from thinwood._models.editing import estimators_within
from thinwood._models.registry import as_predictor
from thinwood._models.tree_model import TreeModel
from thinwood._models.verify import predictions_from
from thinwood._serving.native.voting import Vote
from thinwood._serving.rows import Matrices, as_given
from thinwood._trees.ensemble import rounded_down
from thinwood._trees.heads import applied
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import VerificationError

SINGLE_PRECISION = 5e-5  # of a probability or of the values, where sums are taken in float32
_DOUBLE_PRECISION = 1e-9
_MOST_CELLS = 4_000_000
_FEWEST_ROWS = 16
_LARGEST = 1e30


def hard_rows(model: TreeModel, n_rows: int) -> Floats:
    """Values on thresholds and next to them, every kind of category, zeros and missing values."""
    rng = np.random.default_rng(0)
    n_rows = rows_that_fit(n_rows, model.n_features)
    rows = np.zeros((n_rows, model.n_features))
    for ensemble in model.ensembles:
        nodes = ensemble.nodes
        at = np.flatnonzero(nodes.left >= 0)
        at = at[np.argsort(nodes.feature[at], kind="stable")]
        features, first, counts = np.unique(
            nodes.feature[at], return_index=True, return_counts=True
        )
        drawn = at[first + rng.integers(counts, size=(n_rows, len(features)))]
        on = np.clip(nodes.threshold[drawn], -_LARGEST, _LARGEST)
        below = rounded_down(on)
        near = [on, np.nextafter(on, np.inf), below, np.nextafter(below, np.float32(np.inf))]
        values = np.choose(rng.integers(len(near), size=on.shape), near)
        for row, column in np.argwhere(np.isin(drawn, list(nodes.goes_left))):
            values[row, column] = rng.choice(np.append(nodes.goes_left[drawn[row, column]], 0))
        # Where several ensembles vote, each one shapes a share of the cells.
        own = (rng.random(on.shape) < 1 / len(model.ensembles)) | (rows[:, features] == 0)
        rows[:, features] = np.where(own, values, rows[:, features])
    odd = rng.random(rows.shape) * (1 + 9 * (np.arange(n_rows) % 2))[:, None]
    rows[odd < 0.1] = 0
    for rules in (ensemble.rules for ensemble in model.ensembles):
        n_known = {**rules.unlisted, **{at: len(own) for at, own in rules.labels.items()}}
        for column, count in n_known.items():
            rows[:, column] = rng.integers(count, size=n_rows)
            odd[:, column] += not rules.takes_missing_category
        if np.isfinite(rules.marker):
            rows[(odd < 0.1) & ~np.isin(np.arange(model.n_features), list(n_known))] = rules.marker
    if all(ensemble.rules.takes_missing for ensemble in model.ensembles):
        rows[odd < 0.07] = np.nan
    return rows


def hard_input(model: TreeModel, n_rows: int) -> Any:
    """Such rows, as its `core` takes them."""
    if not model.branches:
        return as_given(hard_rows(model, n_rows), model)
    n_rows = rows_that_fit(n_rows, max(branch.n_features for branch in model.branches))
    return Tables(hard_input(branch, n_rows) for branch in model.branches)


def rows_that_fit(n_rows: int, n_columns: int) -> int:
    return max(min(n_rows, _MOST_CELLS // n_columns), _FEWEST_ROWS)


def _answers(model: TreeModel, given: Any) -> tuple[Floats, Array | None]:
    """The source model's own (rows, outputs), and any labels. A hard vote has only its winner."""
    source, given = as_predictor(model.core), _as_trained(model, given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about names and devices, for rows that are not the user's
        predicted = predictions_from(source, given)
        if model.offset is not None:
            return source.decision_function(given)[:, None], predicted
        if model.classes is None:
            return predicted.reshape(-1, 1), None
        if hasattr(source, "predict_proba"):
            return source.predict_proba(given), predicted
    return (predicted[:, None] == model.classes).astype(np.float64), predicted


def gaps(
    model: TreeModel,
    given: Any,
    y_pred: Floats,
    labels: Array | None,
    decision: Decision = MOST_PROBABLE,
) -> Floats:
    """For each row, how far `y_pred` and `labels` are from the source model's own answer."""
    theirs, predicted = _answers(model, given)
    found = np.abs(y_pred - theirs).max(axis=1) if y_pred.shape == theirs.shape else np.inf
    is_off = np.any(found > _DOUBLE_PRECISION)
    allowed = _rounding(model, given) if model.is_steep and is_off else 0
    if model.classes is None:
        # Beside a large offset, a small share of the values could hide all that varies.
        # A library that sums in float32 is itself no more precise than that.
        scale = np.abs(theirs).max() or 1
        if not model.sums_in_float32:
            scale = min(scale, 100 * np.ptp(theirs) or scale)
        return np.asarray((found - allowed) / scale)
    if y_pred.shape != theirs.shape:
        return np.full(len(y_pred), np.inf)
    if model.votes_hard:
        theirs, found = y_pred, 0
    if decision.threshold is not None:
        predicted = model.classes[decision(theirs)]
    # Between classes that tie, and on a threshold, rounding may choose either.
    chosen, wanted = (np.asarray(one)[:, None] == model.classes for one in (labels, predicted))
    lead = np.abs((theirs * chosen).sum(axis=1) - (theirs * wanted).sum(axis=1)) / 2
    if model.threshold is not None:
        column, value, winner = model.threshold
        crosses = chosen[:, winner] != wanted[:, winner]
        lead = np.where(crosses, np.abs(theirs[:, column] - value), lead)
    return np.asarray((np.maximum(found, lead) - allowed) / max(np.abs(theirs).max(), 1))


def _rounding(model: TreeModel, given: Any) -> Floats:
    """How far each row's answer moves if the sums of its trees are rounded otherwise."""
    assert model.head is not None
    columns = Vote(model, model.ensembles, None, 1).columns(Matrices(model)(given))
    y_pred, moves = applied(model.head, columns), np.zeros(len(columns))
    for own in np.eye(columns.shape[1]):
        nudge = own * np.maximum(np.abs(columns), 1) * SINGLE_PRECISION / 10
        both = [np.abs(applied(model.head, columns + way * nudge) - y_pred) for way in (1, -1)]
        moves += np.max(both, axis=(0, 2))
    return moves


def _as_trained(model: TreeModel, given: Any) -> Any:
    """An encoder that was fitted on numbers held as objects takes them in no other form."""
    known = (
        own for part in estimators_within(model.core) for own in getattr(part, "categories_", ())
    )
    if isinstance(given, np.ndarray) and any(own.dtype == object for own in known):
        return given.astype(object)
    return given


def tolerance_of(model: TreeModel) -> float:
    """For a copy of it that sums in float64."""
    return SINGLE_PRECISION if model.sums_in_float32 else _DOUBLE_PRECISION


def require_agreement(model: TreeModel, found: Floats, tolerance: float, what: str) -> None:
    if not (found <= tolerance).all():
        raise VerificationError(
            f"{what} differs from this {model.name} by up to {found.max():.3g}, on "
            f"{np.sum(~(found <= tolerance)):,} of {len(found):,} rows, so it cannot be "
            "trusted. Use the model as it is."
        )
