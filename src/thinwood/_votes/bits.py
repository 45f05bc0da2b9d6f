"""Packing rows into bits, and weighted counts of those bits.

Whole-number row weights are sliced into planes, one for each binary digit, so that a weighted
count is a few population counts and stays exact.
"""

from collections.abc import Callable, Sequence

import numpy as np

from thinwood._arrays import Array, Bits, Bools, Codes, Floats, Ints
from thinwood._jit import kernel, lowest_bit, popcount

_TILE = 16  # masks that share the cache while every other mask streams past them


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
    """A span of the rows, starting at the first bit again."""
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
    """One mask at a time, since flags take eight times the room."""
    masks = [pack(change(mask)) for mask in bits.reshape(-1, bits.shape[-1])]
    return np.array(masks).reshape(*bits.shape[:-1], -1)


def slice_planes(values: Ints) -> Bits:
    """(planes, words): plane b holds binary digit b of each non-negative value."""
    n_planes = max(int(values.max()).bit_length(), 1)
    return np.stack([pack((values & (1 << digit)) != 0) for digit in range(n_planes)])


@kernel
def pack_digit(labels: Codes, digit: int) -> Bits:
    """(members, words): one binary digit of each code in `labels`, which is (rows, members)."""
    n_rows, n_members = labels.shape
    packed = np.zeros((n_members, (n_rows + 63) // 64), np.uint64)
    octets = np.empty((8, n_members), np.uint8)
    selector = labels.dtype.type(1 << digit)
    for word in range(packed.shape[1]):
        # Eight rows go into one byte a member first, a step that runs along the input's rows.
        octets[:] = 0
        for bit in range(min(64, n_rows - 64 * word)):
            row, octet, flag = labels[64 * word + bit], octets[bit >> 3], np.uint8(1 << (bit & 7))
            for member in range(n_members):
                octet[member] |= flag if row[member] & selector else np.uint8(0)
        for member in range(n_members):
            value = np.uint64(0)
            for part in range(8):
                value |= np.uint64(octets[part, member]) << np.uint64(8 * part)
            packed[member, word] = value
    return packed


@kernel
def weigh(masks: Bits, planes: Bits) -> Ints:
    """For each mask, the weight of the rows it holds."""
    totals = np.zeros(len(masks), np.int64)
    for index in range(len(masks)):
        mask = masks[index]
        for digit in range(len(planes)):
            plane, count = planes[digit], 0
            for word in range(len(mask)):
                count += popcount(mask[word] & plane[word])
            totals[index] += count << digit
    return totals


@kernel
def weigh_differences(left: Bits, right: Bits, planes: Bits, symmetric: bool) -> Ints:
    """(left, right): the weight of the rows on which two masks differ.

    With `symmetric`, the caller vouches that the result is, and only half of it is counted.
    """
    totals = np.zeros((len(left), len(right)), np.int64)
    for start in range(0, len(left), _TILE):
        for j in range(start if symmetric else 0, len(right)):
            for i in range(start, min(start + _TILE, len(left))):
                first, second, total = left[i], right[j], 0
                for digit in range(len(planes)):
                    plane, count = planes[digit], 0
                    for word in range(len(plane)):
                        count += popcount((first[word] ^ second[word]) & plane[word])
                    total += count << digit
                totals[i, j] = total
                if symmetric:
                    totals[j, i] = total
    return totals


@kernel
def sum_over_bits(masks: Bits, values: Floats) -> Floats:
    """For each mask, the sum of real `values` over the rows it holds."""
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
def count_by_row(masks: Bits, n_rows: int) -> Ints:
    """For each row, the number of masks that hold it."""
    counts = np.zeros((masks.shape[1], 64), np.int64)
    for word in range(masks.shape[1]):
        for index in range(len(masks)):
            value = masks[index, word]
            for bit in range(64):
                counts[word, bit] += np.int64((value >> np.uint64(bit)) & np.uint64(1))
    return counts.ravel()[:n_rows]
