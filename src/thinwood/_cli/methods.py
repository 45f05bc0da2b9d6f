"""Methods and metrics from their names on the command line."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from thinwood._utils.errors import InputError, reason
from thinwood.methods import Method, names
from thinwood.methods._registry import parse, resolve

_ONE_METHOD = re.compile(r"""(?:[^,(]|\((?:"[^"]*"|'[^']*'|\([^()]*\)|[^()])*\)?)+""")


def find_method(text: str) -> Method:
    """NAME or MODULE:CLASS, which settings may follow, as in w2p(threshold=3)."""
    name, settings = parse(text)
    if ":" not in name:
        return resolve(text)
    found = _imported(name, "method", "CLASS")
    try:
        if isinstance(found, type) and issubclass(found, Method):
            return found(**settings)
        return resolve(found).set_params(**settings) if settings else resolve(found)
    except TypeError as error:
        raise InputError(f"Cannot make the method {text!r}: {reason(error)}.") from error


def find_methods(listed: str | None) -> dict[str, Method]:
    """By the text of each. "all" stands for those of `names`."""
    items = filter(None, map(str.strip, _ONE_METHOD.findall(listed or "")))
    wanted = (one for item in items for one in (names() if item == "all" else [item]))
    return {text: find_method(text) for text in wanted if text != "fair"}


def find_metric(name: str | None) -> Any:
    return _imported(name, "metric", "FUNCTION") if name and ":" in name else name


def _imported(name: str, what: str, part: str) -> Any:
    """Also from the current folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        example = "MyMethod for a class" if what == "method" else "profit for a function"
        raise InputError(
            f"Cannot load the {what} {name!r}: {reason(error)}. Pass MODULE:{part}, such as "
            f"mine:{example} in mine.py."
        ) from error
