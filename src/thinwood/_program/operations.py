"""The operations that lead from the raw predictions to the outputs and the label.

`answers` defines every link, vote, tie and threshold, once, in NumPy's arithmetic. Given columns
of numbers, it computes. Given symbols, it records a straight program for a language to spell.

A language spells `PRIMITIVES`, which bear NumPy's names, and these operations:

    raw_prediction(k)        the vector of ensemble k's sums, after its intercept and divisor
    network(k)               the vector that the last layer of network k gives
    item(vector, k)          one number of a vector
    stack(*numbers)          a vector
    where(condition, a, b)   the number a if the condition holds, or else b
    choose(condition, a, b)  the same for the positions of classes
    interp(x, knots)         the line through (2, knots) points, which is level beyond its ends

It may also spell any of `EXPANSIONS` as a loop or a call. The others are expanded for it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from thinwood._models.lowered import Lowered, ModelPart
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import Columns, Head, weighted_medians, with_complement
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputTypeError, reason

PRIMITIVES = (
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"),
    *("greater", "greater_equal", "exp", "expm1", "log", "log1p", "sqrt"),
)
_LARGEST_EXPONENT = 80.0  # whose power is still a float32
_WHERE_ERF_IS_ONE = 6.0
_ROUNDING = 1e-6  # by which float32 sums of votes that are level can differ

_DERIVED: dict[str, Callable[..., Any]] = {
    "negative": lambda x: 0 - x,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "absolute": lambda x: np.maximum(x, -x),
    "sign": lambda x: np.where(x >= 0, np.where(x <= 0, 0, 1), -1),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "tanh": lambda x: 2 * _DERIVED["expit"](2 * x) - 1,
    "less_equal": lambda x, y: np.greater_equal(y, x),
    "expit": lambda x: 1 / (1 + np.exp(np.minimum(-x, _LARGEST_EXPONENT))),
    "erf": lambda x: _compound("erf", x),
    "ndtr": lambda x: 0.5 + 0.5 * _compound("erf", x / 2**0.5),
}

HasLoop = Callable[[str, int], bool]  # given an operation's kind and the width of its vector


@dataclass(frozen=True, eq=False)
class Operation:
    kind: str
    arguments: tuple[Any, ...] = field(repr=False)  # earlier operations, and constants
    width: int = 0  # of the vector that it gives, or 0 for one number
    is_in_head: bool = False  # a vote, calibrator or transform, which can magnify rounding

    @property
    def operands(self) -> list["Operation"]:
        return [argument for argument in self.arguments if isinstance(argument, Operation)]


class Operations(NamedTuple):
    steps: list[Operation]  # each after its operands
    outputs: Operation  # a vector
    label: Operation | None  # the position of the class
    label_reads_outputs: bool  # or else only the sums of the trees

    def needed_for(
        self, *results: Operation | None, known: Collection[Operation] = ()
    ) -> list[Operation]:
        """Return the steps that lead to these results, where the `known` ones are at hand."""
        needed = set(results)
        for step in reversed(self.steps):
            if step in needed and step not in known:
                needed.update(step.operands)
        return [step for step in self.steps if step in needed and step not in known]


def traced(
    model: Lowered, parts: Sequence[ModelPart], has_loop: HasLoop, is_exact: bool
) -> Operations:
    """Return the operations that `answers` performs."""
    tracer = _Tracer(has_loop)
    kinds = ["raw_prediction" if isinstance(part, TreeEnsemble) else "network" for part in parts]
    raw_predictions = (
        tracer.record(kind, kinds[:at].count(kind), width=len(parts[at].intercept))
        for at, kind in enumerate(kinds)
    )
    outputs, label = answers(model, parts, raw_predictions, is_exact, tracer)
    label = None if label is None else label.operation
    reads_outputs = model.head is not None or model.task.decision.threshold is not None
    return Operations(tracer.steps, outputs.operation, label, reads_outputs)


def answers(
    model: Lowered,
    parts: Sequence[ModelPart],
    raw_predictions: Iterable[Columns],
    is_exact: bool,
    tracer: "_Tracer | None" = None,
) -> tuple[Any, Any]:
    """Return the columns of the outputs, and the position of the class or None.

    Unless the arithmetic `is_exact`, numbers that differ only by float32's rounding count as level.
    """
    margin, decision = 0.0 if is_exact else _ROUNDING, model.task.decision
    votes = []  # each is cast before the next part's sums, which can so take the same memory
    for part, raw in zip(parts, raw_predictions, strict=True):
        outputs, label = _linked(margin, part, raw)
        if model.votes_hard:
            outputs = _compound("one_hot", label, len(outputs), width=len(outputs))
        votes.append(outputs)
    if model.head is not None:
        columns, label = chain(*votes), None
        outputs = tracer.through_head(model.head, columns) if tracer else model.head([*columns])
    outputs = tracer.vector(outputs) if tracer else outputs
    if not model.task.has_classes:
        return outputs, None
    if decision.threshold is None:
        return outputs, _compound("argmax", outputs, margin) if label is None else label
    winner, other = decision.thresholded, 1 - decision.thresholded
    if len(outputs) > 2:
        other = _compound("argmax_except", outputs, margin, winner)
    least = decision.threshold - margin * (abs(decision.threshold) or 0.25)
    output = outputs[winner if len(outputs) > 1 else 0]  # a detector of outliers has one
    return outputs, np.choose(output >= least, (other, winner))


def _linked(margin: float, part: ModelPart, raw: Columns) -> tuple[Columns, Any]:
    """Return a part's outputs and its winner, which is found without any exponential."""
    link, width = part.link, len(raw)
    if link == "logistic":
        kind = "last_argmax" if part.second_wins_ties else "argmax"
        return _compound("logistic", raw, width=2), _compound(kind, [0.0, raw[0]], 0.0)
    if link == "softmax":
        return _compound("softmax", raw, width=width), _compound("argmax", raw, 0.0)
    if link == "second share":
        return _compound("two_shares", raw, width=2), np.choose(raw[0] > 0.5 + margin / 2, (0, 1))
    if isinstance(part, TreeEnsemble) and link == "median":
        return [_compound("median", raw, part.median_weights)], None
    if link == "exp":
        return [np.exp(value) for value in raw], None
    outputs = _compound("normalize", raw, width=width) if link == "rounded shares" else raw
    return outputs, _compound(
        "argmax", raw, 0.0 if link == "raw" else margin
    ) if width > 1 else None


