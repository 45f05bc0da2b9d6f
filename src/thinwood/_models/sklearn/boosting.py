"""scikit-learn's GradientBoosting, HistGradientBoosting and AdaBoost."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils.validation import validate_data

from thinwood._models import editing
from thinwood._models.adapter import Adapter, require_fitted
from thinwood._models.booster import Booster, link_of, refuse, set_bits, shifted
from thinwood._models.sklearn.trees import nodes_of, splits_of, with_tree
from thinwood._pool.combiner import Choice, Combiner
from thinwood._trees.ensemble import InputRules
from thinwood._trees.heads import Link, weighted_medians
from thinwood._trees.tree import CategorySet, Splits, Tree, are_indexes, damaged
from thinwood._utils.arrays import Array, Floats

_LINKS: dict[str, Link] = {
    **dict.fromkeys(["squared_error", "absolute_error", "huber", "quantile"], "identity"),
    **dict.fromkeys(["poisson", "gamma"], "exp"),
    **dict.fromkeys(["log_loss", "exponential"], "logistic"),
}


class _Boosting(Booster):
    """Both kinds of gradient boosting name their losses and mark their new trees alike."""

    def __init__(self, estimator: Any, intercept: Floats, stored: list[Tree]) -> None:
        link = link_of(estimator, estimator.loss, _LINKS)
        link = "softmax" if estimator.n_trees_per_iteration_ > 1 else link
        self.has_stale_covers = getattr(estimator, "_has_new_trees", False)
        classes = getattr(estimator, "classes_", None)
        super().__init__(estimator, classes, link, intercept, stored, estimator.n_features_in_)


class GradientBoosting(_Boosting):
    second_wins_ties = True

    def __init__(self, estimator: Any) -> None:
        require_fitted(estimator, "estimators_")
        start = estimator.init_
        is_simple = isinstance(start, str | DummyClassifier | DummyRegressor)
        if not is_simple or getattr(start, "strategy", None) == "stratified":
            refuse(estimator, f"a {type(start).__name__} as its init", "Fit it with init=None.")
        estimator = editing.replaced(estimator, estimators_=estimator.estimators_.copy())
        # The exponential loss works in half log-odds.
        scale = 2 if estimator.loss == "exponential" else 1
        self._rate, self.decision_scale = scale * estimator.learning_rate, 1 / scale
        stored = []
        for (at, column), member in np.ndenumerate(estimator.estimators_):
            tree = member.tree_
            by_node = tree.children_left, tree.children_right, self._rate * tree.value[:, 0, 0]
            stored.append(Tree(*by_node, tree.n_node_samples, column=column, round=at))
        intercept = scale * estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_)))[0]
        super().__init__(estimator, intercept, stored)

    def prepare(self, X: Any) -> Any:
        layout = {"dtype": np.float32, "order": "C", "accept_sparse": "csr"}
        return validate_data(self.estimator, X, reset=False, **layout)

    def _stored_leaves(self, prepared: Any) -> list[Array]:
        return [member.tree_.apply(prepared) for member in self.estimator.estimators_.flat]

    def _stored_splits(self, tree: int) -> Splits:
        return splits_of(self.estimator.estimators_.flat[tree].tree_)

    def _input_rules(self) -> InputRules:
        return InputRules(takes_missing=False)

    def _write(self, rounds: list[list[Tree]], intercept: Floats) -> Any:
        members = np.empty((len(rounds), len(intercept)), object)
        for at, trees in enumerate(shifted(rounds, intercept - self.intercept)):
            members[at] = [self._member(tree) for tree in trees]
        model = editing.replaced(
            self.estimator,
            estimators_=members,
            n_estimators=len(rounds),
            n_estimators_=len(rounds),
            train_score_=np.full(len(rounds), np.nan),
            **_mark_of(rounds),
        )
        for stale in ("oob_improvement_", "oob_scores_", "oob_score_"):
            vars(model).pop(stale, None)
        return model

    def _member(self, tree: Tree) -> Any:
        member = self.estimator.estimators_.flat[max(tree.number, 0)]
        nodes = self._nodes[tree.source]
        return with_tree(member, nodes, tree._replace(value=tree.value / self._rate))

    @cached_property
    def _nodes(self) -> Array:
        return _end_to_end([nodes_of(member) for member in self.estimator.estimators_.flat])


class HistGradientBoosting(_Boosting):
    def __init__(self, estimator: Any) -> None:
        require_fitted(estimator, "_predictors")
        estimator = editing.replaced(estimator, _predictors=list(estimator._predictors))
        self._predictors = [predictor for row in estimator._predictors for predictor in row]
        self.limits_interactions = estimator.interaction_cst is not None
        self._numbered, stored = [], []
        for index, predictor in enumerate(self._predictors):
            nodes = predictor.nodes
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
            at, column = divmod(index, estimator.n_trees_per_iteration_)
            by_node = left, nodes["right"], nodes["value"], nodes["count"]
            stored.append(Tree(*by_node, column=column, round=at))
            # These trees have no `apply`, so a twin predicts the numbers of its nodes.
            numbered = np.array(nodes)
            numbered["value"] = np.arange(len(nodes))
            self._numbered.append(editing.replaced(predictor, nodes=numbered))
        intercept = np.array(estimator._baseline_prediction, np.float64).ravel()
        super().__init__(estimator, intercept, stored)

    def prepare(self, X: Any) -> Any:
        return self.estimator._preprocess_X(X, reset=False)

    def _stored_leaves(self, prepared: Any) -> list[Array]:
        known = self.estimator._bin_mapper.make_known_categories_bitsets()
        return [twin.predict(prepared, *known, 1).astype(np.int32) for twin in self._numbered]

    def _stored_splits(self, tree: int) -> Splits:
        predictor, categories = self._predictors[tree], self._categories
        nodes, listed = predictor.nodes, {}
        # The model moves its categorical columns to the front.
        numeric = (at for at in range(self.estimator.n_features_in_) if at not in categories)
        order = np.array([*categories, *numeric])
        if not are_indexes(nodes["feature_idx"], len(order)):
            raise damaged(f"a tree splits on a feature that is not among its {len(order)}")
        feature = order[nodes["feature_idx"]]
        for node in np.flatnonzero(nodes["is_categorical"]).tolist():
            bitsets, at = predictor.raw_left_cat_bitsets, nodes["bitset_idx"][node]
            if feature[node] not in categories or at >= len(bitsets):
                raise damaged("a split has no set of categories")
            known = categories[feature[node]]
            codes = np.arange(float(len(known)))
            values = known.to_numpy(np.float64) if _are_numbers(known) else codes
            left = np.isin(codes, set_bits(bitsets[at]))
            # An unknown category goes the way of a missing one, so the other way is listed.
            go_left = not nodes["missing_go_to_left"][node]
            listed[node] = CategorySet(values[left == go_left], go_left)
        return Splits(feature, nodes["num_threshold"], nodes["missing_go_to_left"], None, listed)

    def _input_rules(self) -> InputRules:
        if any(label is None for known in self._known_categories for label in known):
            refuse(self.estimator, "None as a category", "Write missing values as NaN.")
        labels = {at: known for at, known in self._categories.items() if not _are_numbers(known)}
        return InputRules(dtype=np.float64, takes_infinity=True, labels=labels)

    def monotonic_cst(self) -> list[int]:
        if isinstance(setting := self.estimator.monotonic_cst, dict):
            return [setting.get(name, 0) for name in self.estimator.feature_names_in_]
        return [] if setting is None else list(setting)

    @property
    def _known_categories(self) -> list[Array]:
        if self.estimator.is_categorical_ is None:
            return []
        return list(self.estimator._preprocessor.named_transformers_["encoder"].categories_)

    @cached_property
    def _categories(self) -> dict[int, pd.Index]:
        known = (pd.Index(labels.tolist()).dropna() for labels in self._known_categories)
        columns = np.flatnonzero(self.estimator.is_categorical_).tolist()
        return dict(zip(columns, known, strict=True))

    def _write(self, rounds: list[list[Tree]], intercept: Floats) -> Any:
        return editing.replaced(
            self.estimator,
            _predictors=[[self._predictor(tree) for tree in trees] for trees in rounds],
            _baseline_prediction=intercept.reshape(1, -1).copy(),
            _bin_mapper=self._lean_bins(),
            max_iter=len(rounds),
            train_score_=np.empty(0),
            validation_score_=np.empty(0),
            **_mark_of(rounds),
        )

    def _lean_bins(self) -> Any:
        """Return the bin mapper without its edges, which take 2 kB a column and are never read."""
        bins = copy.copy(self.estimator._bin_mapper)
        if not self.estimator.warm_start:  # further rounds would need them
            edges = zip(bins.bin_thresholds_, bins.is_categorical_, strict=True)
            nothing = np.empty(0)
            bins.bin_thresholds_ = [known if is_kept else nothing for known, is_kept in edges]
        return bins

    def _predictor(self, tree: Tree) -> Any:
        nodes = _filled(self._nodes[tree.source], tree)
        by_category = nodes["is_categorical"] > 0
        sources = self._starts.searchsorted(tree.source[by_category], "right") - 1
        sets = list(zip(sources, nodes["bitset_idx"][by_category], strict=True))
        nodes["bitset_idx"] = np.where(by_category, np.cumsum(by_category) - 1, 0)
        predictor = editing.replaced(self._predictors[0], nodes=nodes)
        for name in ("binned_left_cat_bitsets", "raw_left_cat_bitsets"):
            bitsets = [getattr(self._predictors[source], name)[at] for source, at in sets]
            setattr(predictor, name, np.array(bitsets, np.uint32).reshape(-1, 8))
        return predictor

    @cached_property
    def _nodes(self) -> Array:
        return _end_to_end([predictor.nodes for predictor in self._predictors])


def _filled(nodes: Array, tree: Tree) -> Array:
    """Return HistGradientBoosting's records of a tree, from copies of those of its sources."""
    nodes["left"], nodes["right"] = np.maximum(tree.left, 0), np.maximum(tree.right, 0)
    nodes["value"], nodes["is_leaf"] = tree.value, tree.left < 0
    nodes["is_categorical"][tree.left < 0] = 0
    if tree.splits is not None:
        nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"] = tree.splits[:3]
    if tree.is_new:
        nodes["count"], nodes["gain"], nodes["depth"] = tree.cover, tree.gains, tree.depths
    return nodes


