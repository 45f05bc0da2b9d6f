"""LightGBM, as the registry knows it."""

import json
import pickle
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from thinwood._models.library import BoosterLibrary, Family, unsound
from thinwood._models.lightgbm.adapter import RULES, LightGBM
from thinwood._models.lightgbm.text import (
    END,
    ModelText,
    categories_of,
    is_whole_text,
    soundness_of,
)
from thinwood._models.views import BoosterView


class LightGBMLibrary(BoosterLibrary):
    name, rules = "lightgbm", RULES
    families = dict.fromkeys(["LGBM", "Booster"], Family.of_booster(LightGBM))
    file_starts: Mapping[str, bytes] = {"txt": rb"tree\r?\n"}
    skops_types: Mapping[str, str] = {
        "lightgbm.basic": "Booster",
        "lightgbm.sklearn": "LGBMClassifier LGBMRegressor",
    }

    def n_members(self, model: Any) -> int:
        booster = self.booster_in(model)
        return 0 if booster is None else int(booster.current_iteration())

    def n_nodes(self, model: Any) -> int:
        """Also past the best round."""
        booster = self.booster_in(model)
        text = "" if booster is None else booster.model_to_string(num_iteration=-1)
        return sum(2 * int(count) - 1 for count in re.findall(r"\nnum_leaves=(\d+)", text))

    def soundness(self, model: Any) -> Iterator[bool]:
        """Too late here: merely writing a model out follows its indexes. See `_check_text`."""
        yield from ()

    def view(self, model: Any) -> BoosterView:
        is_binary = re.search(r"(?m)^objective=binary\b", model.model_to_string(num_iteration=1))
        n_classes = 2 if is_binary else model.num_model_per_iteration()
        features = model.num_feature(), model.feature_name()
        return BoosterView.of(model, model.predict, n_classes, *features)

    def categories(self, model: Any) -> dict[int, pd.Index]:
        booster = self.booster_in(model)
        return {} if booster is None else categories_of(booster)

    def copies(self, model: Any) -> dict[int, Any]:
        """Its own deep copy forgets the best round."""
        booster = self.booster_in(model)
        return {} if booster is None else {id(booster): pickle.loads(pickle.dumps(booster))}

    def load(self, content: bytes, ending: str, name: str) -> Any:
        import lightgbm

        text = content.decode().replace("\r\n", "\n")
        if f"\n{END}" in text:
            _check_text(text, name)
        if not is_whole_text(text):
            raise ValueError("it is cut short")
        # LightGBM can do without the sizes, and aborts the process if an edit made them stale.
        return lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))

    def dump(self, model: Any, ending: str) -> bytes:
        return str(self.booster_in(model).model_to_string()).encode()

    def check_skops_text(self, text: str, name: str) -> None:
        """A Booster is stored as its text, in JSON of its own."""
        if "max_feature_idx" in text:
            _check_text(json.loads(text).replace("\r\n", "\n"), name)


def _check_text(text: str, name: str) -> None:
    if not all(soundness_of(ModelText(text))):
        raise unsound(name, "Booster")