def _compound(kind: str, operand: Any, *constants: Any, width: int = 0) -> Any:
    """Record one of `EXPANSIONS` where the language has a loop for it, or else expand it."""
    is_vector = isinstance(operand, Sequence)
    tracer = getattr(operand[-1] if isinstance(operand, list) else operand, "tracer", None)
    if tracer is not None and tracer.has_loop(kind, len(operand) if is_vector else width):
        operand = tracer.vector(operand) if is_vector else operand
        return tracer.record(kind, operand, *constants, width=width)
    return EXPANSIONS[kind](list(operand) if is_vector else operand, *constants)


def _softmax(values: Columns) -> Columns:
    greatest = reduce(np.maximum, values)
    return _normalize([np.exp(value - greatest) for value in values])


def _normalize(values: Columns) -> Columns:
    total = reduce(np.add, values)
    return [value / total for value in values]


def _argmax(values: Columns, margin: float, skipped: int = -1, beats: Any = np.greater) -> Any:
    """Return the position of the greatest value. A later one must lead by more than the margin."""
    (best, greatest), *others = (pair for pair in enumerate(values) if pair[0] != skipped)
    for at, value in others or [(best, greatest)]:  # so that even one class gives a column
        is_better = beats(value, greatest + margin if margin else greatest)
        best, greatest = np.choose(is_better, (best, at)), np.where(is_better, value, greatest)
    return best


def _one_hot(position: Any, width: int) -> Columns:
    return [np.where(position >= at, np.where(position > at, 0, 1), 0) for at in range(width)]


def _median(values: Columns, weights: Floats) -> Any:
    """Return the least value that half of the weight is at or below."""
    if isinstance(values[0], np.ndarray):  # sorting is far quicker for arrays
        return weighted_medians(np.column_stack(values), weights[None])[0, :, 0]
    median, half = reduce(np.maximum, values), reduce(np.add, weights) / 2
    for value in values:
        below = (np.where(value >= x, weight, 0) for x, weight in zip(values, weights, strict=True))
        median = np.where(reduce(np.add, below) >= half, np.minimum(median, value), median)
    return median


