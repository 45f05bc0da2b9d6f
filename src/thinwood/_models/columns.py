"""Which of a model's columns are categories, and supplying those that a booster does not record.

Columns are followed through pipelines. A batch may hold only digits, or a category such as "None",
and must not be read by its looks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from thinwood._models.editing import estimators_within, refuses_fit
from thinwood._models.model import Model
from thinwood._models.registry import as_estimator, every_part, library_for, parse, read, snapshot
from thinwood._models.spellings import CategoryKeys
from thinwood._trees.ensemble import unlisted_error
from thinwood._utils.arrays import Array
from thinwood._utils.errors import explaining_refusals
from thinwood._utils.rows import through


class Flow(NamedTuple):
    """The columns that go into a step or come out of it."""

    origins: list[str | None]  # the model's column that each one is, if any
    in_order: bool = True  # a function that does not name its output may have moved them


Trace = list[tuple[Any, Flow]]

_LOST = Flow([], in_order=False)


def column_names(estimator: Any) -> list[str]:
    """Return the names of its columns, or numbers from 0 if it was fitted without names."""
    names, width = read(estimator).columns()
    return [str(name) for name in names or range(width or 0)]


def classes_of(estimator: Any) -> Array | None:
    """Return the classes that it lists, as scikit-learn's estimators and AutoGluon's do."""
    classes = getattr(estimator, "classes_", getattr(estimator, "class_labels", None))
    return None if classes is None else np.asarray(classes)


def trace(estimator: Any, followed: type | tuple[type, ...] = object) -> Trace:
    """Return each estimator in the model, and what it is given.

    A column that keeps its name in a step of a `followed` type is the same one. Others lose it.
    """
    names = column_names(estimator)
    tracer, parts = _Tracer(names, followed), list(estimators_within(estimator))
    tracer.through(estimator, Flow([*names]))
    for part in parts:  # those inside an unknown estimator are found only by their columns' names
        if id(part) not in tracer.entering:
            tracer.through(part, _LOST)
    return [(part, tracer.entering[id(part)]) for part in parts]


class _Tracer:
    def __init__(self, names: list[str], followed: type | tuple[type, ...]) -> None:
        self._known_by_name, self._followed = set(names if followed is object else ()), followed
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

        node = read(step)
        for member in node.members:
            self.through(member.estimator, flow)
        if node.parts:
            for part in node.parts:
                flow = self.through(part.estimator, flow)
            return flow
        if hasattr(step, "_preprocessor"):  # histogram boosting encodes its own categories
            return self.through(step._preprocessor, flow)
        if isinstance(step, FeatureUnion):
            kept = (part for _, part in step.transformer_list if part != "drop")
            parts = [self.through(part, flow) for part in kept]
            origins = [origin for part in parts for origin in part.origins]
            return Flow(origins) if all(part.in_order for part in parts) else _LOST
        if isinstance(step, ColumnTransformer):
            return self._branches(step, flow) if flow.in_order else _LOST
        if isinstance(step, FunctionTransformer) and step.func is None:
            return flow
        return _by_names(step, flow, names) if isinstance(step, self._followed) else _LOST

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
    numbered: dict[str, pd.Index] = field(default_factory=dict)  # which text would never match
    keyed: dict[str, CategoryKeys] = field(default_factory=dict)  # any text at all is a category
    gapless: set[str] = field(default_factory=set)  # those of the keyed that take no missing cell
    rewritten: set[str] = field(default_factory=set)  # by some step, before they are encoded
    untraced: list[set[Any]] = field(default_factory=list)  # of columns that cannot be told
    imputed: dict[str, Any] = field(default_factory=dict)  # the type that an imputer was fitted on


def text_columns(estimator: Any) -> TextColumns:
    if hasattr(estimator, "text_columns_"):  # an ONNX file says so itself, of those that it tests
        listed = estimator.text_columns_.items()
        words = {name: known for name, known in listed if all(type(word) is str for word in known)}
        return TextColumns(
            known={name: known for name, known in listed if name not in words},
            keyed={name: CategoryKeys(frozenset(known)) for name, known in words.items()},
            rewritten=estimator.text_columns_.keys() - words.keys(),
        )
    by_name, imputed, untouched = (trace(estimator, kinds) for kinds in (object, SimpleImputer, ()))
    text = TextColumns()
    for part, flow in untouched:
        for at, labels in library_for(part).categories(part).items() if any(flow.origins) else ():
            if (origin := flow.origins[at]) is not None:
                text.typed[origin] = labels
    text.known = {name: set(labels) for name, labels in text.typed.items() if are_words(labels)}
    for part, flow in by_name:
        if hasattr(part, "categories_"):
            _credit([_words(labels) for labels in part.categories_], flow, text)
    for part, flow in by_name:  # an imputer's mark must reach it as it is
        if isinstance(mark := getattr(part, "missing_values", np.nan), str | None):
            for name in text.known.keys() & set(flow.origins):
                text.known[name].add(mark)
    for part, flow in untouched:
        library, origins = library_for(part), dict(enumerate(flow.origins))
        if unlisted := list(filter(None, map(origins.get, library.unlisted(part)))):
            raise unlisted_error(unlisted)
        text.gapless |= set(filter(None, map(origins.get, library.hashed(part))))
    for part, flow in imputed:
        for at, keys in library_for(part).category_keys(part).items() if flow.origins else ():
            if (origin := flow.origins[at]) is not None and origin not in text.known:
                text.keyed[origin] = text.keyed.get(origin, keys) | keys
        if isinstance(part, SimpleImputer) and hasattr(part, "_fit_dtype"):
            text.imputed |= dict.fromkeys(filter(None, flow.origins), part._fit_dtype)
    encoded = _passed_to_encoders(imputed) | text.typed
    text.numbered = {name: known for name, known in encoded.items() if name not in text.known}
    text.rewritten = text.known.keys() - encoded.keys()
    if refuses_fit(estimator):
        _mark_partial_lists(by_name, text)
    return text


def _mark_partial_lists(parts: Trace, text: TextColumns) -> None:
    """A student's encoders list only the categories that it uses, so the others are not new."""
    listed = (flow for part, flow in parts if isinstance(getattr(part, "categories", ""), list))
    for name in {origin for flow in listed for origin in flow.origins if origin is not None}:
        if name in text.known and all(type(word) is str for word in text.known[name]):
            text.keyed[name] = CategoryKeys(frozenset(text.known.pop(name)))
        else:
            text.rewritten.add(name)


