"""The hard votes of a pool on labelled rows, and the sums that methods are built from."""

from functools import cached_property

import numpy as np

from thinwood._utils.arrays import Array, Bits, Bools, Codes, Floats, Ints, code_type, read_only
from thinwood._votes import bits

_WEIGHT_DIGITS = 20


class Votes:
    """Votes hold what each member predicted on each row, and what was true.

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
        _are_digits: bool = False,
    ) -> None:
        if _are_digits:  # packed votes, which most methods never need to unpack
            self._digits = labels
        elif (codes := np.asarray(labels, code_type(n_classes))).flags.c_contiguous:
            self.labels = read_only(codes)
        else:  # packing and unpacking is quicker than transposing, and half of it often enough
            self._digits = bits.digits_of(codes, n_classes, _n_threads)
        self.target: Codes = read_only(np.ascontiguousarray(target, code_type(n_classes)))
        self.n_members: int = labels.shape[1]
        self.n_rows, self.n_classes = len(target), n_classes
        self._n_threads = _n_threads
        self.weights = read_only(_whole_weights(sample_weight, self.n_rows))
        self._total = int(self.weights.sum())
        self._planes = bits.slice_planes(self.weights)

    @cached_property
    def labels(self) -> Codes:
        codes = bits.labels_of(self._digits, self.n_rows, self.target.dtype, self._n_threads)
        return read_only(codes)

    @cached_property
    def accuracy_scores(self) -> Ints:
        """Return each member's rows right minus rows wrong: its first-order Walsh coefficient."""
        return read_only(self._total - 2 * self._weigh(self._errors))

    def wrong(self, member: int) -> Bools:
        """Return the rows that one member gets wrong.

        Parameters
        ----------
        member : int
            Its position.

        Returns
        -------
        array of bool, of shape (rows,)
        """
        return bits.unpack(self._errors[member], self.n_rows)

    def correlations(self, row_values: Array) -> Ints:
        """Sum over the rows each member's signature times a whole number for the row.

        A signature is +1 on the rows that a member gets right, and -1 on the others.

        Parameters
        ----------
        row_values : array of int, of shape (rows,)
            The whole numbers. Each is multiplied by its row's weight.

        Returns
        -------
        array of shape (members,)
        """
        # Planes hold no negative numbers, so the values are raised and the rise is taken off.
        lowest = min(int(row_values.min()), 0)
        weighted = self.weights * (np.asarray(row_values, np.int64) - lowest)
        wrong = bits.weigh(self._errors, bits.slice_planes(weighted), self._n_threads)
        sums = int(weighted.sum()) - 2 * wrong
        return np.asarray(sums + lowest * self.accuracy_scores if lowest else sums)

    def agreements(self, member: int | None = None) -> Ints:
        """Sum the products of two signatures: one member's with each member's, or all pairs.

        Parameters
        ----------
        member : int, optional
            The position of the one member.

        Returns
        -------
        array of shape (members,), or (members, members) for all pairs
            Rows on which both are right or both are wrong, less the other rows.
        """
        if member is None:
            return self._products(self._errors, self._errors)
        return self._total - 2 * self._weigh(self._errors, self._errors[member])

    def _weigh(self, masks: Bits, unlike: Bits | None = None) -> Ints:
        return bits.weigh(masks, self._planes, self._n_threads, unlike)

    def _products(self, left: Bits, right: Bits) -> Ints:
        """Weigh the rows on which each pair of masks agrees, less those on which it differs."""
        products = bits.weigh_pairs(left, right, self._planes, self._n_threads)
        products *= -2
        products += self._total
        return products

    @cached_property
    def _digits(self) -> Bits:
        """Return the binary digits of every vote, as (digits, members, words)."""
        return bits.digits_of(self.labels, self.n_classes, self._n_threads)

    @cached_property
    def _errors(self) -> Bits:
        """Return the rows that each member gets wrong, as (members, words)."""
        return self._differing_from(self.target)

    @cached_property
    def _right_counts(self) -> Ints:
        """Return, for each row, the number of members that get it right."""
        return self.n_members - bits.count_by_row(self._errors, self.n_rows, self._n_threads)

    def _differing_from(self, codes: Array, flip: Bools | None = None) -> Bits:
        """Mark the rows where each member's vote is not the row's code, reversed on `flip`."""
        other = bits.slice_planes(codes, len(self._digits))
        flipped = np.zeros_like(other[0]) if flip is None else bits.pack(flip)
        return bits.differing(self._digits, other, flipped, self._n_threads)

    def _voting_for(self, code: int) -> Bits:
        """Return the rows on which each member votes for one class, as (members, words)."""
        codes = np.full(self.n_rows, code, self.target.dtype)
        return self._differing_from(codes, np.ones(self.n_rows, bool))


def _whole_weights(sample_weight: Floats | None, n_rows: int) -> Ints:
    """Return whole weights. Those below 2**20 stay exact, and others are rounded to that."""
    if sample_weight is None:
        return np.ones(n_rows, np.int64)
    largest = sample_weight.max()
    if largest >= 2**_WEIGHT_DIGITS or (sample_weight % 1).any():
        sample_weight = np.rint(sample_weight / largest * 2**_WEIGHT_DIGITS)
    whole = sample_weight.astype(np.int64)
    return np.asarray(whole // np.gcd.reduce(whole))
