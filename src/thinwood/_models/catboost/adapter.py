"""CatBoost, read and written through its JSON format."""

import copy
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.task import several_targets
from thinwood._models.booster import Booster, bare_classes, fitted_booster, refuse
from thinwood._models.catboost import document as documents
from thinwood._models.catboost import statistics
from thinwood._models.catboost.categories import (
    lacking,
    recorded,
    recorded_combinations,
)
from thinwood._models.catboost.document import Document, from_document, without_unused
from thinwood._models.editing import NO_REFIT
from thinwood._trees.ensemble import InputRules, TreeEnsemble, joined
from thinwood._trees.heads import Link
from thinwood._trees.tree import CategorySet, Splits, Tree
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import Finding

CLASSIFYING: dict[str, Link] = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal"], "logistic"),
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "sigmoid",
}
CUSTOM = "PythonUserDefined"
RANKING = ("YetiRank", "PairLogit", "Query", "Stochastic", "LambdaMart", "GroupQuantile")
_EXPONENTIAL, _OF_SURVIVAL = ("Poisson", "Tweedie"), ("Cox", "SurvivalAft")
_NEVER = -700.0  # a raw score whose probability is zero, or as good as
_ROUND_COUNTS = "iterations", "n_estimators", "num_boost_round", "num_trees"
_STALE = "training", "output_options", "model_guid", "train_finish_time"  # of the metadata

RULES = InputRules(
    "CatBoost",
    takes_sparse_missing=True,
    takes_infinity=True,
    space_in_names=" ",
    takes_missing_category=False,
)


