"""What a pipeline's steps do to each column, bit for bit, and so what that column may hold."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from numbers import Real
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
from thinwood._models.lowered import TakeColumns
from thinwood._models.registry import parse
from thinwood._program.program import Column
from thinwood._trees.ensemble import InputRules
from thinwood._utils.arrays import Array, Bools
from thinwood._utils.errors import InputTypeError, listing

UNKNOWN = object()  # any category that no encoder has seen
_LAST_SINGLE = 2.0**128 - 2.0**103 - 2.0**75  # the last double that is finite as a float32


class CannotFold(InputTypeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The pipeline has {what}, which cannot be folded into the model exactly. Do that part "
            "before the pipeline, or use thinwood.compile, which runs any step."
        )


@dataclass(frozen=True)
class Cast:
    dtype: Any

    def __call__(self, values: Array) -> Array:
        return values.astype(self.dtype)


@dataclass(frozen=True)
class Arithmetic:
    """Arithmetic with a constant, which never reverses the order of two numbers."""

    function: np.ufunc
    constant: np.floating[Any] | Array  # or one for each value

    def __call__(self, values: Array) -> Array:
        return np.asarray(self.function(values, self.constant)).astype(values.dtype)


@dataclass(frozen=True)
class ToMissing:
    """Values from `low` to `high` become missing. For a category, both are that category."""

    low: Any
    high: Any

    def __call__(self, values: Array) -> Array:
        if self.low is self.high:
            return np.where(values == self.low, np.nan, values)
        return np.where((values >= self.low) & (values <= self.high), np.nan, values)


@dataclass(frozen=True)
class Fill:
    value: Any

    def __call__(self, values: Array) -> Array:
        filled = values.astype(object if isinstance(self.value, str) else values.dtype)
        filled[_is_nan(values)] = self.value
        return filled


@dataclass(frozen=True)
class IsMissing:
    def __call__(self, values: Array) -> Array:
        return _is_nan(values).astype(np.float64)


@dataclass(frozen=True)
class Finite:
    """`Finite` marks where a step refuses what is infinite in this type, and changes nothing."""

    dtype: Any

    def __call__(self, values: Array) -> Array:
        return values


@dataclass(frozen=True, eq=False)
class Position:
    """A value becomes its position among the categories, then any other, then NaN."""

    categories: list[Any]
    dtype: Any  # that a column needs, if it is to be compared with them
    knows_nan: bool = True

    def __call__(self, values: Array) -> Array:
        position_of = {category: at for at, category in enumerate(self.categories)}
        n_known = len(self.categories)
        positions = [position_of.get(value, n_known) for value in values.tolist()]
        return np.where(_is_nan(values), n_known + 1, positions)


@dataclass(frozen=True, eq=False)
class Take:
    """A `Position` becomes its entry in one column of a sparse table."""

    table: Any
    column: int = 0

    def __call__(self, values: Array) -> Array:
        return np.asarray(self.table[:, [self.column]].toarray()[values, 0], np.float64)


Transform = Cast | Arithmetic | ToMissing | Fill | IsMissing | Finite | Position | Take


class Feature(NamedTuple):
    """A feature is what a step takes or gives, in terms of one input column."""

    column: int
    dtype: Any
    transforms: tuple[Transform, ...] = ()

    def then(self, *transforms: Transform) -> "Feature":
        return self._replace(transforms=(*self.transforms, *transforms))

    @property
    def first_reading(self) -> Transform | None:
        """The first transform that reads the column as a number or a category, or sees its gaps."""
        readings = (step for step in self.transforms if not isinstance(step, Fill | ToMissing))
        return next(readings, None)


def apply(transforms: Iterable[Transform], values: Array) -> Array:
    with np.errstate(over="ignore"):
        for transform in transforms:
            values = transform(values)
    return values


def _finite(features: Iterable[Feature], dtype: Any = None) -> list[Feature]:
    """Return the features as a step checks them, in this type or else in each one's."""
    return [feature.then(Finite(dtype or feature.dtype)) for feature in features]


def _is_nan(values: Array) -> Bools:
    """Return where the values are NaN. None is not, as scikit-learn takes it for a category."""
    return np.asarray(pd.isna(values) & (values != None), bool)  # noqa: E711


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


