"""LightGBM, read and written through its text format."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.preprocessing import FunctionTransformer

from thinwood._models import editing
from thinwood._models.booster import (
    Booster,
    bare_classes,
    fitted_booster,
    link_of,
    refuse,
    set_bits,
    shifted,
)
from thinwood._models.lightgbm.text import END, Fields, ModelText, categories_of, with_columns_of
from thinwood._trees.ensemble import NEARLY_ZERO, InputRules
from thinwood._trees.heads import Link, inverse_link
from thinwood._trees.tree import CategorySet, Splits, Tree
from thinwood._utils.arrays import Array, Floats

_RANKING = "lambdarank", "rank_xendcg"
_LINKS: dict[str, Link] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair"], "identity"),
    **dict.fromkeys(["quantile", "mape"], "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    "cross_entropy": "sigmoid",
    "binary": "logistic",
    "multiclass": "softmax",
    "multiclassova": "sigmoid",
    **dict.fromkeys([*_RANKING, "custom"], "identity"),
}
_ROUND_COUNT = re.compile("num_(iteration|tree|round)s?|n_iter|nrounds|num_boost_round|max_iter")
_SPLIT_FIELDS = "split_feature", "split_gain", "threshold", "decision_type"
# The bits of a split's decision_type. With neither of the last two, NaN is read as zero.
_BY_CATEGORY, _MISSING_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8

# A shrinkage, which prediction does not read. The format has no other place for a mark.
_OF_NEW_TREES = "0.999999"
RULES = InputRules(
    "LightGBM",
    np.float64,
    takes_sparse_missing=True,
    takes_infinity=True,
    space_in_names="_",
    takes_labels=False,
    rounding="to zero",
)


class LightGBM(Booster):
    """Here a tree's splits are numbered first, and its leaves after them."""

    only_fit_reads = "class_weight", "_class_weight"

    def __init__(self, estimator: Any) -> None:
        import lightgbm

        booster = fitted_booster(estimator)
        self._is_bare = booster is estimator
        self._text = text = ModelText(booster.model_to_string())
        self.has_stale_covers = any(tree.get("shrinkage") == _OF_NEW_TREES for tree in text.trees)
        self.limits_interactions = bool(text.parameter("interaction_constraints"))
        link, self._slope = read_objective(estimator, text)
        is_custom = text.objective == "custom"
        if "sqrt" in text.header.get("objective", "").split():
            self.transformer = FunctionTransformer(_signed_root, _signed_square)
        if text.objective in _RANKING:
            self._ranks()
        elif is_custom:
            self._has_custom_objective(isinstance(estimator, lightgbm.LGBMRegressor))
        if any(tree.get("is_linear", "0") != "0" for tree in text.trees):
            refuse(estimator, "linear trees", "Train it with linear_tree=False.")
        n_columns = int(text.header["num_tree_per_iteration"])
        n_rounds, averaged = len(text.trees) // n_columns, "average_output" in text.header
        # A forest predicts from the mean of its trees, but its raw score is their sum.
        self.decision_grows = averaged
        self.decision_scale = (n_rounds if averaged else 1) / self._slope
        # There is no field for the starting score. It is the mean of the first round, and in a
        # forest it is in every round.
        start = np.array([_by_node(tree, "value")[0] for tree in text.trees[:n_columns]])
        stored = []
        for index, tree in enumerate(text.trees[: n_rounds * n_columns]):
            at, column = divmod(index, n_columns)
            value = _by_node(tree, "value") - (start[column] if averaged or not at else 0)
            value *= self._slope / (n_rounds if averaged else 1)
            children = _children(tree, "left_child"), _children(tree, "right_child")
            stored.append(Tree(*children, value, _by_node(tree, "count"), column=column, round=at))
        if self._is_bare:
            twin = lightgbm.Booster(model_str=estimator.model_to_string())
            snapshot = with_columns_of(estimator, twin)
            classes = bare_classes(link, n_columns)
        else:
            snapshot, classes = editing.replaced(estimator), getattr(estimator, "classes_", None)
            classes = None if is_custom and n_columns == 1 else classes  # it predicts raw scores
        self._booster = snapshot if self._is_bare else booster
        n_features = int(text.header["max_feature_idx"]) + 1
        super().__init__(snapshot, classes, link, self._slope * start, stored, n_features, averaged)

    def _stored_leaves(self, prepared: Any) -> Array:
        leaves = np.reshape(self.estimator.predict(prepared, pred_leaf=True), (-1, len(self.trees)))
        n_splits = np.array([len(tree.left) // 2 for tree in self.trees], np.int32)
        return np.asarray(leaves.T + n_splits[:, None])

    def _stored_splits(self, tree: int) -> Splits:
        fields = self._text.trees[tree]
        kind, sets = _numbers(fields, "decision_type").astype(int), _sets_of(fields)
        listed = {node: CategorySet(set_bits(words), go_left=True) for node, words in sets.items()}
        threshold = _numbers(fields, "threshold")
        by_number = kind & _BY_CATEGORY == 0
        has_missing = kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING)
        missing_left = np.where(has_missing, kind & _MISSING_LEFT, threshold >= 0)
        # Values that are nearly zero go where zero does.
        moved = np.where(threshold < 0, np.nextafter(-NEARLY_ZERO, -1), NEARLY_ZERO)
        by_split = (
            _numbers(fields, "split_feature").astype(int),
            np.where(np.abs(threshold) <= NEARLY_ZERO, moved, threshold),
            by_number & (missing_left > 0),
            by_number & (kind & _ZERO_IS_MISSING > 0),
        )
        by_node: list[Any] = [np.pad(field, (0, len(kind) + 1)) for field in by_split]
        return Splits._make([*by_node, listed])

    def _input_rules(self) -> InputRules:
        labels = categories_of(self._booster)
        return replace(RULES, through_float32="iubO" if self._is_bare else "iub", labels=labels)

    def row_hessians(self, raw_prediction: Floats, target: Array) -> Floats:
        y_pred = inverse_link(self.link, raw_prediction)
        if self.link in ("identity", "exp"):
            return y_pred if self.link == "exp" else np.ones_like(y_pred)
        return y_pred * (1 - y_pred)

    def monotonic_cst(self) -> list[int]:
        return list(map(int, re.findall(r"-?\d", self._text.parameter("monotone_constraints"))))

    def _write(self, rounds: list[list[Tree]], intercept: Floats) -> Any:
        import lightgbm

        if self.combiner.averaged:
            scaled = ([p._replace(value=p.value * len(rounds)) for p in row] for row in rounds)
            rounds = [shifted([row], intercept)[0] for row in scaled]
        else:
            rounds = shifted(rounds, intercept)
        trees = (tree for row in rounds for tree in row)
        blocks = [f"Tree={index}\n{self._block(tree)}\n\n" for index, tree in enumerate(trees)]
        # Sizes that do not match the blocks make LightGBM abort the process.
        sizes = f"tree_sizes={_joined(map(len, blocks))}"
        head = re.sub(r"(?m)^tree_sizes=.*$", sizes, self._text.head)
        tail = re.sub(r"(?m)^(\[num_iterations: )\d+", rf"\g<1>{len(rounds)}", self._text.tail)
        booster = lightgbm.Booster(model_str=f"{head}{''.join(blocks)}{END}\n{tail}")
        # LightGBM 4.6 reads no parameters from text, and SHAP needs this one.
        booster.params.setdefault("objective", self._text.objective)
        with_columns_of(self._booster, booster)
        if self._is_bare:
            return booster
        model = editing.replaced(
            self.estimator,
            _Booster=booster,
            n_estimators=len(rounds),
            _best_iteration=0,
            _best_score={},
            _evals_result={},
            _other_params=dict(self.estimator._other_params),
        )
        aliases = filter(_ROUND_COUNT.fullmatch, vars(model))
        return model.set_params(**dict.fromkeys(aliases, len(rounds)))

    @cached_property
    def _nodes(self) -> tuple[dict[str, Array], dict[int, list[int]]]:
        """Return the fields and sets of categories of all trees end to end, as they are written."""
        trees = self._text.trees[: len(self.trees)]
        fields = {"weight": np.concatenate([_by_node(tree, "weight") for tree in trees])}
        for name in _SPLIT_FIELDS:
            words = (tree[name].split() + [""] * int(tree["num_leaves"]) for tree in trees)
            fields[name] = np.array([word for of_tree in words for word in of_tree], object)
        by_tree = zip(self._starts.tolist(), map(_sets_of, trees), strict=False)
        return fields, {start + at: words for start, sets in by_tree for at, words in sets.items()}

    def _block(self, tree: Tree) -> str:
        (old, old_sets), is_split = self._nodes, tree.left >= 0
        splits = tree.source[is_split]
        number = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split, dtype=np.int64))
        kept = {name: old[name][splits] for name in _SPLIT_FIELDS}
        if tree.is_new:
            kept["split_gain"] = tree.gains[is_split]
        # A split by category has, for a threshold, the number of its set of categories.
        sets = [old_sets[source] for source in splits.tolist() if source in old_sets]
        kept["threshold"][kept["decision_type"].astype(int) & _BY_CATEGORY > 0] = range(len(sets))
        value, count = tree.value / self._slope, tree.cover.astype(np.int64)
        weight = tree.weighted.cover if tree.is_new else old["weight"][tree.source]
        fields: dict[str, Iterable[Any]] = {
            "num_leaves": [len(splits) + 1],
            "num_cat": [len(sets)],
            **kept,
            "left_child": number[tree.left[is_split]],
            "right_child": number[tree.right[is_split]],
            "leaf_value": value[~is_split].tolist(),
            "leaf_weight": weight[~is_split].tolist(),
            "leaf_count": count[~is_split],
            "internal_value": value[is_split].tolist(),
            "internal_weight": weight[is_split].tolist(),
            "internal_count": count[is_split],
        }
        if sets:
            fields["cat_boundaries"] = np.cumsum([0, *map(len, sets)])
            fields["cat_threshold"] = [word for words in sets for word in words]
        shrinkage = _OF_NEW_TREES if tree.is_new else self._text.trees[tree.number]["shrinkage"]
        fields |= {"is_linear": [0], "shrinkage": [shrinkage]}
        return "".join(f"{name}={_joined(items)}\n" for name, items in fields.items())


