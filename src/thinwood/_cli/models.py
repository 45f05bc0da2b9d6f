"""A command's model, with what its options add to the file."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from thinwood._cli.console import notify
from thinwood._files.loading import load_model
from thinwood._models.categories import name_categories
from thinwood._models.model import as_estimator
from thinwood._utils.errors import InputError


def open_model(path: Path, categories: list[str] | None) -> Any:
    given = dict(map(_parse, categories or ()))
    model = as_estimator(load_model(path, notify))
    name_categories(model, given)
    return model


def _parse(text: str) -> tuple[str, pd.Index]:
    """Numbers are taken for numbers, unless that would change how one of them is written."""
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
