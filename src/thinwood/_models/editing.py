"""Copying scikit-learn estimators without what described the old ensemble or its rows."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator

from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import InputError

_STALE = ("oob_score_", "oob_decision_function_", "oob_prediction_", "sample_indices_")
_MOST_REPEATS = 10_000
# The value of a parameter that only `fit` reads. So `fit` refuses it, also in a clone.
NO_REFIT = "a compressed model cannot be fitted again"
ASKS_FOR_FEW_COLUMNS = "_asks_for_few_columns"  # an attribute of the results of `max_features`


def replaced(estimator: Any, /, **attributes: Any) -> Any:
    """Return a shallow copy with some attributes replaced."""
    twin = copy.copy(estimator)
    vars(twin).update(attributes)
    return twin


def detached(estimator: Any) -> Any:
    """Return a deep copy in which no part has out-of-bag results or row weights."""
    twin = copy.deepcopy(estimator)
    getattr(twin, "__dict__", {}).pop(ASKS_FOR_FEW_COLUMNS, None)  # another model reads others
    for part in estimators_within(twin):
        state = vars(part)
        for name in _STALE:
            state.pop(name, None)
        # Removed rather than set to None, so that estimators_samples_ raises instead of lying.
        if "estimators_" in state and state.get("_sample_weight") is not None:
            del state["_sample_weight"]
    return twin


def estimators_within(value: Any) -> Iterator[Any]:
    """Yield an estimator and all those nested in it, each once."""
    seen: set[int] = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if _is_estimator(item) and id(item) not in seen:
            seen.add(id(item))
            yield item
            pending.extend(vars(item).values())
        elif isinstance(item, list | tuple):
            pending.extend(item)
        elif isinstance(item, dict):
            pending.extend(item.values())
        elif isinstance(item, np.ndarray) and item.dtype == object:
            pending.extend(item.flat)


def _is_estimator(item: Any) -> bool:
    """Return whether it predicts. Not all estimators inherit from scikit-learn's base class."""
    kind = type(item)
    predicts = hasattr(kind, "predict_proba") or (hasattr(kind, "fit") and hasattr(kind, "predict"))
    return isinstance(item, BaseEstimator) or (predicts and hasattr(item, "__dict__"))


def template_after(template: Any, old: Any, new: Any) -> Any:
    """Return a wrapper's template once `new` replaces `old`, which it must not keep alive."""
    if template is old or holds_frozen(template):
        return new
    return clone(new) if refuses_fit(new) else template


def holds_frozen(value: Any) -> bool:
    """Return whether any estimator in it is frozen, and so stays fitted in a clone."""
    return any(isinstance(part, FrozenEstimator) for part in estimators_within(value))


def refuses_fit(estimator: Any) -> bool:
    """Return whether it holds a compressed model."""
    states = (vars(part).get("_init_params", vars(part)) for part in estimators_within([estimator]))
    values = (value for state in states for value in state.values())
    return any(type(value) is str and value == NO_REFIT for value in values)


def guarded(model: Any) -> Any:
    """Return a wrapper of a compressed model, made to refuse `fit` before it refits any step."""
    for name in {"transform_input", "check_inverse", "ensemble"} & set(
        getattr(model, "__dict__", ())
    ):
        if refuses_fit(model):
            setattr(model, name, NO_REFIT)
    return model


def without_rows(wrapper: Any) -> Any:
    """Return a shallow copy without a list for `cv`, which holds every training row's position."""
    cv = vars(wrapper).get("cv")
    return replaced(wrapper, cv=len(cv)) if isinstance(cv, list) else copy.copy(wrapper)


def with_weights_in_leaves(trees: list[Any], weights: Floats) -> list[Any]:
    """Return copies of the trees whose plain mean is the weighted mean.

    Each leaf of a classifier moves away from the uniform distribution and still sums to 1, which
    keeps the weights safe from exporters that normalise leaves. The factors lie on a binary grid,
    so sums over pure leaves are exact: ties stay ties, and no probability leaves [0, 1].
    """
    trees = [copy.deepcopy(tree) for tree in trees]  # one by one: an ensemble may repeat a tree
    grid = 2.0 ** -(48 - len(trees).bit_length())
    unit = len(trees) / weights.sum()
    if not (weights % 1).any() and unit > 2**-10:
        factors = weights * (unit // grid * grid)
    else:
        factors = weights * unit // grid * grid
    offsets = (1 - factors) / trees[0].tree_.value.shape[-1] // grid * grid
    offsets[0] -= offsets.sum()
    if not is_classifier(trees[0]):
        offsets[:] = 0
    for tree, factor, offset in zip(trees, factors, offsets, strict=True):
        tree.tree_.value[:] = factor * tree.tree_.value + offset
    return trees


def refuse_folded_weights(trees: list[Any], name: str) -> None:
    """Refuse leaves outside [0, 1], which give probabilities only with all the other trees."""
    low = min(tree.tree_.value.min() for tree in trees)
    high = max(tree.tree_.value.max() for tree in trees)
    if low < 0 or high > 1 + 1e-9:
        raise InputError(
            f"The leaves of this {name} run from {low:.3g} to {high:.3g}, so they are not "
            "probabilities: it holds weights already, or scikit-learn before 1.4 saved it. "
            "Prune the unweighted model, under the scikit-learn that fitted it."
        )


def repeated(members: Ints, weights: Floats, name: str) -> Ints:
    """Return the members repeated by their weights, for a class that cannot hold weights."""
    if (weights % 1).any() or weights.sum() > _MOST_REPEATS * np.gcd.reduce(weights.astype(int)):
        raise InputError(
            f"This {name} can hold weights only by repeating members, so they must be whole "
            f"numbers that sum to at most {_MOST_REPEATS:,}. Round them, or leave them out."
        )
    counts = weights.astype(np.int64)
    return np.repeat(members, counts // np.gcd.reduce(counts))


def package_of(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]
