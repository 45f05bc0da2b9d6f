"""XGBoost's and LightGBM's own model files, as bytes."""

import importlib
import json
import re
from typing import Any, Literal

from thinwood._models.boosters.bare import booster_in, is_bare
from thinwood._models.xgboost.ubjson import is_whole_text, is_whole_ubjson
from thinwood._utils.errors import InputError

Format = Literal["json", "ubj", "txt"]

LIBRARIES: dict[Format, str] = {"json": "xgboost", "ubj": "xgboost", "txt": "lightgbm"}
_WRAPPERS = {"classifier": "XGBClassifier", "regressor": "XGBRegressor"}


def format_of(start: bytes) -> Format | None:
    """From the first bytes of a file, since any ending may hold any of them."""
    if re.match(rb"tree\r?\n", start):
        return "txt"
    if re.match(rb'\{\s*"', start):
        return "json"
    return "ubj" if re.match(rb"\{[LlIiU]", start) else None


def from_bytes(content: bytes, kind: Format) -> Any:
    try:
        library = importlib.import_module(LIBRARIES[kind])
    except ImportError as error:
        name = LIBRARIES[kind]
        raise InputError(
            f"The model is a file of {name}'s, which is not installed. Run: pip install {name}"
        ) from error
    if kind == "txt":
        text = content.decode().replace("\r\n", "\n")
        if not is_whole_text(text):
            raise ValueError("it is cut short")
        # LightGBM can do without the sizes, and aborts the process if an edit made them stale.
        return library.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))
    if not (is_whole_ubjson(content) if kind == "ubj" else content.rstrip().endswith(b"}")):
        raise ValueError("it is cut short")
    if b"learner" not in content:
        raise ValueError("it is JSON, but not XGBoost's")
    try:
        booster = library.Booster(model_file=bytearray(content))
    except ValueError as error:  # without the time, the place in its source and the stack
        raise ValueError(re.sub(r"^\[.*?\] \S+ ", "", str(error).partition("\n")[0])) from error
    wrapper = _WRAPPERS.get(json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type"))
    if wrapper is None:
        return booster
    # A wrapper wrote the file, and unlike a bare booster it stops at the best round.
    model = getattr(library, wrapper)()
    model.load_model(bytearray(content))
    return model


def to_bytes(model: Any, kind: Format) -> bytes:
    """What the model's own `save_model` would write."""
    booster = booster_in(model)
    if kind == "txt":
        return str(booster.model_to_string()).encode()
    if not is_bare(model):
        role = "classifier" if hasattr(model, "classes_") else "regressor"
        booster = booster.copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": role}))
    return bytes(booster.save_raw(kind))
