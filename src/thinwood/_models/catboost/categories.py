"""CatBoost keeps only a hash of each category that it splits on.

An export needs the categories themselves. They are kept in the model's metadata, once some rows or
a file have shown them. The compiled predictor does without, since it can ask CatBoost.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from thinwood._models.catboost.document import Document, from_document, read_document, splits_in
from thinwood._models.editing import package_of
from thinwood._models.spellings import CategoryKeys
from thinwood._utils.errors import InputError, listing

_RECORD = "categories"  # a key of the metadata
_REMEMBERED = 4096  # categories of a column
_MOST_COLLISIONS = 8
_HASHABLE = str, int, np.integer, np.bool_  # the types that CatBoost takes as categories
_MIXER = 0x4906BA494954CB65  # a table of target statistics multiplies a hash by it twice

Known = dict[int, dict[int, Any]]  # by column and by hash, a category


def split_hashes(document: Document) -> dict[int, list[int]]:
    """Return for each categorical column the hashes that some split compares it with."""
    features = document["features_info"].get("categorical_features", ())
    return {feature["flat_feature_index"]: feature.get("values", []) for feature in features}


def category_keys(estimator: Any) -> dict[int, CategoryKeys]:
    """Return the keys by column. A table of target statistics has all that training saw."""
    document = read_document(estimator)
    tables: dict[int, frozenset[int]] = {}
    for name, table in document.get("ctr_data", {}).items():
        first, *others = json.loads(name)["identifier"]
        if not others and first["combination_element"] == "cat_feature_value":
            keys = frozenset(map(int, table["hash_map"][:: table["hash_stride"]]))
            tables[first["cat_feature_index"]] = keys - {2**64 - 1}  # which marks an empty slot
    return {
        column: CategoryKeys(tables.get(at, frozenset(_mixed(hashes))), _keys_of, at in tables)
        for at, (column, hashes) in enumerate(split_hashes(document).items())
    }


def recorded(estimator: Any) -> Known:
    columns = json.loads(estimator.get_metadata().get(_RECORD, "{}"))
    return {int(column): dict(map(tuple, pairs)) for column, pairs in columns.items()}


def lacking(estimator: Any, hashes: dict[int, list[int]]) -> list[int]:
    """Return the columns for which some split's category is not recorded."""
    known = recorded(estimator)
    return [at for at, keys in hashes.items() if not known.get(at) or set(keys) - set(known[at])]


def record(estimator: Any, labels: Mapping[int, Iterable[Any]]) -> None:
    """Record the categories that it splits on, or if there are none, one that shows their type."""
    known, hashes = recorded(estimator), split_hashes(read_document(estimator))
    for column, categories in labels.items():
        if column not in hashes:
            raise InputError(f"The model takes numbers in {estimator.feature_names_[column]!r}.")
        listed = pd.Index(categories).tolist()
        are_booleans = pd.api.types.infer_dtype(listed) == "boolean"
        listed = [False, True] if are_booleans else listed
        by_hash = dict(zip(_hashes(listed), listed, strict=True))
        kept = [key for key in hashes[column] if key in by_hash] or list(by_hash)[:1]
        kept = list(by_hash) if are_booleans else kept
        known[column] = {key: by_hash[key] for key in kept} | known.get(column, {})
    pairs = {at: list(by_hash.items()) for at, by_hash in known.items()}
    estimator.get_metadata()[_RECORD] = json.dumps(pairs)


def with_stand_ins(estimator: Any) -> tuple["Numbering", Any]:
    """Return a step that numbers the categories, and a twin model that takes those numbers."""
    document = read_document(estimator)
    features = document["features_info"]["categorical_features"]
    hashes = split_hashes(document)
    stand_ins = _hashes(list(range(max(1, *map(len, hashes.values())))))
    for split in splits_in(document):
        if split["split_type"] == "OneHotFeature":
            values = features[split["cat_feature_index"]]["values"]
            split["value"] = stand_ins[values.index(split["value"])]
    for feature in (entry for entry in features if "values" in entry):
        feature["values"] = stand_ins[: len(feature["values"])]
    document["model_info"].pop(_RECORD, None)
    twin = from_document(type(estimator), document)
    twin._init_params = dict(estimator._init_params)
    record(twin, {at: range(max(len(keys), 1)) for at, keys in hashes.items()})
    return Numbering(estimator, hashes), twin


