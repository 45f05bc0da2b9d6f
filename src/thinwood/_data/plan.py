"""The two decisions behind every result: what the smaller model learns, and which rows score it.

Each is made by the first rule of an ordered table that applies. A rule's code names its `Finding`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from thinwood._data.dataset import Dataset
from thinwood._data.from_model import RefittedCopy, refitted_copy
from thinwood._data.settings import Goal
from thinwood._models.adapter import BaggedAdapter
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.errors import Finding, InputError
from thinwood._votes import bits

_FEWEST_ROWS_TO_SPLIT = 4
_LARGEST_SHARE_WITHOUT_VOTERS = 0.2
_FEWEST_VOTERS = 0.04  # of the members: about those that miss all three copies of a row

Source = Literal["labels", "model"]


class Facts:
    """What the rules read. A fact that takes a pass over the rows is found when a rule needs it."""

    def __init__(self, data: Dataset, goal: Goal) -> None:
        self.data, self.goal, self.sample = data, goal, data.sample
        adapter = data.model.adapter if data.original else None
        self.forest = adapter if isinstance(adapter, BaggedAdapter) else None
        self.certifies = goal.confidence is not None
        self.splits = data.cv if isinstance(data.cv, list) else []  # the caller's
        self.is_stack = adapter is not None and adapter.has_final_estimator
        self.is_calibrated = adapter is not None and bool(adapter.parts)
        self.is_black_box = adapter is not None and adapter.is_black_box
        self.has_rounds = data.combiner.has_rounds
        self.is_tilted = data.why_imitate is not None  # away from its labels, as by class weights
        # A promise needs proof that rows are unseen, and not just a failure to recognise them.
        is_unproved = data.overlap.kind == "unseen" and not data.overlap.is_settled
        self.is_uncertain = data.overlap.assumed or (self.certifies and is_unproved)

    @property
    def scatters_a_series(self) -> bool:
        """Whether the caller's splits cut a series at least half as often as random ones would."""
        is_scattered = any(np.diff(split.test).mean() > split.test.var() for split in self.splits)
        return bool(self.data.original and is_scattered and self.data.is_in_time_order)

    @cached_property
    def remembered_weights(self) -> Floats | None:
        """The sample weights that the forest kept for these very rows, if the caller gave none."""
        is_left_open = self.sample.sample_weight is None and self.sample.out_of_bag is not None
        return self.forest.remembered_weights if self.forest and is_left_open else None

    @property
    def training_weight(self) -> Floats:
        """The best knowledge of the weights that the rows had in training."""
        return self.sample.weight if self.remembered_weights is None else self.remembered_weights

    @property
    def lacks_weights(self) -> bool:
        """Whether the forest was trained on these rows with weights that nobody can tell."""
        is_unknown = self.sample.sample_weight is None and self.remembered_weights is None
        return bool(self.data.seen and is_unknown and self.forest and self.forest.was_weighted)

    @cached_property
    def was_fitted_to_labels(self) -> bool:
        """Whether the forest's leaves hold the means of these very labels and weights."""
        if not (self.forest and self.data.overlap.kind == "training"):
            return False
        prepared = self.data.model.prepare(self.data.X)
        return self.forest.was_fitted_to(prepared, self.sample.target, self.training_weight)

    @property
    def lacks_fold_teacher(self) -> bool:
        """Whether a forest that is fitted again in each fold would be unlike the one to imitate."""
        if not self.goal.distils or self.data.settings.learn_from == "labels":
            return False
        # It would have the original's class weights, but not its other labels.
        is_like = self.is_tilted and self.data.task.has_classes
        return self.sample.is_labelled and not (is_like or self.was_fitted_to_labels)

    @cached_property
    def voters(self) -> Ints:
        """By row, the number of members that left it out of their sample."""
        assert self.sample.out_of_bag is not None
        return bits.count_by_row(self.sample.out_of_bag, self.sample.n_rows)

    @property
    def lacks_voters(self) -> bool:
        return self._covers_a_class(self.voters == 0)

    @property
    def has_copies_in_the_bag(self) -> bool:
        if (copies := self.data.copies) is None:
            return False
        is_seldom_out = self.voters < _FEWEST_VOTERS * self.sample.n_members
        return self._covers_a_class((np.bincount(copies)[copies] > 1) & is_seldom_out)

    @cached_property
    def scoring(self) -> "Scoring":
        """The rows that score. A fixed size needs none until its summary is asked for."""
        return _scoring(self)

    def _covers_a_class(self, rows: Bools) -> bool:
        """Whether the marked rows are too large a share of some class to be left unscored."""
        target, weight = self.sample.target, self.sample.weight
        strata = target if self.data.task.has_classes else np.zeros(len(target), int)
        covered, totals = np.bincount(strata, weight * rows), np.bincount(strata, weight)
        return bool((covered > _LARGEST_SHARE_WITHOUT_VOTERS * totals).any())


