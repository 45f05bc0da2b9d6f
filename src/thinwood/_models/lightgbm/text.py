"""LightGBM's text model, and what it records of a table's columns."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from thinwood._trees.tree import are_indexes, forms_tree
from thinwood._utils.errors import InputError

END = "end of trees"

Fields = dict[str, str]


class ModelText:
    """A model's header, trees and tail. LightGBM writes up to the best round, as it predicts."""

    def __init__(self, text: str) -> None:
        body, _, self.tail = text.partition(f"\n{END}\n")
        self.head, *blocks = re.split(r"^Tree=\d+\n", body, flags=re.MULTILINE)
        self.header, self.trees = _fields(self.head), [_fields(block) for block in blocks]


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.splitlines() if line)


def is_whole_text(text: str) -> bool:
    """LightGBM crashes on some that are not. It ends with its parameters, or its categories."""
    tail = text.partition("\nend of trees")[2].rstrip()
    last_line = tail.rpartition("\n")[2]
    if "\nparameters:" in tail and "\nend of parameters" not in tail:
        return False
    return bool(
        re.fullmatch(r"end of (parameters|parser)|pandas_categorical:(null|\[.*\])", last_line)
    )


def soundness_of(text: ModelText) -> Iterator[bool]:
    for tree in text.trees:
        if (n_leaves := int(tree["num_leaves"])) > 1:
            left, right, features = (
                np.array(tree[field].split(), int)
                for field in ("left_child", "right_child", "split_feature")
            )
            children = np.concatenate([left, right])  # leaf i is written as ~i
            yield are_indexes(~children[children < 0], n_leaves)
            yield forms_tree(left[left >= 0], right[right >= 0], n_leaves - 1)
            yield are_indexes(features, int(text.header["max_feature_idx"]) + 1)


def categories_of(booster: Any) -> dict[int, pd.Index]:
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
