"""Loading a model of any format, or saying in one line why not."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sklearn.exceptions import InconsistentVersionWarning

from thinwood._files import versions
from thinwood._files.base import Format, may_hold_a_pickle
from thinwood._files.compression import check_expanded_size, ending_of
from thinwood._files.registry import format_of
from thinwood._models.registry import LIBRARIES
from thinwood._utils.errors import InputError, ThinwoodError, listing, reason


def load_model(path: Path, notify: Callable[[str], None]) -> Any:
    """Loads a model by its content. A joblib or pickle file runs any code in it."""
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
    for version in versions.warned_of(caught):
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
    """Refuses anything but a model, or a list or dict of models that vote."""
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
