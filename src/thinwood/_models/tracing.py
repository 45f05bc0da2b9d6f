"""Following a model's columns through its pipelines, to learn which ones reach each step."""

from typing import Any, NamedTuple

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from thinwood._models.editing import estimators_within
from thinwood._models.wrappers import parts_of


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
    names = [str(name) for name in getattr(model, "feature_names_in_", ())]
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
        if len(flow.origins) != getattr(step, "n_features_in_", len(flow.origins)):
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
