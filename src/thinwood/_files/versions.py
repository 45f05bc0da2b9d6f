"""Models that another version of scikit-learn saved."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.tree import DecisionTreeClassifier

from thinwood._models.editing import estimators_within
from thinwood._utils.errors import InputError, reason

# In a pickle and in a skops schema alike, the value is the first dotted number after the key.
_STAMP = re.compile(
    rb"_sklearn_version[^.]{0,1000}?(\d+\.\d+(?:\.\d+|\.dev\d+|\.post\d+|rc\d+)*)\D"
)
_LONGEST_STAMP = 1100
_FIRST_WITH_SHARES_IN_LEAVES = (1, 4)


def other_in(pieces: Iterable[bytes]) -> str | None:
    """Return the version that a file names, if it is not the installed one."""
    before = b""
    with suppress(Exception):  # the file may be damaged too
        for piece in pieces:
            if stamp := _STAMP.search(before + piece):
                return None if stamp[1].decode() == sklearn.__version__ else stamp[1].decode()
            before = piece[-_LONGEST_STAMP:]
    return None


def mismatch(path: Path, version: str) -> str:
    return f"{path} was saved by scikit-learn {version}, and this is {sklearn.__version__}"


def refusal(path: Path, version: str, why: str) -> InputError:
    advice = "Use it under the version that saved it, or fit it again under this one."
    return InputError(f"{mismatch(path, version)}, where {why}. {advice}")


def check_usable(model: Any, path: Path, version: str) -> None:
    """Refuse a model that would predict wrongly here, or not at all."""
    fitted = [part for part in estimators_within(model) if "n_features_in_" in vars(part)]
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    for part in fitted:
        if change := _known_change(part, release):
            raise refusal(path, version, change)
    # Each class on its own, since a synthetic row may not get past the first step of a pipeline.
    for part in {type(part): part for part in fitted}.values():
        if error := _missing_state(part):
            raise refusal(path, version, f"its {type(part).__name__} fails ({reason(error)})")


def _known_change(part: Any, release: tuple[int, ...]) -> str | None:
    """Describe any change between the versions that trying a row would not show."""
    state = vars(part)
    if release < _FIRST_WITH_SHARES_IN_LEAVES and isinstance(part, DecisionTreeClassifier):
        return "the counts in its leaves would be read as probabilities"
    if state.get("algorithm") == "SAMME.R":
        return "AdaBoost no longer has its algorithm SAMME.R and would vote in another way"
    if any(step == "passthrough" and np.size(at) for _, step, at in state.get("transformers_", ())):
        return "its ColumnTransformer cannot pass columns through"
    return None


def _missing_state(part: Any) -> Exception | None:
    """Return the error from an attribute that this version needs and the other did not save."""
    try:
        with warnings.catch_warnings(action="ignore"):
            for action in ("predict", "predict_proba", "transform"):
                if hasattr(part, action):
                    getattr(part, action)(_any_row(part))
    except Exception as error:
        # Any other error is about the row, as when a step for text finds a number.
        holder = type(getattr(error, "obj", None))
        if isinstance(error, AttributeError) and holder.__module__.startswith("sklearn."):
            return error
    return None


def _any_row(part: Any) -> Any:
    state = vars(part)
    row = np.zeros((1, part.n_features_in_))
    if len(state.get("categories_", ())) == row.size:
        row = np.array([[known[0] for known in part.categories_]], object)
    names = state.get("feature_names_in_")
    return row if names is None else pd.DataFrame(row, columns=names)
