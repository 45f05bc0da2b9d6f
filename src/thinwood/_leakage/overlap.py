"""Whether the rows given trained the model. A score on such rows says nothing about new ones."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from thinwood._leakage.evidence import FAR_MORE, LEAVES_FOR_CONFIDENCE, Evidence, gather_evidence
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.model import Model
from thinwood._models.training import leaky_step, recorded_row_counts, was_sampled_from
from thinwood._utils.arrays import Array
from thinwood._utils.errors import (
    Finding,
    InputError,
    ThinwoodError,
    explaining_refusals,
    unknown_name,
)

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
    rule = next(rule for rule in RULES[evidence.source](evidence) if rule.holds)
    reason = Finding(rule.code, n_training=evidence.n_training)
    return TrainOverlap(rule.kind, reason, assumed=not rule.is_proof)


class Rule(NamedTuple):
    """If a rule `holds`, rows are of its `kind`. That is only assumed unless it `is_proof`."""

    kind: Kind
    code: str
    holds: bool | None = True
    is_proof: bool = False


def _forest_rules(evidence: Evidence) -> Iterator[Rule]:
    counts, n_rows, n_training = evidence.counts, evidence.n_rows, int(evidence.n_training)
    yield Rule("training", "match_record", evidence.draws_fill_leaves, counts.has_splits)
    yield Rule("training", "match_but_miscounted", evidence.draws_fill_large_nodes)
    overlap, is_sure = counts.overlap_widely(n_training), counts.has_large_trees
    yield Rule("shuffled", "nearly_match_or_miscounted", overlap and evidence.may_miscount, is_sure)
    yield Rule("shuffled", "nearly_match_record", overlap, is_sure)
    yield Rule("unseen", "far_more", n_rows > FAR_MORE * counts.trees[0][0].sum())
    yield Rule("unseen", "uneven_samples", not evidence.is_even)
    is_memorised, is_pure, share_known = evidence.probe()
    yield Rule("shuffled", "targets_memorised", is_memorised, is_pure)
    yield Rule("shuffled", "some_known", (share_known or 0) >= _MANY_ROWS)
    yield Rule("unseen", "some_known", (share_known or 0) >= _SOME_ROWS)
    # The rows are unseen only if the trees would have noticed a part of their training rows.
    can_tell = is_memorised is not None or (is_sure and 2 * n_rows >= n_training)
    differs = share_known is not None or (can_tell and counts.dispersion() > _INDEPENDENT)
    yield Rule("unseen", "differ_from_record", differs, is_proof=True)
    yield Rule("unseen", "may_be_a_part")


def _booster_rules(evidence: Evidence) -> Iterator[Rule]:
    counts, n_matched = evidence.counts, evidence.counts.n_matched()
    yield Rule("unseen", "no_record", not counts.trees)
    yield Rule("training", "match_record", n_matched >= _BOOSTER_LEAVES, is_proof=True)
    yield Rule("training", "match_short", n_matched == counts.n_leaves)
    dispersion = np.nan  # which passes no test, if the rows are too few
    if 2 * max(observed.sum() for _, observed in counts.trees) >= evidence.n_training:
        dispersion = (counts if evidence.counts_rows else counts.scaled_up()).dispersion()
    overlap = evidence.counts_rows and counts.overlap_widely(int(evidence.n_training))
    is_close = dispersion < 0.55 or overlap or counts.cover_small_leaves()
    is_sure = counts.is_informative and dispersion < (0.5 if evidence.counts_rows else 0.3)
    yield Rule("shuffled", "nearly_match_record", is_close, is_sure)
    yield Rule("shuffled", "stale_record", evidence.is_stale)
    # Rounds of unequal size may have sampled unevenly, which also raises the dispersion.
    can_tell = evidence.is_even and counts.is_informative and counts.differ_both_ways()
    yield Rule("unseen", "differ_from_record", can_tell and dispersion > _INDEPENDENT, True)
    yield Rule("unseen", "trees_tell_no_more")


def _bagging_rules(evidence: Evidence) -> Iterator[Rule]:
    fit_best, ratio = evidence.draws_fit_best, evidence.n_rows / evidence.n_training
    yield Rule("training", "best_on_samples", fit_best and ratio == 1, is_proof=True)
    yield Rule("shuffled", "best_on_samples", fit_best, is_proof=True)
    yield Rule("shuffled", "fitted_on", abs(ratio - 1) < 0.02)
    yield Rule("unseen", "fitted_on")


def _other_rules(evidence: Evidence) -> Iterator[Rule]:
    counts = evidence.counts
    n_needed = max(LEAVES_FOR_CONFIDENCE, 4 * len(counts.trees) ** 0.5)
    yield Rule("training", "match_record", counts.n_matched() >= n_needed, is_proof=True)
    is_close = bool(counts.trees) and counts.overlap_widely(int(evidence.n_training))
    yield Rule("shuffled", "nearly_match_record", is_close)
    yield Rule("training", "fitted_on_as_many", evidence.has_recorded_size)
    yield Rule("unseen", "not_the_full_set")


# For each source of evidence, the first rule that holds gives the verdict. Later ones never run.
RULES = {
    "forest": _forest_rules,
    "booster": _booster_rules,
    "bagging": _bagging_rules,
    "other": _other_rules,
}
