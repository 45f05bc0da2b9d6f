"""XGBoost, read and written through its JSON format."""

import copy
import json
import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from thinwood._metrics.task import several_targets
from thinwood._models import editing
from thinwood._models.booster import Booster, bare_classes, fitted_booster, link_of, refuse, shifted
from thinwood._models.xgboost import document
from thinwood._models.xgboost.document import Document, forest_of, sets_of
from thinwood._trees.ensemble import InputRules, TreeEnsemble, check_unlisted
from thinwood._trees.heads import Link, inverse_link, to_outputs, with_complement
from thinwood._trees.tree import CategorySet, Splits, Tree
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import Finding

_LINKS: dict[str, Link] = {
    **dict.fromkeys(["reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"], "identity"),
    **dict.fromkeys(["reg:quantileerror", "reg:squaredlogerror"], "identity"),
    "reg:logistic": "sigmoid",
    **dict.fromkeys(["reg:gamma", "reg:tweedie", "count:poisson"], "exp"),
    "binary:logistic": "logistic",
    "binary:logitraw": "identity",
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
    **dict.fromkeys(["rank:ndcg", "rank:map", "rank:pairwise"], "identity"),
}
_NO_PARENT = 2**31 - 1

_REFITTED = "refitted"  # an attribute in the saved model

RULES = InputRules(
    "XGBoost",
    sum_precision=np.float32,
    takes_sparse_missing=True,
    absent_is_missing=True,
    space_in_names=" ",
    takes_labels=False,
    unknown_category="refused",  # its versions disagree about them
    rounding="down",
)


