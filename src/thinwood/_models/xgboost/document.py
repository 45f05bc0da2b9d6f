"""XGBoost's saved model: its JSON, what it records besides trees, and its binary form."""

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from thinwood._trees.ensemble import unlisted_error
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError

Document = dict[str, Any]


def read_document(booster: Any) -> Document:
    return dict(json.loads(booster.save_raw("json")))


def forest_of(learner: Document) -> Document:
    booster = learner["gradient_booster"]
    forest: Document = booster.get("gbtree", booster)["model"]
    return forest


ESTIMATOR = "scikit_learn"  # an attribute, in which XGBoost 1 kept all of its settings
_SUPPLIED = "categories"  # an attribute for those that the user had to give
# XGBoost refuses numbered categories of another type than in training. These are its codes.
_NUMBER_TYPES = {9: "i1", 10: "u1", 11: "i2", 12: "u2", 13: "i4", 14: "u4", 15: "i8", 16: "u8"}


def estimator_record(booster: Any) -> Document:
    return dict(json.loads(booster.attr(ESTIMATOR) or "{}"))


def recorded_classes(booster: Any) -> Array | None:
    """Return the labels that XGBoost 1 recorded, or None if they are 0, 1, 2 and so on."""
    labels = estimator_record(booster).get("classes_", [])
    return None if labels == list(range(len(labels))) else np.array(labels)


def categories_of(booster: Any) -> dict[int, pd.Index]:
    if "c" not in (booster.feature_types or ()):
        return {}
    supplied = json.loads(booster.attr(_SUPPLIED) or "{}")
    labels = {int(column): pd.Index(known) for column, known in supplied.items()}
    record = forest_of(read_document(booster)["learner"]).get("cats", {})
    for column, kept in enumerate(record.get("enc", ())):
        if kept.get("offsets"):
            letters = bytes(value % 256 for value in kept["values"])
            if letters.isascii():  # or else they are cut short: it counts characters for bytes
                spans = pairwise(kept["offsets"])
                labels[column] = pd.Index([letters[a:b].decode() for a, b in spans])
        elif kept["values"]:
            labels[column] = pd.Index(np.array(kept["values"], _NUMBER_TYPES[kept["type"]]))
    return labels


def unlisted_categories(booster: Any) -> dict[int, int]:
    """Return by column the fewest categories, where XGBoost before 3.1 kept only their codes."""
    types = booster.feature_types or ()
    # Types that were declared by hand, as "q" and "c", are those of a table of codes.
    if booster.feature_names is None or "q" in types or "c" not in types:
        return {}
    known = categories_of(booster)
    fewest = {at: 1 for at, kind in enumerate(types) if kind == "c" and at not in known}
    for tree in forest_of(read_document(booster)["learner"])["trees"] if fewest else ():
        for node, codes in sets_of(tree).items():
            if (column := tree["split_indices"][node]) in fewest:
                fewest[column] = max(fewest[column], max(codes, default=0) + 1)
    return fewest


def supply_categories(booster: Any, labels: Mapping[int, pd.Index]) -> None:
    known, fewest = json.loads(booster.attr(_SUPPLIED) or "{}"), unlisted_categories(booster)
    for column, listed in labels.items():
        name = (booster.feature_names or {column: column})[column]
        if (booster.feature_types or {column: "q"})[column] != "c":
            raise InputError(f"The model takes numbers in {name!r}, and no categories.")
        if len(listed) < fewest.get(column, 0):
            raise unlisted_error([name], f", and had more than the {len(listed)} given")
        known[str(column)] = listed.tolist()
    booster.set_attr(**{_SUPPLIED: json.dumps(known)})


def sets_of(tree: Document) -> dict[int, list[int]]:
    """Return by node the categories that go right."""
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    sets = (tree["categories"][start : start + size] for start, size in spans)
    return dict(zip(tree["categories_nodes"], sets, strict=True))


_SCALAR_BYTES = dict(zip(b"ZTFiUCIlLdD", (0, 0, 0, 1, 1, 1, 2, 4, 8, 4, 8), strict=True))


def is_whole_ubjson(content: bytes) -> bool:
    """Return whether a binary file is whole. XGBoost crashes on lengths that pass the end."""
    try:
        return _end_of_value(content, 0) <= len(content)
    except (IndexError, KeyError, RecursionError):
        return False


def _end_of_value(content: bytes, at: int) -> int:
    marker, at = content[at], at + 1
    if marker == ord("S"):
        return sum(_length(content, at))
    if marker == ord("{"):
        while content[at] != ord("}"):
            at = _end_of_value(content, sum(_length(content, at)))  # past a key and its value
        return at + 1
    if marker != ord("["):
        return at + _SCALAR_BYTES[marker]
    if content[at] == ord("$"):  # items of one type, as in [$d#
        start, count = _length(content, at + 3)
        return start + count * _SCALAR_BYTES[content[at + 1]]
    if content[at] == ord("#"):
        at, count = _length(content, at + 1)
        for _ in range(count):
            at = _end_of_value(content, at)
        return at
    while content[at] != ord("]"):
        at = _end_of_value(content, at)
    return at + 1


def _length(content: bytes, at: int) -> tuple[int, int]:
    """Return where the counted things start, and how many they are."""
    end = at + 1 + _SCALAR_BYTES[content[at]]
    return end, int.from_bytes(content[at + 1 : end], "big")
