"""Whether the rows trained either model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from thinwood._diff.answers import codes_of
from thinwood._diff.sides import Side
from thinwood._leakage.evidence import FAR_MORE
from thinwood._leakage.overlap import TrainOverlap, identify_rows
from thinwood._models.booster import Booster
from thinwood._models.model import Model
from thinwood._models.registry import parse
from thinwood._utils.arrays import Array
from thinwood._utils.errors import Finding, InputError, InputTypeError, unknown_name

_CLAIMS = "auto", "training", "unseen"
_MANY_ROWS = 100_000  # from which the search for training rows takes time


def check_claim(claim: str) -> None:
    if claim not in _CLAIMS:
        raise unknown_name("value of rows", claim, _CLAIMS)


def overlap_of(
    sides: Sequence[Side],
    tables: Sequence[Any],
    labels: Sequence[Array],
    is_labelled: bool,
    claim: str,
) -> tuple[TrainOverlap, Side | None]:
    """Return the strongest sign of training rows, and whose they are. Without y, a model's labels
    are its own answers."""
    found = [
        (_identified(*one, is_labelled), one[0]) for one in zip(sides, tables, labels, strict=True)
    ]
    # Of rows that look unseen, the less certain verdict counts.
    overlap, side = min(
        found,
        key=lambda pair: (pair[0].kind == "unseen", pair[0].assumed != (pair[0].kind == "unseen")),
    )
    is_seen = overlap.kind != "unseen"
    if claim == "unseen" and is_seen and not overlap.assumed:
        rows = Finding("are_training" if overlap.kind == "training" else "are_partly_training")
        raise InputError(Finding("unseen_disproved", rows=rows, why=overlap.reason))
    if claim != "auto" and (overlap.assumed or is_seen != (claim == "training")):
        return TrainOverlap(
            "training" if claim == "training" else "unseen", Finding("declared")
        ), None
    return overlap, side


def _identified(side: Side, X: Any, labels: Array, is_labelled: bool) -> TrainOverlap:
    with suppress(InputTypeError):  # as a function or an export keeps no record
        model = parse(side.model)
        if side.task is not None and not model.is_ensemble:  # a vote's members are searched too
            model = parse([side.model] * 2)
        if len(labels) > max(_MANY_ROWS, FAR_MORE * _n_training(model)):
            return TrainOverlap("unseen", Finding("far_more"), assumed=True)
        classes = model.task.classes
        target: Array = labels if classes is None else codes_of(labels, classes, "y").astype("u2")
        overlap = identify_rows(model, X, model.transform_target(target), "auto", is_labelled)
        if overlap.reason.code != "stale_record":
            return overlap
    return TrainOverlap("unseen", Finding("keeps_no_record"), assumed=True)


def _n_training(model: Model) -> float:
    """Return how many rows trained its first tree, or infinity if that is not known."""
    adapter = next(iter(model.parts), model).adapter
    if not isinstance(adapter, Booster):
        return getattr(adapter, "n_training_rows", None) or np.inf
    if adapter.has_stale_covers:  # so that a search could find nothing
        return 0
    a_row = adapter.row_covers(adapter.intercept[None], np.zeros(1, np.int64))[0, 0]
    counts = adapter.trees[0].cover / max(a_row, 1e-9)
    return float(counts[0]) if np.allclose(counts, counts.round(), 1e-5, 0.01) else np.inf
