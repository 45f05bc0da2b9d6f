"""scikit-learn, and imbalanced-learn, whose ensembles are made of its parts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.linear_model import QuantileRegressor
from sklearn.tree import BaseDecisionTree

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._models.library import Family, Library
from thinwood._models.sklearn import boosting, networks, trees
from thinwood._models.sklearn.bagging import Bagging
from thinwood._models.sklearn.heterogeneous import Stacking, Voting
from thinwood._models.sklearn.isolation import Isolation, of_isolation_forest
from thinwood._trees.tree import are_indexes, forms_tree

_SELECTING = "imblearn.under_sampling._prototype_selection"
_OF_ANY_MEMBERS = ensemble.VotingRegressor, ensemble.BaggingRegressor, ensemble.AdaBoostRegressor
_GRADIENT_BOOSTING = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_OBJECTIVES = {
    **dict.fromkeys(["absolute_error", "huber"], ABSOLUTE_ERROR),
    "poisson": TrainingLoss.tweedie(1),
    "gamma": TrainingLoss.tweedie(2),
}


class ScikitLearn(Library):
    name = "sklearn"
    families: Mapping[str, Family] = {
        "DecisionTree": Family(None, trees.of_tree),
        "ExtraTree": Family(None, trees.of_tree),
        "RandomForest": Family(trees.Forest, trees.of_forest),
        "ExtraTrees": Family(trees.Forest, trees.of_forest),
        "Bagging": Family(Bagging, trees.of_forest),
        "AdaBoost": Family(boosting.AdaBoost, trees.of_adaboost),
        "IsolationForest": Family(Isolation, of_isolation_forest),
        "Voting": Family(Voting, None),  # served as a vote of its members
        "Stacking": Family(Stacking, None),
        "GradientBoosting": Family.of_booster(boosting.GradientBoosting),
        "HistGradientBoosting": Family.of_booster(boosting.HistGradientBoosting),
        "MLP": Family(None, networks.of_perceptron),
        **dict.fromkeys(networks.LINEAR, Family(None, networks.of_linear)),
    }

    def n_members(self, estimator: Any) -> int:
        return len(vars(estimator).get("estimators_", vars(estimator).get("_predictors", ())))

    def n_nodes(self, estimator: Any) -> int:
        rounds = vars(estimator).get("_predictors", ())
        boosted = sum(len(tree.nodes) for row in rounds for tree in row)
        return boosted + getattr(vars(estimator).get("tree_"), "node_count", 0)

    def objective(self, estimator: Any) -> TrainingLoss:
        state = vars(estimator)
        name = str(state.get("loss", state.get("criterion")))
        if name == "quantile" or type(estimator) is QuantileRegressor:
            return TrainingLoss("pinball", float(state.get("quantile") or state["alpha"]))
        loss = state.get("_base_loss")  # of a generalised linear model
        if type(getattr(loss, "link", None)).__name__ == "LogLink":
            power = state.get("power", 1 if "Poisson" in type(loss).__name__ else 2)
            return TrainingLoss.tweedie(float(power)) if power >= 1 else SQUARED_ERROR
        return _OBJECTIVES.get(name, SQUARED_ERROR)

    def delegates(self, estimator: Any) -> list[Any]:
        if isinstance(estimator, ensemble.StackingRegressor):
            return [estimator.final_estimator_]
        return estimator.estimators_ if isinstance(estimator, _OF_ANY_MEMBERS) else []

    def predictor(self, estimator: Any) -> Any:
        return estimator

    def soundness(self, estimator: Any) -> Iterator[bool]:
        state = vars(estimator)
        for row in state.get("_predictors", ()):
            yield from (_histogram_tree(predictor, estimator.n_features_in_) for predictor in row)
        if isinstance(estimator, _GRADIENT_BOOSTING):
            # It walks its trees itself, so they do not check the width of a row.
            for member in np.ravel(state.get("estimators_", ())):
                yield from _scikit_tree(member.tree_, estimator.n_features_in_)
        elif isinstance(estimator, BaseDecisionTree) and "tree_" in state:
            yield from _scikit_tree(estimator.tree_, estimator.n_features_in_)

    def copies(self, estimator: Any) -> dict[int, Any]:
        tree = vars(estimator).get("tree_")
        return {} if tree is None else {id(tree): tree}  # fitting makes new ones


class ImbalancedLearn(ScikitLearn):
    name = "imblearn"
    families: Mapping[str, Family] = {
        "BalancedRandomForest": Family(trees.BalancedForest, trees.of_forest),
        "BalancedBagging": ScikitLearn.families["Bagging"],
        "EasyEnsemble": ScikitLearn.families["Bagging"],
        "RUSBoost": ScikitLearn.families["AdaBoost"],
    }
    skops_types: Mapping[str, str] = {
        "imblearn.ensemble._bagging": "BalancedBaggingClassifier",
        "imblearn.ensemble._easy_ensemble": "EasyEnsembleClassifier",
        "imblearn.ensemble._weight_boosting": "RUSBoostClassifier",
        "imblearn.combine._smote_enn": "SMOTEENN",
        "imblearn.combine._smote_tomek": "SMOTETomek",
        f"{_SELECTING}._edited_nearest_neighbours": "EditedNearestNeighbours",
        f"{_SELECTING}._nearmiss": "NearMiss",
        f"{_SELECTING}._tomek_links": "TomekLinks",
    }


class Learners(ScikitLearn):
    name = "thinwood"
    families: Mapping[str, Family] = {
        "LevenbergMarquardtMLP": Family(None, networks.of_levenberg_marquardt)
    }


def _scikit_tree(tree: Any, n_features: int) -> Iterator[bool]:
    yield 0 < tree.node_count <= tree.capacity
    splits = tree.children_left != -1
    yield forms_tree(tree.children_left[splits], tree.children_right[splits], tree.node_count)
    yield are_indexes(tree.feature[splits], n_features)


def _histogram_tree(predictor: Any, n_features: int) -> bool:
    splits = predictor.nodes[predictor.nodes["is_leaf"] == 0]
    sets = splits["bitset_idx"][splits["is_categorical"] != 0]
    return (
        forms_tree(splits["left"], splits["right"], len(predictor.nodes))
        and are_indexes(splits["feature_idx"], n_features)
        and are_indexes(sets, len(predictor.raw_left_cat_bitsets))
    )
