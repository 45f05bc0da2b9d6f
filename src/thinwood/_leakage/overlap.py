"""Whether the rows given trained the model. A score on such rows says nothing about new ones."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse, stats
from sklearn.tree import BaseDecisionTree

from thinwood._leakage import evidence
from thinwood._leakage.booster_counts import covers_given, filling
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._models.calibrated.adapter import Calibrated
from thinwood._models.editing import estimators_within
from thinwood._models.model import Model, parse
from thinwood._models.registry import family_of
from thinwood._models.sklearn.isolation import Isolation
from thinwood._models.training import leaky_step, was_sampled_from
from thinwood._models.wrappers import steps_of, through, unwrap
from thinwood._pool.sample import target_outputs
from thinwood._utils.arrays import Array, Bits, Ints
from thinwood._utils.errors import InputError, ThinwoodError, explaining_refusals, unknown_name
from thinwood._utils.rows import is_dask, spread, take_rows
from thinwood._votes import bits

JUST_FITTED: Any = object()  # the claim that thinwood makes of a model it fitted on these rows
_RECORD = "the trees' own record of their training data"
_CLAIMS = ("auto", "training", "unseen")
_MEMBERS_CHECKED = 16
_ROWS_AT_ONCE = 65_536
_LEAVES_AT_ONCE = 2**23
_ROWS_PROBED = 2_000
_SOME_ROWS, _MANY_ROWS = 0.05, 0.2  # of those that the trees dispute, which new rows are more often
_INDEPENDENT = 0.9  # a dispersion
_PURE_LEAVES = 0.9  # of those that the rows reach
_OVERFILLED = 0.02  # of the leaves
# Before 1.8, fitting sent a few rows down the wrong side of splits on a feature with NaN.
_MISCOUNTS_NAN = sklearn.__version__.startswith(("1.6.", "1.7."))


@dataclass(frozen=True)
class TrainOverlap:
    """`kind` "shuffled" covers any rows that include training rows, but not in their order."""

    kind: Literal["training", "shuffled", "unseen"]
    reason: str
    assumed: bool = False
    is_settled: bool = False  # that they are unseen. A model's records can only fail to match them


def identify_rows(
    model: Model, X: Any, target: Array, claim: str = "auto", is_labelled: bool = True
) -> TrainOverlap:
    """What the rows are, given the evidence and what the caller says they are.

    Without labels, `target` holds the model's own answers.
    """
    if claim not in (*_CLAIMS, JUST_FITTED):
        raise unknown_name("value of rows", claim, _CLAIMS)
    adapter = model.adapter
    with explaining_refusals(adapter.name):
        found = _detect(model, X, target, is_labelled)
    claimed = "training" if claim == JUST_FITTED else claim
    if claimed == "auto" or (claimed == found.kind and not found.assumed):
        return replace(found, is_settled=True) if claimed == "unseen" else found
    if claimed == "unseen":
        if not found.assumed:
            which = "the training rows" if found.kind == "training" else "partly training rows"
            raise InputError(
                f"rows is set to 'unseen', but these are {which}: {found.reason}. "
                "Pass other rows, or leave rows at 'auto'."
            )
        return TrainOverlap("unseen", "you said so", is_settled=True)
    if found.kind == "shuffled" and not found.assumed:
        return found
    reason = "the model was just fitted on them" if claim == JUST_FITTED else "you said so"
    if isinstance(adapter, BaggedAdapter) and found.kind != "training":
        # Out-of-bag rows are used only if their order is certain.
        in_order = len(target) == adapter.n_training_rows and not leaky_step(model)
        if claim != JUST_FITTED or adapter.has_trees or not in_order:
            return TrainOverlap("shuffled", f"{reason}, but they are not those rows in their order")
    return TrainOverlap("training", reason)


def out_of_bag(adapter: BaggedAdapter, codes: Ints) -> Bits:
    """(members, words): the training rows that each member saw none of the same code of."""
    samples = (codes[adapter.in_bag(member)] for member in range(len(adapter.members)))
    draws = (np.bincount(drawn, minlength=len(codes))[codes] for drawn in samples)
    return np.stack([bits.pack(counts == 0) for counts in draws])


def _detect(model: Model, X: Any, target: Array, is_labelled: bool) -> TrainOverlap:
    adapter = model.adapter
    if isinstance(adapter, Isolation):
        return TrainOverlap(
            "unseen", "an isolation forest has no labels to memorise", is_settled=True
        )
    if isinstance(adapter, Calibrated):
        return _from_calibrated(model, adapter, X, target, is_labelled)
    if isinstance(adapter, Booster):
        found = _from_covers(model, adapter, X, target)
    elif not isinstance(adapter, BaggedAdapter):
        found = _from_members(model, X, target, is_labelled)
    elif adapter.has_trees:
        found = _from_leaves(model, adapter, X, target, is_labelled)
    else:
        found = _from_samples(model, adapter, X, target)
    if found.kind == "unseen" and (step := leaky_step(model)):
        labels = target if adapter.task.classes is None else adapter.task.classes[target]
        if len(target) in _training_counts(adapter.estimator) or was_sampled_from(model, labels):
            return TrainOverlap("shuffled", f"its {step} was fitted on as many", assumed=True)
        return TrainOverlap("unseen", f"its {step} hides whether they trained it", assumed=True)
    return found


def _from_calibrated(
    model: Model, adapter: Calibrated, X: Any, target: Array, is_labelled: bool
) -> TrainOverlap:
    """Of several models, each missed one fold, so any row trained one of the first two."""
    finds = [_detect(model.of_part(part), X, target, is_labelled) for part in adapter.parts[:2]]
    found = min(finds, key=lambda own: (own.kind == "unseen", own.assumed))
    if found.kind == "shuffled":  # their order does not matter here
        return TrainOverlap("training", f"they nearly match {_RECORD}", found.assumed)
    return found


def _from_leaves(
    model: Model, adapter: BaggedAdapter, X: Any, target: Array, is_labelled: bool
) -> TrainOverlap:
    checked, n_rows = spread(len(adapter.members), _MEMBERS_CHECKED), len(target)
    trees = [adapter.members[member].tree_ for member in checked]
    n_training = adapter.n_training_rows
    # A balanced forest knows only the last row it drew.
    comparable = n_training is not None and (
        n_rows == n_training
        or (not hasattr(adapter.estimator, "_n_samples") and n_rows > n_training)
    )
    draws = np.array([adapter.counted_draws(m, n_rows) for m in checked if comparable])
    draws = draws.reshape(-1, n_rows)
    sums = model.sum_over_rows(X, draws, partial(_rows_by_node, checked), _ROWS_AT_ONCE)
    by_node = np.split(sums, np.cumsum([tree.node_count for tree in trees])[:-1], axis=1)
    counts = [evidence.at_leaves(tree, own[0]) for tree, own in zip(trees, by_node, strict=True)]
    trained, given = map(list, zip(*counts, strict=True))
    n_leaves = np.mean([len(t) for t in trained])
    if comparable and all(map(adapter.explains_leaves, checked, (own[1] for own in by_node))):
        return TrainOverlap("training", f"they match {_RECORD}", bool(n_leaves < 2))
    miscounted = comparable and _MISCOUNTS_NAN and _has_nan(model, X, n_rows)
    if miscounted and evidence.fill_large_nodes(trees, [own[1] for own in by_node], n_rows):
        reason = f"they match {_RECORD}, but for a few that scikit-learn miscounts"
        return TrainOverlap("training", f"{reason} before 1.8 when there is NaN", assumed=True)

    n_training, sure = n_training or n_rows, n_leaves >= evidence.LEAVES_FOR_CONFIDENCE
    if evidence.overlap_widely(trained, given, n_training):
        reason = f"they nearly match {_RECORD}"
        if miscounted:
            reason += ", unless scikit-learn miscounted them, as before 1.8 it does with NaN"
        return TrainOverlap("shuffled", reason, assumed=not sure)
    if n_rows > evidence.FAR_MORE * trained[0].sum():
        return TrainOverlap("unseen", "they are far more than the training rows", assumed=True)
    if not adapter.draws_evenly:
        reason = "they are not the training set, but uneven samples hide any part of it"
        return TrainOverlap("unseen", reason, assumed=True)

    rows = spread(n_rows, _ROWS_PROBED)
    prepared, probed = model.prepare(take_rows(X, rows)), target[rows]
    if (
        not is_labelled and adapter.task.classes is None
    ):  # most trees give a training row's own target
        probed = np.median(adapter.outputs(prepared)[..., 0], axis=0)
    dispersion = evidence.dispersion(trained, given)
    certainties = np.array(
        [
            _certainty(tree, adapter.leaves(member, prepared), probed, adapter.task.n_outputs)
            for member, tree in enumerate(adapter.members)
        ]
    )
    share = float(np.mean([t.sum() for t in trained]) / n_training)
    memorised = None
    if (
        is_labelled or adapter.task.classes is None or share >= 1
    ):  # any winning class has many votes
        memorised = evidence.memorised(certainties, share, dispersion)
    if memorised:
        # Mixed leaves seldom rule out the target of a new row either, so they prove nothing.
        is_weak = np.isin(certainties, (0, 1)).mean() < _PURE_LEAVES
        reason = "the trees know their targets too well for new rows"
        return TrainOverlap("shuffled", reason, assumed=bool(is_weak))
    known = None
    if share < 1 and adapter.n_training_rows:
        masks = out_of_bag(adapter, np.arange(n_training))
        known = evidence.share_in_training(certainties == 0, masks, n_training, 1 - share)
    if known is not None and known >= _SOME_ROWS:
        reason = "the trees know some of them as they know their training rows"
        return TrainOverlap("shuffled" if known >= _MANY_ROWS else "unseen", reason, assumed=True)
    is_telling = memorised is not None or (sure and 2 * n_rows >= n_training)
    if known is None and not (is_telling and dispersion > _INDEPENDENT):
        reason = "they are not the training set, but the trees cannot tell if they are part of it"
        return TrainOverlap("unseen", reason, assumed=True)
    return TrainOverlap("unseen", f"they do not match {_RECORD}")


def _has_nan(model: Model, X: Any, n_rows: int) -> bool:
    return bool(model.sum_over_rows(X, np.zeros((0, n_rows)), _count_nan, _ROWS_AT_ONCE))


def _count_nan(adapter: BaggedAdapter, prepared: Any, marks: Array) -> int:
    return 0 if sparse.issparse(prepared) else int(pd.isna(prepared).sum())


def _rows_by_node(members: Ints, adapter: BaggedAdapter, prepared: Any, draws: Array) -> Ints:
    """(2, the members' nodes): the rows that end in each, and those of them that were drawn."""
    counts = []
    for at, member in enumerate(members):
        leaves, drawn = adapter.leaves(member, prepared), draws[at] if len(draws) else None
        n_nodes = adapter.members[member].tree_.node_count
        counts.append([np.bincount(leaves, weight, n_nodes) for weight in (None, drawn)])
    return np.concatenate(counts, axis=1).astype(np.int64)


def _from_covers(model: Model, booster: Booster, X: Any, target: Array) -> TrainOverlap:
    rows_at_once = max(_LEAVES_AT_ONCE // len(booster.trees), 1)
    filled = filling(booster, model.sum_over_rows(X, target, covers_given, rows_at_once))
    if not filled.trained:
        return TrainOverlap(
            "unseen", "the trees keep no trace of their training rows", assumed=True
        )
    if filled.leaves_matched() >= 2 * evidence.LEAVES_FOR_CONFIDENCE:
        return TrainOverlap("training", f"they match {_RECORD}")
    if filled.leaves_matched() == sum(map(len, filled.trained)):
        return TrainOverlap("training", f"they match {_RECORD}, which is short", assumed=True)

    # A round may have been grown on a sample of the rows, or with weights.
    n_training = max(leaves.sum() for leaves in filled.trained)
    comparable = 2 * max(leaves.sum() for leaves in filled.given) >= n_training
    dispersion = (filled if booster.counts_rows else filled.scaled_up()).dispersion()
    close = comparable and dispersion < 0.55
    overlap = booster.counts_rows and evidence.overlap_widely(*filled, int(n_training))
    if close or overlap or filled.covers_small_leaves():
        sure = close and filled.is_telling and dispersion < (0.5 if booster.counts_rows else 0.3)
        reason = f"they nearly match {_RECORD}"
        return TrainOverlap("shuffled", reason, assumed=not sure)
    if booster.has_stale_covers:
        return TrainOverlap("shuffled", "its trees cannot tell them from others", True)
    # A part of the training rows overfills no leaf, and a table that includes them underfills none.
    surplus = np.concatenate(filled.given) - np.concatenate(filled.trained)
    is_apart = (surplus < 0).any() and (surplus > 0).mean() > _OVERFILLED
    # Rounds of unequal size may have sampled unevenly, which also raises the dispersion.
    even = booster.counts_rows and all(leaves.sum() == n_training for leaves in filled.trained)
    if even and filled.is_telling and comparable and is_apart and dispersion > 0.9:
        return TrainOverlap("unseen", f"they do not match {_RECORD}")
    reason = "they do not look like the full training set, and the trees can tell no more"
    return TrainOverlap("unseen", reason, assumed=True)


def _certainty(tree: Any, leaves: Ints, target: Array, n_outputs: int) -> Array:
    if tree.tree_.value.shape[-1] < n_outputs:  # a bagged tree whose sample lacked a class
        return np.full(len(target), 0.5)
    return evidence.certainty(tree.tree_, leaves, target)


def _from_samples(model: Model, adapter: BaggedAdapter, X: Any, target: Array) -> TrainOverlap:
    """Any member does a little better on the rows of its own sample, if these are in order."""
    n_rows, n_training = len(target), adapter.n_training_rows or len(target)
    rows, members = spread(min(n_rows, n_training), _ROWS_PROBED), range(len(adapter.members))
    outputs = adapter.outputs(model.prepare(take_rows(X, rows)))
    closeness = -np.abs(outputs - target_outputs(target[rows], adapter.task.n_outputs)).sum(axis=-1)
    draws = np.array([np.bincount(adapter.in_bag(m), minlength=n_training)[rows] for m in members])
    advantage = ((closeness - closeness.mean(axis=0)) * (draws - draws.mean(axis=0))).sum(axis=1)
    if len(members) > 2:
        noise = advantage.std(ddof=1) / np.sqrt(len(members) - 1)
        if advantage.mean() > stats.t.isf(1e-4, len(members) - 2) * noise:
            reason = "each member does best on the rows of its own sample"
            return TrainOverlap("training" if n_rows == n_training else "shuffled", reason)
    about_as_many = abs(n_rows / n_training - 1) < 0.02
    reason = f"the model was fitted on {n_training:,}"
    return TrainOverlap("shuffled" if about_as_many else "unseen", reason, assumed=True)


def _from_members(model: Model, X: Any, target: Array, is_labelled: bool) -> TrainOverlap:
    """An ensemble that keeps no samples may hold trees that do, or members that know a count."""
    adapter, trained, given, refuted = model.adapter, [], [], False
    # Asking the members takes all rows at once, so of partitions only the count is known.
    asked = 0 if is_dask(X) else len(adapter.names or ()) or _MEMBERS_CHECKED
    prepared = model.prepare(X) if asked else None
    for index in spread(len(adapter.members), asked):
        wrappers, inner = unwrap(adapter.members[index])
        if isinstance(inner, BaseDecisionTree):
            leaves = inner.apply(through(steps_of(wrappers), prepared))
            theirs, ours = evidence.leaf_counts(inner.tree_, leaves)
            trained.append(theirs)
            given.append(ours)
        elif family_of(inner).adapter:
            try:
                found = _detect(parse(adapter.members[index]), prepared, target, is_labelled)
            except ThinwoodError:  # one that we could not prune is still a fine member
                continue
            if found.kind != "unseen" and not found.assumed:
                return found
            refuted |= not found.assumed

    matching = sum(len(t) for t, g in zip(trained, given, strict=True) if np.array_equal(t, g))
    if matching >= max(evidence.LEAVES_FOR_CONFIDENCE, 4 * np.sqrt(len(trained))):
        return TrainOverlap("training", f"they match {_RECORD}")
    if trained and evidence.overlap_widely(trained, given, int(trained[0].sum())):
        return TrainOverlap("shuffled", f"they nearly match {_RECORD}", True)
    refuted |= bool(trained) and not matching and not adapter.resamples_rows
    if not refuted and len(target) in _training_counts(adapter.estimator):
        return TrainOverlap("training", "the model was fitted on just as many", assumed=True)
    return TrainOverlap("unseen", "they do not look like the full training set", assumed=True)


def _training_counts(model: Any) -> set[int]:
    """The numbers of training rows that any part of a model has recorded."""
    counts = set()
    for part in estimators_within(model):
        state = vars(part)
        recorded = [state.get(name) for name in ("_n_samples", "n_samples_fit_", "n_samples_seen_")]
        recorded += [state.get("shape_fit_", [None])[0], np.sum(state.get("class_count_", 0))]
        if isinstance(part, BaseDecisionTree) and "tree_" in state:
            recorded.append(part.tree_.n_node_samples[0])
        counts |= {int(np.max(count)) for count in recorded if count is not None}
    return counts
