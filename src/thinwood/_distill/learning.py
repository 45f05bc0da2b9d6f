"""Whether the new trees learn from the labels or from the model, and with which weights."""

from typing import Any, NamedTuple

import numpy as np

from thinwood._data.model_dataset import ModelDataset
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._pool.sample import target_outputs
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, listing

_PASS_WEIGHTS = "Caution: the model was fitted with sample weights. Pass them here too."


class Learning(NamedTuple):
    learn_from: str  # "labels" or "model"
    leaf_weight: Floats
    refit_weight: Floats
    notes: tuple[str, ...] = ()
    why_imitates: str | None = None
    why_no_stand_in: str | None = None


def decide_learning(data: ModelDataset) -> Learning:
    """Return what is learnt, or refuse labels that cannot be what the model was fitted to."""
    forest, asked, weight = data.model.adapter, data.settings.learn_from, data.sample.weight
    if asked == "labels" and not isinstance(forest, BaggedAdapter):
        kept = "the loss and weights that it was fitted with"
        raise InputError(
            f"This {forest.name} is compressed by imitation, which keeps "
            f"{'its calibration' if data.is_calibrated else kept}. Leave learn_from out."
        )
    if asked != "model" and data.sample.is_labelled:
        _require_the_models_scale(data)
    if not isinstance(forest, BaggedAdapter):
        return Learning("model", weight, weight)
    if forest.members[0].criterion == "poisson" and (data.sample.target < 0).any():
        raise InputError("y has negative values, but the forest's criterion is 'poisson'.")
    cautions = list[str]()
    if data.seen and data.sample.sample_weight is None:
        weight, cautions = _remembered_weights(data, forest)
    if asked == "labels" and not data.sample.is_labelled:
        raise InputError("learn_from is 'labels', but there are none. Pass y, or 'model'.")
    is_fitted_to_these = (
        asked != "labels"
        and data.sample.is_labelled
        and data.overlap.kind == "training"
        and _was_fitted_to(forest, data.model.prepare(data.X), data.sample.target, weight)
    )
    why_imitates = _why_imitate(data, is_fitted_to_these) if asked == "auto" else None
    if asked == "labels" or (asked == "auto" and why_imitates is None):
        _require_every_class(data)
        if asked == "labels" and data.why_imitate:
            unseen = " Only validation rows can show the harm." * bool(
                data.disguised_by and data.seen
            )
            cautions.append(f"Caution: labels give another model, as {data.why_imitate}.{unseen}")
        return Learning("labels", weight, weight, tuple(cautions))
    # A forest that is fitted again has the original's class weights, but not its other labels.
    is_like = is_fitted_to_these or (data.why_imitate and forest.task.classes is not None)
    why_no_stand_in = None
    if data.sample.is_labelled and not is_like:
        why_no_stand_in = "the forest saw these rows, but with other labels or weights"
    return Learning("model", data.sample.weight, weight, (), why_imitates, why_no_stand_in)


def _why_imitate(data: ModelDataset, is_fitted_to_these: bool) -> str | None:
    """Labels are used only where they are known to be what the trees were fitted to."""
    settings = data.settings
    if not data.sample.is_labelled:
        return "there are no labels"
    if data.why_imitate:
        return data.why_imitate
    if settings.max_changed is not None and settings.tolerance is None:
        return "only changes are limited"
    if data.overlap.kind != "training":
        return "these rows are not known to be exactly its training set"
    return None if is_fitted_to_these else "its trees were fitted to other labels or weights"


def _remembered_weights(data: ModelDataset, forest: BaggedAdapter) -> tuple[Floats, list[str]]:
    """Those that the forest had for these very rows, if it tells, or equal ones; and notes."""
    sample = data.sample
    remembered = getattr(forest.estimator, "_sample_weight", None)
    weighs_classes = getattr(forest.estimator, "class_weight", None) is not None
    if remembered is None or forest.draws_evenly:
        is_weighted = remembered is None and not weighs_classes and _shows_weights(forest)
    elif sample.out_of_bag is not None and not weighs_classes:
        note = "The leaves are fitted with the sample weights that the model was."
        return np.asarray(remembered, np.float64), [note]
    else:
        is_weighted = not weighs_classes or len(np.unique(remembered)) > forest.task.n_outputs
    return sample.weight, [_PASS_WEIGHTS] * is_weighted


def _require_every_class(data: ModelDataset) -> None:
    """Leaves fitted to labels that lack a class would never predict it."""
    classes = data.model.adapter.task.classes
    if classes is not None and data.seen and len(absent := np.delete(classes, data.sample.target)):
        raise InputError(
            f"y has no row of the classes {listing(absent)}. Pass rows of every class."
        )


def _was_fitted_to(forest: BaggedAdapter, prepared: Any, target: Array, weight: Floats) -> bool:
    """Whether the last tree's leaves hold the means of these targets over its own sample."""
    last = len(forest.members) - 1
    leaves, tree = forest.leaves(last, prepared), forest.members[last].tree_
    errors = forest.member_output(last, prepared) - target_outputs(target, forest.task.n_outputs)
    if forest.members[last].monotonic_cst is not None:  # which moves every value but the root's
        # Without draws, any order of the labels has that mean.
        if not getattr(forest.estimator, "bootstrap", False):
            return False
        leaves, errors = 0 * leaves, tree.value[0] - target_outputs(target, forest.task.n_outputs)
    draws, scale = (
        np.bincount(forest.in_bag(last), minlength=len(target)),
        np.abs(target).max() or 1,
    )
    # Since scikit-learn 1.9, weights steer the draws in place of counting in the leaves.
    for counts in (draws * weight, draws):
        cover = np.bincount(leaves, counts)[leaves]
        sums = np.array([np.bincount(leaves, counts * column)[leaves] for column in errors.T])
        if np.allclose(cover, tree.weighted_n_node_samples[leaves]):
            return bool((np.abs(sums) <= 1e-6 * scale * cover).all())
    return False


def _shows_weights(adapter: BaggedAdapter) -> bool:
    """Before scikit-learn 1.9 a forest forgot its weights, but its trees counted by them."""
    if adapter.members[0].class_weight is not None:
        return False
    totals = np.array([tree.tree_.weighted_n_node_samples[0] for tree in adapter.members])
    return bool(np.ptp(totals) or (totals % 1).any())


def _require_the_models_scale(data: ModelDataset) -> None:
    """Leaves are fitted to y, so a raw target would quietly replace a model of its logarithm."""
    adapter = data.model.adapter
    # A model of counts may have been given each row's exposure, which moves them as far.
    if (
        adapter.task.classes is not None
        or adapter.why_imitate
        or not data.objective.fits_mean
        or (isinstance(adapter, Booster) and adapter.link == "exp")
    ):
        return
    y_pred, target = data.verifier.whole[:, 0], data.sample.target
    low, high = np.quantile(target, [0.1, 0.9])
    gap = abs(np.median(y_pred) - np.median(target))
    # A model of a quantile or of a rare event may lie outside most targets, but not far outside.
    far = (y_pred.max() < low or y_pred.min() > high) and gap > 1.75 * target.std()
    if far or y_pred.min() > target.max() or y_pred.max() < target.min():
        raise InputError(
            f"y runs from {target.min():.4g} to {target.max():.4g}, but the model predicts from "
            f"{y_pred.min():.4g} to {y_pred.max():.4g}. Pass y on the scale that it was fitted on."
        )
