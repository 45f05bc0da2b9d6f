"""What users are told: errors that they can act on, and findings for the summary.

Each message says what came, what was needed and what to do.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class ThinwoodError(Exception):
    """The base of thinwood's errors. The command line prints them without a traceback."""


class InputError(ThinwoodError, ValueError):
    """An argument or a file has the wrong content."""


class NoEstimateError(InputError):
    """The rows given cannot measure a loss, as a booster's training rows cannot."""


class InputTypeError(ThinwoodError, TypeError):
    """An argument is the wrong kind of object, such as a model that thinwood cannot read."""


class VerificationError(ThinwoodError, ValueError):
    """Two predictions that had to agree did not, so nothing is returned or saved."""


class OutputError(ThinwoodError, OSError):
    """A file could not be written. An earlier one of that name is as it was."""


class MissingExtraError(ThinwoodError, ImportError):
    """A feature needs a package that is not installed."""


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import a module that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which does not import here "
            f"({reason(error)}). Install thinwood with its extra: pip install '.[{extra}]'"
        ) from error


def listing(values: Iterable[Any], limit: int = 6) -> str:
    """Quote the first few values for a message."""
    plain = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    shown = ", ".join(_shortened(repr(value), 60) for value in plain[:limit])
    return shown if len(plain) <= limit else f"{shown} and {len(plain) - limit:,} more"


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    names = list(known)
    close = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Use one of: {', '.join(names)}.")


def not_fitted(model_name: str) -> InputError:
    return InputError(f"The model is a {model_name} that is not fitted. Call its fit method first.")


def reason(error: BaseException) -> str:
    """Return another library's complaint as one line that can sit inside a message."""
    return _shortened(" ".join(str(error).split()), 240).rstrip(".") or type(error).__name__


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


@contextmanager
def explaining_refusals(model_name: str) -> Iterator[None]:
    """Turn a model's own complaint about its input into an error of ours."""
    try:
        yield
    except ThinwoodError:
        raise
    except Exception as error:
        from sklearn.exceptions import NotFittedError

        if isinstance(error, NotFittedError):
            raise not_fitted(model_name) from error
        # Some libraries have one class for all of their errors, which is none of Python's kinds.
        kind = type(error)
        is_library_error = kind.__base__ is Exception and kind.__module__ != "builtins"
        if not (is_library_error or isinstance(error, ValueError | TypeError | KeyError)):
            raise
        raise InputError(
            f"The {model_name} cannot take these rows: {reason(error)}. "
            "Correct those values, or pass the rows in the form that it takes."
        ) from error


def byte_size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    if seconds < 1e-6:
        return f"{1e3 * seconds:.5f} ms"
    digits = 1 if seconds >= 1e-3 else 3
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.{digits}f} ms"


class Finding:
    """A code, and the figures that its sentence needs. A figure may be another finding.

    An error whose message needs a finding takes one as its argument, as in
    ``InputError(Finding(...))``. The public calls put it into words before a user sees it.
    """

    def __init__(self, code: str, /, **figures: Any) -> None:
        self.code, self.figures = code, figures

    def __repr__(self) -> str:
        return f"Finding({self.code!r}, **{self.figures!r})"
