"""Loading a model of any format, or saying in one line why not."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import joblib
import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from thinwood._io.formats import skops_files, versions
from thinwood._io.formats.content import (
    Content,
    check_expanded_size,
    content_of,
    expanded,
    pieces,
)
from thinwood._io.formats.naming import ending_of
from thinwood._io.formats.soundness import check_lightgbm_text, check_trees
from thinwood._models.boosters.files import from_bytes
from thinwood._serving.onnx.runtime import OnnxModel
from thinwood._utils.errors import InputError, ThinwoodError, listing, reason

_WRITERS: dict[Content | None, str] = {
    "pickle": f"joblib.dump or pickle.dump under scikit-learn {sklearn.__version__}",
    "skops": "skops.io.dump",
    "onnx": "thinwood.to_onnx",
    "json": "XGBoost's save_model",
    "ubj": "XGBoost's save_model",
    "txt": "LightGBM's save_model",
    None: "joblib, pickle, skops, XGBoost or LightGBM",
}


def load_model(path: Path, notify: Callable[[str], None]) -> Any:
    """Load a model by its content. A joblib or pickle file runs any code in it."""
    content = _checked_content(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            model = read(path, content)
            if content not in ("pickle", "onnx"):  # a pickle has been trusted with more already
                check_trees(model, str(path))
        except (ThinwoodError, MemoryError):
            raise
        except Exception as error:  # loading can raise anything
            raise _failure(path, content, error) from error
    _check_is_model(model, path)
    for version in versions.warned_of(caught):
        versions.check_usable(model, path, version)
        notify(
            f"{versions.mismatch(path, version)}. "
            "Run thinwood under the version that will serve the model."
        )
    return model


def read(path: Path, content: Content) -> Any:
    if content == "pickle":
        return joblib.load(path)
    if content == "skops":
        return skops_files.load(path)
    with expanded(path) as file:
        whole = file.read()
    if content == "txt" and b"\nend of trees" in whole:
        check_lightgbm_text(whole.decode(), str(path))
    return OnnxModel(whole) if content == "onnx" else from_bytes(whole, content)


def _checked_content(path: Path) -> Content:
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        content = content_of(path)
        if content is not None:
            check_expanded_size(path)
    except ThinwoodError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except Exception as error:  # each compression has errors of its own
        raise _not_a_model(path, None, reason(error)) from error
    if content is None:
        why = "it starts as no model file does" if path.stat().st_size else "it is empty"
        raise _not_a_model(path, None, why)
    if content == "pickle" and ending_of(path) == ".skops":
        raise InputError(
            f"{path} is named as a skops file but is a pickle, which would run any code in it. "
            "Ask for a file from skops.io.dump, or rename this one if you trust it."
        )
    return content


def _failure(path: Path, content: Content, error: Exception) -> InputError:
    why = f"{type(error).__name__}: {reason(error)}" if content == "pickle" else reason(error)
    if content in ("pickle", "skops"):
        stream = pieces(path) if content == "pickle" else skops_files.schema_pieces(path)
        if version := versions.other_in(stream):
            return versions.refusal(path, version, f"it does not load ({why})")
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("sklearn"):
        return InputError(
            f"{path} needs the module {error.name}, which is not installed. Install it, in the "
            "version that saved the model."
        )
    return _not_a_model(path, content, why)


def _not_a_model(path: Path, content: Content | None, why: str) -> InputError:
    return InputError(
        f"{path} is not a model that loads here ({why}). "
        f"Pass a whole file from {_WRITERS[content]}."
    )


def _check_is_model(model: Any, path: Path) -> None:
    """A list or a dict of models is one too: they vote."""
    if isinstance(model, Mapping):
        parts, held = list(model.values()), f" with the keys {listing(model)}" if model else ""
    elif isinstance(model, list | tuple):
        parts = [part[-1] if isinstance(part, tuple) and part else part for part in model]
        held = f" of {listing(type(part).__name__ for part in parts)}" if parts else ""
    else:
        parts, held = [model], ""
    if not parts or not all(hasattr(part, "predict") or hasattr(part, "fit") for part in parts):
        raise InputError(
            f"{path} holds a {type(model).__name__}{held}, but a fitted model is needed. "
            "Save the model alone."
        )
