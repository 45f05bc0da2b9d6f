"""Stacking. A part of a stack needs a new final estimator, fitted on rows its members never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter

from thinwood._models import editing
from thinwood._models.sklearn.voting import NamedAdapter
from thinwood._pool.combiner import Choice, Combiner, RowSource
from thinwood._pool.sample import Outputs, Sample
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, explaining_refusals
from thinwood._utils.execution import track
from thinwood._utils.rows import take_rows
from thinwood._utils.splits import Split


@dataclass(frozen=True, eq=False)
class _Restacked(Choice):
    final: Any = field(kw_only=True)


class StackCombiner(Combiner):
    """`features` is the whole stack's input to its final estimator; a choice reads some columns."""

    def __init__(self, final: Any, widths: Sequence[int], n_outputs: int) -> None:
        super().__init__(np.ones(len(widths)))
        self._final, self._starts, self._n_outputs = final, np.cumsum([0, *widths]), n_outputs

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        parts = list(rows._blocks())
        features = _stack_rows([part.features for part in parts])
        target = np.concatenate([part.target for part in parts])
        weight = np.concatenate([part.weight for part in parts])
        template = clone(self._final.estimator if _is_frozen(self._final) else self._final)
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
        own = ((c, finals[frozenset(c.members.tolist())]) for c in choices)
        return [_Restacked(c.members, None, c.details, final=final) for c, final in own]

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

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.combiner = StackCombiner(
            model.final_estimator_, model._n_feature_outs, self.task.n_outputs
        )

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
        """A final estimator fitted on rows that the members saw would trust one that overfits."""
        parts = editing.estimators_within(self.members)
        if self.estimator.cv == "prefit" or any(map(_is_frozen, parts)):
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
        """Each training row as seen by copies of the members fitted without it, as in `fit`."""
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
        return _Held(
            np.concatenate(outputs, axis=1), _stack_rows(features), order, self.task.classes
        )


class _Held(Outputs):
    def __init__(self, outputs: Floats, features: Any, order: Ints, classes: Array | None) -> None:
        self._outputs, self._features = outputs[:, order], features[order]
        self.n_members, self.classes = len(outputs), classes

    def read(self, rows: slice | Ints) -> Floats:
        return np.ascontiguousarray(self._outputs[:, rows])

    def features(self, rows: slice | Ints) -> Any:
        return self._features[rows]


def _as_targets(y_pred: Floats, takes_weights: bool) -> tuple[Ints, Array, Floats]:
    """Rows, targets and weights that teach these answers: a row once for each possible class."""
    if y_pred.shape[1] > 1 and takes_weights:
        rows, codes = np.nonzero(y_pred)
        return rows, codes, y_pred[rows, codes]
    target = y_pred[:, 0] if y_pred.shape[1] == 1 else y_pred.argmax(axis=1)
    return np.arange(len(target)), target, np.ones(len(target))


def _stack_rows(parts: list[Any]) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _is_frozen(estimator: Any) -> bool:
    return isinstance(estimator, FrozenEstimator)
