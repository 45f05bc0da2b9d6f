"""The running majority vote of a changing set of members.

A row on which t classes share the lead costs 1 - 1/t if the true class is among them, else 1.
"""

import copy
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np

from thinwood._utils.arrays import Array, Bits, Bools, Codes, Floats, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import kernel, lowest_bit
from thinwood._votes import bits
from thinwood._votes.votes import Votes

ERROR_TOLERANCE = 1e-9  # error rates closer than this are equal
_BLOCK = 2048  # rows summed together; fixed, so that rounding does not depend on the threads


class Tally:
    def __init__(self, votes: Votes, members: Iterable[int] = ()) -> None:
        self.votes = votes
        # A class's counts lie together, in whole words of rows, so that they change as vectors.
        self._by_class = np.zeros((votes.n_classes, -(-votes.n_rows // 64) * 64), np.int32)
        self._n_blocks = -(-votes.n_rows // _BLOCK)
        self.add(members)

    @property
    def counts(self) -> Array:
        """Return the votes for each class, as (rows, classes)."""
        return self._by_class[:, : self.votes.n_rows].T

    def add(self, members: Iterable[int], times: int = 1) -> None:
        digits, added = self.votes._digits, np.fromiter(members, np.int64)
        work = partial(_add_votes, self._by_class, digits, added, times)
        in_parts(work, digits.shape[2], self.votes._n_threads, len(added) * self._by_class.nbytes)

    def remove(self, members: Iterable[int]) -> None:
        self.add(members, -1)

    def copy(self) -> "Tally":
        twin = copy.copy(self)
        twin._by_class = self._by_class.copy()
        return twin

    def error(self) -> float:
        """Return the error rate of the vote."""
        votes = self.votes
        lost = np.zeros(self._n_blocks)
        work = partial(_lost_weight, lost, self._by_class, votes.target, votes.weights)
        in_parts(work, len(lost), votes._n_threads, 8 * self._by_class.nbytes)
        return float(lost.sum()) / votes._total

    def is_right(self) -> Bools:
        """Return the rows on which the true class leads alone."""
        return _standings(self._by_class, self.votes.target, 0, self.votes.n_rows)[0] > 0

    def gains(self) -> Floats:
        """Return the fall in the error rate from adding each member, up to a common constant."""
        votes = self.votes
        if votes.n_classes > 2:
            gains = np.zeros((self._n_blocks, votes.n_members))
            work = partial(_gains, gains, self._by_class, votes.labels, votes.target, self._narrow)
            in_parts(work, len(gains), votes._n_threads, votes.labels.nbytes)
            return np.asarray(gains.sum(axis=0) / votes._total)
        # One vote changes a level row by a whole error, and a row won by one vote by a half.
        held = int(self._by_class[:, 0].sum())
        stake, close = 0.5 if held % 2 else 1.0, np.empty(votes._planes.shape[1], np.uint64)
        work = partial(_close_rows, close, self._by_class[0], held)
        in_parts(work, len(close), votes._n_threads, self._by_class.nbytes)
        wrong = bits.weigh(votes._errors, votes._planes & close, votes._n_threads)
        return np.asarray(wrong * (-stake / votes._total))

    @cached_property
    def _narrow(self) -> Array:
        """Return the weights, in the narrowest type that holds a block's sum of them."""
        weights = self.votes.weights
        return weights.astype(np.min_scalar_type(_BLOCK * int(weights.max())))


@kernel
def _add_votes(
    by_class: Array, digits: Bits, members: Ints, times: int, start: int, stop: int
) -> None:
    lowest, amount = np.uint64(1), np.int32(times)
    for word in range(start, stop):
        for member in members:
            remaining = ~np.uint64(0)
            while remaining:  # one turn for each class that the member names in these 64 rows
                first, code, rows = np.uint64(lowest_bit(remaining)), 0, remaining
                for digit in range(len(digits)):
                    value = digits[digit, member, word]
                    is_set = (value >> first) & lowest
                    code |= int(np.int64(is_set)) << digit
                    rows &= value ^ (is_set - lowest)
                remaining ^= rows
                for bit in range(64):
                    is_named = np.int32((rows >> np.uint64(bit)) & lowest)
                    by_class[code, np.uint64(64 * word + bit)] += -is_named & amount


@kernel
def _close_rows(close: Bits, first_class: Array, held: int, start: int, stop: int) -> None:
    """Mark the rows on which two classes are level, or one vote apart."""
    fewer, more = np.int32(held // 2), np.int32((held + 1) // 2)
    for word in range(start, stop):
        rows = np.uint64(0)
        for bit in range(64):
            count = first_class[np.uint64(64 * word + bit)]
            rows |= np.uint64((count == fewer) | (count == more)) << np.uint64(bit)
        close[word] = rows


@kernel
def _standings(by_class: Array, target: Codes, start: int, stop: int) -> tuple[Array, Array, Array]:
    """Return the true class's lead, the top count of a wrong class, and how many have that."""
    true = target[start:stop]
    lead, top = np.zeros(len(true), np.int32), np.zeros(len(true), np.int32)
    n_top = np.zeros(len(true), np.int32)
    # Short loops without branches, which the compiler turns into vector instructions.
    for code in range(len(by_class)):
        counts, name = by_class[code, start:stop], target.dtype.type(code)
        for row in range(len(true)):
            for_truth = np.int32(counts[row] & -np.int32(true[row] == name))
            lead[row] += for_truth
            top[row] = max(top[row], np.int32(counts[row] - for_truth))
    for code in range(len(by_class)):
        counts = by_class[code, start:stop]
        for row in range(len(true)):
            n_top[row] += counts[row] == top[row]
    for row in range(len(true)):
        lead[row] -= top[row]
        n_top[row] -= lead[row] == 0
    return lead, top, n_top


@kernel
def _lost_weight(
    lost: Floats, by_class: Array, target: Codes, weights: Ints, start: int, stop: int
) -> None:
    for block in range(start, stop):
        first = block * _BLOCK
        lead, _, n_top = _standings(by_class, target, first, first + _BLOCK)
        weight, behind, level = weights[first:], 0, 0.0
        for row in range(len(lead)):
            behind += weight[row] * (lead[row] < 0)
        for row in range(len(lead)):
            if not lead[row]:
                level += weight[row] * (n_top[row] / (n_top[row] + 1))
        lost[block] = behind + level


@kernel
def _gains(
    by_block: Floats,
    by_class: Array,
    labels: Codes,
    target: Codes,
    weights: Array,
    start: int,
    stop: int,
) -> None:
    # A vote changes a row's error by one of a few amounts. The weight that each member brings to
    # each is summed in narrow whole numbers, of which a vector holds many.
    n_classes, n_members, zero = len(by_class), labels.shape[1], weights.dtype.type(0)
    sums = np.empty((5 * n_classes, n_members), weights.dtype)
    for block in range(start, stop):
        first, changes = block * _BLOCK, np.zeros(len(sums))
        leads, tops, n_tops = _standings(by_class, target, first, first + _BLOCK)
        for at in range(len(leads)):
            row, lead, top, n_top = first + at, leads[at], tops[at], n_tops[at]
            if abs(lead) > 1:
                continue
            share, true, weight = 1 / (n_top + 1), target[row], weights[row]
            for code in range(n_classes):
                behind = top - by_class[code, row]
                if code == true and lead < 1:
                    case, change = (0, share) if lead else (1, 1 - share)
                elif code != true and lead >= 0 and behind == 0:
                    case, change = (2, -0.5) if lead else (3, -share)
                elif code != true and lead == 0 and behind == 1:
                    case, change = 4, 1 / (n_top + 2) - share
                else:
                    continue
                kind, code_label = np.uint64(5 * n_top + case), labels.dtype.type(code)
                if not changes[kind]:
                    changes[kind], sums[kind] = change, zero
                for member in range(n_members):
                    sums[kind, member] += weight if labels[row, member] == code_label else zero
        for used in range(len(changes)):
            if changes[used]:
                for member in range(n_members):
                    by_block[block, member] += changes[used] * sums[used, member]
