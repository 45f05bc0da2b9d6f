"""scikit-learn's transformers, read as transforms of single columns."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import get_tags

from thinwood._models.editing import package_of
from thinwood._models.registry import parse
from thinwood._program.features import (
    Arithmetic,
    CannotFold,
    Cast,
    Feature,
    Fill,
    IsMissing,
    Position,
    Take,
    ToMissing,
    Transform,
    finite,
    is_nan,
)
from thinwood._utils.errors import InputTypeError, listing


class Flow(NamedTuple):
    """A flow is the table between two steps."""

    features: Sequence[Feature]
    is_sparse: bool = False
    checked: Sequence[Feature] = ()  # some step so far refuses a row in which one of these is NaN


def through(steps: Iterable[Any], flow: Flow) -> Flow:
    """Return the table that these steps make of this one."""
    for model in map(parse, steps):
        flow, step = through(model.steps, flow), model.core.estimator
        if step is None or step == "passthrough" or hasattr(step, "fit_resample"):
            continue
        if why := getattr(step, "why_not_folded", None):
            raise InputTypeError(why)
        is_selector = isinstance(step, SelectorMixin) and package_of(step) == "sklearn"
        if (read := _selected if is_selector else _READERS.get(type(step))) is None:
            raise CannotFold(f"a {type(step).__name__}")
        flow = read(step, flow)
    return flow


def _selected(step: Any, flow: Flow) -> Flow:
    # From one frame to another, it passes the columns on without a look at them.
    gives_frame = getattr(step, "_sklearn_output_config", {}).get("transform") == "pandas"
    is_unchecked = gives_frame and hasattr(step, "feature_names_in_")
    refused = () if is_unchecked or get_tags(step).input_tags.allow_nan else flow.features
    features = _in_one_array(flow.features)
    kept = [features[at] for at in step.get_support(indices=True)]
    return Flow(kept, flow.is_sparse, [*flow.checked, *refused, *finite(refused)])


def _function(step: Any, flow: Flow) -> Flow:
    if step.func is not None:
        raise CannotFold(f"a FunctionTransformer of {getattr(step.func, '__name__', 'a function')}")
    return flow


def _columns(step: Any, flow: Flow) -> Flow:
    branches = [
        (name, branch, [flow.features[at] for at in step._transformer_to_input_indices[name]])
        for name, branch, _ in step.transformers_
    ]
    return _side_by_side(step, flow, branches)._replace(is_sparse=step.sparse_output_)


def _union(step: Any, flow: Flow) -> Flow:
    branches = [(name, branch, flow.features) for name, branch in step.transformer_list]
    return _side_by_side(step, flow, branches)


def _side_by_side(step: Any, flow: Flow, branches: Iterable[tuple[str, Any, Any]]) -> Flow:
    features, is_sparse, checked = list[Feature](), False, list(flow.checked)
    for name, branch, taken in branches:
        if taken and branch != "drop":
            part = through([branch], Flow(taken, flow.is_sparse))
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                if not weight > 0:
                    raise CannotFold(f"a {type(step).__name__} with a weight of {weight}")
                weights = np.full(len(part.features), weight, _float_type(part.features))
                part = _computed(part, [(np.multiply, weights)])
            features += part.features
            is_sparse, checked = is_sparse or part.is_sparse, [*checked, *part.checked]
    return Flow(_in_one_array(features), is_sparse, checked)


def _imputed(step: Any, flow: Flow) -> Flow:
    marker, features, checked = step.missing_values, _in_one_array(flow.features), flow.checked
    if step._fit_dtype.kind == "O":  # it then works on objects, whose numbers are doubles
        features = [feature._replace(dtype=np.float64) for feature in features]
    else:
        checked = [*checked, *finite(features)]
    if marker is None or not pd.isna(marker):
        checked = [*checked, *features]
        features = [feature.then(_marking(marker, feature.dtype)) for feature in features]
    # A column that was empty in training is dropped. Newer versions cast the others' statistics
    # to the type of the training rows, and only then to that of the rows at hand.
    kept = np.flatnonzero(~is_nan(step.statistics_))
    fills = step.statistics_[kept].astype(getattr(step, "_fill_dtype", step.statistics_.dtype))
    filled = [
        features[at].then(
            Fill(float(np.float32(fill)) if features[at].dtype == np.float32 else fill)
        )
        for at, fill in zip(kept, fills.tolist(), strict=True)
    ]
    marked = step.indicator_.features_ if step.add_indicator else ()
    return Flow(
        [*filled, *(features[at].then(IsMissing()) for at in marked)], flow.is_sparse, checked
    )


def _marking(marker: Any, dtype: Any) -> ToMissing:
    """Return the span of a marker, which in float32 is every number that rounds as it does."""
    if dtype != np.float32 or not isinstance(marker, float) or float(np.float32(marker)) == marker:
        return ToMissing(marker, marker)
    cell = np.float32(marker)
    ends = (
        np.nextafter(cell, np.array([-np.inf, np.inf], np.float32)).astype(np.float64) + cell
    ) / 2
    return ToMissing(*np.nextafter(ends, marker).tolist())


def _standardised(step: Any, flow: Flow) -> Flow:
    dtype = _float_type(flow.features) if _rounds_its_constants() else np.float64
    mean = step.mean_.astype(dtype) if step.with_mean else None
    scale = step.scale_.astype(np.float64 if flow.is_sparse else dtype) if step.with_std else None
    return _scaled(flow, [(np.subtract, mean), _division(scale, flow)])


def _robustly_scaled(step: Any, flow: Flow) -> Flow:
    return _scaled(flow, [(np.subtract, step.center_), _division(step.scale_, flow)])


def _min_max_scaled(step: Any, flow: Flow) -> Flow:
    clipping = _clipping(step.feature_range, flow) if step.clip else []
    return _scaled(flow, [(np.multiply, step.scale_), (np.add, step.min_), *clipping])


def _max_abs_scaled(step: Any, flow: Flow) -> Flow:
    clipping = _clipping((-1, 1), flow) if getattr(step, "clip", False) else []
    return _scaled(flow, [_division(step.scale_, flow), *clipping])


def _division(scale: Any, flow: Flow) -> tuple[np.ufunc, Any]:
    return (np.multiply, 1 / scale) if flow.is_sparse and scale is not None else (np.divide, scale)


def _clipping(bounds: tuple[float, float], flow: Flow) -> list[tuple[np.ufunc, Any]]:
    (low, high), ones = bounds, np.ones(len(flow.features))
    return [(np.maximum, low * ones), (np.minimum, high * ones)]


def _scaled(flow: Flow, arithmetic: Sequence[tuple[np.ufunc, Any]]) -> Flow:
    checked = [*flow.checked, *finite(flow.features, _float_type(flow.features))]
    return _computed(flow._replace(checked=checked), arithmetic)


def _computed(flow: Flow, arithmetic: Sequence[tuple[np.ufunc, Any]]) -> Flow:
    """Return the flow after these functions, each with a constant a feature, or None to skip it."""
    dtype, features = _float_type(flow.features), []
    for at, feature in enumerate(flow.features):
        steps = (Arithmetic(does, by[at]) for does, by in arithmetic if by is not None)
        features.append(feature.then(Cast(dtype), *steps)._replace(dtype=dtype))
    return flow._replace(features=features)


@cache
def _rounds_its_constants() -> bool:
    """Return whether this version's StandardScaler rounds its constants for float32 rows."""
    scaler = preprocessing.StandardScaler(with_std=False).fit([[1 + 2.0**-30]])
    return bool(np.asarray(scaler.transform(np.ones((1, 1), np.float32)))[0, 0] == 0)


