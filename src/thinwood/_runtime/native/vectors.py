"""A step of prediction in vector instructions, which the compiler does not find by itself."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from thinwood._utils.vectors import starts_of, vector_at

TILE_BITS = 6
TILE = 1 << TILE_BITS  # rows, whose places fill eight registers

_NUMBER, _INDEX = ir.IntType(32), ir.IntType(64)


def _sweep(context: Any, places: Any, cells: Any, nodes: Any, splits: Any, where: Any) -> Any:
    """Move a tile of rows from a root through some splits, which are listed parents first.

    Every row is tried at every split, and moves on if that is where it stands. That is far more
    comparisons than walking makes, but each costs about a twentieth as much. `where` is the tile's
    first place and first cell, the shift from a slot to its cell, the root, and a span of `splits`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places, cells, nodes, splits = starts_of(context, builder, signature, arguments[:4])
        place, tile, shift, root, start, stop = cgutils.unpack_tuple(builder, arguments[4])

        def field(node: Any, name: str) -> Any:
            record = signature.args[2].dtype
            found = builder.gep(nodes, [builder.zext(node, _INDEX)])
            kind = context.get_data_type(record.typeof(name))
            return builder.load(
                cgutils.get_record_member(builder, found, record.offset(name), kind)
            )

        def repeated(value: Any) -> Any:
            blank = ir.VectorType(value.type, TILE)(None)
            one = builder.insert_element(blank, value, _NUMBER(0))
            return builder.shuffle_vector(one, blank, ir.VectorType(_NUMBER, TILE)(None))

        held = cgutils.alloca_once_value(builder, repeated(builder.trunc(root, _NUMBER)))
        with cgutils.for_range_slice(builder, start, stop, _INDEX(1)) as (at, _):
            node, now = builder.load(builder.gep(splits, [at])), builder.load(held)
            slot = builder.lshr(builder.zext(field(node, "slot"), _INDEX), shift)
            cell = builder.add(tile, builder.shl(slot, _INDEX(TILE_BITS)))
            values = builder.load(vector_at(builder, cells, cell, TILE), align=4)
            goes_right = builder.fcmp_unordered(">", values, repeated(field(node, "threshold")))
            child = builder.add(repeated(field(node, "left")), builder.zext(goes_right, now.type))
            is_here = builder.icmp_unsigned("==", now, repeated(node))
            builder.store(builder.select(is_here, child, now), held)
        builder.store(builder.load(held), vector_at(builder, places, place, TILE), align=4)
        return context.get_dummy_value()

    return numba.void(places, cells, nodes, splits, numba.types.UniTuple(numba.int64, 6)), generate


sweep = intrinsic(_sweep)
