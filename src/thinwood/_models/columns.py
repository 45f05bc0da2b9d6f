"""Following a model's columns through its pipelines, to learn which ones it takes as categories.

A batch may hold only digits, or a category such as "None", and must not be read by its looks.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from thinwood._models.editing import estimators_within
from thinwood._models.inputs import columns_of
from thinwood._models.registry import library_for
from thinwood._models.wrappers import parts_of
from thinwood._trees.input_rules import unlisted_error


class Flow(NamedTuple):
    """The columns that go into a step or come out of it."""

    origins: list[str | None]  # the model's column that each one is, if any
    in_order: bool = True  # a function that does not name its output may have moved them


Trace = list[tuple[Any, Flow]]

_LOST = Flow([], in_order=False)


def trace(model: Any, untouched: bool = False) -> Trace:
    """Each estimator in the model, and what it is given.

    A column that keeps its name, as in an imputer, is the same one, unless it must be `untouched`.
    """
    names = [str(name) for name in columns_of(model)[0] or ()]
    tracer, parts = _Tracer(set() if untouched else set(names)), list(estimators_within(model))
    tracer.through(model, Flow([*names]))
    for part in parts:  # members of a vote, for one, are found only by their columns' names
        if id(part) not in tracer.entering:
            tracer.through(part, _LOST)
    return [(part, tracer.entering[id(part)]) for part in parts]


class _Tracer:
    def __init__(self, known_by_name: set[str]) -> None:
        self._known_by_name = known_by_name  # with none, a column is lost once it is changed
        self.entering: dict[int, Flow] = {}  # by the id of a step

    def through(self, step: Any, flow: Flow) -> Flow:
        if step is None or isinstance(step, str):  # "passthrough"
            return flow
        names = getattr(step, "feature_names_in_", None)
        if getattr(step, "n_features_in_", None) not in (None, 0, len(flow.origins)):
            flow = _LOST
        if not flow.in_order and names is not None and not self._known_by_name.isdisjoint(names):
            flow = Flow([str(name) if name in self._known_by_name else None for name in names])
        self.entering[id(step)] = flow

        if held := parts_of(step):
            for _, inner in held:
                flow = self.through(inner, flow)
            return flow
        if hasattr(step, "_preprocessor"):  # histogram boosting encodes its own categories
            return self.through(step._preprocessor, flow)
        if isinstance(step, FeatureUnion):
            parts = [self.through(one, flow) for _, one in step.transformer_list if one != "drop"]
            origins = [origin for part in parts for origin in part.origins]
            return Flow(origins) if all(part.in_order for part in parts) else _LOST
        if isinstance(step, ColumnTransformer):
            return self._branches(step, flow) if flow.in_order else _LOST
        if isinstance(step, FunctionTransformer) and step.func is None:
            return flow
        return _by_names(step, flow, names) if self._known_by_name else _LOST

    def _branches(self, step: Any, flow: Flow) -> Flow:
        origins: list[str | None] = []
        for name, branch, _ in getattr(step, "transformers_", ()):  # a template has none
            place = step.output_indices_[name]
            if width := place.stop - place.start:
                taken = [flow.origins[at] for at in step._transformer_to_input_indices[name]]
                out = self.through(branch, Flow(taken))
                is_followed = out.in_order and len(out.origins) == width
                origins += out.origins if is_followed else [None] * width
        return Flow(origins)


def _by_names(step: Any, flow: Flow, names: Any) -> Flow:
    names = [f"x{at}" for at in range(len(flow.origins))] if names is None else list(names)
    origin_of = dict(zip(names, flow.origins, strict=False))
    try:
        return flow._replace(origins=list(map(origin_of.get, step.get_feature_names_out(names))))
    except (AttributeError, TypeError, ValueError):
        return flow._replace(in_order=False)


@dataclass
class TextColumns:
    known: dict[str, set[Any]] = field(default_factory=dict)  # by column, the categories
    typed: dict[str, pd.Index] = field(default_factory=dict)  # pandas categories, for a booster
    numbered: set[str] = field(default_factory=set)  # categories that text would never match
    hashed: set[str] = field(default_factory=set)  # in which any text at all is a category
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
    for part, flow in untouched:
        library, origins = library_for(part), dict(enumerate(flow.origins))
        if unlisted := list(filter(None, map(origins.get, library.unlisted(part)))):
            raise unlisted_error(unlisted)
        found.hashed |= set(filter(None, map(origins.get, library.hashed(part))))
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
