"""CatBoost, as the registry knows it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._models.catboost import categories
from thinwood._models.catboost.adapter import (
    CLASSIFYING,
    CUSTOM,
    RANKING,
    RULES,
    CatBoost,
    loss_of,
)
from thinwood._models.catboost.document import loaded, read_document, saved, splits_in
from thinwood._models.library import BoosterLibrary, BoosterView, Family, unsound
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


class CatBoostLibrary(BoosterLibrary):
    name, rules = "catboost", RULES
    families: Mapping[str, Family] = {"CatBoost": Family.of_booster(CatBoost)}
    file_starts: Mapping[str, bytes] = {"cbm": b"CBM1", "json": rb'\{\s*"(%s)"' % _KEYS}
    json_keys = ("features_info",)
    skops_types: Mapping[str, str] = {
        "catboost.core": "CatBoost CatBoostClassifier CatBoostRanker CatBoostRegressor"
    }

    def booster_in(self, model: Any) -> Any:
        booster = model._Booster if isinstance(model, BoosterView) else model
        return booster if hasattr(booster, "is_fitted") and booster.is_fitted() else None

    def n_members(self, model: Any) -> int:
        return 0 if self.booster_in(model) is None else int(model.tree_count_)

    def n_nodes(self, model: Any) -> int:
        if self.booster_in(model) is None:
            return 0
        return int((2 * model.get_tree_leaf_counts().astype(np.int64) - 1).sum())

    def objective(self, model: Any) -> TrainingLoss:
        loss, metadata = loss_of(model), model.get_metadata()
        of_sum = json.loads(metadata.get("loss_function", "{}"))  # all that `sum_models` keeps
        recorded = json.loads(metadata.get("params", "{}")).get("loss_function", of_sum)
        settings = recorded.get("params", {})
        if loss in _WITH_ALPHA:
            return TrainingLoss(_WITH_ALPHA[loss], float(settings.get("alpha", 0.5)))
        if "variance_power" in settings:
            return TrainingLoss.tweedie(float(settings["variance_power"]))
        is_robust = float(settings.get("q", 2)) < 1.5  # the exponent of Lq
        return ABSOLUTE_ERROR if is_robust else _OBJECTIVES.get(loss, SQUARED_ERROR)

    def soundness(self, model: Any) -> Iterator[bool]:
        """Too late here, as it follows the indexes of its splits on loading. See `_check`."""
        yield from ()

    def view(self, model: Any) -> BoosterView:
        """Its own estimators keep no names, and forget their count of columns when saved."""
        classifies = hasattr(model, "predict_proba")
        ask = model.predict_proba if classifies else model.predict
        classes = np.asarray(model.classes_) if classifies else None
        features = len(model.feature_names_), categories.names_of(model)
        view = BoosterView.of(model, self.name, ask, classes, *features)
        view.decide = model.predict
        return view

    def gives_raw_scores(self, model: Any) -> bool:
        return hasattr(model, "predict_proba") and loss_of(model).startswith(CUSTOM)

    def is_one_vs_rest(self, model: Any) -> bool:
        return self.booster_in(model) is not None and loss_of(model) == "MultiClassOneVsAll"

    def hashed(self, model: Any) -> list[int]:
        booster = self.booster_in(model)
        return [] if booster is None else list(booster.get_cat_feature_indices())

    def category_keys(self, model: Any) -> dict[int, CategoryKeys]:
        return categories.category_keys(self.booster_in(model)) if self.hashed(model) else {}

    def wants_categories(self, model: Any) -> bool:
        if not self.hashed(model):
            return False
        return bool(categories.lacking(model, categories.split_hashes(read_document(model))))

    def supply_categories(self, model: Any, labels: Mapping[int, pd.Index]) -> None:
        categories.record(model, labels)

    def for_serving(self, model: Any) -> tuple[list[Any], Any]:
        if not self.hashed(model):
            return [], model
        CatBoost(model).check_servable()
        if not self.wants_categories(model):
            return [], model
        step, twin = categories.with_stand_ins(model)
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
        role = "Ranker" if loss.startswith(RANKING) else "Regressor"
        role = "Classifier" if loss in CLASSIFYING or len(model.classes_) else role
        model = loaded(getattr(catboost, f"CatBoost{role}"), content, ending)
        if listed := document and document["features_info"].get("cat_features_hash"):
            labels = as_integers(pd.Series([own["value"] for own in listed]))
            categories.record(model, dict.fromkeys(self.hashed(model), labels))
        return model

    def dump(self, model: Any, ending: str) -> bytes:
        return saved(model, ending)


def _check(document: dict[str, Any], name: str) -> None:
    features = (own for kind in document["features_info"].values() for own in kind)
    n_splits = sum(len(own.get("borders") or own.get("values") or ()) for own in features)
    n_columns = len(np.ravel(document.get("scale_and_bias", [1, 0])[1]))
    is_sound = all(0 <= split["split_index"] < n_splits for split in splits_in(document))
    for tree in document.get("oblivious_trees", ()):
        n_values, n_leaves = len(tree["leaf_values"]), 2 ** len(tree.get("splits") or ())
        is_sound &= n_values % n_leaves == 0 and n_values >= n_leaves * n_columns
    if not is_sound:
        raise unsound(name, "model")