class CatBoost(Booster):
    """All classes share each tree. A symmetric tree counts as the full tree that it stands for."""

    shares_trees = True

    def __init__(self, estimator: Any) -> None:
        fitted_booster(estimator)
        if estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices():
            remedy = "Turn those into numbers before training."
            refuse(estimator, "text or embedding features", remedy)
        self._document = document = documents.read_document(estimator)
        self._params = document["model_info"].get("params", {})
        self._features = document["features_info"]
        self._splits = {split["split_index"]: split for split in documents.splits_in(document)}
        stored = documents.stored_trees(document)
        self._split_numbers = [numbers for _, numbers in stored]
        scale, bias = document["scale_and_bias"]
        intercept = np.array(bias, np.float64).ravel()
        link, classes = self._read_objective(estimator, len(intercept))
        # A class that was declared but absent from training has no column of its own.
        self._columns, n_columns = np.arange(len(intercept)), len(intercept)
        if link != "identity" and classes is not None and len(classes) > n_columns > 1:
            self._columns = np.array(document["model_info"]["class_params"]["class_to_label"], int)
            n_columns = len(classes)
        spread = np.eye(n_columns)[self._columns]
        intercept = np.where(spread.any(axis=0), intercept @ spread, _NEVER)
        trees = [
            tree._replace(value=scale * tree.value @ spread, round=at)
            for at, (tree, _) in enumerate(stored)
        ]
        self.counts_rows = not any((tree.cover % 1).any() for tree in trees)
        n_features = len(estimator.feature_names_)
        super().__init__(estimator.copy(), classes, link, intercept, trees, n_features)
        self.n_statistics = len(self._features.get("ctrs", ()))
        self.has_stale_covers = "refitted" in document["model_info"] or not self._without_statistics

    def _read_objective(self, estimator: Any, n_columns: int) -> tuple[Link, Array | None]:
        loss, role = loss_of(estimator), type(estimator).__name__.removeprefix("CatBoost")
        is_custom = loss.startswith(CUSTOM)
        if n_columns > 1 and not (loss in CLASSIFYING or (is_custom and role == "Classifier")):
            raise several_targets(
                f"This CatBoost{role}", f"{n_columns} outputs a row (the loss {loss})"
            )
        # It takes this from the estimator's settings, which loading from bytes does not restore.
        is_exp = role == "Regressor" and estimator._get_default_prediction_type() == "Exponent"
        if role == "Ranker" or loss.startswith(RANKING):
            self._ranks()
        elif is_custom:
            self._has_custom_objective(predicts_labels=bool(role))
        elif loss in _OF_SURVIVAL or (not role and loss in (*CLASSIFYING, *_EXPONENTIAL)):
            self.task = replace(self.task, has_probabilities=False)
            self.why_unscored = Finding("predicts_raw_scores")
        elif loss in _EXPONENTIAL and not is_exp:
            self.why_unscored = Finding("predicts_logarithms")
            self.findings = [Finding("link_lost", loss=loss, library="CatBoost")]
        if role == "Classifier":
            if n_columns == 1 and (threshold := estimator.get_probability_threshold()) != 0.5:
                # A probability on CatBoost's threshold still gives the first class.
                self.task = self.task.with_threshold(float(np.nextafter(threshold, 1)))
            link = CLASSIFYING.get(loss, "logistic" if n_columns == 1 else "softmax")
            return link, np.asarray(estimator.classes_)
        if is_exp:
            return "exp", None
        return "identity", bare_classes("identity", n_columns)

    def informative_trees(self) -> list[int]:
        """Return the trees without target statistics, whose values were others in training."""
        return self._without_statistics or super().informative_trees()

    def row_covers(self, raw_prediction: Floats, target: Array) -> Floats:
        weights = self._params.get("data_processing_options", {}).get("class_weights")
        return np.take(weights, target)[:, None] if weights else np.ones_like(raw_prediction)

    def monotonic_cst(self) -> list[int]:
        signs = self._params.get("tree_learner_options", {}).get("monotone_constraints") or {}
        numeric = self._features.get("float_features", ())
        by_column = {numeric[int(at)]["flat_feature_index"]: sign for at, sign in signs.items()}
        return [by_column.get(at, 0) for at in range(self._n_features)]

    def tree_ensemble(self) -> TreeEnsemble:
        if type(self.estimator).__name__ == "CatBoost" and self.task.classes is not None:
            what = f"{self.task.n_outputs} raw scores a row for its predictions"
            remedy = "Pass catboost.to_classifier(model) for its probabilities."
            refuse(self.estimator, what, remedy)
        ensemble, tables = super().tree_ensemble(), statistics.tables_in(self._document)
        if not tables:
            return ensemble
        known = {at: dict(zip(by_hash, count())) for at, by_hash in self._known.items()}
        trees = statistics.as_trees(tables, recorded_combinations(self.estimator), known)
        nodes, first = ensemble.nodes, self._n_features
        # A split now compares a statistic's rank, and those of one table lie together.
        old, order = nodes.feature.copy(), (at for table in tables for at in table.statistics)
        for place, at in enumerate(order):
            borders = np.array(self._features["ctrs"][at]["borders"], np.float32)
            splits = np.flatnonzero(old == first + at)
            nodes.feature[splits] = first + place
            nodes.threshold[splits] = borders.searchsorted(nodes.threshold[splits]) + 0.5
        n_ranks = trees[-1].column + trees[-1].value.shape[1]
        finders = joined(trees, first, n_ranks, covers_count_rows=False)
        ranks = TreeEnsemble(finders, ensemble.rules, np.zeros(n_ranks), "raw")
        return replace(ensemble, statistics=ranks, first_statistic=first)

    def _stored_leaves(self, prepared: Any) -> list[Ints]:
        model, nodes = self._router
        by_tree = model.calc_leaf_indexes(prepared).T
        return [node_of[leaves] for node_of, leaves in zip(nodes, by_tree, strict=True)]

    def _stored_splits(self, tree: int) -> Splits:
        split = self._split_numbers[tree]
        feature, threshold, missing_left, sets = self._tests
        listed = {node: sets[at] for node, at in enumerate(split.tolist()) if at in sets}
        return Splits(feature[split], threshold[split], missing_left[split], None, listed)

    def _input_rules(self) -> InputRules:
        labels = {at: pd.Index(list(known.values())) for at, known in self._known.items()}
        return replace(RULES, labels=labels)

    def _write(self, rounds: list[list[Tree]], intercept: Floats) -> Any:
        trees = [tree._replace(value=self._stored_columns(tree.value)) for (tree,) in rounds]
        old, tables = self._document, ("features_info", "ctr_data")
        document: Document = {key: old[key] for key in tables if key in old}
        info = copy.deepcopy({k: v for k, v in old["model_info"].items() if k not in _STALE})
        params = info.get("params", {})
        counts = dict.fromkeys(_ROUND_COUNTS, len(trees))
        for options in (params.get("flat_params", {}), params.get("boosting_options", {})):
            options.update({name: counts[name] for name in counts.keys() & options})
        if any(tree.is_new for tree in trees):
            info["refitted"] = "1"
        document |= {"model_info": info, "scale_and_bias": [1, intercept[self._columns].tolist()]}
        if "oblivious_trees" in self._document and all(map(self._is_whole, trees)):
            document["oblivious_trees"] = list(map(self._symmetric, trees))
        else:
            document["trees"] = [self._nested(tree, 0) for tree in trees]
        model = from_document(type(self.estimator), without_unused(type(self.estimator), document))
        settings = self.estimator._init_params
        model._init_params = settings | {name: counts[name] for name in counts.keys() & settings}
        model._canonized_params = None
        if getattr(self.estimator, "_prediction_values_change", None) is not None:
            model.get_feature_importance(type="PredictionValuesChange")  # for feature_importances_
        return model

    def _refuse_fit(self, estimator: Any) -> None:
        estimator._init_params["task_type"] = NO_REFIT

    def _stored_columns(self, value: Floats) -> Floats:
        by_node = value.reshape(len(value), -1)
        return np.broadcast_to(by_node, (len(value), len(self.intercept)))[:, self._columns]

    def _is_whole(self, tree: Tree) -> bool:
        return not tree.is_new and len(tree.left) == len(self.trees[tree.number].left)

    def _symmetric(self, tree: Tree) -> Document:
        is_leaf = tree.left < 0
        first_of_level = 2 ** np.arange(int(is_leaf.sum()).bit_length() - 1) - 1
        return {
            "splits": [self._split_at(tree, node) for node in first_of_level[::-1]],
            "leaf_values": tree.value[is_leaf].ravel().tolist(),
            "leaf_weights": tree.weighted.cover[is_leaf].tolist(),
        }

    def _nested(self, tree: Tree, node: int) -> Document:
        if tree.left[node] >= 0:
            left, right = (self._nested(tree, side[node]) for side in (tree.left, tree.right))
            return {"split": self._split_at(tree, node), "left": left, "right": right}
        value = tree.value[node].tolist()
        weight = float((tree.cover if tree.hessian is None else tree.hessian)[node])
        return {"value": value if len(value) > 1 else value[0], "weight": weight}

    def _split_at(self, tree: Tree, node: int) -> Document:
        return dict(self._splits[self._split_of_node[tree.source[node]]])

    @cached_property
    def _router(self) -> tuple[Any, list[Ints]]:
        """Return a model that finds leaves, and each leaf's node. Nested trees reorder them."""
        leaves = [np.flatnonzero(numbers < 0) for numbers in self._split_numbers]
        if "trees" not in self._document:
            return self.estimator, leaves
        twin = documents.numbered_twin(type(self.estimator), self._document)
        places = twin.get_leaf_values()[:: len(self._columns)].astype(np.int64)
        by_tree = np.split(places, twin.get_tree_leaf_counts().cumsum()[:-1])
        return twin, [nodes[at] for nodes, at in zip(leaves, by_tree, strict=True)]

    @cached_property
    def _split_of_node(self) -> Ints:
        return np.concatenate(self._split_numbers)

    @cached_property
    def _without_statistics(self) -> list[int]:
        ctrs = [at for at, split in self._splits.items() if split["split_type"] == "OnlineCtr"]
        grown = super().informative_trees()
        return [at for at in grown if not np.isin(self._split_numbers[at], ctrs).any()]

    @cached_property
    def _known(self) -> dict[int, dict[int, Any]]:
        is_lacking = lacking(self.estimator, self._document)
        return {} if is_lacking else recorded(self.estimator)

    @cached_property
    def _tests(self) -> tuple[Ints, Floats, Array, dict[int, CategorySet]]:
        """Return each split's test, and last a leaf's. Target statistics follow the features."""
        info, numeric = self._features, self._features.get("float_features", ())
        borders = statistics.borders_of(self._document)
        size = max(self._splits, default=0) + 2
        feature, threshold = np.zeros(size, np.int64), np.zeros(size)
        missing_left, sets = np.ones(size, bool), {}
        for at, split in self._splits.items():
            threshold[at] = np.float32(split.get("border", 0))
            if split["split_type"] == "FloatFeature":
                entry = numeric[split["float_feature_index"]]
                feature[at] = entry["flat_feature_index"]
                missing_left[at] = entry["nan_value_treatment"] != "AsTrue"
            elif split["split_type"] == "OneHotFeature":
                entry = info["categorical_features"][split["cat_feature_index"]]
                feature[at] = column = entry["flat_feature_index"]
                known = list(self._known.get(column, entry["values"]))
                sets[at] = CategorySet(np.array([known.index(split["value"])]), go_left=False)
            else:
                feature[at] = self._n_features + borders[at][0]
        return feature, threshold, missing_left, sets


def loss_of(estimator: Any) -> str:
    return str(estimator._object._get_loss_function_name() or "").partition(":")[0]
