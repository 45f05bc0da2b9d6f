"""LightGBM's text model, and which columns its lists of categories belong to.

It records the lists alone, in order. A pandas category is split as a category unless it is ordered,
and a column of plain numbers may be too. So a column is told by the codes that it held in training.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from thinwood._trees.tree import are_indexes, forms_tree
from thinwood._utils.errors import InputError, listing

END = "end of trees"
_IMPORTANCES = "\nfeature importances:"

Fields = dict[str, str]


class ModelText:
    """A model's header, trees and tail. LightGBM writes up to the best round, as it predicts."""

    def __init__(self, text: str) -> None:
        body, _, self.tail = text.partition(f"\n{END}\n")
        self.head, *blocks = re.split(r"^Tree=\d+\n", body, flags=re.MULTILINE)
        self.header, self.trees = _fields(self.head), [_fields(block) for block in blocks]
        self.objective = self.header.get("objective", "custom").split()[0]

    def parameter(self, name: str) -> str:
        """Return a parameter's setting in training, which is empty if the text lacks it."""
        match = re.search(rf"(?m)^\[{name}: *(.*)\]$", self.tail)
        return match[1] if match else ""


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.splitlines() if line)


def with_end(text: str) -> str:
    """Return the text with the line that ends the trees, which LightGBM before 2.2 left out."""
    return text if f"\n{END}" in text else text.replace(_IMPORTANCES, f"\n{END}\n{_IMPORTANCES}", 1)


def is_whole_text(text: str) -> bool:
    """Return whether the text ends as it should. LightGBM crashes on some that do not."""
    tail = text.partition("\nend of trees")[2].rstrip()
    last_line = tail.rpartition("\n")[2]
    if "\nparameters:" in tail and "\nend of parameters" not in tail:
        return False
    if last_line.startswith("pandas_categorical"):
        return bool(re.fullmatch(r"pandas_categorical:(null|\[.*\])", last_line))
    if _IMPORTANCES in tail and "\nparameters:" not in tail:
        # As LightGBM 2's command wrote it. With categories, their list may have been cut off.
        is_old = not re.search(r"\nversion=v[3-9]", text)
        return is_old and text.endswith("\n") and "\ncat_threshold=" not in text
    return last_line in ("end of parameters", "end of parser")


def soundness_of(text: ModelText) -> Iterator[bool]:
    for tree in text.trees:
        if (n_leaves := int(tree["num_leaves"])) > 1:
            names = "left_child", "right_child", "split_feature"
            left, right, features = (np.array(tree[name].split(), int) for name in names)
            children = np.concatenate([left, right])  # leaf i is written as ~i
            yield are_indexes(~children[children < 0], n_leaves)
            yield forms_tree(left[left >= 0], right[right >= 0], n_leaves - 1)
            yield are_indexes(features, int(text.header["max_feature_idx"]) + 1)


_COLUMNS = "_category_columns"  # an attribute of a Booster, once the user has named them


def categories_of(booster: Any) -> dict[int, pd.Index]:
    lists = booster.pandas_categorical
    if not lists:
        return {}
    if (columns := columns_of(booster)) is None:
        raise InputError(_why_unknown(lists))
    return {column: pd.Index(known) for column, known in zip(columns, lists, strict=True)}


def columns_of(booster: Any) -> list[int] | None:
    """Return the columns that its lists of categories fit best, or None if that is unclear."""
    if hasattr(booster, _COLUMNS):
        return list(getattr(booster, _COLUMNS))
    text = ModelText(booster.model_to_string(num_iteration=1))
    held, lists = text.header["feature_infos"].split(), booster.pandas_categorical or []
    match = re.search(r"(?m)^\[categorical_feature: ([\d,]+)\]", text.tail)
    declared = set(map(int, match[1].split(","))) if match else set()
    # By the count of lists that are placed so far: the best fit, and up to two placings with it.
    best: dict[int, tuple[int, list[list[int]]]] = {0: (0, [[]])}
    for column, values in enumerate(held):
        for n_placed, (fit, placings) in list(best.items()):
            gain = _fit(values, lists[n_placed], column in declared) if n_placed < len(lists) else 0
            rival, others = best.get(n_placed + 1, (0, []))
            if gain and fit + gain >= rival:
                tied = others if fit + gain == rival else []
                longer = [[*placing, column] for placing in placings]
                best[n_placed + 1] = fit + gain, [*tied, *longer][:2]
    placings = best.get(len(lists), (0, []))[1]
    return placings[0] if len(placings) == 1 else None


def name_columns(booster: Any, labels: Mapping[int, pd.Index]) -> None:
    lists, columns = booster.pandas_categorical or [], sorted(labels)
    if [set(labels[column]) for column in columns] != list(map(set, lists)):
        known = "; ".join(map(listing, lists)) or "of no column"
        raise InputError(
            f"This LightGBM model knows the categories {known}. Give each of those lists for its "
            "column, and no others."
        )
    setattr(booster, _COLUMNS, columns)


def with_columns_of(original: Any, booster: Any) -> Any:
    if hasattr(original, _COLUMNS):
        setattr(booster, _COLUMNS, getattr(original, _COLUMNS))
    return booster


class InOrder(BaseEstimator):  # type: ignore[misc]
    """This step gives the lists to a frame's categorical columns in turn, as LightGBM does."""

    def __init__(self, lists: list[list[Any]]) -> None:
        self.lists, self.why_not_folded = lists, _why_unknown(lists)

    def transform(self, X: Any) -> Any:
        if not isinstance(X, pd.DataFrame):
            return X
        places = [at for at, kind in enumerate(X.dtypes) if isinstance(kind, pd.CategoricalDtype)]
        if len(places) != len(self.lists):
            raise ValueError(f"{len(self.lists)} of its columns must be pandas categories")
        table = X.copy(deep=False)
        for at, known in zip(places, self.lists, strict=True):
            codes = pd.Index(known).get_indexer(X.iloc[:, at].astype(object))
            table.isetitem(at, np.where(codes < 0, np.nan, codes))
        return table


def _why_unknown(lists: list[list[Any]]) -> str:
    return (
        f"This LightGBM model lists categories, such as {listing(lists[0])}, but does not say "
        "which columns they belong to. Give each column's list in --categories, or in Python pass "
        "X in its training types."
    )


def _fit(held: str, labels: list[Any], is_declared: bool) -> int:
    """Rate how well a column's values suit these labels: from 0, if they cannot be codes, to 4."""
    is_category = is_declared or held[0] not in "[n"
    if held == "none":  # it was constant
        return 1 + 2 * is_category
    codes = [float(value) for value in held.strip("[]").split(":")]
    if max(codes) >= len(labels) or min(codes) < -is_category or any(code % 1 for code in codes):
        return 0
    is_full = max(codes) == len(labels) - 1
    # Text in the wrong column would be noticed, but numbers would not, so they need more evidence.
    return 1 + is_full + is_category * (1 + (is_full or isinstance(labels[0], str)))
