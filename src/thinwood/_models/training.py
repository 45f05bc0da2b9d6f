"""What a model did to its rows and labels in training, which its trees do not show."""

from collections.abc import Iterator
from typing import Any

from thinwood._models.editing import NO_REFIT, estimators_within
from thinwood._models.model import Model
from thinwood._utils.arrays import Array

_LONGEST_GAP = 12  # after the last row drawn, in mean gaps


def leaky_step(model: Model) -> str | None:
    """Target encoders and samplers gave the members other rows in training than they give now."""
    disguising = (step for step in _steps(model) if _encodes_target(step) or _is_sampler(step))
    return next((type(step).__name__ for step in disguising), None)


def was_sampled_from(model: Model, labels: Array) -> bool:
    """Whether what a sampler recorded of its input fits these rows."""
    return any(_fits_record(step, labels) for step in _steps(model) if _is_sampler(step))


def why_not_fitted_to_labels(model: Model) -> str | None:
    """Why fitting the labels, on the features as they come now, would give another model."""
    if model.adapter.why_imitate:
        return model.adapter.why_imitate
    if model.task.decision.threshold is not None:
        return "its threshold was set for its own probabilities"
    # A booster's rounds are always weighted by imitation, so its labels are free to judge them.
    if not (model.task.objective.fits_mean or model.adapter.combiner.has_rounds):
        return f"its {model.adapter.noun}s minimise {model.task.objective}, and not squared error"
    for step in _steps(model):
        if _is_sampler(step):
            return f"{type(step).__name__} resampled its training rows"
        if _needs_target(step):
            return f"its {type(step).__name__} was fitted on the target"
    for part in estimators_within(model.adapter.estimator):
        if _is_sampler(part):
            return "it was fitted on resampled rows"
        if vars(part).get("class_weight") not in (None, NO_REFIT):
            return "it was fitted with class weights"
    return None


def _steps(model: Model) -> Iterator[Any]:
    shells = [wrapper.around(None) for wrapper in model.wrappers]
    parts = estimators_within(shells)
    return (part for part in parts if not any(part is shell for shell in shells))


def _fits_record(sampler: Any, labels: Array) -> bool:
    if (drawn := getattr(sampler, "sample_indices_", None)) is not None:
        return bool(0 < len(labels) - drawn.max() <= _LONGEST_GAP * len(labels) / len(drawn) + 1)
    if getattr(sampler, "_sampling_type", None) != "over-sampling":
        return False
    from imblearn.utils import check_sampling_strategy

    try:
        to_add = check_sampling_strategy(sampler.sampling_strategy, labels, "over-sampling")
    except ValueError:  # the strategy cannot be met with these labels
        return False
    return bool(to_add == sampler.sampling_strategy_)


def _encodes_target(step: Any) -> bool:
    # By name, since other libraries have one too.
    return any(kind.__name__ == "TargetEncoder" for kind in type(step).__mro__)


def _is_sampler(step: Any) -> bool:
    return hasattr(step, "fit_resample")


def _needs_target(step: Any) -> bool:
    # A search also holds an unfitted ensemble, which predicts. What holds steps has no say itself.
    is_step = hasattr(step, "transform") and not hasattr(step, "steps")
    is_step &= hasattr(step, "__sklearn_tags__")
    return is_step and bool(step.__sklearn_tags__().target_tags.required)
