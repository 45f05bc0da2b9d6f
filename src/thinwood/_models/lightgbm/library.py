"""LightGBM, as the registry knows it."""

import copy
import json
import pickle
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.losses import ABSOLUTE_ERROR, SQUARED_ERROR, TrainingLoss
from thinwood._models.booster import booster_in
from thinwood._models.library import BoosterView, Family, Library, unsound
from thinwood._models.lightgbm import text as model_text
from thinwood._models.lightgbm.adapter import RULES, LightGBM, read_objective
from thinwood._models.lightgbm.text import InOrder, ModelText, categories_of, columns_of
from thinwood._utils.errors import InputError

_OBJECTIVES = {
    **dict.fromkeys(["regression_l1", "huber", "fair"], ABSOLUTE_ERROR),
    "mape": TrainingLoss("mape"),
    "poisson": TrainingLoss.tweedie(1),
    "gamma": TrainingLoss.tweedie(2),
}


class LightGBMLibrary(Library):
    name, rules = "lightgbm", RULES
    families = dict.fromkeys(["LGBM", "Booster"], Family.of_booster(LightGBM))
    file_starts: Mapping[str, bytes] = {"txt": rb"tree\r?\n"}
    unreadable_starts: Mapping[bytes, str] = {
        rb'\{\s*"name":\s*"tree"': (
            "from LightGBM's dump_model, which it cannot load. Write the model with save_model"
        )
    }
    skops_types: Mapping[str, str] = {
        "lightgbm.basic": "Booster",
        "lightgbm.sklearn": "LGBMClassifier LGBMRanker LGBMRegressor",
    }

    def n_members(self, estimator: Any) -> int:
        return int(booster_in(estimator).current_iteration())

    def n_nodes(self, estimator: Any) -> int:
        text = booster_in(estimator).model_to_string()
        return sum(2 * int(count) - 1 for count in re.findall(r"\nnum_leaves=(\d+)", text))

    def objective(self, estimator: Any) -> TrainingLoss:
        """Return the loss. The oldest files list no parameters, so LightGBM's defaults stand in."""
        text = _first_round(booster_in(estimator))
        if text.objective == "quantile":
            return TrainingLoss("pinball", float(text.parameter("alpha") or 0.9))
        if text.objective == "tweedie":
            return TrainingLoss.tweedie(float(text.parameter("tweedie_variance_power") or 1.5))
        return _OBJECTIVES.get(text.objective, SQUARED_ERROR)

    def gives_raw_scores(self, estimator: Any) -> bool:
        return callable(vars(estimator).get("_objective")) and hasattr(estimator, "predict_proba")

    def is_one_vs_rest(self, estimator: Any) -> bool:
        return _first_round(booster_in(estimator)).objective == "multiclassova"

    def predictor(self, estimator: Any) -> Any:
        """Return a view also of a classifier under a custom objective, which gives raw scores."""
        booster = booster_in(estimator)
        if booster is not estimator and not self.gives_raw_scores(estimator):
            return estimator
        objective = _first_round(booster).objective
        n_classes = 2 if objective == "binary" else booster.num_model_per_iteration()
        classes = np.arange(n_classes) if n_classes > 1 and objective != "custom" else None
        names = booster.feature_name()
        names = None if names == [f"Column_{at}" for at in range(len(names))] else names
        features = booster.num_feature(), names
        return BoosterView.of(booster, self.name, booster.predict, classes, *features)

    def categories(self, estimator: Any) -> dict[int, pd.Index]:
        return categories_of(booster_in(estimator))

    def wants_categories(self, estimator: Any) -> bool:
        booster = booster_in(estimator)
        return bool(booster.pandas_categorical and columns_of(booster) is None)

    def supply_categories(
        self, estimator: Any, labels: Mapping[int, pd.Index], rows: Any = None
    ) -> None:
        model_text.name_columns(booster_in(estimator), labels)

    def for_serving(self, estimator: Any) -> tuple[list[Any], Any]:
        if not self.wants_categories(estimator):
            return [], estimator
        lists = booster_in(estimator).pandas_categorical
        twin = copy.deepcopy(estimator, self.copies(estimator))
        booster_in(twin).pandas_categorical = None
        return [InOrder(lists)], twin

    def copies(self, estimator: Any) -> dict[int, Any]:
        """Return a pickled copy of the booster, since a deep copy forgets the best round."""
        booster = booster_in(estimator)
        return {id(booster): pickle.loads(pickle.dumps(booster))}

    def load(self, content: bytes, ending: str, name: str) -> Any:
        import lightgbm

        text = model_text.with_end(content.decode().replace("\r\n", "\n"))
        if not model_text.is_whole_text(text):
            raise ValueError("it is cut short")
        _check_text(text, name)
        # LightGBM can do without the sizes, and aborts the process if an edit made them stale.
        return lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))

    def dump(self, estimator: Any, ending: str) -> bytes:
        return str(booster_in(estimator).model_to_string()).encode()

    def check_skops_text(self, text: str, name: str) -> None:
        """Check a Booster, which skops stores as its text in a JSON string."""
        if "max_feature_idx" in text:
            _check_text(json.loads(text).replace("\r\n", "\n"), name)


def _first_round(booster: Any) -> ModelText:
    """Return the text of the first round, which has the whole header and tail and is quick."""
    return ModelText(booster.model_to_string(num_iteration=1))


def _check_text(text: str, name: str) -> None:
    model = ModelText(text)
    if not all(model_text.soundness_of(model)):
        raise unsound(name, "Booster")
    is_old_forest = model.header.get("version", "v2") == "v2" and "average_output" in model.header
    if is_old_forest and read_objective(None, model)[0] != "identity":
        raise InputError(
            f"{name} is a random forest from LightGBM 2. Some of its releases stored predictions "
            "in such leaves and others raw scores, and the file does not say which. Use it in the "
            "version that saved it, or train it again in LightGBM 4."
        )
