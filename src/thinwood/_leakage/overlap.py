"""Whether the rows given trained the model. A score on such rows says nothing about new ones."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from thinwood._leakage.evidence import (
    FAR_MORE,
    LEAVES_FOR_CONFIDENCE,
    Evidence,
    Source,
    gather_evidence,
)
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.model import Model
from thinwood._models.training import leaky_step, recorded_row_counts, was_sampled_from
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, ThinwoodError, explaining_refusals, unknown_name
from thinwood._utils.findings import Finding

Kind = Literal["training", "shuffled", "unseen"]

JUST_FITTED: Any = object()  # the claim that thinwood makes of a model it fitted on these rows
_CLAIMS = ("auto", "training", "unseen")
_SOME_ROWS, _MANY_ROWS = 0.05, 0.2  # of those that the trees dispute, which new rows are more often
_INDEPENDENT = 0.9  # a dispersion
_BOOSTER_LEAVES = 2 * LEAVES_FOR_CONFIDENCE  # that must match to prove training rows


@dataclass(frozen=True)
class TrainOverlap:
    """This says what rows are. "shuffled" ones include training rows, but not in their order."""

    kind: Kind
    reason: Finding
    assumed: bool = False
    is_settled: bool = False  # that they are unseen. A model's records can only fail to match them


def identify_rows(
    model: Model, X: Any, target: Array, claim: str = "auto", is_labelled: bool = True
) -> TrainOverlap:
    """Say what the rows are, given the evidence and what the caller claims that they are.

    Without labels, `target` holds the model's answers.
    """
    if claim not in (*_CLAIMS, JUST_FITTED):
        raise unknown_name("value of rows", claim, _CLAIMS)
    adapter = model.adapter
    with explaining_refusals(adapter.name):
        verdict = _detect(model, X, target, is_labelled)
    if claim == "auto":
        return verdict
    if claim == "unseen":
        if verdict.assumed:
            return TrainOverlap("unseen", Finding("declared"), is_settled=True)
        if verdict.kind != "unseen":
            code = "are_training" if verdict.kind == "training" else "are_partly_training"
            raise InputError(Finding("unseen_disproved", rows=Finding(code), why=verdict.reason))
        return replace(verdict, is_settled=True)
    if verdict.kind != "unseen" and not verdict.assumed:
        return verdict
    reason = Finding("just_fitted" if claim == JUST_FITTED else "declared")
    if isinstance(adapter, BaggedAdapter) and verdict.kind != "training":
        # Out-of-bag rows are used only if their order is certain.
        in_order = len(target) == adapter.n_training_rows and not leaky_step(model)
        if claim != JUST_FITTED or adapter.has_trees or not in_order:
            return TrainOverlap("shuffled", Finding("claimed_but_out_of_order", claim=reason))
    return TrainOverlap("training", reason)


def _detect(model: Model, X: Any, target: Array, is_labelled: bool) -> TrainOverlap:
    adapter = model.adapter
    if adapter.task.kind == "outliers":
        return TrainOverlap("unseen", Finding("no_labels_to_memorise"), is_settled=True)
    if model.parts:
        # Of several models, each missed one fold, so any row trained one of the first two.
        parts = (_detect(part, X, target, is_labelled) for part in model.parts[:2])
        verdict = min(parts, key=lambda part: (part.kind == "unseen", part.assumed))
        if verdict.kind == "shuffled":  # their order does not matter here
            return TrainOverlap("training", Finding("nearly_match_record"), verdict.assumed)
        return verdict
    verdict = _judge(gather_evidence(model, X, target, is_labelled), target, is_labelled)
    if verdict.kind == "unseen" and (step := leaky_step(model)):
        labels = target if adapter.task.classes is None else adapter.task.classes[target]
        if len(target) in recorded_row_counts(adapter.estimator) or was_sampled_from(model, labels):
            return TrainOverlap("shuffled", Finding("step_saw_as_many", step=step), assumed=True)
        return TrainOverlap("unseen", Finding("step_hides_rows", step=step), assumed=True)
    return verdict


def _judge(evidence: Evidence, target: Array, is_labelled: bool) -> TrainOverlap:
    """Return a member's proof that it saw the rows, or else the first rule's verdict."""
    for ensemble, rows in evidence.ensembles:
        with suppress(ThinwoodError):  # one that we could not prune is still a fine member
            verdict = _detect(ensemble, rows, target, is_labelled)
            if verdict.kind != "unseen" and not verdict.assumed:
                return verdict
            evidence.has_recorded_size &= verdict.assumed
    rule = next(rule for rule in RULES[evidence.source] if rule.holds(evidence))
    reason = Finding(rule.code, n_training=evidence.n_training)
    return TrainOverlap(rule.kind, reason, assumed=not rule.is_proof(evidence))


def _always(evidence: Evidence) -> bool:
    return True


class Rule(NamedTuple):
    """If a rule `holds`, rows are of its `kind`. That is only assumed unless it `is_proof`."""

    kind: Kind
    code: str
    holds: Callable[[Evidence], Any] = _always
    is_proof: Callable[[Evidence], Any] = lambda evidence: False


def _overlap_widely(e: Evidence) -> bool:
    return bool(e.counts.stored) and e.counts_rows and e.counts.overlap_widely(int(e.n_training))


def _has_large_trees(e: Evidence) -> bool:
    return e.counts.has_large_trees


def _forest_rules_out(e: Evidence) -> bool:
    """Tell whether the trees would have noticed a part of their training rows."""
    probe, are_enough = e.probe(), e.counts.has_large_trees and 2 * e.n_rows >= e.n_training
    can_tell = probe.is_memorised is not None or are_enough
    return probe.share_known is not None or (can_tell and e.counts.dispersion() > _INDEPENDENT)


def _cover_dispersion(e: Evidence) -> float:
    """Return a booster's dispersion, or NaN, which passes no test, if the rows are too few."""
    if 2 * max(leaves.sum() for leaves in e.counts.observed) < e.n_training:
        return np.nan
    return (e.counts if e.counts_rows else e.counts.scaled_up()).dispersion()


