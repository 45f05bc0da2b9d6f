"""Packing rows into bits, and weighted counts of those bits.

Class codes of shape (rows, members) are packed as binary digits, of shape (digits, members, words).
Whole-number row weights are sliced into planes, one for each binary digit, so that a weighted
count is a few population counts and stays exact.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from thinwood._utils.arrays import Array, Bits, Bools, Codes, Floats, Ints, read_only
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel, lowest_bit, popcount

_STRIP = 64  # words whose counters stay in the nearest cache
_LINE = 8  # words in a cache line
_CACHED_BYTES = 2**19
_LANES = 4  # words in a vector
_LEVELS = 4  # of adders, which leave one vector in 16 to be counted
_RUN = _LANES << _LEVELS  # words that pass through the adders together
_PANEL = 6 * _RUN  # words of each mask that are worked on at a time
_TILE = 8  # masks that stay in the nearest cache while the others stream past them


def pack(flags: Array) -> Bits:
    """Pack the last axis."""
    octets = np.packbits(flags, axis=-1, bitorder="little")
    words = np.zeros((*flags.shape[:-1], -(-flags.shape[-1] // 64) * 8), np.uint8)
    words[..., : octets.shape[-1]] = octets
    return words.view(np.uint64)


def unpack(bits: Bits, n_rows: int) -> Bools:
    octets = np.ascontiguousarray(bits).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=n_rows, bitorder="little").view(np.bool_)


def cut(bits: Bits, rows: slice) -> Bits:
    """Return a span of the rows, starting at the first bit again."""
    words = bits[..., rows.start // 64 : -(-rows.stop // 64)]
    first, n_rows = rows.start % 64, rows.stop - rows.start
    return _by_mask(words, lambda mask: unpack(mask, first + n_rows)[first:])


def compress(bits: Bits, keep: Bools) -> Bits:
    rows = np.flatnonzero(keep)
    return _by_mask(bits, lambda mask: unpack(mask, len(keep)).take(rows))


def concatenate(parts: Sequence[Bits], n_rows: Sequence[int]) -> Bits:
    joined = np.zeros((*parts[0].shape[:-1], sum(n_rows) // 64 + 2), np.uint64)
    for part, start in zip(parts, np.cumsum([0, *n_rows]).tolist(), strict=False):
        (word, shift), width = divmod(start, 64), part.shape[-1]
        joined[..., word : word + width] |= part << np.uint64(shift)
        if shift:
            joined[..., word + 1 : word + 1 + width] |= part >> np.uint64(64 - shift)
    return np.ascontiguousarray(joined[..., : -(-sum(n_rows) // 64)])


def _by_mask(bits: Bits, change: Callable[[Bits], Bools]) -> Bits:
    """Change one mask at a time, since unpacked flags take eight times the room."""
    masks = [pack(change(mask)) for mask in bits.reshape(-1, bits.shape[-1])]
    return np.array(masks).reshape(*bits.shape[:-1], -1)


def slice_planes(values: Ints, n_planes: int | None = None) -> Bits:
    """Pack non-negative values as (planes, words), in which plane b holds binary digit b."""
    n_planes = n_planes or max(int(values.max()).bit_length(), 1)
    # Bytes are much quicker to test and pack than whole numbers are.
    octets = [(values >> at if at else values).astype(np.uint8) for at in range(0, n_planes, 8)]
    return np.stack([pack(octets[digit // 8] & (1 << digit % 8)) for digit in range(n_planes)])


def weigh(masks: Bits, planes: Bits, n_threads: int = 1, unlike: Bits | None = None) -> Ints:
    """Weigh the rows that each mask holds, or those on which it is `unlike` another."""
    totals = np.zeros(len(masks), np.int64)
    other = np.zeros(masks.shape[1], np.uint64) if unlike is None else unlike
    work = partial(_weigh, totals, masks, other, planes)
    in_parts(work, len(masks), n_threads, len(planes) * masks.nbytes)
    return totals


def count_by_row(masks: Bits, n_rows: int, n_threads: int = 1) -> Ints:
    """Return, for each row, the number of masks that hold it."""
    counts = np.zeros((masks.shape[1], 64), np.int64)
    in_parts(partial(_count_by_row, counts, masks), len(counts), n_threads, 4 * masks.nbytes)
    return counts.ravel()[:n_rows]


@kernel
def _weigh(totals: Ints, masks: Bits, other: Bits, planes: Bits, start: int, stop: int) -> None:
    for index in range(start, stop):
        mask = masks[index]
        for digit in range(len(planes)):
            plane, count = planes[digit], 0
            for word in range(len(mask)):
                count += popcount((mask[word] ^ other[word]) & plane[word])
            totals[index] += count << digit


@kernel
def sum_over_bits(masks: Bits, values: Floats) -> Floats:
    """Return, for each mask, the sum of real `values` over the rows it holds."""
    totals = np.zeros(len(masks))
    for index in range(len(masks)):
        total = 0.0
        for word in range(masks.shape[1]):
            remaining = masks[index, word]
            while remaining:
                total += values[64 * word + lowest_bit(remaining)]
                remaining &= remaining - np.uint64(1)
        totals[index] = total
    return totals


@kernel
def _count_by_row(counts: Ints, masks: Bits, start: int, stop: int) -> None:
    # Each word of `sums` is eight one-byte counters, which are emptied before they can overflow.
    sums, ones = np.zeros((8, _STRIP), np.uint64), np.uint64(0x0101010101010101)
    for first in range(start, stop, _STRIP):
        n_words = min(_STRIP, stop - first)
        for index in range(len(masks)):
            mask = masks[index, first:]
            for word in range(n_words):
                value = mask[word]
                for bit in range(8):
                    sums[bit, word] += (value >> np.uint64(bit)) & ones
            if index % 255 == 254 or index == len(masks) - 1:
                for word in range(n_words):
                    rows = counts[first + word]
                    for bit in range(8):
                        for octet in range(8):
                            count = np.uint8(sums[bit, word] >> np.uint64(8 * octet))
                            rows[8 * octet + bit] += count
                        sums[bit, word] = 0


def digits_of(labels: Codes, n_classes: int, n_threads: int = 1) -> Bits:
    n_rows, n_members = labels.shape
    n_digits, n_words = max(n_classes - 1, 1).bit_length(), -(-n_rows // 64)
    digits = np.empty((n_digits, n_members, n_words), np.uint64)
    if labels.flags.f_contiguous and labels.size:
        in_parts(partial(_pack_members, digits, labels.T), n_members, n_threads, labels.nbytes)
    else:
        labels = read_only(np.ascontiguousarray(labels))
        in_parts(partial(_pack_words, digits, labels), n_words, n_threads, labels.nbytes)
    return digits


def labels_of(digits: Bits, n_rows: int, dtype: np.dtype[np.generic], n_threads: int) -> Codes:
    labels: Array = np.zeros((n_rows, digits.shape[1]), dtype)
    in_parts(partial(_unpack_words, labels, digits), digits.shape[2], n_threads, labels.nbytes)
    return labels


def differing(digits: Bits, other: Bits, flip: Bits, n_threads: int) -> Bits:
    """Mark the rows where each member's code is not the `other`, reversed on `flip`."""
    masks = np.empty(digits.shape[1:], np.uint64)
    in_parts(partial(_differing, masks, digits, other, flip), len(masks), n_threads, digits.nbytes)
    return masks


