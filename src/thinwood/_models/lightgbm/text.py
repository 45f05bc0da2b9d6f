"""LightGBM's text model."""

import re
from collections.abc import Iterator

import numpy as np

from thinwood._trees.tree import are_indexes, forms_tree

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
        """Its setting in training, which is empty if the text does not record it."""
        found = re.search(rf"(?m)^\[{name}: *(.*)\]$", self.tail)
        return found[1] if found else ""


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.splitlines() if line)


def with_end(text: str) -> str:
    """Before 2.2, the importances followed the last tree with no line between."""
    return text if f"\n{END}" in text else text.replace(_IMPORTANCES, f"\n{END}\n{_IMPORTANCES}", 1)


def is_whole_text(text: str) -> bool:
    """LightGBM crashes on some that are not. It ends with its parameters, or its categories."""
    tail = text.partition("\nend of trees")[2].rstrip()
    last_line = tail.rpartition("\n")[2]
    if "\nparameters:" in tail and "\nend of parameters" not in tail:
        return False
    if last_line.startswith("pandas_categorical"):
        return bool(re.fullmatch(r"pandas_categorical:(null|\[.*\])", last_line))
    if _IMPORTANCES in tail and "\nparameters:" not in tail:
        # As LightGBM 2's command wrote it. With categories, their list may have been cut off.
        return (
            not re.search(r"\nversion=v[3-9]", text)
            and text.endswith("\n")
            and "\ncat_threshold=" not in text
        )
    return last_line in ("end of parameters", "end of parser")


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