def _covers_are_close(e: Evidence) -> bool:
    return _cover_dispersion(e) < 0.55 or _overlap_widely(e) or e.counts.cover_small_leaves()


def _covers_are_very_close(e: Evidence) -> bool:
    return e.counts.is_informative and _cover_dispersion(e) < (0.5 if e.counts_rows else 0.3)


def _booster_rules_out(e: Evidence) -> bool:
    # Rounds of unequal size may have sampled unevenly, which also raises the dispersion.
    can_tell = e.is_even and e.counts.is_informative and e.counts.differ_both_ways()
    return can_tell and _cover_dispersion(e) > _INDEPENDENT


def _many_members_match(e: Evidence) -> bool:
    return e.counts.n_matched() >= max(LEAVES_FOR_CONFIDENCE, 4 * len(e.counts.stored) ** 0.5)


# For each source of evidence, the first rule that holds gives the verdict.
RULES: dict[Source, list[Rule]] = {
    "forest": [
        Rule(
            "training", "match_record", lambda e: e.draws_fill_leaves, lambda e: e.counts.has_splits
        ),
        Rule("training", "match_but_miscounted", lambda e: e.draws_fill_large_nodes),
        Rule(
            "shuffled",
            "nearly_match_or_miscounted",
            lambda e: e.may_miscount and _overlap_widely(e),
            _has_large_trees,
        ),
        Rule("shuffled", "nearly_match_record", _overlap_widely, _has_large_trees),
        Rule("unseen", "far_more", lambda e: e.n_rows > FAR_MORE * e.counts.stored[0].sum()),
        Rule("unseen", "uneven_samples", lambda e: not e.is_even),
        Rule(
            "shuffled",
            "targets_memorised",
            lambda e: e.probe().is_memorised,
            lambda e: e.probe().is_pure,
        ),
        Rule("shuffled", "some_known", lambda e: (e.probe().share_known or 0) >= _MANY_ROWS),
        Rule("unseen", "some_known", lambda e: (e.probe().share_known or 0) >= _SOME_ROWS),
        Rule("unseen", "differ_from_record", _forest_rules_out, _always),
        Rule("unseen", "may_be_a_part"),
    ],
    "booster": [
        Rule("unseen", "no_record", lambda e: not e.counts.stored),
        Rule(
            "training", "match_record", lambda e: e.counts.n_matched() >= _BOOSTER_LEAVES, _always
        ),
        Rule("training", "match_short", lambda e: e.counts.n_matched() == e.counts.n_leaves),
        Rule("shuffled", "nearly_match_record", _covers_are_close, _covers_are_very_close),
        Rule("shuffled", "stale_record", lambda e: e.is_stale),
        Rule("unseen", "differ_from_record", _booster_rules_out, _always),
        Rule("unseen", "trees_tell_no_more"),
    ],
    "bagging": [
        Rule(
            "training",
            "best_on_samples",
            lambda e: e.draws_fit_best and e.n_rows == e.n_training,
            _always,
        ),
        Rule("shuffled", "best_on_samples", lambda e: e.draws_fit_best, _always),
        Rule("shuffled", "fitted_on", lambda e: abs(e.n_rows / e.n_training - 1) < 0.02),
        Rule("unseen", "fitted_on"),
    ],
    "other": [
        Rule("training", "match_record", _many_members_match, _always),
        Rule("shuffled", "nearly_match_record", _overlap_widely),
        Rule("training", "fitted_on_as_many", lambda e: e.has_recorded_size),
        Rule("unseen", "not_the_full_set"),
    ],
}
