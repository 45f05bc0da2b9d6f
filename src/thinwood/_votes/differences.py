"""The weight of the rows on which masks differ, for every pair: a matrix product on bits."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from thinwood._utils.arrays import Bits, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel, popcount

_LANES = 4  # words in a vector
_LEVELS = 4  # of adders, which leave one vector in 16 to be counted
_RUN = _LANES << _LEVELS  # words that pass through the adders together
_PANEL = 6 * _RUN  # words of each mask that are worked on at a time
_TILE = 8  # masks that stay in the nearest cache while the others stream past them


def weigh_pairs(left: Bits, right: Bits, planes: Bits, n_threads: int = 1) -> Ints:
    """Weigh the rows on which each pair differs. The result must be symmetric: half is counted."""
    totals = np.zeros((len(left), len(right)), np.int64)
    # Tiles are dealt out in turn, because the first have the most pairs.
    n_hands = min(n_threads, -(-len(left) // _TILE))
    in_parts(
        lambda start, stop: _weigh_tiles(totals, left, right, planes, start, stop, n_hands),
        n_hands,
        n_threads,
        len(planes) * len(left) * right.nbytes // 2,
    )
    return totals


@kernel
def _weigh_tiles(
    totals: Ints, left: Bits, right: Bits, planes: Bits, start: int, stop: int, n_hands: int
) -> None:
    n_masks, n_words = right.shape
    tiles = [at for at in range(0, n_masks, _TILE) if start <= at // _TILE % n_hands < stop]
    near, far = _aligned(_TILE, min(n_words, _PANEL)), _aligned(n_masks, min(n_words, _PANEL))
    for digit in range(len(planes)):
        for word in range(0, n_words, _PANEL):
            plane = planes[digit, word : word + _PANEL]
            n_runs = len(plane) // _RUN
            _copy_within(far, right, word, plane)
            for tile in tiles:
                _copy_within(near, left[tile : tile + _TILE], word, plane)
                for j in range(tile, n_masks):
                    for i in range(min(_TILE, j + 1 - tile)):
                        count = _count_runs(near, i, far, j, n_runs) if n_runs else 0
                        for rest in range(np.uint64(n_runs * _RUN), np.uint64(len(plane))):
                            count += popcount(near[i, rest] ^ far[j, rest])
                        totals[tile + i, j] += count << digit
    for tile in tiles:
        for j in range(tile, n_masks):
            for i in range(tile, min(tile + _TILE, j)):
                totals[j, i] = totals[i, j]


@kernel
def _aligned(n_masks: int, n_words: int) -> Bits:
    """Allocate masks that each start a cache line, so that no vector straddles two."""
    width = (n_words + 7) // 8 * 8
    room = np.empty(n_masks * width + 8, np.uint64)
    skip = (8 - np.int64(room.ctypes.data) // 8 % 8) % 8
    return room[skip : skip + n_masks * width].reshape(n_masks, width)


@kernel
def _copy_within(panel: Bits, masks: Bits, start: int, plane: Bits) -> None:
    """Copy the masks with the plane applied, so that it costs nothing for each pair."""
    for index in range(len(masks)):
        source, copy = masks[index, start:], panel[index]
        for word in range(len(plane)):
            copy[word] = source[word] & plane[word]


def _harley_seal(context: Any, left: Any, i: Any, right: Any, j: Any, n_runs: Any) -> Any:
    """Count the bits that differ in the first runs of ``left[i]`` and ``right[j]``.

    Carry-save adders stand in for most population counts, which few processors have for vectors
    (Muła, Kurz & Lemire 2018, doi:10.1093/comjnl/bxx046). The compiler does not find this itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        vector = ir.VectorType(word, _LANES)
        ctpop = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), f"llvm.ctpop.v{_LANES}i64"
        )

        def row(at: int) -> Any:
            kind = signature.args[at]
            array = context.make_array(kind)(context, builder, arguments[at])
            first = cgutils.get_item_pointer(
                context, builder, kind, array, [arguments[at + 1], word(0)]
            )
            return builder.bitcast(first, vector.as_pointer())

        def carry(level: int, at: Any) -> Any:
            """Add 2 ** level vectors to the digits below `level`, and give what overflows."""
            if not level:
                return builder.xor(*(builder.load(builder.gep(r, [at]), align=8) for r in rows))
            a = carry(level - 1, at)
            b = carry(level - 1, builder.add(at, word(1 << (level - 1))))
            held, odd = builder.load(digits[level - 1]), builder.xor(a, b)
            builder.store(builder.xor(held, odd), digits[level - 1])
            return builder.or_(builder.and_(a, b), builder.and_(held, odd))

        rows = row(0), row(2)
        top, *digits = (
            cgutils.alloca_once_value(builder, vector(None)) for _ in range(_LEVELS + 1)
        )
        with cgutils.for_range(builder, arguments[4]) as run:
            overflow = carry(_LEVELS, builder.shl(run.index, word(_LEVELS)))
            builder.store(builder.add(builder.load(top), builder.call(ctpop, [overflow])), top)
        counts, total = builder.load(top), word(0)
        for digit in reversed(digits):
            ones = builder.call(ctpop, [builder.load(digit)])
            counts = builder.add(builder.add(counts, counts), ones)
        for lane in range(_LANES):
            total = builder.add(total, builder.extract_element(counts, word(lane)))
        return total

    return numba.int64(left, numba.int64, right, numba.int64, numba.int64), generate


_count_runs = intrinsic(_harley_seal)
