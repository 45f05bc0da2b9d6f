"""CatBoost keeps only a hash of each category that it splits on.

An export needs the categories themselves, and the combinations behind its target statistics. They
are kept in the model's metadata, once some rows or a file have shown them. The compiled predictor
does without, since it can ask CatBoost for a hash.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from thinwood._models.catboost import statistics
from thinwood._models.catboost.document import Document, from_document, read_document, splits_in
from thinwood._models.editing import package_of
from thinwood._models.spellings import CategoryKeys
from thinwood._utils.arrays import Array
from thinwood._utils.errors import InputError, VerificationError, listing

_RECORD, _COMBINATIONS = "categories", "combinations"  # keys of the metadata
_ROWS_TO_CHECK_KEYS = 64
_REMEMBERED = 100_000  # categories
_MOST_COLLISIONS = 8
_HASHABLE = str, int, np.integer, np.bool_  # the types that CatBoost takes as categories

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
            tables[first["cat_feature_index"]] = keys - {statistics.EMPTY_SLOT}
    return {
        column: CategoryKeys(tables.get(at, frozenset(_mixed(hashes))), _keys_of, at in tables)
        for at, (column, hashes) in enumerate(split_hashes(document).items())
    }


def recorded(estimator: Any) -> Known:
    columns = json.loads(estimator.get_metadata().get(_RECORD, "{}"))
    return {int(column): dict(map(tuple, pairs)) for column, pairs in columns.items()}


def recorded_combinations(estimator: Any) -> dict[str, list[list[int]]]:
    """Return by the name of a table the hashes and tests behind its keys."""
    return dict(json.loads(estimator.get_metadata().get(_COMBINATIONS, "{}")))


def lacking(estimator: Any, document: Document) -> list[int]:
    """Return the columns for which some split's or statistic's category is not recorded."""
    known, hashes = recorded(estimator), split_hashes(document)
    columns = {at for at, keys in hashes.items() if not known.get(at) or set(keys) - set(known[at])}
    combinations = recorded_combinations(estimator)
    for table in statistics.tables_in(document) if len(columns) < len(hashes) else ():
        if not table.is_explained_by(combinations.get(table.name, [])):
            columns |= {element.column for element in table.elements if not element.is_test}
    return sorted(columns)


def record(estimator: Any, labels: Mapping[int, Iterable[Any]], rows: Any = None) -> None:
    """Record the categories that it needs, or if there are none, one that shows their type."""
    known, document = recorded(estimator), read_document(estimator)
    needed, by_column = split_hashes(document), dict[int, dict[int, Any]]()
    for column, categories in labels.items():
        if column not in needed:
            raise InputError(f"The model takes numbers in {estimator.feature_names_[column]!r}.")
        listed = pd.Index(categories).tolist()
        if pd.api.types.infer_dtype(listed) == "boolean":
            listed = [False, True]
            needed[column] += _hashes(listed)
        by_column[column] = dict(zip(_hashes(listed), listed, strict=True))
    tables, combinations = statistics.tables_in(document), recorded_combinations(estimator)
    cells = {}
    if tables and rows is not None:
        distinct = pd.DataFrame(rows).iloc[:, list(needed)].dropna().drop_duplicates()
        cells = {at: _of_cells(distinct.iloc[:, place], _hashes) for place, at in enumerate(needed)}
    hashes = {at: [*(known.get(at, {}) | by_column.get(at, {}))] for at in needed}
    for table in tables:
        if not table.is_explained_by(combinations.get(table.name, [])):
            combinations[table.name] = found = statistics.combinations_for(table, cells, hashes)
            for element, keys in zip(table.elements, zip(*found, strict=True), strict=False):
                if not element.is_test:
                    needed[element.column] += set(keys)
    for column, by_hash in by_column.items():
        kept = [key for key in needed[column] if key in by_hash] or list(by_hash)[:1]
        known[column] = {key: by_hash[key] for key in kept} | known.get(column, {})
    pairs = {at: list(by_hash.items()) for at, by_hash in known.items()}
    estimator.get_metadata()[_RECORD] = json.dumps(pairs)
    if tables:
        estimator.get_metadata()[_COMBINATIONS] = json.dumps(combinations)


def with_stand_ins(estimator: Any) -> tuple["Numbering", Any]:
    """Return a step that numbers the categories and ranks the statistics, and a twin behind it."""
    document = read_document(estimator)
    step, features = (
        Numbering(estimator, document),
        document["features_info"]["categorical_features"],
    )
    hashes = split_hashes(document)
    if step.added_names:
        statistics.with_ranks_as_columns(document, step.added_names)
    stand_ins = _hashes(list(range(max(1, *map(len, hashes.values())))))
    for split in splits_in(document):
        if split["split_type"] == "OneHotFeature":
            values = features[split["cat_feature_index"]]["values"]
            split["value"] = stand_ins[values.index(split["value"])]
    for feature in (entry for entry in features if "values" in entry):
        feature["values"] = stand_ins[: len(feature["values"])]
    for key in (_RECORD, _COMBINATIONS):
        document["model_info"].pop(key, None)
    twin = from_document(type(estimator), document)
    twin._init_params = dict(estimator._init_params)
    record(twin, {at: range(max(len(keys), 1)) for at, keys in hashes.items()})
    if step.added_names:
        _check_keys(estimator, twin)
    return step, twin


def _check_keys(estimator: Any, twin: Any) -> None:
    """Compare the twin with a copy whose tables have the keys of rows that can be spelled."""
    document, rng = read_document(estimator), np.random.default_rng(0)
    shape, features = _ROWS_TO_CHECK_KEYS, document["features_info"]
    rows = {at: rng.integers(shape, size=shape) for at in split_hashes(document)}
    cells = {at: _of_cells(pd.Series(labels), _hashes) for at, labels in rows.items()}
    for entry in features.get("float_features", ()):
        near = rng.choice(entry.get("borders") or [0.0], shape) * rng.choice([0.99, 1.01], shape)
        rows[entry["flat_feature_index"]] = cells[entry["flat_feature_index"]] = near.astype("f4")
    for table in statistics.tables_in(document):
        elements = np.column_stack(
            [element.of(cells[element.column]) for element in table.elements]
        )
        keys = np.unique(elements.view(np.uint64) @ table.multipliers).astype(str)
        for at in table.statistics:
            stored = document["ctr_data"][features["ctrs"][at]["identifier"]]
            for place, key in zip(
                range(0, len(stored["hash_map"]), stored["hash_stride"]), keys, strict=False
            ):
                stored["hash_map"][place] = str(key)
    copy = from_document(type(estimator), document)
    copy._init_params = twin._init_params  # which say whether it predicts an exponential
    frame = pd.DataFrame(rows).sort_index(axis=1).set_axis(estimator.feature_names_, axis=1)
    numbered = Numbering(copy, document).transform(frame)
    expected, found = (
        model.predict(X, **({"prediction_type": "RawFormulaVal"} if len(model.classes_) else {}))
        for model, X in ((copy, frame), (twin, numbered))
    )
    if not np.allclose(found, expected, rtol=1e-9, atol=1e-9):
        raise VerificationError(
            "thinwood does not find this model's target statistics as CatBoost does. "
            "Use the model as it is."
        )


class Numbering(BaseEstimator):  # type: ignore[misc]
    """This step gives a category its position among a column's hashes, or else the next one.

    It also adds a column with the rank of each target statistic.
    """

    def __init__(self, estimator: Any, document: Document) -> None:
        self._split_hashes = {
            at: pd.Index(keys, np.int64) for at, keys in split_hashes(document).items()
        }
        self._names, self.n_features_in_ = estimator.feature_names_, len(estimator.feature_names_)
        if (names := names_of(estimator)) is not None:
            self.feature_names_in_ = np.array(names, object)
        tables, self._remembered = statistics.tables_in(document), dict[str, int]()
        self._find_ranks = statistics.rank_finder(tables) if tables else None
        self._read = {element.column for table in tables for element in table.elements}
        added = range(
            len(self._names), len(self._names) + len(document["features_info"].get("ctrs", ()))
        )
        self.added_names = [str(at) if names is None else f"target statistic {at}" for at in added]
        unknown = listing(self._names[at] for at in lacking(estimator, document))
        self.why_not_folded = (
            f"CatBoost keeps only hashes of the categories of {unknown}, and an export needs their "
            "names. Pass rows that hold them all, such as the training rows with their gaps filled "
            "as in training, as X (--data on the command line). Or add any in --categories."
        )

    def transform(self, X: Any) -> Any:
        # pandas would read a polars frame as one array, without its names and types.
        columns = X.to_dict(as_series=False) if package_of(X) == "polars" else X
        table, cells = pd.DataFrame(columns).copy(deep=False), dict[int, Array]()
        if table.shape[1] != self.n_features_in_:
            raise ValueError(f"there are {table.shape[1]} columns for {self.n_features_in_}")
        for at, known in self._split_hashes.items():
            cells[at] = _of_cells(table.iloc[:, at], self._hashes, self._names[at])
            table.isetitem(at, pd.Categorical(known.get_indexer(cells[at]) % (len(known) + 1)))
        if not hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            table = table.set_axis(self._names, axis=1)
        if self._find_ranks is None:
            return table
        for at in self._read - set(cells):
            cells[at] = table.iloc[:, at].to_numpy(np.float32, na_value=np.nan)
        ranks = pd.DataFrame(self._find_ranks(cells), table.index, self.added_names, copy=False)
        return pd.concat([table, ranks], axis=1)

    def _hashes(self, labels: list[Any]) -> list[int]:
        """Return the hashes. Asking CatBoost takes milliseconds, so the latest are remembered."""
        known, texts = self._remembered, list(map(_as_hashed, labels))
        if new := [text for text in texts if text not in known]:
            kept = (
                known
                if len(known) < _REMEMBERED
                else {text: known[text] for text in texts if text in known}
            )
            self._remembered = known = kept | dict(zip(new, _hashes(new), strict=True))
        return [known[text] for text in texts]


def _of_cells(
    cells: pd.Series, hashes_of: Callable[[list[Any]], list[int]], name: str = "X"
) -> Array:
    codes, labels = pd.factorize(cells)
    if (codes < 0).any() or not all(isinstance(label, _HASHABLE) for label in labels):
        raise ValueError(f"the categories of {name!r} must be text or integers")
    return np.asarray(np.array(hashes_of(list(labels)), np.int64)[codes])


def names_of(estimator: Any) -> list[str] | None:
    """Return the names of its columns, or None if CatBoost only numbered those of an array."""
    names = list(estimator.feature_names_)
    return None if all(name in (str(at), "") for at, name in enumerate(names)) else names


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
    return [statistics.MIXER**2 * key % 2**64 for key in hashes]


@cache
def _of_one_column() -> Any:
    import catboost

    model = catboost.CatBoostRegressor(1, verbose=0, allow_writing_files=False, thread_count=1)
    return model.fit([["a"], ["b"]], [0, 1], cat_features=[0])
