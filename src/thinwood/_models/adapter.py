"""What thinwood needs to know about a family of ensembles."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import BaseDecisionTree
from sklearn.utils.class_weight import compute_class_weight

from thinwood._metrics.task import Task, several_targets
from thinwood._models.editing import replaced
from thinwood._pool.combiner import Choice, Combiner
from thinwood._pool.sample import Sample, target_outputs
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import Finding, InputError, listing, not_fitted
from thinwood._utils.splits import Split


class Adapter(ABC):
    """An adapter around a fitted ensemble, which it never changes."""

    names: list[str] | None = None
    tolerance = 1e-6  # between its predictions and ours; members may work in single precision
    sums_in_float32 = False  # so that its rounding errors grow with any offset of its predictions
    is_black_box = False  # whether only its answers are known, and each one is costly
    has_final_estimator = False  # which is fitted for each choice, on all rows at once
    resamples_rows = False  # whether members were fitted on draws of which it keeps no record
    must_see_rows: str | None = None  # what else is fitted for each choice, if anything
    decision_scale: float | None = None  # from `raw_prediction` to its `decision_function`
    decision_grows = False  # whether that scale is in proportion to the count of members
    transformer: Any = None  # of the target, if the ensemble itself undoes one after its members
    amplifies_rounding = False  # whether a member's rounding error can move a prediction far
    why_unscored: Finding | None = None  # why labels cannot judge its outputs
    why_imitate: Finding | None = None  # why following the labels would give another model
    parts: Sequence[Any] = ()  # the `Model`s that it calibrates; see `Model.parts`
    n_calibration_rows = 0  # that `calibrate_on` needs before any choice is fitted
    findings: Sequence[Finding] = ()
    by_member: Sequence[str] = ("estimators_",)  # its attributes that have an entry for each

    def __init__(self, estimator: Any) -> None:
        self.name = type(estimator).__name__
        if not len(getattr(estimator, "estimators_", ())):
            raise not_fitted(self.name)
        classes = estimator.classes_ if is_classifier(estimator) else None
        if getattr(estimator, "n_outputs_", 1) > 1 or isinstance(classes, list):
            n_targets = getattr(estimator, "n_outputs_", None) or len(classes or ())
            raise several_targets(f"This {self.name}", f"{n_targets} targets at once")
        if classes is not None and len(classes) < 2:
            raise InputError(
                f"This {self.name} was fitted on one class, {listing(classes)}, so there is "
                "nothing to choose between. Fit it on at least two classes."
            )
        # A snapshot, so that a result's lazy figures survive the caller fitting the model again.
        state = vars(estimator)
        self._lists = {name: copy.copy(state[name]) for name in self.by_member if name in state}
        self.estimator = replaced(estimator, **self._lists)
        self.members: list[Any] = list(estimator.estimators_)
        self.task = Task.of(classes)
        self.combiner = Combiner(np.ones(len(self.members)))

    @property
    def noun(self) -> str:
        """Return what a user calls one member."""
        are_trees = all(isinstance(member, BaseDecisionTree) for member in self.members)
        return "tree" if are_trees else "member"

    @property
    def n_planned(self) -> int:
        """Return the count of members that it was set to have. Boosting may stop before that."""
        return max(len(self.members), vars(self.estimator).get("n_estimators") or 0)

    def member_output(self, member: int, prepared: Any) -> Array:
        """Return what one member contributes to the prediction, as (rows, outputs).

        An adapter overrides either this or `outputs`.
        """
        return np.asarray(self.outputs(prepared)[member])

    @abstractmethod
    def rebuild(self, choice: Choice) -> Any:
        """Return an estimator of the same class that holds the choice. It may share parts."""

    def prepare(self, X: Any) -> Any:
        """Check and convert rows as the ensemble does before it asks its members."""
        return X

    def answers(self, predictor: Any, X: Any) -> Floats:
        """Return what an estimator that holds such an ensemble says itself, as (rows, outputs)."""
        ask = getattr(predictor, "predict_proba", predictor.predict)
        y_pred = np.asarray(ask(X), np.float64)
        return y_pred.reshape(len(y_pred), -1)

    def member_nodes(self) -> list[int]:
        """Return each member's count of nodes. The members must be trees."""
        return [member.tree_.node_count for member in self.members]

    def features(self, prepared: Any) -> Any:
        """Return what the combiner reads besides the outputs, if anything."""
        return None

    def outputs(self, prepared: Any) -> Floats:
        """Return the outputs of all members, as (members, rows, outputs)."""
        first = self.member_output(0, prepared)
        outputs = np.empty((len(self.members), *first.shape))
        outputs[0] = first
        for member in range(1, len(self.members)):
            outputs[member] = self.member_output(member, prepared)
        return outputs

    def calibrate_on(self, prepared: Any, weight: Floats, source: Ints) -> None:
        """Take the rows on which calibrators are fitted, and the row that each one came from."""
        raise NotImplementedError

    def honest_sample(self, sample: Sample, X: Any, splits: list[Split]) -> Sample | None:
        """Return a sample of the training rows as unseen rows, if a final estimator needs one."""
        return None

    def _with(self, members: Ints, **attributes: Any) -> Any:
        """Return a shallow copy of the model with some of its members, and other attributes."""
        kept = {name: [entries[at] for at in members] for name, entries in self._lists.items()}
        return replaced(self.estimator, n_estimators=len(members), **kept, **attributes)

    def _predicted(self, estimator: Any, X: Any, codes_of: Any = np.asarray) -> Array:
        """Return a member's `predict` as an output: a column of values, or one-hot votes."""
        predictions = np.asarray(estimator.predict(X))
        if predictions.size != len(predictions):
            raise several_targets(f"A member of this {self.name}", "several targets at once")
        if self.task.classes is None:
            return predictions.reshape(-1, 1)
        return np.asarray(np.eye(self.task.n_outputs)[codes_of(predictions.ravel()).astype(int)])


