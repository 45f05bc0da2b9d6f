"""XGBoost's JSON model, and what it records of a table's columns."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from thinwood._utils.errors import InputError

Document = dict[str, Any]

# XGBoost refuses numbered categories of another type than in training. These are its codes.
_NUMBER_TYPES = {9: "i1", 10: "u1", 11: "i2", 12: "u2", 13: "i4", 14: "u4", 15: "i8", 16: "u8"}


def read_document(booster: Any) -> Document:
    document: Document = json.loads(booster.save_raw("json"))
    return document


def forest_of(learner: Document) -> Document:
    booster = learner["gradient_booster"]
    forest: Document = booster.get("gbtree", booster)["model"]
    return forest


def categories_of(booster: Any) -> dict[int, pd.Index]:
    if "c" not in (booster.feature_types or ()):
        return {}
    record, found = forest_of(read_document(booster)["learner"]).get("cats", {}), {}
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
