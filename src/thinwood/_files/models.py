"""Model files: joblib, or the formats of XGBoost and LightGBM."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import joblib
import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from thinwood._errors import InputError, ThinwoodError, reason
from thinwood._files.output import replacing
from thinwood._models.boosters.files import LIBRARIES, Format, format_of, from_bytes, to_bytes
from thinwood._models.costs import Shipping
from thinwood._serving.onnx_export import checked_onnx, in_onnxruntime, onnx_bytes
from thinwood._serving.onnx_model import OnnxModel

Kind = Format | Literal["joblib", "onnx"]

_OTHER_FORMATS = (".skops", ".json", ".ubj", ".txt", ".csv", ".html", ".pmml")
_PICKLES = (".joblib", ".pkl", ".pickle")
_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma", ".z")


def load_model(path: Path, notify: Callable[[str], None]) -> Any:
    """Load a booster's own file, or a joblib or pickle file, which runs any code in it."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    if kind := _format_in(path):
        return _load_booster(path, kind)
    if _is_onnx(path):
        return _load_onnx(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            model = joblib.load(path)
        except Exception as error:  # unpickling can raise anything
            raise InputError(
                f"{path} is not a model that loads here ({type(error).__name__}: {reason(error)}). "
                f"Pass a whole file from joblib.dump under scikit-learn {sklearn.__version__}."
            ) from error
    writers = {
        warning.message.original_sklearn_version
        for warning in caught
        if isinstance(warning.message, InconsistentVersionWarning)
    }
    for version in sorted(writers):
        notify(
            f"{path} was saved by scikit-learn {version}, and this is {sklearn.__version__}. "
            "Run thinwood under the version that will serve the model."
        )
    return model


def check_model_name(path: Path, source: Path | None = None) -> Kind:
    """The format to write: that of `source`, unless the ending says otherwise."""
    came, ending = None if source is None else _format_in(source), path.suffix.lower()
    if ending == ".onnx":
        return "onnx"
    if came is not None:
        if ending in _PICKLES:
            return "joblib"
        for kind, library in LIBRARIES.items():
            if ending == f".{kind}" and library == LIBRARIES[came]:
                return kind
    if ending in _OTHER_FORMATS or (came and ending in _COMPRESSED):
        raise InputError(
            f"The output {path} would hold a {LIBRARIES[came] if came else 'joblib'} model under "
            f"a {path.suffix} name. Give it the ending .{came or 'joblib'}."
        )
    return came or "joblib"


def shipping_of(kind: Kind) -> Shipping:
    if kind == "onnx":
        return Shipping(onnx_bytes, in_onnxruntime)
    return Shipping(None if kind == "joblib" else partial(to_bytes, kind=kind))


def save_model(
    model: Any, path: Path, kind: Kind, verify: Callable[[Any], None], rows: Any
) -> list[str]:
    """Write the file only if it predicts as it should, once loaded back. Returns any cautions."""
    cautions: list[str] = []
    with replacing(path) as scratch:
        if kind == "onnx":
            content, cautions = checked_onnx(model, rows)
            scratch.write_bytes(content)
        elif kind == "joblib":
            joblib.dump(model, scratch)
            verify(joblib.load(scratch))
        else:
            scratch.write_bytes(to_bytes(model, kind))
            verify(from_bytes(scratch.read_bytes(), kind))
    return cautions


def _is_onnx(path: Path) -> bool:
    with path.open("rb") as file:  # the version of the format, and then the producer's name
        return re.match(rb"\x08[\x03-\x20]\x12", file.read(3)) is not None


def _load_onnx(path: Path) -> OnnxModel:
    try:
        model = OnnxModel(path.read_bytes())
    except ThinwoodError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise InputError(f"{path} is not an ONNX file that runs here: {reason(error)}.") from error
    return model


def _format_in(path: Path) -> Format | None:
    try:
        with path.open("rb") as file:
            return format_of(file.read(64))
    except OSError:  # loading it says so
        return None


def _load_booster(path: Path, kind: Format) -> Any:
    try:
        return from_bytes(path.read_bytes(), kind)
    except ThinwoodError:
        raise
    except Exception as error:  # each library has errors of its own
        raise InputError(
            f"{path} is not a model that {LIBRARIES[kind]} can load ({reason(error)}). "
            "Pass a whole file from its save_model."
        ) from error