def read_objective(estimator: Any, text: ModelText) -> tuple[Link, float]:
    """Return the link, and the factor by which it multiplies the sum of the trees."""
    options = text.header.get("objective", "").split()[1:]
    settings = dict(option.partition(":")[::2] for option in options)
    return link_of(estimator, text.objective, _LINKS), float(settings.get("sigmoid", 1))


def _sets_of(tree: Fields) -> dict[int, list[int]]:
    """Return by split the 32-bit words of its set of categories, which its threshold numbers."""
    bounds, numbers = _numbers(tree, "cat_boundaries").astype(int), _numbers(tree, "threshold")
    sets = np.split(_numbers(tree, "cat_threshold").astype(np.int64), bounds[1:])
    splits = np.flatnonzero(_numbers(tree, "decision_type").astype(int) & _BY_CATEGORY)
    return {node: sets[int(numbers[node])].tolist() for node in splits.tolist()}


def _signed_root(y: Any) -> Any:
    return np.sign(y) * np.sqrt(np.abs(y))


def _signed_square(y: Any) -> Any:
    return y * np.abs(y)


def _numbers(tree: Fields, name: str) -> Floats:
    return np.array(tree.get(name, "").split(), np.float64)


def _by_node(tree: Fields, what: str) -> Floats:
    values = np.concatenate([_numbers(tree, f"internal_{what}"), _numbers(tree, f"leaf_{what}")])
    return values if len(values) else np.zeros(1)  # a single leaf has no weight


def _children(tree: Fields, side: str) -> Array:
    children = _numbers(tree, side).astype(np.int64)
    nodes = np.where(children < 0, len(children) + ~children, children)
    return np.concatenate([nodes, np.full(len(children) + 1, -1)])


def _joined(items: Iterable[Any]) -> str:
    return " ".join(map(str, items))
