"""Finding the models, methods and metrics that a command names."""

import csv
import pkgutil
import re
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from thinwood._cli.console import notify
from thinwood._files.registry import load_model
from thinwood._models import columns
from thinwood._models.registry import as_estimator
from thinwood._utils.errors import InputError, listing, reason
from thinwood.methods import Method, names
from thinwood.methods._registry import parse, resolve

_ONE_METHOD = re.compile(r"""(?:[^,(]|\((?:"[^"]*"|'[^']*'|\([^()]*\)|[^()])*\)?)+""")


def find_method(text: str) -> Method:
    """Return the method for NAME or MODULE:CLASS, with settings as in w2p(threshold=3)."""
    name, settings = parse(text)
    if ":" not in name:
        return resolve(text)
    method = _imported(name, "method", "MODULE:CLASS, such as mine:MyMethod for a class")
    try:
        if isinstance(method, type) and issubclass(method, Method):
            return method(**settings)
        return resolve(method).set_params(**settings) if settings else resolve(method)
    except TypeError as error:
        raise InputError(f"Cannot make the method {text!r}: {reason(error)}.") from error


def find_methods(listed: str | None) -> dict[str, Method]:
    """Return the listed methods by their text. "all" stands for every built-in method."""
    items = filter(None, map(str.strip, _ONE_METHOD.findall(listed or "")))
    wanted = (text for item in items for text in (names() if item == "all" else [item]))
    return {text: find_method(text) for text in wanted if text != "fair"}


def find_metric(name: str | None) -> Any:
    form = "MODULE:FUNCTION, such as mine:profit for a function"
    return _imported(name, "metric", form) if name and ":" in name else name


def _imported(name: str, what: str, form: str) -> Any:
    """Import MODULE:NAME, which may also lie in the current folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        with redirect_stdout(sys.stderr):
            return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        is_needed = isinstance(error, ImportError) and not name.startswith(str(error.name))
        remedy = "Install what it imports" if is_needed else f"Pass {form} in mine.py"
        raise InputError(f"Cannot load the {what} {name!r}: {reason(error)}. {remedy}.") from error


def find_teacher(path: Path, categories: list[str] | None) -> Any:
    """Return the model in a file, or whatever MODULE:NAME names."""
    if path.exists() or not re.fullmatch(r"[\w.]{2,}:[\w.]+", str(path)):
        return open_model(path, categories)
    model = _imported(str(path), "model", "MODULE:NAME, such as mine:score for a function")
    return _with_categories(model, categories)


def open_model(path: Path, categories: list[str] | None) -> Any:
    return _with_categories(load_model(path, notify), categories)


def _with_categories(model: Any, categories: list[str] | None) -> Any:
    name_categories([model := as_estimator(model)], categories)
    return model


def name_categories(models: list[Any], categories: list[str] | None) -> None:
    labels = dict(map(_parse_categories, categories or ()))
    if unused := set(labels).intersection(
        *(columns.name_categories(one, labels) for one in models)
    ):
        raise InputError(
            f"--categories names {listing(sorted(unused))}, a column of no booster here."
        )


def _parse_categories(text: str) -> tuple[str, pd.Index]:
    """Parse COLUMN=A,B. The categories are numbers if that keeps each text's spelling."""
    name, _, listed = text.partition("=")
    cells = next(csv.reader([listed], skipinitialspace=True), [])
    if not cells or len(set(cells)) < len(cells):
        raise InputError(f"--categories has {text!r}. Pass COLUMN=A,B,C, with each category once.")
    for kind in (int, float):
        with suppress(ValueError):
            if [str(kind(cell)) for cell in cells] == cells:
                return name, pd.Index(map(kind, cells))
    is_boolean = set(cells) <= {"False", "True"}
    return name, pd.Index([cell == "True" for cell in cells] if is_boolean else cells)