class XGBoost(Booster):
    """A forest is one round of parallel trees, so there a member is one tree for each column."""

    tolerance, sums_in_float32 = 5e-5, True
    counts_rows = False
    only_fit_reads = ("feature_weights",)

    def __init__(self, estimator: Any) -> None:
        booster = fitted_booster(estimator)
        self._is_bare, self._booster = booster is estimator, booster.copy()
        self._document = document.read_document(self._booster)
        learner = self._document["learner"]
        link, intercept = read_objective(estimator, learner)
        self._is_logitraw = (objective := learner["objective"]["name"]) == "binary:logitraw"
        has_raw_columns = link == "identity" and len(intercept) > 1
        if objective.startswith("rank:"):
            self._ranks()
        elif callable(getattr(estimator, "objective", None)) or has_raw_columns:
            self._has_custom_objective(predicts_labels=not self._is_bare)
        self.has_stale_covers = _REFITTED in learner["attributes"] or self.why_imitate is not None
        self.records_constraints = False
        self.limits_interactions = "interaction_constraints" in self._constraints
        if learner["gradient_booster"]["name"] == "gblinear":
            refuse(estimator, "the linear booster gblinear", "Train it with booster='gbtree'.")
        forest = forest_of(learner)
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in forest["trees"]):
            remedy = "Train it with multi_strategy='one_output_per_tree'."
            refuse(estimator, "vector leaves", remedy)

        self._n_rounds = rounds_used(estimator, self._booster)
        self._parallel = int(forest["gbtree_model_param"]["num_parallel_tree"])
        averaged = self._n_rounds == 1 and self._parallel > 1
        per_round = self._parallel * len(intercept)
        if len(forest["trees"]) != per_round * self._booster.num_boosted_rounds():
            refuse(estimator, "rounds of unequal size", "Train it with one num_parallel_tree.")
        self._trees = forest["trees"][: self._n_rounds * per_round]
        drops = _dart_holder(learner).get("weight_drop") or [1.0] * len(self._trees)
        stored, seen = [], Counter[int]()
        for index, tree in enumerate(self._trees):
            column = forest["tree_info"][index]
            at = seen[column] if averaged else index // per_round
            seen[column] += 1
            children = np.array(tree["left_children"]), np.array(tree["right_children"])
            value = np.array(tree["split_conditions"], np.float32).astype(np.float64) * drops[index]
            cover = np.array(tree["sum_hessian"])
            stored.append(Tree(*children, value, cover, column=column, round=at))
        if self._is_bare:
            snapshot, classes = self._booster, bare_classes(link, len(intercept))
        else:
            snapshot = editing.replaced(estimator, _Booster=self._booster)
            classes = getattr(estimator, "classes_", None)
        if (labels := document.recorded_classes(self._booster)) is not None:
            classes = labels
            self.findings = [Finding("labels_lost", labels=list(labels), library="XGBoost 1")]
        if self._is_logitraw and classes is None:
            self.why_unscored = Finding("predicts_log_odds")
        elif self._is_logitraw:  # its `predict` takes the log-odds for a probability
            link, self.task = "logistic", self.task.with_threshold(float(expit(0.5)))
        n_features = booster.num_features()
        super().__init__(snapshot, classes, link, intercept, stored, n_features, averaged)

    def row_covers(self, raw_prediction: Floats, target: Array) -> Floats:
        """Return the second derivatives, which XGBoost records in place of counts."""
        objective, y_true = self._document["learner"]["objective"], target[:, None]
        y_pred = inverse_link("sigmoid" if self._is_logitraw else self.link, raw_prediction)
        if self._is_logitraw or self.link in ("logistic", "sigmoid"):
            positive = float(objective["reg_loss_param"]["scale_pos_weight"])
            return np.asarray(y_pred * (1 - y_pred) * np.where(y_true == 1, positive, 1))
        if objective["name"] == "count:poisson":
            step = float(objective["poisson_regression_param"]["max_delta_step"])
            return np.asarray(y_pred * np.exp(step))
        if self.link == "exp":  # the gamma deviance is Tweedie's of power 2
            settings = objective.get("tweedie_regression_param", {})
            power = float(settings.get("tweedie_variance_power", 2))
            return np.asarray(y_pred ** (1 - power) * ((power - 1) * y_true + (2 - power) * y_pred))
        return 2 * y_pred * (1 - y_pred) if self.link == "softmax" else np.ones_like(raw_prediction)

    def answers(self, predictor: Any, X: Any) -> Floats:
        y_pred = super().answers(predictor, X)
        return to_outputs(self.link, y_pred[:, -1:]) if self._is_logitraw else y_pred

    def tree_ensemble(self) -> TreeEnsemble:
        ensemble = super().tree_ensemble()
        if self._is_logitraw and self.task.classes is not None:  # as its `predict_proba` has it
            return replace(ensemble, link="raw", head=with_complement, threshold=None)
        return ensemble

    def prepare(self, X: Any) -> Any:
        """Refuse a column whose values XGBoost would take for the codes of its categories."""
        if isinstance(X, pd.DataFrame) and X.shape[1] == self._n_features:
            for column, fewest in self._unlisted.items():
                check_unlisted(X.iloc[:, column], fewest)
        return X

    @cached_property
    def _unlisted(self) -> dict[int, int]:
        return document.unlisted_categories(self._booster)

    def _stored_leaves(self, prepared: Any) -> Array:
        if self._is_bare:
            leaves = self._booster.predict(as_dmatrix(prepared), pred_leaf=True)
        else:
            leaves = self.estimator.apply(prepared, iteration_range=(0, self._n_rounds))
        return np.asarray(leaves.reshape(-1, len(self.trees)).T, np.int32)

    def _stored_splits(self, tree: int) -> Splits:
        stored = self._trees[tree]
        # A value on the threshold goes right.
        below = np.nextafter(np.array(stored["split_conditions"], np.float32), np.float32(-np.inf))
        sets = sets_of(stored).items()
        listed = {node: CategorySet(np.array(codes), go_left=False) for node, codes in sets}
        feature, missing_left = np.array(stored["split_indices"]), np.array(stored["default_left"])
        return Splits(feature, below, missing_left, None, listed)

    def _input_rules(self) -> InputRules:
        marker = getattr(self.estimator, "missing", None)
        labels, unlisted = document.categories_of(self._booster), self._unlisted
        if unlisted and forest_of(self._document["learner"]).get("cats", {}).get("enc"):
            what = "categories beyond ASCII, whose names XGBoost does not store whole"
            refuse(self.estimator, what, "Export it with X, or give them in --categories.")
        if any(marker in range(len(known)) for known in labels.values()):
            what = f"missing={marker} among the codes of its categories"
            refuse(self.estimator, what, "Use NaN.")
        rules = RULES if marker is None else replace(RULES, marker=float(marker))
        return replace(rules, takes_infinity=not self._is_bare, labels=labels, unlisted=unlisted)

    def monotonic_cst(self) -> list[int]:
        setting = self._constraints.get("monotone_constraints", "")
        return [int(sign) for sign in re.findall(r"-?\d", setting)]

    @cached_property
    def _constraints(self) -> dict[str, str]:
        """Return the constraints that are set, which a model file does not record."""
        pattern = r'"((?:monotone|interaction)_constraints)":\s*"([^"]*\d[^"]*)'
        return dict(re.findall(pattern, self._booster.save_config()))

    def _write(self, rounds: list[list[Tree]], intercept: Floats) -> Any:
        import xgboost

        # The base score has another meaning for each objective, so it is left alone.
        rounds = shifted(rounds, intercept - self.intercept)
        parallel = self._parallel if len(rounds) % self._parallel == 0 else 1
        if self.combiner.averaged:
            parallel = len(rounds)
        placed = [
            (column, row[column])
            for start in range(0, len(rounds), parallel)
            for column in range(len(intercept))
            for row in rounds[start : start + parallel]
        ]
        old_trees = forest_of(self._document["learner"])["trees"]
        written = copy.deepcopy(self._document, {id(old_trees): []})
        learner = written["learner"]
        forest = forest_of(learner)
        forest["trees"] = [self._tree(at, tree) for at, (_, tree) in enumerate(placed)]
        forest["tree_info"] = [column for column, _ in placed]
        forest["iteration_indptr"] = list(range(0, len(placed) + 1, parallel * len(intercept)))
        counts = {"num_trees": str(len(placed)), "num_parallel_tree": str(parallel)}
        forest["gbtree_model_param"].update(counts)
        if _dart_holder(learner).get("weight_drop"):  # the new leaves hold the weights
            _dart_holder(learner)["weight_drop"] = [1.0] * len(placed)
        for stale in ("best_iteration", "best_score", "best_ntree_limit"):
            learner["attributes"].pop(stale, None)
        # Covers that follow the scores can be replayed only from the leaves they were grown with.
        follow_scores = self.link != "identity" or self._is_logitraw
        are_new = any(tree.is_new for _, tree in placed)
        if are_new or (follow_scores and not self._are_first_trees(placed)):
            learner["attributes"][_REFITTED] = "1"

        booster = xgboost.Booster(model_file=bytearray(json.dumps(written), "utf-8"))
        booster.set_param(self._constraints)
        if self._is_bare:
            return booster
        booster.set_param("nthread", self.estimator.n_jobs or 0)
        model = editing.replaced(self.estimator, _Booster=booster)
        vars(model).pop("evals_result_", None)
        if isinstance(model, xgboost.XGBRFClassifier | xgboost.XGBRFRegressor):
            model.n_estimators = parallel
        else:
            model.n_estimators = len(rounds) // parallel
            model.num_parallel_tree = model.num_parallel_tree and parallel
        return model

    def _are_first_trees(self, placed: list[tuple[int, Tree]]) -> bool:
        return all(
            np.array_equal(new.value[new.left < 0], old.value[old.left < 0])
            for (_, new), old in zip(placed, self.trees, strict=False)
        )

    @cached_property
    def _nodes(self) -> tuple[dict[str, Array], dict[int, list[int]]]:
        """Return the splits' fields and sets of categories, of all trees end to end."""
        names = "split_conditions", "split_indices", "split_type", "default_left", "loss_changes"
        trees = zip(self._starts.tolist(), self._trees, strict=False)
        return (
            {name: np.concatenate([tree[name] for tree in self._trees]) for name in names},
            {start + node: codes for start, tree in trees for node, codes in sets_of(tree).items()},
        )

    def _tree(self, number: int, tree: Tree) -> Document:
        (old, old_sets), is_split, tree = self._nodes, tree.left >= 0, tree.weighted

        def at_splits(name: str, at_leaves: Any) -> Any:
            return np.where(is_split, old[name][tree.source], at_leaves).tolist()

        parents, splits = np.full(len(is_split), _NO_PARENT), np.flatnonzero(is_split).tolist()
        parents[tree.left[is_split]] = parents[tree.right[is_split]] = splits
        sets = {at: old_sets[tree.source[at]] for at in splits if tree.source[at] in old_sets}
        sizes = [len(categories) for categories in sets.values()]
        counts = {"num_nodes": str(len(parents)), "num_deleted": "0"}
        return {
            "id": number,
            "tree_param": self._trees[0]["tree_param"] | counts,
            "left_children": tree.left.tolist(),
            "right_children": tree.right.tolist(),
            "parents": parents.tolist(),
            "split_conditions": at_splits("split_conditions", tree.value),
            "split_indices": at_splits("split_indices", 0),
            "split_type": at_splits("split_type", 0),
            "default_left": at_splits("default_left", 0),
            "loss_changes": tree.gains.tolist() if tree.is_new else at_splits("loss_changes", 0.0),
            "base_weights": tree.value.tolist(),
            "sum_hessian": tree.cover.tolist(),
            "categories": [category for categories in sets.values() for category in categories],
            "categories_nodes": list(sets),
            "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
            "categories_sizes": sizes,
        }


