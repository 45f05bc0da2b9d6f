"""XGBoost, as the registry knows it."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._models.booster import booster_in
from thinwood._models.library import BoosterView, Family, Library
from thinwood._models.xgboost import document
from thinwood._models.xgboost.adapter import RULES, XGBoost, as_dmatrix, rounds_used
from thinwood._models.xgboost.document import forest_of, is_whole_ubjson, read_document
from thinwood._trees.heads import inverse_link
from thinwood._trees.tree import are_indexes, forms_tree
from thinwood._utils.arrays import Floats

_WRAPPERS = {"classifier": "XGBClassifier", "regressor": "XGBRegressor", "ranker": "XGBRanker"}
_CONSTRAINTS = "monotone_constraints", "interaction_constraints"
_HONOURED = "missing", "classes_", *_CONSTRAINTS  # of the settings that XGBoost 1 recorded
_OBJECTIVES = {
    **dict.fromkeys(["reg:absoluteerror", "reg:pseudohubererror"], ABSOLUTE_ERROR),
    "reg:squaredlogerror": TrainingLoss("rmsle"),
    "count:poisson": TrainingLoss.tweedie(1),
    "reg:gamma": TrainingLoss.tweedie(2),
}
_A_DUMP = "a dump of XGBoost's trees, which lacks its objective and starting score. Write the model"


def _why_no_threshold(estimator: Any) -> str | None:
    if getattr(estimator, "objective", None) != "binary:logitraw":
        return None
    return "gives log-odds for probabilities. Fit it under binary:logistic, for the same trees"


_FAMILY = Family.of_booster(XGBoost, why_no_threshold=_why_no_threshold)


class XGBoostLibrary(Library):
    name, rules = "xgboost", RULES
    families = dict.fromkeys(["XGB", "XGBRF", "Booster"], _FAMILY)
    file_starts: Mapping[str, bytes] = {"json": rb'\{\s*"(learner|version)"', "ubj": rb"\{[LlIiU]"}
    json_keys = ("learner", "learner_model_param", "gradient_booster")
    unreadable_starts: Mapping[bytes, str] = {
        rb"(?s)binf|.{4}(?!\0{4}).{5}\0\0\0[\0\1]\0\0\0[\0\1]\0\0\0(.\0\0\0){4}\0{28}": (
            "in XGBoost's old binary format. Load it in an XGBoost before 3.1, and write it again "
            "with save_model('model.json')"
        ),
        rb'booster\[0\]|\[\s*\{\s*"nodeid"': f"{_A_DUMP} with save_model instead",
    }
    skops_types: Mapping[str, str] = {
        "xgboost.core": "Booster",
        "xgboost.sklearn": "XGBClassifier XGBRanker XGBRegressor XGBRFClassifier XGBRFRegressor",
    }

    def n_members(self, estimator: Any) -> int:
        return int(booster_in(estimator).num_boosted_rounds())

    def n_nodes(self, estimator: Any) -> int:
        booster = booster_in(estimator)
        learner = read_document(booster)["learner"]
        if learner["gradient_booster"]["name"] == "gblinear":
            return 0
        forest = forest_of(learner)
        trees = forest["trees"][: forest["iteration_indptr"][rounds_used(estimator, booster)]]
        # The root and the children of splits: a node that training pruned away is still stored.
        return sum(1 + 2 * sum(left != -1 for left in tree["left_children"]) for tree in trees)

    def objective(self, estimator: Any) -> TrainingLoss:
        objective = json.loads(booster_in(estimator).save_config())["learner"]["objective"]
        if objective["name"] == "reg:quantileerror":
            listed = objective["quantile_loss_param"]["quantile_alpha"].strip("[]()")
            return TrainingLoss("pinball", round(float(listed.partition(",")[0]), 6))
        if objective["name"] == "reg:tweedie":
            power = objective["tweedie_regression_param"]["tweedie_variance_power"]
            return TrainingLoss.tweedie(round(float(power), 6))
        return _OBJECTIVES.get(objective["name"], SQUARED_ERROR)

    def soundness(self, estimator: Any) -> Iterator[bool]:
        booster = booster_in(estimator)
        learner = read_document(booster)["learner"]
        if learner["gradient_booster"]["name"] == "gblinear":
            return
        forest, shape = forest_of(learner), learner["learner_model_param"]
        n_columns = max(int(shape["num_class"]), int(shape["num_target"]))
        yield are_indexes(np.array(forest["tree_info"]), n_columns)
        for tree in forest["trees"]:
            left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
            # A node that training pruned away is a leaf that nothing points to.
            yield forms_tree(left[left != -1], right[left != -1], len(left))
            yield are_indexes(np.array(tree["split_indices"])[left != -1], booster.num_features())

    def predictor(self, estimator: Any) -> Any:
        booster = booster_in(estimator)
        if booster is not estimator:
            if (classes := document.recorded_classes(booster)) is None:
                return estimator
            ask = estimator.predict_proba
        else:
            learner = json.loads(booster.save_config())["learner"]
            objective = learner["objective"]["name"]
            n_classes = 2 if objective == "binary:logistic" else 0
            if objective.startswith("multi:"):
                n_classes = int(learner["learner_model_param"]["num_class"])
            ask = partial(_ask, booster, objective == "multi:softmax")  # which predicts a label
            classes = np.arange(n_classes) if n_classes else None
        features = booster.num_features(), booster.feature_names
        return BoosterView.of(booster, self.name, ask, classes, *features)

    def gives_raw_scores(self, estimator: Any) -> bool:
        objective = getattr(estimator, "objective", None)
        return callable(objective) or objective == "binary:logitraw"

    def categories(self, estimator: Any) -> dict[int, pd.Index]:
        return document.categories_of(booster_in(estimator))

    def unlisted(self, estimator: Any) -> dict[int, int]:
        return document.unlisted_categories(booster_in(estimator))

    def supply_categories(
        self, estimator: Any, labels: Mapping[int, pd.Index], rows: Any = None
    ) -> None:
        document.supply_categories(booster_in(estimator), labels)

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
        record = document.estimator_record(booster)
        named = record.get("type", "").removeprefix("XGB").removeprefix("RF").lower()  # until 1.3
        if (role := record.get("_estimator_type", named)) not in _WRAPPERS:
            return booster
        # A wrapper wrote the file, and unlike a bare booster it stops at the best round.
        model = getattr(xgboost, _WRAPPERS[role])(enable_categorical=True)  # the file does not say
        model.load_model(bytearray(content))
        _honour(model, record)
        return model

    def dump(self, estimator: Any, ending: str) -> bytes:
        booster = booster_in(estimator)
        if booster is not estimator:
            name = type(estimator).__name__.lower()
            role = next(role for role in _WRAPPERS if name.endswith(role))
            record = {**document.estimator_record(booster), "_estimator_type": role}
            booster = booster.copy()
            booster.set_attr(**{document.ESTIMATOR: json.dumps(record)})
        return bytes(booster.save_raw(ending))


def _honour(estimator: Any, record: dict[str, Any]) -> None:
    """Apply the settings of XGBoost 1, which later versions ignore, and record them again."""
    booster = estimator.get_booster()
    kept = {name: record[name] for name in _HONOURED if record.get(name) is not None}
    if np.isnan(kept.get("missing", 0)):
        del kept["missing"]
    if "best_iteration" in record and booster.attr("best_iteration") is None:
        booster.set_attr(best_iteration=str(record["best_iteration"]))
    if kept:
        booster.set_attr(**{document.ESTIMATOR: json.dumps(kept)})
    estimator.missing = kept.get("missing", np.nan)
    for name in set(_CONSTRAINTS) & set(kept):
        setting = kept[name]
        if name == "monotone_constraints" and isinstance(setting, list):
            setting = tuple(setting)
        booster.set_param(booster._configure_constraints({name: setting}))


def _ask(booster: Any, from_margins: bool, X: Any) -> Floats:
    y_pred = booster.predict(as_dmatrix(X), output_margin=from_margins)
    return inverse_link("softmax" if from_margins else "identity", y_pred)