def _encoded(step: Any, flow: Flow) -> Flow:
    """Return the encoded flow. The encoder is asked for each code, so no rule is repeated here."""
    takes_unknown = getattr(step, "handle_unknown", None) != "error"
    table = _codes(step, takes_unknown)
    n_columns = len(step.categories_)
    widths = getattr(step, "_n_features_outs", [table.shape[1] // n_columns] * n_columns)
    features, checked, unknown = list[Feature](), list(flow.checked), table.shape[0] - 1
    for feature, known, end, width in zip(
        flow.features, step.categories_, np.cumsum(widths), widths, strict=True
    ):
        if isinstance(feature.first_reading, Cast):
            raise CannotFold(f"a scaler before its {type(step).__name__}")
        if Fill in map(type, feature.transforms):  # so only None, through pandas, can be its NaN
            known = np.where(is_nan(known), None, known) if is_nan(known).any() else known
        gaps = is_nan(known)
        missing = gaps.argmax() if gaps.any() else unknown
        codes = table[[*np.flatnonzero(~gaps), unknown, missing], end - width : end].tocsc()
        dtype = object if known.dtype.kind in "OU" else None
        position = Position(known[~gaps].tolist(), dtype, bool(gaps.any()))
        checked += finite([feature] if dtype is None else [])
        feature = feature.then(position)._replace(dtype=table.dtype)
        features += (feature.then(Take(codes, at)) for at in range(width))
        refused = [] if takes_unknown else [-2] if gaps.any() else [-2, -1]
        checked.append(feature.then(refusing(codes.shape[0], refused)))
    return Flow(features, getattr(step, "sparse_output", False), checked)


def refusing(n_positions: int, refused: list[int]) -> Transform:
    table = np.zeros((n_positions, 1))
    table[refused] = np.nan
    return Take(sparse.csc_array(table))


def _codes(step: Any, takes_unknown: bool) -> Any:
    """Return the codes: row i has every column's category i, and the last row unknown ones."""
    encoder, names = copy.copy(step), getattr(step, "feature_names_in_", None)
    encoder._sklearn_output_config, encoder.sparse_output = {"transform": "default"}, True

    def transform(columns: Iterable[Any]) -> Any:
        frame = pd.concat([pd.Series(cells, dtype=_dtype(cells)) for cells in columns], axis=1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about unknown categories
            return sparse.csr_array(
                encoder.transform(frame if names is None else frame.set_axis(names, axis=1))
            )

    n_rows = max(map(len, step.categories_))
    known = transform(np.resize(keys, n_rows) for keys in step.categories_)
    unknown = sparse.csr_array((1, known.shape[1]), dtype=known.dtype)
    if takes_unknown:
        unknown = transform(
            np.array([novel(keys.tolist())], _dtype(keys, float)) for keys in step.categories_
        )
    return sparse.vstack([known, unknown], format="csr")


def _dtype(categories: Any, of_numbers: Any = None) -> Any:
    if categories.dtype.kind not in "OUfiub":
        raise CannotFold(
            f"an encoder of {categories.dtype}, such as {listing(categories[:1].astype(str))}"
        )
    return object if categories.dtype.kind in "OU" else of_numbers


def novel(categories: Sequence[Any]) -> Any:
    """Return a category of the same kind that is none of these."""
    if words := [key for key in categories if isinstance(key, str)]:
        return "?" + max(words, key=len)
    return min(set(range(len(categories) + 1)) - set(categories))


def _in_one_array(features: Sequence[Feature]) -> list[Feature]:
    dtype = _float_type(features)
    return [feature._replace(dtype=dtype) for feature in features]


def _float_type(features: Sequence[Feature]) -> Any:
    common = np.result_type(np.bool_, *{feature.dtype for feature in features})
    return np.float32 if common == np.float32 else np.float64


_READERS: dict[type, Callable[[Any, Flow], Flow]] = {
    ColumnTransformer: _columns,
    FeatureUnion: _union,
    SimpleImputer: _imputed,
    preprocessing.FunctionTransformer: _function,
    preprocessing.StandardScaler: _standardised,
    preprocessing.RobustScaler: _robustly_scaled,
    preprocessing.MinMaxScaler: _min_max_scaled,
    preprocessing.MaxAbsScaler: _max_abs_scaled,
    preprocessing.OneHotEncoder: _encoded,
    preprocessing.OrdinalEncoder: _encoded,
    preprocessing.TargetEncoder: _encoded,
}