def _pack_members(digits: Bits, by_member: Codes, start: int, stop: int) -> None:
    step = max(_CACHED_BYTES // by_member[0].nbytes, 1)
    for first in range(start, stop, step):
        members = slice(first, min(first + step, stop))
        for digit, plane in enumerate(digits):
            codes = by_member[members]
            plane[members] = pack(codes if len(digits) == 1 else codes & (1 << digit))


@kernel
def _pack_words(digits: Bits, labels: Codes, start: int, stop: int) -> None:
    n_members = labels.shape[1]
    octets, words = np.empty((8, n_members), np.uint8), np.empty((_LINE, n_members), np.uint64)
    for first in range(start, stop, _LINE):
        n_words = min(_LINE, stop - first)
        for digit in range(len(digits)):
            selector = labels.dtype.type(1 << digit)
            for word in range(n_words):
                # Eight rows go into one byte a member first, a step along the input's rows.
                rows = labels[64 * (first + word) : 64 * (first + word + 1)]
                for part in range(8):
                    if 8 * part + 8 <= len(rows):  # a fixed count is unrolled
                        for member in range(n_members):
                            octets[part, member] = _octet(rows, 8 * part, 8, member, selector)
                    else:
                        left = len(rows) - 8 * part
                        for member in range(n_members):
                            octets[part, member] = _octet(rows, 8 * part, left, member, selector)
                for member in range(n_members):
                    value = np.uint64(0)
                    for part in range(8):
                        value |= np.uint64(octets[part, member]) << np.uint64(8 * part)
                    words[word, member] = value
            for member in range(n_members):
                for word in range(n_words):
                    digits[digit, member, np.uint64(first + word)] = words[word, member]


@kernel
def _octet(rows: Codes, first: int, count: int, member: int, selector: np.integer) -> np.uint8:
    octet = np.uint8(0)
    for bit in range(count):
        octet |= np.uint8(1 << bit) if rows[first + bit, member] & selector else np.uint8(0)
    return octet


@kernel
def _unpack_words(labels: Codes, digits: Bits, start: int, stop: int) -> None:
    n_members = labels.shape[1]
    octets, words = np.empty(n_members, np.uint8), np.empty(n_members, np.uint64)
    for word in range(start, stop):
        for digit in range(len(digits)):
            value, zero = labels.dtype.type(1 << digit), labels.dtype.type(0)
            for member in range(n_members):
                words[member] = digits[digit, member, word]
            for bit in range(min(64, len(labels) - 64 * word)):
                if not bit & 7:
                    for member in range(n_members):
                        octets[member] = words[member] >> np.uint64(bit)
                row, flag = labels[64 * word + bit], np.uint8(1 << (bit & 7))
                for member in range(n_members):
                    row[member] |= value if octets[member] & flag else zero


@kernel
def _differing(masks: Bits, digits: Bits, other: Bits, flip: Bits, start: int, stop: int) -> None:
    for member in range(start, stop):
        mask = masks[member]
        for word in range(len(mask)):
            mask[word] = digits[0, member, word] ^ other[0, word]
        for digit in range(1, len(digits)):
            for word in range(len(mask)):
                mask[word] |= digits[digit, member, word] ^ other[digit, word]
        for word in range(len(mask)):
            mask[word] ^= flip[word]


def weigh_pairs(left: Bits, right: Bits, planes: Bits, n_threads: int = 1) -> Ints:
    """Weigh the rows on which each pair of masks differs, which is a matrix product on bits.

    The result must be symmetric, as only half of it is counted.
    """
    totals = np.zeros((len(left), len(right)), np.int64)
    # Tiles are dealt out in turn, because the first have the most pairs.
    n_hands = min(n_threads, -(-len(left) // _TILE))
    work = partial(_weigh_tiles, totals, left, right, planes, n_hands)
    in_parts(work, n_hands, n_threads, len(planes) * len(left) * right.nbytes // 2)
    return totals


@kernel
def _weigh_tiles(
    totals: Ints, left: Bits, right: Bits, planes: Bits, n_hands: int, start: int, stop: int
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
            indices = [arguments[at + 1], word(0)]
            first = cgutils.get_item_pointer(context, builder, kind, array, indices)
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
        top = cgutils.alloca_once_value(builder, vector(None))
        digits = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_LEVELS)]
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
