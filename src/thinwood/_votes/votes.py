"""The hard votes of a pool on labelled rows, and the sums that methods are built from."""

from functools import cached_property
from typing import Self

import numpy as np

from thinwood._arrays import Array, Bits, Bools, Codes, Floats, Ints, code_type, read_only
from thinwood._votes import bits

_WEIGHT_DIGITS = 20
_ROWS_UNPACKED = 1024


class Votes:
    """What each member said on each row, and what was true.

    A member's *signature* is +1 on the rows it gets right and -1 on the others. Every sum over
    rows is weighted by `weights` and is an exact integer, so ties are real ties.

    Attributes
    ----------
    labels : array of shape (rows, members)
        Class codes, from 0 to ``n_classes - 1``.
    target : array of shape (rows,)
        The true class codes.
    weights : array of shape (rows,)
        Whole numbers in proportion to the sample weights; all ones if there are none.
    n_rows, n_members, n_classes : int
    """

    def __init__(
        self,
        labels: Array,
        target: Array,
        n_classes: int,
        sample_weight: Floats | None = None,
        *,
        _n_threads: int = 1,
    ) -> None:
        self.labels = read_only(np.ascontiguousarray(labels, code_type(n_classes)))
        self._start(labels.shape[1], target, n_classes, sample_weight, _n_threads)

    @classmethod
    def _of_digits(
        cls,
        digits: Bits,
        target: Array,
        n_classes: int,
        sample_weight: Floats | None,
        *,
        _n_threads: int,
    ) -> Self:
        """From packed votes, which most methods never need to unpack."""
        votes = cls.__new__(cls)
        votes._digits = digits
        votes._start(digits.shape[1], target, n_classes, sample_weight, _n_threads)
        return votes

    def _start(
        self,
        n_members: int,
        target: Array,
        n_classes: int,
        sample_weight: Floats | None,
        n_threads: int,
    ) -> None:
        self.target: Codes = read_only(np.ascontiguousarray(target, code_type(n_classes)))
        self.n_rows, self.n_members, self.n_classes = len(target), n_members, n_classes
        self._n_threads = n_threads
        self.weights = read_only(_whole_weights(sample_weight, self.n_rows))
        self._total = int(self.weights.sum())
        self._planes = bits.slice_planes(self.weights)

    @cached_property
    def labels(self) -> Codes:
        labels = np.zeros((self.n_rows, self.n_members), self.target.dtype)
        for start in range(0, self.n_rows, _ROWS_UNPACKED):
            part = labels[start : start + _ROWS_UNPACKED]
            for digit, plane in enumerate(self._digits[..., start // 64 :]):
                part |= (
                    bits.unpack(plane[:, : _ROWS_UNPACKED // 64], len(part)).T.astype(part.dtype)
                    << digit
                )
        return read_only(labels)

    @cached_property
    def accuracy_scores(self) -> Ints:
        """For each member, rows right minus rows wrong: its first-order Walsh coefficient."""
        return read_only(self._total - 2 * bits.weigh(self._errors, self._planes))

    def wrong(self, member: int) -> Bools:
        """The rows that one member gets wrong."""
        return bits.unpack(self._errors[member], self.n_rows)

    def correlations(self, row_values: Array) -> Ints:
        """For each member, the sum over rows of its signature times a whole number a row."""
        weighted = self.weights * row_values
        total = int(weighted.sum())
        wrong = bits.weigh(self._errors, bits.slice_planes(np.maximum(weighted, 0)))
        if weighted.min() < 0:
            wrong -= bits.weigh(self._errors, bits.slice_planes(np.maximum(-weighted, 0)))
        return np.asarray(total - 2 * wrong)

    def agreements(self, member: int | None = None) -> Ints:
        """Sums of products of two signatures: one member's with each member's, or all pairs."""
        left = self._errors if member is None else self._errors[member : member + 1]
        differing = bits.weigh_differences(left, self._errors, self._planes, member is None)
        return np.asarray(self._total - 2 * (differing if member is None else differing[0]))

    @cached_property
    def _digits(self) -> Bits:
        """(digits, members, words): the binary digits of every vote."""
        return digits_of(self.labels, self.n_classes)

    @cached_property
    def _errors(self) -> Bits:
        """(members, words): the rows that each member gets wrong."""
        return self._differing_from(self.target)

    @cached_property
    def _right_counts(self) -> Ints:
        """For each row, the number of members that get it right."""
        return np.asarray(self.n_members - bits.count_by_row(self._errors, self.n_rows))

    def _differing_from(self, codes: Array) -> Bits:
        masks = np.zeros(self._digits.shape[1:], np.uint64)
        for digit, plane in enumerate(self._digits):
            masks |= plane ^ bits.pack((codes >> digit) & 1)
        return masks

    def _voting_for(self, code: int) -> Bits:
        """(members, words): the rows on which each member votes for one class."""
        every_row = bits.pack(np.ones(self.n_rows, bool))
        return np.asarray(self._differing_from(np.full(self.n_rows, code)) ^ every_row)


def digits_of(labels: Codes, n_classes: int) -> Bits:
    """(digits, members, words), from (rows, members) class codes."""
    labels, n_digits = read_only(np.ascontiguousarray(labels)), max(n_classes - 1, 1).bit_length()
    return np.stack([bits.pack_digit(labels, digit) for digit in range(n_digits)])


def _whole_weights(sample_weight: Floats | None, n_rows: int) -> Ints:
    """Whole numbers below 2**20 stay exact; other weights are rounded at that resolution."""
    if sample_weight is None:
        return np.ones(n_rows, np.int64)
    largest = sample_weight.max()
    if largest >= 2**_WEIGHT_DIGITS or (sample_weight % 1).any():
        sample_weight = np.rint(sample_weight / largest * 2**_WEIGHT_DIGITS)
    whole = sample_weight.astype(np.int64)
    reduced: Ints = whole // np.gcd.reduce(whole)
    return reduced