class Fallback(Enum):
    """Without an estimate, when closeness to the original on synthetic rows may set the size."""

    DEFAULT = auto()  # also with labels, since no better rows could be asked for or these may do
    ON_REQUEST = auto()  # without labels, or with max_changed
    ORIGINAL = auto()  # as DEFAULT, but a limit that needs an estimate keeps the original
    NONE = auto()  # never: rows that depend on each other make synthetic rows that are too easy


class Rule(NamedTuple):
    code: str
    applies: Callable[[Facts], object]
    # The rest is for the rules that leave no estimate.
    fallback: Fallback = Fallback.ON_REQUEST
    remedy: str = "pass_unseen_rows"  # the code of what the caller can do


class Scoring(NamedTuple):
    """Which rows score a smaller model, and what happens if they give no estimate."""

    name: Literal["validation", "cross-fitted", "held-out", "out-of-bag", "refitted", "training"]
    copy: RefittedCopy | None = None  # that is scored in place of the model, if "refitted"
    why_no_estimate: Finding | None = None  # if "training", as are those below
    may_use_synthetic_rows: bool = False  # to set the size
    keeps_original: bool = False  # if no size can be judged; or else the call is refused
    refusal: Finding | None = None


@dataclass(frozen=True)
class Plan:
    """What a search is to do with a dataset. Nothing after the plan decides these things again."""

    facts: Facts
    learn_from: Source
    why_model: Finding | None  # why new trees imitate the original, if the caller left that open
    findings: Sequence[Finding]

    @property
    def data(self) -> Dataset:
        return self.facts.data

    @property
    def goal(self) -> Goal:
        return self.facts.goal

    @property
    def scoring(self) -> Scoring:
        return self.facts.scoring


def make_plan(data: Dataset, goal: Goal) -> Plan:
    """Return the plan for these rows and this goal. It changes neither of them."""
    facts, asked = Facts(data, goal), data.settings.learn_from
    if not goal.distils:
        return Plan(facts, "model" if _first(SELECTION_IMITATES, facts) else "labels", None, [])
    if not (facts.forest or facts.is_black_box) or asked == "model":  # a booster keeps its loss
        return Plan(facts, "model", None, [])
    if asked == "auto" and (rule := _first(DISTILLATION_IMITATES, facts)):
        return Plan(facts, "model", _finding(rule.code, facts), [])
    if not data.sample.is_labelled:
        raise InputError("learn_from is 'labels', but there are none. Pass y, or 'model'.")
    return Plan(facts, "labels", None, _about_labels(facts))


# When members are chosen to follow the original, and not the labels.
SELECTION_IMITATES = (
    Rule("no_labels", lambda f: not f.sample.is_labelled),
    # A limit on changes alone leaves the choice as it is by default, so that it can only make the
    # result larger. But a stack that is fitted to the labels again would seldom meet one.
    Rule(
        "only_changes_limited",
        lambda f: f.goal.limits_only_changes and (f.is_stack or f.scoring.why_no_estimate),
    ),
    Rule("not_training_set", lambda f: f.data.is_unsettled and f.goal.is_open),
    Rule("rounds_memorised", lambda f: f.has_rounds and f.data.seen),
    Rule("tilted", lambda f: f.is_tilted and (f.has_rounds or f.data.settings.metric is None)),
)

# A student learns labels only where they undo nothing. A forest's new trees learn them in place of
# its answers, so they must be just what its trees were fitted to.
DISTILLATION_IMITATES = (
    Rule("no_labels", lambda f: not f.sample.is_labelled),
    Rule("tilted", lambda f: f.is_tilted),
    Rule("few_labels", lambda f: f.goal.follows_original),
    Rule("only_changes_limited", lambda f: f.goal.limits_only_changes),
    Rule("gain_unmeasured", lambda f: f.is_black_box and f.scoring.why_no_estimate),
    Rule("not_training_set", lambda f: f.forest and f.data.overlap.kind != "training"),
    Rule("fitted_to_other_labels", lambda f: f.forest and not f.was_fitted_to_labels),
)

# Why rows give no estimate by any resampling, if there are no validation rows.
NO_ESTIMATE = (
    Rule("too_few_rows", lambda f: np.count_nonzero(f.sample.weight) < _FEWEST_ROWS_TO_SPLIT),
    Rule("many_near_copies", lambda f: f.data.near_copies, Fallback.NONE, "set_rows_aside"),
    Rule(
        "overlap_uncertain",
        lambda f: f.is_uncertain and f.data.is_in_time_order,
        Fallback.NONE,
        "declare_rows",
    ),
    Rule("overlap_uncertain", lambda f: f.is_uncertain, Fallback.DEFAULT, "declare_rows"),
    # The outputs come from copies of the stack's members, and a promise is about the very model.
    Rule(
        "trained_the_stack",
        lambda f: f.certifies and not f.data.seen and f.data.overlap.kind != "unseen",
        Fallback.NONE,
    ),
    Rule(
        "cv_scatters_a_series",
        lambda f: not f.data.seen and f.scatters_a_series,
        Fallback.NONE,
        "leave_cv_out",
    ),
)