def read_objective(estimator: Any, learner: Document) -> tuple[Link, Floats]:
    """Return the link, and the raw scores before any tree."""
    link = link_of(estimator, learner["objective"]["name"], _LINKS)
    settings = learner["learner_model_param"]
    if (n_targets := int(settings.get("num_target", 1))) > 1:
        what = f"{n_targets} outputs a row (targets or quantiles)"
        raise several_targets(f"This {type(estimator).__name__}", what)
    # One number before XGBoost 3.1, and a list in brackets since.
    base = np.array(settings["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    base = base * np.ones(max(int(settings["num_class"]), 1))
    if link in ("logistic", "sigmoid"):
        return link, logit(base)
    return link, np.log(base) if link == "exp" else base


def rounds_used(estimator: Any, booster: Any) -> int:
    """Count the rounds that predict. An estimator stops at its best, unlike a bare booster."""
    best = None if isinstance(estimator, type(booster)) else booster.attr("best_iteration")
    n_rounds = int(booster.num_boosted_rounds())
    return n_rounds if best is None else min(int(best) + 1, n_rounds)


def _dart_holder(learner: Document) -> Document:
    """Return the part that would hold dart's weights, which changed in XGBoost 3.4."""
    booster: Document = learner["gradient_booster"]
    return booster if "weight_drop" in booster else forest_of(learner)


def as_dmatrix(X: Any) -> Any:
    """Return the rows as a DMatrix. Sparse rows stay sparse, as an absent entry is missing."""
    import xgboost

    return xgboost.DMatrix(X, enable_categorical=True)