def as_the_library_reads(flow: Flow, rules: InputRules) -> Flow:
    """Return the features that the trees compare, once their library has read this table."""
    features, checked = list(flow.features), list(flow.checked)
    for at, feature in enumerate(features):
        if at in rules.labels:
            n_known = len(known := rules.labels[at].tolist())
            dtype = pd.CategoricalDtype(rules.labels[at].dropna())
            feature = feature.then(Position(known, dtype))
            if rules.unknown_category == "refused":
                checked.append(feature.then(_refusing(n_known + 2, [-2])))
            if not rules.takes_missing_category:
                checked.append(feature.then(_refusing(n_known + 2, [-1])))
            codes = np.append(np.arange(n_known), [np.nan, np.nan])
            feature = feature.then(Take(sparse.csc_array(codes[:, None])))
        if flow.is_sparse and rules.absent_is_missing:
            feature = feature.then(ToMissing(0, 0))
        feature = feature.then(Cast(rules.dtype))
        if not np.isnan(rules.marker):
            feature = feature.then(ToMissing(*[rules.dtype(rules.marker)] * 2))
        features[at] = feature
    read = [feature for at, feature in enumerate(features) if at not in rules.unread]
    checked += [] if rules.takes_infinity else _finite(read, rules.dtype)
    takes_missing = rules.takes_sparse_missing if flow.is_sparse else rules.takes_missing
    return Flow(features, checked=checked if takes_missing else [*checked, *read])


def _selected(step: Any, flow: Flow) -> Flow:
    # From one frame to another, it passes the columns on without a look at them.
    gives_frame = getattr(step, "_sklearn_output_config", {}).get("transform") == "pandas"
    is_unchecked = gives_frame and hasattr(step, "feature_names_in_")
    refused = () if is_unchecked or get_tags(step).input_tags.allow_nan else flow.features
    features = _in_one_array(flow.features)
    kept = [features[at] for at in step.get_support(indices=True)]
    return Flow(kept, flow.is_sparse, [*flow.checked, *refused, *_finite(refused)])


def _taken(step: TakeColumns, flow: Flow) -> Flow:
    features = _in_one_array(flow.features)
    return flow._replace(features=[features[at] for at in step.columns])


def _function(step: Any, flow: Flow) -> Flow:
    if step.func is np.asarray and step.kw_args == {"dtype": "float64"} and not flow.is_sparse:
        return flow._replace(features=[f._replace(dtype=np.float64) for f in flow.features])
    if step.func is not None:
        raise CannotFold(f"a FunctionTransformer of {getattr(step.func, '__name__', 'a function')}")
    return flow


def _side_by_side(step: Any, flow: Flow) -> Flow:
    is_union = type(step) is FeatureUnion
    features, is_sparse, checked = list[Feature](), False, list(flow.checked)
    for name, branch, *_ in step.transformer_list if is_union else step.transformers_:
        places = range(len(flow.features)) if is_union else step._transformer_to_input_indices[name]
        taken = [flow.features[at] for at in places]
        if taken and branch != "drop":
            part = through([branch], Flow(taken, flow.is_sparse))
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                if not weight > 0:
                    raise CannotFold(f"a {type(step).__name__} with a weight of {weight}")
                weights = np.full(len(part.features), weight, _float_type(part.features))
                part = _computed(part, [(np.multiply, weights)])
            features += part.features
            is_sparse, checked = is_sparse or part.is_sparse, [*checked, *part.checked]
    return Flow(_in_one_array(features), is_sparse if is_union else step.sparse_output_, checked)


def _imputed(step: Any, flow: Flow) -> Flow:
    marker, features, checked = step.missing_values, _in_one_array(flow.features), flow.checked
    if step._fit_dtype.kind == "O":  # it then works on objects, whose numbers are doubles
        features = [feature._replace(dtype=np.float64) for feature in features]
    else:
        checked = [*checked, *_finite(features)]
    if marker is None or not pd.isna(marker):
        checked = [*checked, *features]
        features = [feature.then(_marking(marker, feature.dtype)) for feature in features]
    # A column that was empty in training is dropped. Newer versions cast the others' statistics
    # to the type of the training rows, and only then to that of the rows at hand.
    kept = np.flatnonzero(~_is_nan(step.statistics_))
    fills = step.statistics_[kept].astype(getattr(step, "_fill_dtype", step.statistics_.dtype))
    filled = []
    for at, fill in zip(kept, fills.tolist(), strict=True):
        is_single = features[at].dtype == np.float32
        filled.append(features[at].then(Fill(float(np.float32(fill)) if is_single else fill)))
    if step.add_indicator:
        filled += (features[at].then(IsMissing()) for at in step.indicator_.features_)
    return Flow(filled, flow.is_sparse, checked)


