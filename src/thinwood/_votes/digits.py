"""Between (rows, members) class codes and their binary digits, (digits, members, words)."""

from functools import partial

import numpy as np

from thinwood._utils.arrays import Array, Bits, Codes, read_only
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel
from thinwood._votes import bits

_LINE = 8  # words in a cache line
_CACHED_BYTES = 2**19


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
    """(members, words): the rows where a member's code is not the `other`, reversed on `flip`."""
    masks = np.empty(digits.shape[1:], np.uint64)
    in_parts(partial(_differing, masks, digits, other, flip), len(masks), n_threads, digits.nbytes)
    return masks


def _pack_members(digits: Bits, by_member: Codes, start: int, stop: int) -> None:
    step = max(_CACHED_BYTES // by_member[0].nbytes, 1)
    for first in range(start, stop, step):
        members = slice(first, min(first + step, stop))
        for digit, plane in enumerate(digits):
            codes = by_member[members]
            plane[members] = bits.pack(codes if len(digits) == 1 else codes & (1 << digit))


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
