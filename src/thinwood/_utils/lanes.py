"""Arithmetic on eight float32 numbers at once, in loops that the compiler would not vectorise.

Inside kernels, `Lanes` take ``+ - * /`` with each other and with numbers. Arrays are contiguous
float32, and are read at flat positions. Every processor gives the same bits, whatever its width.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from thinwood._utils.vectors import starts_of, vector_at

N_LANES = 8
Lanes: TypeAlias = Any
_VECTOR, _INT32 = ir.VectorType(ir.FloatType(), N_LANES), ir.IntType(32)


class _LanesType(numba.types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("thinwood.Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _picked(builder: Any, vector: Any, places: Any) -> Any:
    places = ir.Constant(ir.VectorType(_INT32, len(places)), list(places))
    return builder.shuffle_vector(vector, vector, places)


def _packed(builder: Any, numbers: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(ir.FloatType(), len(numbers)), ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, _INT32(lane))
    return vector


def _as_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments, with each number repeated in every lane."""
    return [
        value
        if kind == _LANES
        else _packed(builder, [context.cast(builder, value, kind, numba.float32)] * N_LANES)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _calculate(name: str, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return getattr(builder, name)(*_as_lanes(context, builder, signature, arguments))


def _define(name: str, *operators: Any) -> None:
    number = numba.types.Number
    for function in operators:
        type_callable(function)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
        for kinds in ((_LanesType, _LanesType), (_LanesType, number), (number, _LanesType)):
            lower_builtin(function, *kinds)(partial(_calculate, name))


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)


def _repeated(context: Any, number: Any) -> Any:
    return _LANES(number), lambda *call: _as_lanes(*call)[0]


def _if_greater(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, then, otherwise = _as_lanes(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), generate


def _total(context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        for half in (4, 2, 1):
            halves = (_picked(builder, vector, range(first, first + half)) for first in (0, half))
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, _INT32(0))

    return numba.float32(_LANES), generate


def _lane(context: Any, lanes: Any, lane: Any) -> Any:
    return numba.float32(_LANES, numba.int64), lambda _, builder, __, a: builder.extract_element(*a)


def _address(count: int, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    assert signature.args[0].dtype == numba.float32
    (start,) = starts_of(context, builder, signature, arguments[:1])
    return vector_at(builder, start, arguments[1], count)


def _load(context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(N_LANES, context, builder, *call), align=4)

    return _LANES(array, numba.int64), generate


def _store(context: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(N_LANES, context, builder, signature, arguments), 4)

    return numba.void(array, numba.int64, _LANES), generate


def _load_one(context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (start,) = starts_of(context, builder, signature, arguments[:1])
        return builder.load(builder.gep(start, [arguments[1]]))

    return array.dtype(array, numba.int64), generate


def _store_one(context: Any, array: Any, at: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (start,) = starts_of(context, builder, signature, arguments[:1])
        builder.store(arguments[2], builder.gep(start, [arguments[1]]))

    return numba.void(array, numba.int64, array.dtype), generate


def _store_four(context: Any, array: Any, at: Any, numbers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        four = _packed(builder, [builder.extract_value(arguments[2], at) for at in range(4)])
        builder.store(four, _address(4, context, builder, signature, arguments), 4)

    return numba.void(array, numba.int64, numba.types.UniTuple(numba.float32, 4)), generate


def _spaced(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    (start,), (at, step) = starts_of(context, builder, signature, arguments[:1]), arguments[1:3]
    places = (builder.add(at, builder.mul(step, at.type(lane))) for lane in range(N_LANES))
    return [builder.gep(start, [place]) for place in places]


def _load_spaced(context: Any, array: Any, at: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return _packed(builder, list(map(builder.load, _spaced(context, builder, *call))))

    return _LANES(array, numba.int64, numba.int64), generate


def _store_spaced(context: Any, array: Any, at: Any, step: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for lane, place in enumerate(_spaced(context, builder, signature, arguments)):
            builder.store(builder.extract_element(arguments[3], _INT32(lane)), place)

    return numba.void(array, numba.int64, numba.int64, _LANES), generate


def _load_fields(context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(4 * N_LANES, context, builder, signature, arguments)
        records = builder.load(address, align=4)
        fields = [_picked(builder, records, range(at, 4 * N_LANES, 4)) for at in range(4)]
        return context.make_tuple(builder, signature.return_type, fields)

    return numba.types.UniTuple(_LANES, 4)(array, numba.int64), generate


repeated: Callable[[float], Lanes] = intrinsic(_repeated)
if_greater: Callable[[Lanes, Lanes, Lanes, Lanes], Lanes] = intrinsic(_if_greater)
total: Callable[[Lanes], float] = intrinsic(_total)
lane_of: Callable[[Lanes, int], float] = intrinsic(_lane)
load: Callable[[Any, int], Lanes] = intrinsic(_load)
store: Callable[[Any, int, Lanes], None] = intrinsic(_store)
load_one: Callable[[Any, int], Any] = intrinsic(_load_one)  # from an array of any type
store_one: Callable[[Any, int, Any], None] = intrinsic(_store_one)
store_four: Callable[[Any, int, tuple[Any, ...]], None] = intrinsic(_store_four)
load_spaced: Callable[[Any, int, int], Lanes] = intrinsic(_load_spaced)  # a step apart
store_spaced: Callable[[Any, int, int, Lanes], None] = intrinsic(_store_spaced)
# From eight records of four numbers to the four fields.
load_fields: Callable[[Any, int], tuple[Lanes, Lanes, Lanes, Lanes]] = intrinsic(_load_fields)