def _marking(marker: Any, dtype: Any) -> ToMissing:
    """Return the span of a marker, which in float32 is every number that rounds as it does."""
    if dtype != np.float32 or not isinstance(marker, float) or float(np.float32(marker)) == marker:
        return ToMissing(marker, marker)
    cell = np.float32(marker)
    neighbours = np.nextafter(cell, np.array([-np.inf, np.inf], np.float32)).astype(np.float64)
    return ToMissing(*np.nextafter((neighbours + cell) / 2, marker).tolist())


def _scaled(step: Any, flow: Flow) -> Flow:
    dtype, shift, scale = _float_type(flow.features), getattr(step, "center_", None), step.scale_
    if type(step) is preprocessing.StandardScaler:
        precision = dtype if _rounds_its_constants() else np.float64
        shift = step.mean_.astype(precision) if step.with_mean else None
        if step.with_std:
            scale = scale.astype(np.float64 if flow.is_sparse else precision)
    arithmetic: list[tuple[np.ufunc, Any]] = [(np.subtract, shift), (np.divide, scale)]
    if type(step) is preprocessing.MinMaxScaler:
        arithmetic = [(np.multiply, scale), (np.add, step.min_)]
    elif flow.is_sparse and scale is not None:
        arithmetic[-1] = np.multiply, 1 / scale
    if getattr(step, "clip", False):
        low, high = np.outer(getattr(step, "feature_range", (-1, 1)), np.ones(len(flow.features)))
        arithmetic += [(np.maximum, low), (np.minimum, high)]
    checked = [*flow.checked, *_finite(flow.features, dtype)]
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
    columns = zip(flow.features, step.categories_, np.cumsum(widths), widths, strict=True)
    for feature, known, end, width in columns:
        if isinstance(feature.first_reading, Cast):
            raise CannotFold(f"a scaler before its {type(step).__name__}")
        if Fill in map(type, feature.transforms):  # so only None, through pandas, can be its NaN
            known = np.where(_is_nan(known), None, known) if _is_nan(known).any() else known
        gaps = _is_nan(known)
        missing = gaps.argmax() if gaps.any() else unknown
        codes = table[[*np.flatnonzero(~gaps), unknown, missing], end - width : end].tocsc()
        dtype = object if known.dtype.kind in "OU" else None
        position = Position(known[~gaps].tolist(), dtype, bool(gaps.any()))
        checked += _finite([feature] if dtype is None else [])
        feature = feature.then(position)._replace(dtype=table.dtype)
        features += (feature.then(Take(codes, at)) for at in range(width))
        refused = [] if takes_unknown else [-2] if gaps.any() else [-2, -1]
        checked.append(feature.then(_refusing(codes.shape[0], refused)))
    return Flow(features, getattr(step, "sparse_output", False), checked)


def _refusing(n_positions: int, refused: list[int]) -> Transform:
    table = np.zeros((n_positions, 1))
    table[refused] = np.nan
    return Take(sparse.csc_array(table))


def _codes(step: Any, takes_unknown: bool) -> Any:
    """Return the codes: row i has every column's category i, and the last row unknown ones."""
    encoder, names = copy.copy(step), getattr(step, "feature_names_in_", None)
    encoder._sklearn_output_config, encoder.sparse_output = {"transform": "default"}, True

    def transform(columns: Iterable[Any]) -> Any:
        frame = pd.concat([pd.Series(cells, dtype=_dtype(cells)) for cells in columns], axis=1)
        frame = frame if names is None else frame.set_axis(names, axis=1)
        with warnings.catch_warnings(action="ignore"):  # about unknown categories
            return sparse.csr_array(encoder.transform(frame))

    n_rows = max(map(len, step.categories_))
    known = transform(np.resize(keys, n_rows) for keys in step.categories_)
    unknown = sparse.csr_array((1, known.shape[1]), dtype=known.dtype)
    if takes_unknown:
        new = (np.array([novel(keys.tolist())], _dtype(keys, float)) for keys in step.categories_)
        unknown = transform(new)
    return sparse.vstack([known, unknown], format="csr")


def _dtype(categories: Any, of_numbers: Any = None) -> Any:
    if categories.dtype.kind not in "OUfiub":
        example = listing(categories[:1].astype(str))
        raise CannotFold(f"an encoder of {categories.dtype}, such as {example}")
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
    TakeColumns: _taken,
    ColumnTransformer: _side_by_side,
    FeatureUnion: _side_by_side,
    SimpleImputer: _imputed,
    preprocessing.FunctionTransformer: _function,
    preprocessing.StandardScaler: _scaled,
    preprocessing.RobustScaler: _scaled,
    preprocessing.MinMaxScaler: _scaled,
    preprocessing.MaxAbsScaler: _scaled,
    preprocessing.OneHotEncoder: _encoded,
    preprocessing.OrdinalEncoder: _encoded,
    preprocessing.TargetEncoder: _encoded,
}


