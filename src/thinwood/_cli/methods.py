"""Methods and metrics from their names on the command line. Settings are parsed, and never run."""

import ast
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from thinwood._utils.errors import InputError, reason
from thinwood.methods import Method, names
from thinwood.methods._registry import resolve

_ONE_METHOD = re.compile(r"""(?:[^,(]|\((?:"[^"]*"|'[^']*'|\([^()]*\)|[^()])*\)?)+""")


def find_method(text: str) -> Method:
    """NAME or MODULE:CLASS, which settings may follow, as in w2p(threshold=3)."""
    name, bracket, _ = (part.strip() for part in text.partition("("))
    settings = _settings(text) if bracket else {}
    found = _imported(name, "method", "CLASS") if ":" in name else type(resolve(name))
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


def _settings(text: str) -> dict[str, Any]:
    try:
        call = ast.parse(f"method{text[text.index('(') :].strip()}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            return {own.arg or "**": ast.literal_eval(own.value) for own in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    raise InputError(
        f"Cannot read the settings of {text!r}. Name each one, and give it a number, quoted text, "
        "True, False or None: w2p(threshold=3)."
    )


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
