"""A model's head as a straight program, found by calling it on symbols in place of numbers."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from thinwood._models.lowered import Lowered
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputTypeError, reason

# What every language must have, besides "where" and "interp". They bear NumPy's names.
_PRIMITIVE = (
    "add subtract multiply divide power maximum minimum greater_equal exp expm1 log log1p sqrt erf"
)
_LARGEST_EXPONENT = 80.0  # whose power is still a float32
_LONGEST_INLINED = 60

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
    "less_equal": lambda x, y: np.greater_equal(y, x),
    "expit": lambda x: 1 / (1 + np.exp(np.minimum(-x, _LARGEST_EXPONENT))),
    "ndtr": lambda x: 0.5 + 0.5 * x.apply("erf", x / 2**0.5),
}


class Operation(NamedTuple):
    kind: str
    arguments: tuple[int | float, ...]  # an int is the number of a value, and a float a constant
    knots: slice | None = None  # of "interp"


class Operations(NamedTuple):
    """Values are numbered from the inputs on through the operations."""

    n_inputs: int
    operations: list[Operation]
    outputs: list[int]
    knots: list[Floats]  # each (2, knots)

    @property
    def all_knots(self) -> Floats:
        return np.hstack([np.zeros((2, 0)), *self.knots])

    def uses(self, *kinds: str) -> bool:
        return any(own.kind in kinds for own in self.operations)

    def as_text(
        self, forms: Mapping[str, str], number: Callable[[float], str]
    ) -> tuple[list[tuple[str, str]], list[str]]:
        """Assignments, and then the outputs' expressions. The inputs are an array, `x`."""
        n_uses = Counter(self.outputs)
        n_uses.update(at for own in self.operations for at in own.arguments if type(at) is int)
        texts, assignments = [f"x[{at}]" for at in range(self.n_inputs)], list[tuple[str, str]]()
        for kind, arguments, knots in self.operations:
            parts = [texts[own] if isinstance(own, int) else number(own) for own in arguments]
            text = forms[kind].format(*parts, knots=knots)
            if n_uses[len(texts)] > 1 or len(text) > _LONGEST_INLINED:
                assignments.append((f"t{len(assignments)}", text))
                text = assignments[-1][0]
            texts.append(text)
        return assignments, [texts[at] for at in self.outputs]


def traced(model: Lowered) -> Operations | None:
    if model.head is None:
        return None
    program = Operations(model.n_columns, [], [], [])
    try:
        outputs = model.head([_Symbol(program, at) for at in range(program.n_inputs)])
        program.outputs.extend(own.number for own in outputs)
    except Exception as error:  # a user's own function can raise anything
        raise InputTypeError(
            f"The inverse of this model's target transform cannot be exported ({reason(error)}). "
            "Use a scaler, a power or quantile transformer, or NumPy's arithmetic, exp and log; or "
            "export its regressor_ alone, or use thinwood.compile, which runs any function."
        ) from error
    return program


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, program: Operations, number: int) -> None:
        self._program, self.number = program, number

    def apply(self, kind: str, *inputs: Any, knots: slice | None = None) -> "_Symbol":
        program = self._program
        arguments = (own.number if isinstance(own, _Symbol) else float(own) for own in inputs)
        program.operations.append(Operation(kind, tuple(arguments), knots))
        return _Symbol(program, program.n_inputs + len(program.operations) - 1)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in (*_DERIVED, *_PRIMITIVE.split()):
            raise TypeError(f"it calls {name}")
        return _DERIVED[name](*inputs) if name in _DERIVED else self.apply(name, *inputs)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is np.where:
            return self.apply("where", *inputs)
        if function is np.clip and not options:
            x, low, high = inputs
            x = x if low is None else np.maximum(x, low)
            return x if high is None else np.minimum(x, high)
        if function is not np.interp or options:
            raise TypeError(f"it calls {function.__name__}")
        start = sum(own.shape[1] for own in self._program.knots)
        self._program.knots.append(np.array(inputs[1:], np.float64))
        return self.apply("interp", inputs[0], knots=slice(start, start + len(inputs[1])))

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("it is no plain arithmetic")

    def __bool__(self) -> bool:
        raise TypeError("it branches on the value")