def are_words(categories: pd.Index) -> bool:
    """Return whether these are text or booleans, which beside a gap would be read as numbers."""
    return categories.inferred_type in ("string", "boolean")


def _passed_to_encoders(parts: Trace) -> dict[str, pd.Index]:
    encoded: dict[str, pd.Index] = {}
    for part, flow in parts:
        for origin, labels in zip(flow.origins, getattr(part, "categories_", ()), strict=False):
            if origin is not None:
                known = pd.Index(labels).dropna()
                encoded[origin] = known.append(encoded.get(origin, known)).unique()
    return encoded


def _words(categories: Any) -> set[Any]:
    words = {label for label in categories if isinstance(label, str | bool | np.bool_)}
    return words | {label for label in categories if label is None} if words else set()


def _credit(words: list[set[Any]], flow: Flow, text: TextColumns) -> None:
    """Give the words that an encoder knows in each of its columns to the model's column."""
    origins = flow.origins
    if len(origins) != len(words) or not (flow.in_order or all(words)):
        origins = [None] * len(words)
    elif not flow.in_order:  # all are text, but any may be any
        words = [set().union(*words)] * len(words)
    for origin, known in zip(origins, words, strict=True):
        if known and origin is not None:
            text.known[origin] = text.known.get(origin, set()) | known
        elif any(isinstance(word, str) for word in known):
            text.untraced.append(known)


def with_categories(estimator: Any, X: Any) -> Any:
    """Return the estimator, or if it lacks any categories, a copy that has those of these rows."""
    is_table = isinstance(X, pd.DataFrame | np.ndarray)
    parts = every_part(estimator) if is_table else []
    if not any(library_for(part).wants_categories(part) for part in parts):
        return estimator
    estimator = snapshot(as_estimator(estimator))
    with explaining_refusals(type(estimator).__name__):
        for part, rows in _with_rows(parse(estimator), X):
            library = library_for(part)
            labels = library.wants_categories(part) and _labels_in(rows, library.hashed(part))
            if labels:
                library.supply_categories(part, labels, rows)
    return estimator


def name_categories(estimator: Any, labels: Mapping[str, pd.Index]) -> set[str]:
    """Record the categories in its boosters, by a column's name or number. Return those unused."""
    unused = set(labels)
    for part in every_part(estimator) if labels else ():
        if (library := library_for(part)).file_starts:
            spelled = dict(zip(library.rules.spelled(labels), labels, strict=True))
            columns = enumerate(column_names(part))
            if matched := {at: spelled[name] for at, name in columns if name in spelled}:
                library.supply_categories(part, {at: labels[name] for at, name in matched.items()})
                unused -= set(matched.values())
    return unused


def _with_rows(model: Model, X: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each ensemble, and the rows as they reach it."""
    X = through(model.steps, X)
    for member in model.core.members:
        yield from _with_rows(Model(member), X)
    yield model.core.estimator, X


def _labels_in(X: Any, hashed: list[int]) -> dict[int, pd.Index]:
    labels = {}
    for at, (_, column) in enumerate(pd.DataFrame(X).items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            labels[at] = column.cat.categories
        elif at in hashed:
            labels[at] = pd.Index(column.dropna().unique().tolist())
    return labels
