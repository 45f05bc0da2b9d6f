"""What XGBoost and LightGBM remember of a table's columns."""

import json
import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from thinwood._models.boosters.bare import booster_in, library_of
from thinwood._utils.errors import InputError

# XGBoost refuses numbered categories of another type than in training. These are its codes.
_NUMBER_TYPES = {9: "i1", 10: "u1", 11: "i2", 12: "u2", 13: "i4", 14: "u4", 15: "i8", 16: "u8"}


def first_booster(model: Any) -> Any:
    """The Booster that is given the model's rows just as they come, or None."""
    if isinstance(model, FrozenEstimator):
        return first_booster(model.estimator)
    if hasattr(model, "best_estimator_"):
        return first_booster(model.best_estimator_)
    if hasattr(model, "steps"):
        return first_booster(model.steps[0][1])
    return booster_in(model)


def spelled(model: Any, columns: Any) -> list[Any]:
    """Column names as the model would record them."""
    booster = first_booster(model)
    if booster is None:
        return list(columns)
    space = "_" if library_of(booster) == "lightgbm" else " "
    return [str(column).replace(" ", space) for column in columns]


def labels_by_column(booster: Any) -> dict[int, pd.Index]:
    return _of_xgboost(booster) if library_of(booster) == "xgboost" else _of_lightgbm(booster)


def _of_xgboost(booster: Any) -> dict[int, pd.Index]:
    if "c" not in (booster.feature_types or ()):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    record, found = trees.get("gbtree", trees)["model"].get("cats", {}), {}
    for column, kept in enumerate(record.get("enc", ())):
        if kept.get("offsets"):
            letters = bytes(value % 256 for value in kept["values"])
            if not letters.isascii():  # it counts characters where it should count bytes
                raise InputError(
                    f"The categories of {booster.feature_names[column]!r} are not plain ASCII, "
                    "and XGBoost does not store such names whole, so a file's cannot be matched "
                    "to them. Use the model from Python, with the DataFrame's own types."
                )
            spans = pairwise(kept["offsets"])
            found[column] = pd.Index([letters[a:b].decode() for a, b in spans])
        elif kept["values"]:
            found[column] = pd.Index(np.array(kept["values"], _NUMBER_TYPES[kept["type"]]))
    return found


def _of_lightgbm(booster: Any) -> dict[int, pd.Index]:
    lists = booster.pandas_categorical
    if not lists:
        return {}
    # The lists come without their columns. Those are the ones split by category, if as many.
    text = booster.model_to_string(num_iteration=1)
    declared = re.search(r"(?m)^\[categorical_feature: ([\d,]+)\]", text)
    columns = sorted(map(int, declared[1].split(","))) if declared else []
    if len(columns) != len(lists):
        raise InputError(
            f"This LightGBM model has {len(lists)} lists of categories but {len(columns)} "
            "categorical features, so it does not say which columns of a file they belong to. "
            "Use it from Python, with the DataFrame's own types."
        )
    return {column: pd.Index(known) for column, known in zip(columns, lists, strict=True)}
