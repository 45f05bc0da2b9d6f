"""XGBoost, as the registry knows it."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.library import BoosterLibrary, Family
from thinwood._models.views import BoosterView
from thinwood._models.xgboost.adapter import RULES, XGBoost, as_dmatrix
from thinwood._models.xgboost.document import categories_of, forest_of, read_document
from thinwood._models.xgboost.ubjson import is_whole_ubjson
from thinwood._trees.links import inverse_link
from thinwood._trees.tree import are_indexes, forms_tree
from thinwood._utils.arrays import Floats

_WRAPPERS = {"classifier": "XGBClassifier", "regressor": "XGBRegressor"}


class XGBoostLibrary(BoosterLibrary):
    name, rules = "xgboost", RULES
    families = dict.fromkeys(["XGB", "XGBRF", "Booster"], Family.of_booster(XGBoost))
    file_starts: Mapping[str, bytes] = {"json": rb'\{\s*"', "ubj": rb"\{[LlIiU]"}
    skops_types: Mapping[str, str] = {
        "xgboost.core": "Booster",
        "xgboost.sklearn": "XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor",
    }

    def n_members(self, model: Any) -> int:
        booster = self.booster_in(model)
        return 0 if booster is None else int(booster.num_boosted_rounds())

    def n_nodes(self, model: Any) -> int:
        if (booster := self.booster_in(model)) is None:
            return 0
        learner = read_document(booster)["learner"]
        trees = (
            [] if learner["gradient_booster"]["name"] == "gblinear" else forest_of(learner)["trees"]
        )
        # The root and the children of splits: a node that training pruned away is still stored.
        return sum(1 + 2 * sum(left != -1 for left in tree["left_children"]) for tree in trees)

    def soundness(self, model: Any) -> Iterator[bool]:
        if (booster := self.booster_in(model)) is None:
            return
        learner = read_document(booster)["learner"]
        if learner["gradient_booster"]["name"] == "gblinear":
            return
        forest, shape = forest_of(learner), learner["learner_model_param"]
        yield are_indexes(
            np.array(forest["tree_info"]), max(int(shape["num_class"]), int(shape["num_target"]))
        )
        for tree in forest["trees"]:
            left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
            # A node that training pruned away is a leaf that nothing points to.
            yield forms_tree(left[left != -1], right[left != -1], len(left))
            yield are_indexes(np.array(tree["split_indices"])[left != -1], booster.num_features())

    def view(self, model: Any) -> BoosterView:
        learner = json.loads(model.save_config())["learner"]
        objective = learner["objective"]["name"]
        n_columns = int(learner["learner_model_param"]["num_class"])
        n_classes = 2 if objective == "binary:logistic" else n_columns
        ask = partial(_ask, model, objective == "multi:softmax")  # which itself predicts a label
        return BoosterView.of(model, ask, n_classes, model.num_features(), model.feature_names)

    def categories(self, model: Any) -> dict[int, pd.Index]:
        booster = self.booster_in(model)
        return {} if booster is None else categories_of(booster)

    def load(self, content: bytes, ending: str, name: str) -> Any:
        import xgboost

        if not (is_whole_ubjson(content) if ending == "ubj" else content.rstrip().endswith(b"}")):
            raise ValueError("it is cut short")
        if b"learner" not in content:
            raise ValueError("it is JSON, but not XGBoost's")
        try:
            booster = xgboost.Booster(model_file=bytearray(content))
        except ValueError as error:  # without the time, the place in its source and the stack
            first_line = str(error).partition("\n")[0]
            raise ValueError(re.sub(r"^\[.*?\] \S+ ", "", first_line)) from error
        role = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if role not in _WRAPPERS:
            return booster
        # A wrapper wrote the file, and unlike a bare booster it stops at the best round.
        model = getattr(xgboost, _WRAPPERS[role])(enable_categorical=True)  # the file does not say
        model.load_model(bytearray(content))
        return model

    def dump(self, model: Any, ending: str) -> bytes:
        booster = self.booster_in(model)
        if not self.is_bare(model):
            role = "classifier" if hasattr(model, "classes_") else "regressor"
            booster = booster.copy()
            booster.set_attr(scikit_learn=json.dumps({"_estimator_type": role}))
        return bytes(booster.save_raw(ending))


def _ask(booster: Any, from_margins: bool, X: Any) -> Floats:
    y_pred = booster.predict(as_dmatrix(X), output_margin=from_margins)
    return inverse_link("softmax" if from_margins else "identity", y_pred)
