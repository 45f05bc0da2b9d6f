"""The columns that a model takes as categories.

A batch may hold only digits, or a category such as "None", and must not be read by its looks.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.registry import library_for
from thinwood._models.tracing import Flow, Trace, trace


@dataclass
class TextColumns:
    known: dict[str, set[Any]] = field(default_factory=dict)  # by column, the categories
    typed: dict[str, pd.Index] = field(default_factory=dict)  # pandas categories, for a booster
    numbered: set[str] = field(default_factory=set)  # categories that text would never match
    untraced: list[set[Any]] = field(default_factory=list)  # of columns that cannot be told


def text_columns(model: Any) -> TextColumns:
    if hasattr(model, "text_columns_"):  # an ONNX file says so itself
        return TextColumns(dict(model.text_columns_))
    untouched = trace(model, untouched=True)
    found = TextColumns(typed=_passed_to_boosters(untouched))
    found.known = {name: set(own) for name, own in found.typed.items() if are_words(own)}
    for part, flow in trace(model):
        if hasattr(part, "categories_"):
            _credit([_words(own) for own in part.categories_], flow, found)
    found.numbered = {*found.typed, *_passed_to_encoders(untouched)} - set(found.known)
    return found


def are_words(categories: pd.Index) -> bool:
    """True and False count, since beside a gap they would be read as 1.0 and 0.0."""
    return categories.inferred_type in ("string", "boolean")


def _passed_to_boosters(untouched: Trace) -> dict[str, pd.Index]:
    return {
        origin: labels
        for part, flow in untouched
        if any(flow.origins)
        for column, labels in library_for(part).categories(part).items()
        if (origin := flow.origins[column]) is not None
    }


def _passed_to_encoders(untouched: Trace) -> set[str]:
    return {
        origin
        for part, flow in untouched
        for origin, own in zip(flow.origins, getattr(part, "categories_", ()), strict=False)
        if origin is not None and own.dtype.kind in "fiu"
    }


def _words(categories: Any) -> set[Any]:
    words = {one for one in categories if isinstance(one, str | bool | np.bool_)}
    return words | {one for one in categories if one is None} if words else set()


def _credit(words: list[set[Any]], flow: Flow, found: TextColumns) -> None:
    """Give the words that an encoder knows in each of its columns to the model's column."""
    origins = flow.origins
    if len(origins) != len(words) or not (flow.in_order or all(words)):
        origins = [None] * len(words)
    elif not flow.in_order:  # all are text, but any may be any
        words = [set().union(*words)] * len(words)
    for origin, own in zip(origins, words, strict=True):
        if own and origin is not None:
            found.known[origin] = found.known.get(origin, set()) | own
        elif any(isinstance(one, str) for one in own):
            found.untraced.append(own)