def _erf(x: Any) -> Any:
    """Return the error function to 13 digits, by a polynomial for what is left of its tail."""
    size = np.minimum(np.abs(x), _WHERE_ERF_IS_ONE)
    fit = Chebyshev.interpolate(lambda u: erfcx(16 / (3 * u + 5) - 2), 16).convert(kind=Polynomial)
    u, (total, *lower) = (16 / (size + 2) - 5) / 3, fit.coef.tolist()[::-1]
    for coefficient in lower:
        total = total * u + coefficient
    magnitude = 1 - np.exp(-size * size) * total
    return np.where(x >= 0, magnitude, -magnitude)


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "logistic": lambda log_odds: _compound("softmax", [0.0, log_odds[0]], width=2),
    "two_shares": lambda second: with_complement([np.clip(second[0], 0, 1)]),
    "softmax": _softmax,
    "normalize": _normalize,
    "argmax": _argmax,
    "argmax_except": _argmax,
    "last_argmax": partial(_argmax, beats=np.greater_equal),
    "one_hot": _one_hot,
    "median": _median,
    "erf": _erf,
}


class _Tracer:
    def __init__(self, has_loop: HasLoop) -> None:
        self.has_loop, self.steps, self._is_in_head = has_loop, list[Operation](), False

    def record(self, kind: str, *inputs: Any, width: int = 0) -> Any:
        arguments = tuple(getattr(value, "operation", value) for value in inputs)
        self.steps.append(operation := Operation(kind, arguments, width, self._is_in_head))
        return (_Vector if width else _Number)(self, operation)

    def vector(self, values: Columns) -> Any:
        is_recorded = isinstance(values, _Vector)
        return values if is_recorded else self.record("stack", *values, width=len(values))

    def through_head(self, head: Head, columns: Iterable[Any]) -> Any:
        self._is_in_head = True
        try:
            outputs = self.vector(head(list(columns)))
            if len(outputs.operation.operands) < len(outputs):
                raise TypeError("it gives a constant")
        except Exception as error:  # a user's function can raise anything
            raise InputTypeError(
                "The inverse of this model's target transform cannot be exported "
                f"({reason(error)}). Use a scaler, a power or quantile transformer, or NumPy's "
                "arithmetic, exp and log; or export its regressor_ alone, or use "
                "thinwood.compile, which runs any function."
            ) from error
        self._is_in_head = False
        return outputs


@dataclass(frozen=True, eq=False)
class _Vector(Sequence[Any]):
    tracer: _Tracer
    operation: Operation

    def __len__(self) -> int:
        return self.operation.width

    def __getitem__(self, at: Any) -> Any:
        return self.tracer.record("item", self, range(len(self))[at])


@dataclass(frozen=True, eq=False)
class _Number(NDArrayOperatorsMixin):
    tracer: _Tracer
    operation: Operation

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in (*_DERIVED, *PRIMITIVES):
            raise TypeError(f"it calls {name}")
        return _DERIVED[name](*inputs) if name in _DERIVED else self._of_floats(name, inputs)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is np.where:
            return self._of_floats("where", inputs)
        if function is np.choose and not self.operation.is_in_head:
            return self.tracer.record("choose", inputs[0], *reversed(inputs[1]))
        if function is np.clip and not options:
            x, low, high = inputs
            x = x if low is None else np.maximum(x, low)
            return x if high is None else np.minimum(x, high)
        if function is not np.interp or options:
            raise TypeError(f"it calls {function.__name__}")
        return self.tracer.record("interp", inputs[0], np.array(inputs[1:], np.float64))

    def _of_floats(self, kind: str, inputs: Sequence[Any]) -> Any:
        numbers = (x if isinstance(x, _Number) else float(x) for x in inputs)
        return self.tracer.record(kind, *numbers)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("it is no plain arithmetic")

    def __bool__(self) -> bool:
        raise TypeError("it branches on the value")