def _mark_of(rounds: list[list[Tree]]) -> dict[str, bool]:
    return {"_has_new_trees": True} if rounds[0][0].is_new else {}


def _end_to_end(records: list[Array]) -> Array:
    return np.concatenate(records, dtype=records[0].dtype)  # or numpy would drop their padding


def _are_numbers(categories: pd.Index) -> bool:
    return categories.dtype.kind in "iufb"


class _SoftmaxVote(Combiner):
    boosted = True

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        return np.asarray(softmax(self.raw_prediction(choices, outputs), axis=-1))

    def raw_prediction(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        shares, others = super().predict(choices, outputs), outputs.shape[-1] - 1
        return np.asarray((shares - (1 - shares) / others) / others)


class _Median(Combiner):
    boosted = True

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        return weighted_medians(outputs[..., 0].T, self.weight_table(choices))


class AdaBoost(Adapter):
    by_member = "estimators_", "samplers_", "pipelines_"  # only RUSBoost has the last two

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        # After an early stop there are more weights than members, and the last may be zero.
        weights = estimator.estimator_weights_[: len(self.members)]
        weights = np.maximum(weights, 1e-14 * (weights.max() or 1))
        self.combiner = _Median(weights) if self.task.classes is None else _SoftmaxVote(weights)
        self.decision_scale = self.task.n_outputs - 1
        self.resamples_rows = self.task.classes is None or hasattr(estimator, "samplers_")

    def prepare(self, X: Any) -> Any:
        return self.estimator._check_X(X)

    def member_output(self, member: int, prepared: Any) -> Array:
        # Unlike those of a forest, these members predict the original labels.
        codes_of = np.asarray if self.task.classes is None else self.task.classes.searchsorted
        return self._predicted(self.members[member], prepared, codes_of)

    def rebuild(self, choice: Choice) -> Any:
        weights, errors = self.combiner.weights_of(choice), self.estimator.estimator_errors_
        members = choice.members
        return self._with(members, estimator_weights_=weights, estimator_errors_=errors[members])
