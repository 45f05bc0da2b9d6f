"""Adding neighbouring values in one vector instruction, which the compiler does not find itself."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


def _adding(count: int) -> Any:
    def add(context: Any, totals: Any, values: Any, total: Any, value: Any) -> Any:
        """Add `count` neighbouring values to as many totals, both found by flat positions."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            starts = starts_of(context, builder, signature, arguments[:2])
            ends = [
                vector_at(builder, *end, count) for end in zip(starts, arguments[2:], strict=True)
            ]
            both = builder.fadd(*(builder.load(end, align=4) for end in ends))
            builder.store(both, ends[0], align=4)
            return context.get_dummy_value()

        return numba.void(totals, values, numba.int64, numba.int64), generate

    return intrinsic(add)


def starts_of(context: Any, builder: Any, signature: Any, arrays: Any) -> list[Any]:
    kinds = signature.args[: len(arrays)]
    assert all(kind.layout == "C" for kind in kinds)
    pairs = zip(kinds, arrays, strict=True)
    return [context.make_array(kind)(context, builder, array).data for kind, array in pairs]


def vector_at(builder: Any, start: Any, at: Any, count: int) -> Any:
    kind = ir.VectorType(start.type.pointee, count)
    return builder.bitcast(builder.gep(start, [at]), kind.as_pointer())


add_two, add_four = _adding(2), _adding(4)
