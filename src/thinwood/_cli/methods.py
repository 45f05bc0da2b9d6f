"""A method from its name on the command line."""

import pkgutil
import sys
from pathlib import Path

from thinwood._utils.errors import InputError, reason
from thinwood.methods import Method
from thinwood.methods._registry import resolve


def find_method(name: str) -> Method:
    """A method by its name, or a user's own as MODULE:CLASS, also from the current folder."""
    if ":" not in name:
        return resolve(name)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot load the method {name!r}: {reason(error)}. Pass MODULE:CLASS, such as "
            "mine:MyMethod for a class in mine.py."
        ) from error
    return resolve(found() if isinstance(found, type) and issubclass(found, Method) else found)
