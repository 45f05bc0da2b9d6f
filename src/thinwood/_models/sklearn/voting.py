"""Ensembles of named members of any kind: voting, and a plain list made into a voting ensemble."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from thinwood._models import editing
from thinwood._models.adapter import Adapter
from thinwood._models.wrappers import nested
from thinwood._pool.combiner import Choice, Combiner
from thinwood._utils.arrays import Array, Ints
from thinwood._utils.checks import check_members
from thinwood._utils.errors import InputError, InputTypeError, listing


class NamedAdapter(Adapter):
    """Entries set to "drop" are in `estimators` but not in `estimators_`, so positions differ."""

    names: list[str]
    sums_in_float32 = True  # if its members predict in it

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._entries = [at for at, (_, entry) in enumerate(model.estimators) if entry != "drop"]
        if len(self._entries) != len(self.members):
            raise InputError(
                f"This {self.name} lists {len(self._entries)} members but was fitted with "
                f"{len(self.members)}. Fit it again after changing its estimators."
            )
        self.names = [model.estimators[at][0] for at in self._entries]

    def _with(self, members: Ints) -> Any:
        kept = {self.names[member]: self.members[member] for member in members}
        # The templates may be fitted too, and would double the file.
        templates = [self.estimator.estimators[self._entries[member]] for member in members]
        return editing.replaced(
            self.estimator,
            estimators=[(name, clone(template, safe=False)) for name, template in templates],
            estimators_=list(kept.values()),
            named_estimators_=Bunch(**kept),
        )


class Voting(NamedAdapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._soft = getattr(model, "voting", None) == "soft"
        if model.weights is not None:
            weights = np.array([model.weights[at] for at in self._entries], float)
            if weights.min() < 0 or not weights.any():
                raise InputError(
                    f"This {self.name} has the weights {listing(weights)}. A part of an ensemble "
                    "is an average only if they are not negative: pass its members as a list."
                )
            # Not quite zero, so that any choice of members has a vote.
            self.combiner = Combiner(np.maximum(weights, 1e-14 * weights.max()))
        for name, member in zip(self.names, self.members, strict=True):
            self._check_classes(name, member)

    def member_output(self, member: int, prepared: Any) -> Array:
        if self._soft:
            return np.asarray(self.members[member].predict_proba(prepared))
        return self._predicted(self.members[member], prepared)

    def rebuild(self, choice: Choice) -> Any:
        voting, weights = self._with(choice.members), self.combiner.weights_of(choice)
        if choice.weights is None and self.estimator.weights is not None:
            own = np.array(
                [self.estimator.weights[self._entries[member]] for member in choice.members]
            )
            weights = own if own.any() else weights
        voting.weights = weights.tolist() if np.ptp(weights) else None
        return voting

    def _check_classes(self, name: str, member: Any) -> None:
        """Frozen members keep their own labels, where voting expects class codes."""
        if self.task.classes is None or not hasattr(member, "classes_"):
            return
        own, codes = list(member.classes_), list(range(self.task.n_outputs))
        if own != codes and not self._soft:
            pairs = zip(self.names, self.members, strict=True)
            lacking = [other for other, one in pairs if not hasattr(one, "predict_proba")]
            fix = f"Give {listing(lacking)} probabilities" if lacking else "Vote softly"
            raise InputError(
                f"The members predict the labels {listing(own)}, and scikit-learn's hard voting is "
                f"wrong for fitted members unless those are 0, 1, 2... {fix}, or use select."
            )
        if own not in (codes, list(self.task.classes)):
            raise InputError(
                f"The member {name!r} has the classes {listing(own)}, and the ensemble has "
                f"{listing(self.task.classes)}. Fit every member on the same classes."
            )


def as_voting(estimators: Any) -> Any:
    """A stock voting ensemble over fitted estimators: a list, (name, estimator) pairs or a dict."""
    check_members(len(estimators))
    pairs = list(estimators.items()) if isinstance(estimators, Mapping) else list(estimators)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        pairs = [(f"{_plain_name(member)}-{at}", member) for at, member in enumerate(pairs)]
    if not pairs:
        raise InputError("The list of estimators is empty. Pass the fitted members to choose from.")
    for name, member in pairs:
        if not hasattr(member, "__sklearn_tags__") or not (
            is_classifier(member) or is_regressor(member)
        ):
            raise InputTypeError(
                f"The member {name!r} is a {type(member).__name__}, but a scikit-learn classifier "
                "or regressor is needed. Give other models' predictions to thinwood.select."
            )
        try:
            check_is_fitted(member)
        except NotFittedError:
            raise InputError(
                f"The member {name!r} is not fitted. Call its fit method first."
            ) from None
    members = [member for _, member in pairs]
    if len({is_classifier(member) for member in members}) > 1:
        raise InputTypeError("The list mixes classifiers and regressors. Pass one kind.")

    frozen = [(str(name), FrozenEstimator(_snapshot(member))) for name, member in pairs]
    if is_classifier(members[0]):
        soft = all(hasattr(member, "predict_proba") for member in members)
        voting, y = VotingClassifier(frozen, voting="soft" if soft else "hard"), members[0].classes_
    else:
        voting, y = VotingRegressor(frozen), np.zeros(1)
    return voting.fit(np.zeros((len(y), 1)), y)  # frozen members ignore the rows


def _snapshot(member: Any) -> Any:
    member = member.estimator if isinstance(member, FrozenEstimator) else member
    if isinstance(member, Pipeline):
        return editing.replaced(member, steps=[(n, _snapshot(step)) for n, step in member.steps])
    return copy.copy(member)


def _plain_name(member: Any) -> str:
    own = next(m for m in nested(member) if not isinstance(m, Pipeline | FrozenEstimator))
    return type(own).__name__.lower().strip("_")
