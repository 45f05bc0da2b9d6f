"""Ensembles of named members of any kind: voting, a plain list made into a vote, and stacking."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from thinwood._models import editing
from thinwood._models.adapter import Adapter
from thinwood._models.lowered import Lowered, side_by_side
from thinwood._models.model import Model, Node
from thinwood._pool.combiner import Choice, Combiner, RowSource
from thinwood._pool.sample import Outputs, Sample
from thinwood._trees import heads
from thinwood._trees.network import Inputs, Layer, Network, through_layers
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import check_members
from thinwood._utils.errors import InputError, InputTypeError, explaining_refusals, listing
from thinwood._utils.progress import track
from thinwood._utils.rows import take_rows
from thinwood._utils.splits import Split


class NamedNode(Node):
    """A stack or a vote, each of which gives its rows to members that have names."""

    @staticmethod
    def members_of(estimator: Any) -> list[Any]:
        named = getattr(estimator, "named_estimators_", {})
        return [member for member in named.values() if member != "drop"]


class Vote(NamedNode):
    def lower(self, steps: list[Any]) -> Lowered:
        voting = Voting(self.estimator)
        is_hard = voting.task.has_classes and not voting.is_soft
        parts = [Model(self.read(member)).lower() for member in voting.members]
        for name, part in zip(voting.names, parts, strict=True):
            has_threshold = part.task.decision.threshold is not None
            # The head of one network keeps the order of its classes.
            has_head = part.head is not (part.networks[0].head if part.networks else None)
            if part.votes_hard or (is_hard and (has_head or has_threshold)):
                raise InputTypeError(
                    f"The member {name!r} of this {self.name} decides by more than its trees, "
                    "which a hard vote cannot hold here. Vote softly, or use that member on its "
                    "own."
                )
        parts = [replace(part, head=None) for part in parts] if is_hard else parts
        mean = partial(heads.voted, voting.combiner.weights)
        joined, cores = side_by_side(self.name, steps, parts, mean)
        core = editing.replaced(self.estimator, estimators_=cores)
        if is_hard and len(parts) == 1:  # only a head is given the votes
            joined = replace(joined, head=list)
        return replace(joined, core=core, task=voting.task, votes_hard=is_hard)


class Stack(NamedNode):
    def lower(self, steps: list[Any]) -> Lowered:
        stack, task = self.estimator, Stacking(self.estimator).task
        final, methods = Model(self.read(stack.final_estimator_)).lower(), stack.stack_method_
        if (
            final.steps
            or final.ensembles
            or final.core is not stack.final_estimator_
            or final.parts[1:]
        ):
            raise InputTypeError(
                f"The final estimator of this {self.name} is no bare linear model or perceptron, "
                "so the stack cannot be written. Use thinwood.compress, whose result can be."
            )
        parts = [Model(self.read(member)).lower() for member in stack.estimators_]
        for at, (part, method) in enumerate(zip(parts, methods, strict=True)):
            if part.votes_hard or (task.has_classes and method == "predict"):
                raise InputTypeError(
                    f"A member of this {self.name} passes on its labels, so the stack cannot be "
                    "written. Use thinwood.compress, whose result can be."
                )
            parts[at] = part.scores(method == "decision_function")
        (network,) = final.networks
        (weights, bias), *later = network.layers
        weights = network.inputs.scale[:, None] * weights
        bias = bias - network.inputs.centre @ weights
        if stack.passthrough:  # what the rows add to the first layer is one more member
            weights, of_rows = np.split(weights, [sum(stack._n_feature_outs)])
            linear = Network(Inputs.plain(len(of_rows)), [Layer(of_rows, 0 * bias)], link="raw")
            names = list(getattr(stack, "feature_names_in_", ())) or None
            parts.append(
                Lowered("", [], FunctionTransformer(), [linear], task, len(of_rows), names)
            )
            weights, methods = np.vstack([weights, np.eye(len(bias))]), [*methods, "transform"]
        joined, cores = side_by_side(self.name, steps, parts, heads.stacked)
        layers = partial(through_layers, [Layer(weights, bias), *later], network.activation)
        raw = heads.in_turn(joined.head, layers)
        return replace(
            joined,
            core=editing.replaced(
                stack, estimators_=cores, stack_method_=methods, passthrough=False
            ),
            task=replace(task, has_probabilities=final.task.has_probabilities),
            head=heads.in_turn(raw, partial(heads.linked, network.link), final.head),
            score_head=heads.in_turn(raw, heads.second if len(network.intercept) == 2 else None),
        )


class NamedAdapter(Adapter):
    """Entries set to "drop" are in `estimators` but not in `estimators_`, so positions differ."""

    names: list[str]
    sums_in_float32 = True  # if its members predict in it

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self._entries = [at for at, pair in enumerate(estimator.estimators) if pair[1] != "drop"]
        if len(self._entries) != len(self.members):
            raise InputError(
                f"This {self.name} lists {len(self._entries)} members but was fitted with "
                f"{len(self.members)}. Fit it again after changing its estimators."
            )
        self.names = [estimator.estimators[at][0] for at in self._entries]

    def _with(self, members: Ints, **attributes: Any) -> Any:
        kept = {self.names[member]: self.members[member] for member in members}
        # The templates may be fitted too, and would double the file.
        templates = [self.estimator.estimators[self._entries[member]] for member in members]
        attributes["estimators"] = [(name, clone(model, safe=False)) for name, model in templates]
        attributes.update(estimators_=list(kept.values()), named_estimators_=Bunch(**kept))
        return editing.replaced(self.estimator, **attributes)


class Voting(NamedAdapter):
    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.is_soft = getattr(estimator, "voting", None) == "soft"
        if estimator.weights is not None:
            weights = np.array([estimator.weights[at] for at in self._entries], float)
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
        if self.is_soft:
            return np.asarray(self.members[member].predict_proba(prepared))
        return self._predicted(self.members[member], prepared)

    def rebuild(self, choice: Choice) -> Any:
        voting, weights = self._with(choice.members), self.combiner.weights_of(choice)
        if choice.weights is None and self.estimator.weights is not None:
            stated = np.array([self.estimator.weights[self._entries[at]] for at in choice.members])
            weights = stated if stated.any() else weights
        voting.weights = weights.tolist() if np.ptp(weights) else None
        return voting

    def _check_classes(self, name: str, member: Any) -> None:
        """Refuse a frozen member whose labels are not the class codes that voting expects."""
        if self.task.classes is None or not hasattr(member, "classes_"):
            return
        labels, codes = list(member.classes_), list(range(self.task.n_outputs))
        if labels != codes and not self.is_soft:
            pairs = zip(self.names, self.members, strict=True)
            lacking = [other for other, rival in pairs if not hasattr(rival, "predict_proba")]
            fix = f"Give {listing(lacking)} probabilities" if lacking else "Vote softly"
            raise InputError(
                f"The members predict the labels {listing(labels)}, and scikit-learn's hard "
                "voting is wrong for fitted members unless those are 0, 1, 2... "
                f"{fix}, or use select."
            )
        if labels not in (codes, list(self.task.classes)):
            raise InputError(
                f"The member {name!r} has the classes {listing(labels)}, and the ensemble has "
                f"{listing(self.task.classes)}. Fit every member on the same classes."
            )


def as_voting(estimators: Any) -> Any:
    """Return a stock vote of fitted estimators: a list, (name, estimator) pairs or a dict."""
    check_members(len(estimators))
    pairs = list(estimators.items()) if isinstance(estimators, Mapping) else list(estimators)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        pairs = [(f"{_plain_name(member)}-{at}", member) for at, member in enumerate(pairs)]
    if not pairs:
        raise InputError("The list of estimators is empty. Pass the fitted members to choose from.")
    for name, member in pairs:
        has_tags = hasattr(member, "__sklearn_tags__")
        if not (has_tags and (is_classifier(member) or is_regressor(member))):
            raise InputTypeError(
                f"The member {name!r} is a {type(member).__name__}, but a scikit-learn classifier "
                "or regressor is needed. Give other models' predictions to thinwood.select."
            )
        try:
            check_is_fitted(member)
        except NotFittedError:
            message = f"The member {name!r} is not fitted. Call its fit method first."
            raise InputError(message) from None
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
    while isinstance(member, Pipeline | FrozenEstimator):
        member = member.steps[-1][1] if isinstance(member, Pipeline) else member.estimator
    return type(member).__name__.lower().strip("_")


@dataclass(frozen=True, eq=False)
class _Restacked(Choice):
    final: Any = field(kw_only=True)


class StackCombiner(Combiner):
    """A part of a stack needs a new final estimator, fitted on rows that its members never saw.

    `features` is the whole stack's input to its final estimator, and a choice reads some columns.
    """

    def __init__(self, final: Any, widths: Sequence[int], n_outputs: int) -> None:
        super().__init__(np.ones(len(widths)))
        self._final, self._starts, self._n_outputs = final, np.cumsum([0, *widths]), n_outputs

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        parts = list(rows._blocks())
        features = _stack_rows([part.features for part in parts])
        target = np.concatenate([part.target for part in parts])
        weight = np.concatenate([part.weight for part in parts])
        is_frozen = isinstance(self._final, FrozenEstimator)
        template = clone(self._final.estimator if is_frozen else self._final)
        takes_weights = has_fit_parameter(template, "sample_weight")
        if rows.imitates:
            outputs = np.concatenate([part.outputs for part in parts], axis=1)
            (y_pred,) = self.predict([self.whole()], outputs, features)
            source, target, shares = _as_targets(y_pred, takes_weights)
            features, weight = features[source], weight[source] * shares
            if "class_weight" in template.get_params():  # the answers are tilted already
                template.set_params(class_weight=None)
        finals = {frozenset(range(len(self.weights))): self._final}
        for members in {frozenset(choice.members.tolist()) for choice in choices} - set(finals):
            options = {"sample_weight": weight} if np.ptp(weight) else {}
            if options and not takes_weights:
                raise InputError(
                    f"The stack's final {type(template).__name__} cannot be fitted with sample "
                    "weights. Leave sample_weight out."
                )
            y = target if self._n_outputs == 1 else target.astype(np.int64)
            columns = self._columns(features, sorted(members))
            finals[members] = clone(template).fit(columns, y, **options)
        # The final estimator does the weighing.
        pairs = ((c, finals[frozenset(c.members.tolist())]) for c in choices)
        return [_Restacked(c.members, None, c.details, final=final) for c, final in pairs]

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        predictions = np.zeros((len(choices), *outputs.shape[1:]))
        for prediction, choice in zip(predictions, choices, strict=True):
            final = self.final_of(choice)
            columns = self._columns(features, sorted(choice.members))
            if self._n_outputs == 1:
                prediction[:, 0] = final.predict(columns)
            elif hasattr(final, "predict_proba"):
                prediction[:, final.classes_] = final.predict_proba(columns)
            else:
                prediction[np.arange(len(prediction)), final.predict(columns)] = 1
        return predictions

    def final_of(self, choice: Choice) -> Any:
        if self.is_whole(choice):
            return self._final
        return choice.final if isinstance(choice, _Restacked) else None

    def _columns(self, features: Any, members: Sequence[int]) -> Any:
        spans = [(self._starts[member], self._starts[member + 1]) for member in members]
        passed_through = self._starts[-1], features.shape[1]
        return features[:, np.concatenate([np.arange(*span) for span in (*spans, passed_through)])]


class Stacking(NamedAdapter):
    combiner: StackCombiner
    has_final_estimator = True

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        final, widths = estimator.final_estimator_, estimator._n_feature_outs
        self.combiner = StackCombiner(final, widths, self.task.n_outputs)

    def member_output(self, member: int, prepared: Any) -> Array:
        estimator = self.members[member]
        if self.task.classes is not None and hasattr(estimator, "predict_proba"):
            return np.asarray(estimator.predict_proba(prepared))
        # Members fitted beforehand predict their own labels, and the others predict codes.
        return self._predicted(estimator, prepared, lambda y: estimator.classes_.searchsorted(y))

    def features(self, prepared: Any) -> Any:
        features = self.estimator.transform(prepared)
        return features.tocsr() if sparse.issparse(features) else np.asarray(features)

    def rebuild(self, choice: Choice) -> Any:
        members = np.sort(choice.members)
        final = self.combiner.final_of(choice)
        if final is None:
            raise InputError(
                f"A part of a {self.name} needs a new final estimator, and so rows to fit it on. "
                "Pass X= and y= as well."
            )
        if self.task.has_classes and len(final.classes_) < (n_classes := self.task.n_outputs):
            raise InputError(
                f"The rows hold {len(final.classes_)} of the stack's {n_classes} classes, "
                "so a new final estimator could never predict the others. Add rows of every class."
            )
        stack = self._with(members)
        stack.final_estimator_ = final
        stack.stack_method_ = [self.estimator.stack_method_[member] for member in members]
        stack._n_feature_outs = [self.estimator._n_feature_outs[member] for member in members]
        if stack.cv == "prefit":  # its templates are its fitted members
            stack.estimators = list(stack.named_estimators_.items())
        return stack

    def honest_sample(self, sample: Sample, X: Any, splits: list[Split]) -> Sample | None:
        """Cross-validate the members, or the final estimator would trust one that overfits."""
        if self.estimator.cv == "prefit" or editing.holds_frozen(self.members):
            return None
        if (np.sum([split.test for split in splits], axis=0) != 1).any():
            raise InputError(
                "On a stack's training rows, cv must test every row exactly once, as in "
                "cross_val_predict. Pass such a splitter, or rows that the stack never saw."
            )
        with explaining_refusals(self.name):
            outputs = self._out_of_fold(X, sample.target, sample.sample_weight, splits)
        return Sample(outputs, sample.target, sample.sample_weight, groups=sample.groups)

    def _out_of_fold(
        self, X: Any, target: Array, weight: Floats | None, splits: list[Split]
    ) -> Outputs:
        """Return each training row's outputs from copies of the members fitted without it."""
        y = target if self.task.classes is None else target.astype(np.int64)
        outputs, features, positions = [], [], []
        for split in track(splits, "Cross-validating the members", len(splits)):
            train, test = np.flatnonzero(split.train), np.flatnonzero(split.test)
            if self.task.classes is not None:  # a class with one row must stay with the members
                train = np.union1d(train, test[~np.isin(y[test], y[train])])
            options = {} if weight is None else {"sample_weight": weight[train]}
            rows = take_rows(X, train)
            members = [clone(member).fit(rows, y[train], **options) for member in self.members]
            fold = Stacking(editing.replaced(self.estimator, estimators_=members))
            outputs.append(fold.outputs(take_rows(X, test)))
            features.append(fold.features(take_rows(X, test)))
            positions.append(test)
        order = np.concatenate(positions).argsort()
        joined = np.concatenate(outputs, axis=1)
        return _Held(joined[:, order], _stack_rows(features)[order], self.task.classes)


class _Held(Outputs):
    def __init__(self, outputs: Floats, features: Any, classes: Array | None) -> None:
        self._outputs, self._features = outputs, features
        self.n_members, self.classes = len(outputs), classes

    def read(self, rows: slice | Ints) -> Floats:
        return np.ascontiguousarray(self._outputs[:, rows])

    def features(self, rows: slice | Ints) -> Any:
        return self._features[rows]


def _as_targets(y_pred: Floats, takes_weights: bool) -> tuple[Ints, Array, Floats]:
    """Return rows, targets and weights that teach these answers: a row for each possible class."""
    if y_pred.shape[1] > 1 and takes_weights:
        rows, codes = np.nonzero(y_pred)
        return rows, codes, y_pred[rows, codes]
    target = y_pred[:, 0] if y_pred.shape[1] == 1 else y_pred.argmax(axis=1)
    return np.arange(len(target)), target, np.ones(len(target))


def _stack_rows(parts: list[Any]) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
