"""CatBoost, as the registry knows it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._models.booster import booster_in
from thinwood._models.catboost import adapter, categories
from thinwood._models.catboost.adapter import RULES, CatBoost, loss_of
from thinwood._models.catboost.document import loaded, read_document, saved, splits_in
from thinwood._models.library import BoosterView, Family, Library, unsound
from thinwood._models.spellings import CategoryKeys
from thinwood._utils.checks import as_integers
from thinwood._utils.errors import InputError

_KEYS = b"ctr_data|features_info|model_info|oblivious_trees|scale_and_bias|trees"
_OBJECTIVES = {
    **dict.fromkeys(["MAE", "Huber", "LogCosh", "FairLoss"], ABSOLUTE_ERROR),
    "MAPE": TrainingLoss("mape"),
    "Poisson": TrainingLoss.tweedie(1),
}
_WITH_ALPHA = {"Quantile": "pinball", "Expectile": "expectile"}


class CatBoostLibrary(Library):
    name, rules = "catboost", RULES
    families: Mapping[str, Family] = {"CatBoost": Family.of_booster(CatBoost)}
    file_starts: Mapping[str, bytes] = {"cbm": b"CBM1", "json": rb'\{\s*"(%s)"' % _KEYS}
    json_keys = ("features_info",)
    skops_types: Mapping[str, str] = {
        "catboost.core": "CatBoost CatBoostClassifier CatBoostRanker CatBoostRegressor"
    }

    def n_members(self, estimator: Any) -> int:
        return int(estimator.tree_count_)

    def n_nodes(self, estimator: Any) -> int:
        return int((2 * estimator.get_tree_leaf_counts().astype(np.int64) - 1).sum())

    def objective(self, estimator: Any) -> TrainingLoss:
        loss, metadata = loss_of(estimator), estimator.get_metadata()
        of_sum = json.loads(metadata.get("loss_function", "{}"))  # all that `sum_models` keeps
        recorded = json.loads(metadata.get("params", "{}")).get("loss_function", of_sum)
        settings = recorded.get("params", {})
        if loss in _WITH_ALPHA:
            return TrainingLoss(_WITH_ALPHA[loss], float(settings.get("alpha", 0.5)))
        if "variance_power" in settings:
            return TrainingLoss.tweedie(float(settings["variance_power"]))
        is_robust = float(settings.get("q", 2)) < 1.5  # the exponent of Lq
        return ABSOLUTE_ERROR if is_robust else _OBJECTIVES.get(loss, SQUARED_ERROR)

    def predictor(self, estimator: Any) -> Any:
        """Return a view, since its estimators keep no names, and forget their width when saved."""
        if isinstance(estimator, BoosterView):
            return estimator
        classifies = hasattr(estimator, "predict_proba")
        ask = estimator.predict_proba if classifies else estimator.predict
        classes = np.asarray(estimator.classes_) if classifies else None
        features = len(estimator.feature_names_), categories.names_of(estimator)
        view = BoosterView.of(estimator, self.name, ask, classes, *features)
        view.decide = estimator.predict
        return view

    def gives_raw_scores(self, estimator: Any) -> bool:
        return hasattr(estimator, "predict_proba") and loss_of(estimator).startswith(adapter.CUSTOM)

    def is_one_vs_rest(self, estimator: Any) -> bool:
        return loss_of(estimator) == "MultiClassOneVsAll"

    def hashed(self, estimator: Any) -> list[int]:
        return list(booster_in(estimator).get_cat_feature_indices())

    def category_keys(self, estimator: Any) -> dict[int, CategoryKeys]:
        return categories.category_keys(booster_in(estimator)) if self.hashed(estimator) else {}

    def wants_categories(self, estimator: Any) -> bool:
        if not self.hashed(estimator):
            return False
        return bool(categories.lacking(estimator, read_document(estimator)))

    def supply_categories(
        self, estimator: Any, labels: Mapping[int, pd.Index], rows: Any = None
    ) -> None:
        categories.record(estimator, labels, rows)

    def for_serving(self, estimator: Any) -> tuple[list[Any], Any]:
        if not self.wants_categories(estimator):
            return [], estimator
        step, twin = categories.with_stand_ins(estimator)
        return [step], twin

    def load(self, content: bytes, ending: str, name: str) -> Any:
        import catboost

        document = json.loads(content) if ending == "json" else None
        if document is not None:
            _check(document, name)
        try:
            model = loaded(catboost.CatBoost, content, ending)
        except catboost.CatBoostError as error:  # without the place in its source
            raise ValueError(str(error).rpartition(": ")[2]) from error
        if not (loss := loss_of(model)):
            raise InputError(
                f"{name} does not record its loss function, so nothing says what its sums mean. "
                "Save it again from the model that was trained, with its metadata."
            )
        role = "Ranker" if loss.startswith(adapter.RANKING) else "Regressor"
        role = "Classifier" if loss in adapter.CLASSIFYING or len(model.classes_) else role
        model = loaded(getattr(catboost, f"CatBoost{role}"), content, ending)
        if listed := document and document["features_info"].get("cat_features_hash"):
            labels = as_integers(pd.Series([entry["value"] for entry in listed]))
            categories.record(model, dict.fromkeys(self.hashed(model), labels))
        return model

    def dump(self, estimator: Any, ending: str) -> bytes:
        return saved(estimator, ending)


def _check(document: dict[str, Any], name: str) -> None:
    features = (feature for kind in document["features_info"].values() for feature in kind)
    n_splits = sum(len(entry.get("borders") or entry.get("values") or ()) for entry in features)
    n_columns = len(np.ravel(document.get("scale_and_bias", [1, 0])[1]))
    is_sound = all(0 <= split["split_index"] < n_splits for split in splits_in(document))
    for tree in document.get("oblivious_trees", ()):
        n_values, n_leaves = len(tree["leaf_values"]), 2 ** len(tree.get("splits") or ())
        is_sound &= n_values % n_leaves == 0 and n_values >= n_leaves * n_columns
    if not is_sound:
        raise unsound(name, "model")