class Numbering(BaseEstimator):  # type: ignore[misc]
    """This step gives a category its position among a column's hashes, or else the next one."""

    def __init__(self, estimator: Any, hashes: dict[int, list[int]]) -> None:
        self._finders = {at: _finder(keys) for at, keys in hashes.items()}
        self._names, self.n_features_in_ = estimator.feature_names_, len(estimator.feature_names_)
        if (names := names_of(estimator)) is not None:
            self.feature_names_in_ = np.array(names, object)
        unknown = listing(self._names[at] for at in lacking(estimator, hashes))
        self.why_not_folded = (
            f"CatBoost keeps only hashes of the categories of {unknown}, and an export needs their "
            "names. Pass rows that hold them all as X (--data on the command line), or list them "
            "in --categories."
        )

    def transform(self, X: Any) -> Any:
        # pandas would read a polars frame as one array, without its names and types.
        columns = X.to_dict(as_series=False) if package_of(X) == "polars" else X
        table = pd.DataFrame(columns).copy(deep=False)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(f"there are {table.shape[1]} columns for {self.n_features_in_}")
        for at, find in self._finders.items():
            codes, labels = pd.factorize(table.iloc[:, at])
            if (codes < 0).any() or not all(isinstance(label, _HASHABLE) for label in labels):
                raise ValueError(f"the categories of {self._names[at]!r} must be text or integers")
            places = [find(_as_hashed(label)) for label in labels]
            table.isetitem(at, pd.Categorical(np.array(places, np.int64)[codes]))
        needs_names = hasattr(self, "feature_names_in_") and not hasattr(X, "columns")
        return table.set_axis(self._names, axis=1) if needs_names else table


def names_of(estimator: Any) -> list[str] | None:
    """Return the names of its columns, or None if CatBoost only numbered those of an array."""
    names = list(estimator.feature_names_)
    return None if all(name in (str(at), "") for at, name in enumerate(names)) else names


def _finder(hashes: list[int]) -> Callable[[str], int]:
    """Return a function in which CatBoost finds a category's position, with a stump for each."""
    if not hashes:
        return lambda _: 0
    document = read_document(_of_one_column())
    document["features_info"]["categorical_features"][0]["values"] = hashes
    document["scale_and_bias"] = [1, [len(hashes)]]
    split = {"split_type": "OneHotFeature", "cat_feature_index": 0}
    document["oblivious_trees"] = stumps = []
    for at, key in enumerate(hashes):
        splits = [split | {"split_index": at, "value": key}]
        stumps.append({"splits": splits, "leaf_values": [0, at - len(hashes)]})
    model = from_document(type(_of_one_column()), document)
    return lru_cache(_REMEMBERED)(lambda label: int(model.predict([[label]], thread_count=1)[0]))


def _hashes(labels: list[Any]) -> list[int]:
    """Return CatBoost's hashes, which it tells only when it saves a model beside some rows."""
    import catboost

    texts, unsigned = list(map(_as_hashed, labels)), dict[str, int]()
    for _ in range(_MOST_COLLISIONS):  # of texts that share a hash, it tells one at a time
        if pending := [[text] for text in texts if text not in unsigned]:
            document = read_document(_of_one_column(), pool=catboost.Pool(pending, None, [0]))
            table = document["features_info"]["cat_features_hash"]
            unsigned |= {entry["value"]: entry["hash"] for entry in table}
    return [(unsigned[text] + 2**31) % 2**32 - 2**31 for text in texts]


def _as_hashed(label: Any) -> str:
    """Return the text that CatBoost hashes. It takes a boolean for an integer."""
    return str(int(label) if isinstance(label, bool | np.bool_) else label)


def _keys_of(texts: list[str]) -> list[int]:
    return _mixed(_hashes(texts))


def _mixed(hashes: list[int]) -> list[int]:
    return [_MIXER**2 * key % 2**64 for key in hashes]


@cache
def _of_one_column() -> Any:
    import catboost

    model = catboost.CatBoostRegressor(1, verbose=0, allow_writing_files=False, thread_count=1)
    return model.fit([["a"], ["b"]], [0, 1], cat_features=[0])