def describe(
    dtypes: Sequence[Any], features: Sequence[Feature], checked: Sequence[Feature]
) -> list[Column]:
    """Return the input columns, from the trees' `features` and those that may not be NaN."""
    by_column = [(list[Feature](), list[Feature]()) for _ in dtypes]
    for feature in features:
        by_column[feature.column][0].append(feature)
    for feature in checked:
        by_column[feature.column][1].append(feature)
    return [_column(dtype, *lists) for dtype, lists in zip(dtypes, by_column, strict=True)]


def every_category(column: Column) -> Array:
    """Return the column's categories in order, and then an unknown one and a missing one."""
    return np.fromiter([*(column.categories or ()), UNKNOWN, column.missing], object)


def _column(dtype: Any, features: list[Feature], checked: list[Feature]) -> Column:
    largest = min(map(_largest, checked), default=np.inf)
    checked = [feature for feature in checked if Finite not in map(type, feature.transforms)]
    by_reading = {feature.first_reading: feature for feature in (*features, *checked)}
    encoded = [feature for first, feature in by_reading.items() if isinstance(first, Position)]
    readings = {type(feature.first_reading) for feature in features}
    is_number = not encoded or not readings <= {Position, IsMissing}
    steps = (step for feature in features for step in feature.transforms if isinstance(step, Fill))
    fills = {float(step.value) for step in steps if isinstance(step.value, Real)}
    column = Column(bool(features), is_number=is_number, dtype=dtype, fills=sorted(fills))
    if encoded:
        column = _with_categories(column, encoded)
    takes_missing, takes_known = True, np.ones(len(column.categories or ()) + 1, bool)
    for feature in checked:
        if column.categories is not None and not isinstance(feature.first_reading, Cast):
            is_refused = _is_nan(apply(feature.transforms, every_category(column)))
            takes_known, missing = takes_known & ~is_refused[:-1], is_refused[-1]
        else:
            (missing,) = _is_nan(apply(feature.transforms, np.array([np.nan])))
        takes_missing &= not missing
    column = column._replace(largest=largest) if is_number and features else column
    if not takes_known[:-1].all():  # which one encoder knows, and another refuses
        column = column._replace(categories=list(compress(column.categories or (), takes_known)))
    return column._replace(takes_missing=takes_missing, takes_unknown=bool(takes_known[-1]))


def _largest(feature: Feature) -> float:
    """Return the magnitude beyond which a column overflows, beside which a shift is nothing."""
    gain = 1.0
    for step in feature.transforms:
        function = step.function if isinstance(step, Arithmetic) else None
        if isinstance(step, Position | IsMissing) or function is np.maximum:
            break
        if isinstance(step, Arithmetic) and function in (np.multiply, np.divide):
            gain = float(step.function(gain, float(step.constant)))
        elif isinstance(step, Finite):
            end = _LAST_SINGLE if step.dtype == np.float32 else sys.float_info.max
            return min(end / gain, sys.float_info.max)
    return np.inf


def _with_categories(column: Column, encoded: list[Feature]) -> Column:
    """Return the column with each encoder's categories in turn, and then the imputers' markers."""
    known, markers, dtype, knows_nan = list[Any](), list[Any](), None, False
    for feature in encoded:
        first = feature.first_reading
        assert isinstance(first, Position)
        before = feature.transforms[: feature.transforms.index(first)]
        markers += (step.low for step in before if isinstance(step, ToMissing))
        known, dtype = [*known, *first.categories], dtype or first.dtype
        fills = (step.value for step in before if isinstance(step, Fill) and not markers)
        knows_nan |= first.knows_nan or any(fill in first.categories for fill in fills)
    plain = (key.item() if isinstance(key, np.generic) else key for key in [*known, *markers])
    categories = list(dict.fromkeys(plain))
    kinds = {_kind(key) for key in categories if key is not None}
    if len(kinds) > 1 or (column.is_number and (str in kinds or None in categories)):
        raise CannotFold("a column that holds both text and numbers")
    if None in categories and not knows_nan:
        categories.remove(None)
        column = column._replace(missing=None)
    dtype = column.dtype if column.is_number and not dtype else dtype
    return column._replace(categories=categories, dtype=dtype)


def _kind(category: Any) -> type:
    if not isinstance(category, str | int | float):
        raise CannotFold(f"categories of the type {type(category).__name__}, such as {category}")
    return str if isinstance(category, str) else float
