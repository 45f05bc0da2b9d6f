"""Walsh spectral pruning (Windeatt & Zor 2013, doi:10.1109/TNNLS.2013.2239659, section III)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.checks import check_count
from thinwood._utils.errors import InputError, listing
from thinwood._utils.jit import kernel
from thinwood._votes.pairs import coded_columns, second_order
from thinwood._votes.tally import ERROR_TOLERANCE, Tally
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, Ordering, descending, named


@named("w1p")
class W1P(Ordering):
    """Prune by first-order Walsh coefficients, which puts the most accurate members first.

    See Also
    --------
    thinwood.methods.W2P : Adds the second-order coefficients.

    {Windeatt 2013}
    """

    def order(self, votes: Votes, size: int) -> Ints:
        return descending(votes.accuracy_scores)[:size]


@named("w2p")
class W2P(Method):
    """Prune by second-order Walsh coefficients, with Algorithm 1's search for the threshold.

    The first ``threshold - 1`` members come from W1P. Each later one has the smallest sum of
    second-order coefficients with those before it. The threshold depends on the size, so a
    smaller choice is not a prefix of a larger one. It is reported in ``result.details``.

    Parameters
    ----------
    threshold : int, optional
        A fixed threshold, in place of the search.
    min_threshold : int, optional
        Where the search starts: the paper's p_min. By default three quarters of the size.
    negative_class : label, optional
        The class coded -1. By default the rarer one, which the method relies on.
    code : array of shape (classes, columns), optional
        For more than two classes, an output code of +1 and -1; by default one class against the
        rest. The columns' coefficients are summed. The paper only proposes this extension.

    See Also
    --------
    thinwood.methods.W1P : Its first phase.
    thinwood.analysis.walsh_coefficients : The coefficients themselves.

    {Windeatt 2013}
    """

    threshold: int | None = None
    min_threshold: int | None = None
    negative_class: Any = None
    code: Any = None

    def __post_init__(self) -> None:
        for setting in ("threshold", "min_threshold"):
            if (value := getattr(self, setting)) is not None:
                check_count(value, f"W2P's {setting}", least=2)

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        votes = pool.votes
        coefficients = self._coefficients(pool)
        ranking = descending(votes.accuracy_scores)
        ranked = np.ascontiguousarray(coefficients[np.ix_(ranking, ranking)])

        def order(threshold: int, size: int) -> Ints:
            return ranking[_second_phase(ranked, min(threshold - 1, size), size)]

        if self.threshold is not None:
            details = {"threshold": self.threshold}
            return [Choice(order(self.threshold, size), None, details) for size in sizes]

        # One ordering a threshold serves every size that searches it.
        errors: dict[int, list[float]] = {size: [] for size in sizes}
        first_phase, w1p_errors = Tally(votes), {}
        for n_first in range(1, max(sizes) + 1):
            first_phase.add([ranking[n_first - 1]])
            if n_first in errors:
                w1p_errors[n_first] = first_phase.error()
            threshold = n_first + 1
            searching = [size for size in sizes if self._start(size) <= threshold <= size]
            if searching:
                members = order(threshold, searching[-1])
                tally, held = first_phase.copy(), n_first
                for size in searching:
                    tally.add(members[held:size])
                    errors[size].append(tally.error())
                    held = size

        choices = []
        for size in sizes:
            best = best_threshold(np.array(errors[size]), w1p_errors[size])
            threshold = size if best is None else self._start(size) + best
            members = ranking[:size] if best is None else order(threshold, size)
            choices.append(Choice(members, None, {"threshold": threshold}))
        return choices

    def _start(self, size: int) -> int:
        return max(3 * size // 4, 2) if self.min_threshold is None else self.min_threshold

    def _coefficients(self, pool: Pool) -> Ints:
        votes = pool.votes
        if self.negative_class is not None:
            if votes.n_classes > 2:
                raise InputError(
                    f"negative_class needs two classes, and these rows have {votes.n_classes}. "
                    "Leave it out, and each column of the code takes its rarer side as -1."
                )
            return second_order(votes, pool._code_of(self.negative_class, "negative_class"))
        coefficients = np.zeros((votes.n_members, votes.n_members), np.int64)
        for negative in coded_columns(votes, self._checked_code(votes.n_classes)):
            coefficients += second_order(votes, negative)
        return coefficients

    def _checked_code(self, n_classes: int) -> Bools | None:
        if self.code is None:
            return None
        code = np.asarray(self.code)
        if code.ndim != 2 or len(code) != n_classes or len(np.unique(code)) != 2:
            raise InputError(
                f"code has shape {code.shape} and the values {listing(np.unique(code))}. Pass "
                f"one row for each of the {n_classes} classes, of two values such as 1 and -1."
            )
        return np.asarray(code == code.max())


def fit_quadratic(errors: Floats) -> Floats:
    """Fit a parabola to the errors at consecutive thresholds, and return its values there."""
    n_points = len(errors)
    if n_points <= 3:
        return errors
    line = np.arange(n_points) - (n_points - 1) / 2
    parabola = line**2 - (n_points**2 - 1) / 12
    projections = (term * (term @ errors) / (term @ term) for term in (line, parabola))
    return np.asarray(errors.mean() + sum(projections))


def best_threshold(errors: Floats, first_order_error: float) -> int | None:
    """Return the position of the first smallest fitted error, or None if W1P alone does better."""
    if not len(errors):
        return None
    fitted = fit_quadratic(errors)
    best = int(np.argmax(fitted <= fitted.min() + ERROR_TOLERANCE))
    return best if fitted[best] <= first_order_error + ERROR_TOLERANCE else None


@kernel
def _second_phase(ranked: Ints, n_first: int, size: int) -> Ints:
    """Apply eq. 14, with members numbered by their W1P rank so that ties go to the earlier."""
    order = np.empty(size, np.int64)
    sums = np.zeros(len(ranked), np.int64)
    free = np.ones(len(ranked), np.bool_)
    for position in range(size):
        pick = position if position < n_first else -1
        if pick < 0:
            for member in range(len(ranked)):
                if free[member] and (pick < 0 or sums[member] < sums[pick]):
                    pick = member
        order[position], free[pick] = pick, False
        for member in range(len(ranked)):
            sums[member] += ranked[pick, member]
    return order
