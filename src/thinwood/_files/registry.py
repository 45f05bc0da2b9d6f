"""The formats of model files, and loading a model from any of them.

A new format or export language is one line of `FORMATS`.
"""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sklearn.exceptions import InconsistentVersionWarning

from thinwood._export.c import C, CHeader
from thinwood._export.csharp import CSharp
from thinwood._export.go import Go
from thinwood._export.java import Java
from thinwood._export.javascript import JavaScript, PlainJavaScript
from thinwood._export.python import Python
from thinwood._export.sql import SQL
from thinwood._files import versions
from thinwood._files.base import JOBLIB, Format, Pickle, may_hold_a_pickle
from thinwood._files.compression import COMPRESSORS, check_expanded_size, ending_of, pieces
from thinwood._files.exports import Onnx, SourceCode
from thinwood._files.safe_formats import Native, Skops
from thinwood._models.registry import LIBRARIES
from thinwood._utils.errors import InputError, ThinwoodError, listing, reason, unknown_name

FORMATS: tuple[Format, ...] = (
    JOBLIB,
    Pickle(),
    Skops(),
    Onnx(),
    SourceCode(C, (".c",)),
    SourceCode(CHeader, (".h",)),
    SourceCode(Python, (".py",)),
    SourceCode(JavaScript, (".mjs", ".js")),
    SourceCode(PlainJavaScript, (".cjs",)),
    SourceCode(Java, (".java",)),
    SourceCode(Go, (".go",)),
    SourceCode(CSharp, (".cs",)),
    SourceCode(SQL, (".sql",)),
    *(Native(library, ending) for library in LIBRARIES.values() for ending in library.file_starts),
)
_NO_MODELS = (".cpp", ".csv", ".html", ".pmml", ".zip")


def format_of(path: Path) -> Format | None:
    """Return a file's format by its content. The ending only breaks a tie."""
    start = next(pieces(path, 64), b"")
    for library in LIBRARIES.values():
        for pattern, what in library.unreadable_starts.items():
            if re.match(pattern, start):
                raise InputError(f"{path} is {what}.")
    matching = [format for format in FORMATS if re.match(format.start, start)]
    return min(matching, key=lambda format: ending_of(path) not in format.suffixes, default=None)


def format_named(name: object) -> Format:
    """Return the format of this name or ending, among those that hold any library's models."""
    if isinstance(name, Format):
        return name
    general = [format for format in FORMATS if format.library is None]
    for format in general:
        if str(name).lower().lstrip(".") in (format.name, *(end[1:] for end in format.suffixes)):
            format.check_installed()
            return format
    raise unknown_name("format", name, list(dict.fromkeys(format.name for format in general)))


def format_to_write(path: Path, source: Path | None = None) -> Format:
    """Return the format that the ending of `path` names, or else that of `source`."""
    format: Format = JOBLIB
    with suppress(Exception):  # loading it says what is wrong
        format = (source and source.is_file() and format_of(source)) or JOBLIB
    named = [other for other in FORMATS if ending_of(path) in other.suffixes]
    format = next((other for other in named if other.library in (None, format.library)), format)
    if (
        (named and format not in named)
        or ending_of(path) in _NO_MODELS
        or (format.runs_code and not may_hold_a_pickle(path))
        or (path.suffix.lower() in COMPRESSORS and not format.takes_compression)
    ):
        raise InputError(
            f"The output {path} would hold a {format.library or format.name} model under a "
            f"{path.suffix} name. Give it the ending .{format.name}."
        )
    format.check_installed()
    return format


def load_model(path: Path, notify: Callable[[str], None]) -> Any:
    """Load a model by its content. A joblib or pickle file runs any code in it."""
    format = _checked_format(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            model = format.load(path)
        except (ThinwoodError, MemoryError):
            raise
        except Exception as error:  # loading can raise anything
            raise _failure(path, format, error) from error
    _check_is_model(model, path)
    # A loaded model does not keep its writer's version, which only the warnings name.
    warned = (w.message for w in caught if isinstance(w.message, InconsistentVersionWarning))
    for version in sorted({warning.original_sklearn_version for warning in warned}):
        versions.check_usable(model, path, version)
        advice = "Run thinwood under the version that will serve the model."
        notify(f"{versions.mismatch(path, version)}. {advice}")
    return model


def _checked_format(path: Path) -> Format:
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        format = format_of(path)
        if format is not None:
            check_expanded_size(path)
    except ThinwoodError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except Exception as error:  # each compression has errors of its own
        raise _not_a_model(path, None, reason(error)) from error
    if format is None:
        why = "it starts as no model file does" if path.stat().st_size else "it is empty"
        raise _not_a_model(path, None, why)
    if format.runs_code and not may_hold_a_pickle(path):
        raise InputError(
            f"{path} is named as a {ending_of(path)} file but is a pickle, which would run any "
            "code in it. Ask for a file from skops.io.dump or from a booster's save_model, or give "
            "this one the ending .joblib if you trust it."
        )
    return format


def _failure(path: Path, format: Format, error: Exception) -> InputError:
    why = f"{type(error).__name__}: {reason(error)}" if format.runs_code else reason(error)
    if version := versions.other_in(format.version_pieces(path)):
        return versions.refusal(path, version, f"it does not load ({why})")
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("sklearn"):
        return InputError(
            f"{path} needs the module {error.name}, which is not installed. Install it, in the "
            "version that saved the model."
        )
    return _not_a_model(path, format, why)


def _not_a_model(path: Path, format: Format | None, why: str) -> InputError:
    boosters = (library.rules.library for library in LIBRARIES.values() if library.file_starts)
    *most, last = "joblib", "pickle", "skops", *boosters
    writer = format.writer if format else f"{', '.join(most)} or {last}"
    return InputError(
        f"{path} is not a model that loads here ({why}). Pass a whole file from {writer}."
    )


def _check_is_model(model: Any, path: Path) -> None:
    """Refuse anything but a model, or a list or dict of models that vote."""
    if isinstance(model, Mapping):
        parts, held = list(model.values()), f" with the keys {listing(model)}" if model else ""
    elif isinstance(model, list | tuple):
        parts = [part[-1] if isinstance(part, tuple) and part else part for part in model]
        held = f" of {listing(type(part).__name__ for part in parts)}" if parts else ""
    else:
        parts, held = [model], ""
    if not parts or not all({"predict", "predict_proba", "fit"} & set(dir(part)) for part in parts):
        raise InputError(
            f"{path} holds a {type(model).__name__}{held}, but a fitted model is needed. "
            "Save the model alone."
        )