class BaggedAdapter(Adapter):
    """An ensemble that can say which training rows each member was given."""

    has_trees = True  # whether every member is a scikit-learn decision tree
    balances_classes = False  # whether a sampler drew each member's rows by their class

    @property
    def n_training_rows(self) -> int | None:
        return getattr(self.estimator, "_n_samples", None)

    @property
    def records_n_rows(self) -> bool:
        """Return whether `n_training_rows` is exact, and not only a lower bound."""
        return hasattr(self.estimator, "_n_samples")

    @property
    def draws_evenly(self) -> bool:
        """Return whether every row had the same chance of being in a member's sample."""
        weight = getattr(self.estimator, "_sample_weight", None)
        return not self.balances_classes and (weight is None or not np.ptp(weight))

    @abstractmethod
    def leaves(self, member: int, prepared: Any) -> Ints:
        """Return the node that each row ends in, where the members are trees."""

    def in_bag(self, member: int) -> Ints:
        """Return the positions of a member's training rows, with repeats."""
        # One member at a time: the whole list takes gigabytes on a million rows.
        alone = self._with(np.array([member]))
        # Older and already pruned models lack their row weights. If there were any, the rows
        # come out wrong, and the check that is made before they are trusted fails.
        vars(alone).setdefault("_sample_weight", None)
        return np.asarray(alone.estimators_samples_[0])

    def counted_draws(self, member: int, n_rows: int) -> Array:
        """Return how many times each row counts in the member's leaves."""
        return np.bincount(self.in_bag(member), minlength=n_rows) > 0

    def explains_leaves(self, member: int, drawn_by_node: Ints) -> bool:
        """Return whether the member's sample of some rows fills its leaves as in training."""
        tree = self.members[member].tree_
        return bool((drawn_by_node == tree.n_node_samples)[tree.children_left < 0].all())

    # The rest is only for members that are trees, except where it says otherwise.

    @property
    def criterion(self) -> str:
        return str(self.members[0].criterion)

    @property
    def has_categorical_features(self) -> bool:
        return has_categories(self.estimator, self.members[0])

    @property
    def remembered_weights(self) -> Floats | None:
        """Return the uneven sample weights that it kept, unless they include class weights."""
        weight = getattr(self.estimator, "_sample_weight", None)
        is_plain = weight is not None and not self.draws_evenly and not self._weighs_classes
        return np.asarray(weight, np.float64) if is_plain else None

    @property
    def was_weighted(self) -> bool:
        """Return whether it shows signs of sample weights. Its members may be of any kind."""
        if (weight := getattr(self.estimator, "_sample_weight", None)) is not None:
            varies_in_a_class = len(np.unique(weight)) > self.task.n_outputs
            return not self.draws_evenly and (not self._weighs_classes or varies_in_a_class)
        if self._weighs_classes or not self.has_trees or self.members[0].class_weight is not None:
            return False
        # Before scikit-learn 1.9 a forest forgot its weights, but its trees counted by them.
        totals = np.array([tree.tree_.weighted_n_node_samples[0] for tree in self.members])
        return bool(np.ptp(totals) or (totals % 1).any())

    @property
    def _weighs_classes(self) -> bool:
        return getattr(self.estimator, "class_weight", None) is not None

    def class_weights(self, target: Array) -> Floats | None:
        """Return the weight that each class had, if it was fitted on this target with any."""
        setting = getattr(self.estimator, "class_weight", None) or self.members[0].class_weight
        if self.balances_classes or isinstance(setting, str):
            weights, present = np.ones(self.task.n_outputs), np.unique(target)
            weights[present] = compute_class_weight("balanced", classes=present, y=target)
            return weights
        if not setting or self.task.classes is None:
            return None
        # Bagged trees know classes by their codes, and a forest knows them by their labels.
        by_label = hasattr(self.estimator, "class_weight")
        keys = self.task.classes.tolist() if by_label else range(self.task.n_outputs)
        return np.array([setting.get(key, 1.0) for key in keys], float)

    def member_columns(self, member: int) -> Ints:
        """Return the ensemble's columns in the order in which the member is given them."""
        return np.arange(self.estimator.n_features_in_)

    def monotonic_cst(self) -> Ints:
        """Return by feature 1 where every tree may only rise, -1 where only fall, and else 0."""
        low, high = (np.full(self.estimator.n_features_in_, sign) for sign in (1, -1))
        for member, tree in enumerate(self.members):
            if tree.monotonic_cst is None:
                return 0 * low
            columns, signs = self.member_columns(member), np.asarray(tree.monotonic_cst, np.int64)
            np.minimum.at(low, columns, signs)
            np.maximum.at(high, columns, signs)
        return np.where(low == high, low, 0)

    def member_splits(self, member: int) -> tuple[Ints, Floats, Ints]:
        """Return each split's column of the ensemble, threshold and count of training rows."""
        tree = self.members[member].tree_
        is_split = tree.children_left >= 0
        feature = self.member_columns(member)[tree.feature[is_split]]
        return feature, tree.threshold[is_split], tree.n_node_samples[is_split]

    def node_counts(self, member: int) -> tuple[Ints, Ints, Ints]:
        """Return each node's left child, right child and count of training rows."""
        tree = self.members[member].tree_
        return tree.children_left, tree.children_right, tree.n_node_samples

    def certainty(self, member: int, prepared: Any, target: Array) -> Floats:
        """Return by row 1 if its leaf is sure of its target, 0 if it rules it out, or between."""
        tree, leaves = self.members[member].tree_, self.leaves(member, prepared)
        if tree.value.shape[-1] < self.task.n_outputs:  # a bagged tree whose sample lacked a class
            return np.full(len(target), 0.5)
        if target.dtype.kind != "f":
            return np.asarray(tree.value[leaves, 0, target])
        value = tree.value[leaves, 0, 0]
        mixed = tree.impurity[leaves] > 1e-12 * value**2 + 1e-15
        return np.where(mixed, 0.5, np.isclose(value, target, rtol=1e-6, atol=0))

    def was_fitted_to(self, prepared: Any, target: Array, weight: Floats) -> bool:
        """Return whether the last tree's leaves hold the means of these targets in its sample."""
        last, y_true = len(self.members) - 1, target_outputs(target, self.task.n_outputs)
        leaves, tree = self.leaves(last, prepared), self.members[last].tree_
        errors = self.member_output(last, prepared) - y_true
        if self.members[last].monotonic_cst is not None:  # which moves every value but the root's
            # Without draws, any order of the labels has that mean.
            if not getattr(self.estimator, "bootstrap", False):
                return False
            leaves, errors = 0 * leaves, tree.value[0] - y_true
        draws = np.bincount(self.in_bag(last), minlength=len(target))
        # Since scikit-learn 1.9, weights steer the draws in place of counting in the leaves.
        for counts in (draws * weight, draws):
            cover = np.bincount(leaves, counts)[leaves]
            sums = np.array([np.bincount(leaves, counts * column)[leaves] for column in errors.T])
            if np.allclose(cover, tree.weighted_n_node_samples[leaves]):
                return bool((np.abs(sums) <= 1e-6 * (np.abs(target).max() or 1) * cover).all())
        return False


def has_categories(*estimators: Any) -> bool:
    return any(getattr(part, "is_categorical_", None) is not None for part in estimators)


def require_fitted(estimator: Any, attribute: str) -> None:
    if vars(estimator).get(attribute) is None:
        raise not_fitted(type(estimator).__name__)