# Why training rows cannot be scored by the members that left them out.
NOT_OUT_OF_BAG = (
    Rule("trained_the_teacher", lambda f: f.is_black_box, Fallback.DEFAULT),
    Rule(
        "leaky_step", lambda f: f.data.leaky_step and f.sample.out_of_bag is None, Fallback.DEFAULT
    ),
    Rule("calibrated_on_these", lambda f: f.is_calibrated, Fallback.DEFAULT),
    Rule("boosted", lambda f: f.data.task.is_ranker, Fallback.DEFAULT),
    Rule("boosted", lambda f: f.data.combiner.boosted),
    Rule("shuffled_rows", lambda f: f.data.overlap.kind == "shuffled"),
    Rule("none_out_of_bag", lambda f: f.sample.out_of_bag is None),
    Rule("group_in_the_bag", lambda f: f.data.has_groups),
    Rule("trained_across_cv", lambda f: f.splits),
    Rule("weighted_members", lambda f: f.goal.reweights),
    Rule("no_fold_teacher", lambda f: f.lacks_fold_teacher, Fallback.DEFAULT),
    Rule("copies_in_the_bag", lambda f: f.has_copies_in_the_bag, Fallback.ORIGINAL),
    # Heavy class weights put a rare class in nearly every sample, leaving nothing to score.
    Rule("too_few_out_of_bag", lambda f: f.is_tilted and f.lacks_voters, Fallback.DEFAULT),
    Rule("too_few_out_of_bag", lambda f: f.lacks_voters),
)


def _first(rules: Sequence[Rule], facts: Facts) -> Rule | None:
    return next((rule for rule in rules if rule.applies(facts)), None)


def _scoring(facts: Facts) -> Scoring:
    """Return the most honest resampling that is proved or declared to be valid."""
    data = facts.data
    if data.validation is not None:
        return Scoring("validation")
    if rule := _first(NO_ESTIMATE, facts):
        return _without_estimate(facts, _finding(rule.code, facts), rule.fallback, rule.remedy)
    if not data.seen:
        return Scoring("held-out" if facts.certifies else "cross-fitted")
    rule = _first(NOT_OUT_OF_BAG, facts)
    if not data.is_in_time_order:
        if rule is None:
            return Scoring("out-of-bag")
        return _without_estimate(facts, _finding(rule.code, facts), rule.fallback, rule.remedy)
    why = Finding("time_series")
    # Only a model with out-of-bag votes is known to need no more than its rows to be fitted again.
    can_refit = rule is None and data.sample.is_labelled and not data.sample.is_remote
    if can_refit and not (facts.certifies or facts.lacks_weights):
        try:
            return Scoring("refitted", refitted_copy(data, facts.training_weight))
        except ValueError as error:  # as when the later rows nearly copy the earlier
            why = Finding("refit_failed", why=why, error=error)
    return _without_estimate(facts, why, Fallback.NONE, "pass_later_rows")


def _without_estimate(facts: Facts, why: Finding, fallback: Fallback, remedy: str) -> Scoring:
    data, goal = facts.data, facts.goal
    is_labelled, has_fallback = data.scored.is_labelled, fallback is not Fallback.NONE
    needs_labels = data.settings.metric is not None or fallback is Fallback.ON_REQUEST
    may_use_synthetic_rows = (
        has_fallback
        and goal.tolerance is None
        and goal.confidence is None
        and not (is_labelled and needs_labels and goal.max_changed is None)
    )
    keeps_original = fallback is Fallback.ORIGINAL or (goal.or_original and not goal.limits_loss)
    needs, code = "tolerance_needs_rows", "no_estimate"
    if goal.limits_only_changes or not is_labelled:
        needs = "promise_needs_rows" if facts.certifies else "limit_needs_rows"
        needs = needs if goal.limits_loss else "unlabelled_default_needs_rows"
    elif data.original:
        needs = "default_needs_rows" if goal.tolerance is None else needs
        code = "no_estimate_of_loss" if has_fallback and not may_use_synthetic_rows else code
    refusal = Finding(code, needs=Finding(needs), why=why, remedy=_finding(remedy, facts))
    return Scoring("training", None, why, may_use_synthetic_rows, keeps_original, refusal)


def _finding(code: str, facts: Facts) -> Finding:
    """Return the finding for a rule's code, with the figures that it needs."""
    data = facts.data
    if code == "tilted" and data.why_imitate:
        return data.why_imitate
    if code == "overlap_uncertain" and data.leaky_step:
        code = "overlap_hidden"
    if code == "declare_rows" and data.overlap.kind == "training":
        code = "declare_training_rows"
    how = data.near_copies if code == "many_near_copies" else None
    return Finding(code, noun=data.noun, step=data.leaky_step, how=how)


def _about_labels(facts: Facts) -> list[Finding]:
    data, findings = facts.data, []
    if facts.remembered_weights is not None:
        findings.append(Finding("remembered_weights"))
    if facts.lacks_weights:
        findings.append(Finding("pass_weights"))
    if data.why_imitate:  # and so the caller asked for labels
        is_hidden = data.leaky_step and data.seen
        code = "labels_harm_unseen" if is_hidden else "labels_give_another_model"
        findings.append(Finding(code, why=data.why_imitate))
    return findings
