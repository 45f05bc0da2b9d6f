"""An ensemble run over a matrix: in threads if it is large, and block by block if it is sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thinwood._runtime.native import urn
from thinwood._runtime.native.cells import ALL_READ
from thinwood._runtime.native.packing import FEATURE, Packed, pack
from thinwood._runtime.native.predicting import ROUNDING_ERROR, poll_rows, predict_rows
from thinwood._runtime.rows import dense_columns
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import weighted_medians
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError
from thinwood._utils.execution import in_order

_STEPS_WORTH_A_THREAD = 1_000_000  # about a millisecond
_PARTS_A_THREAD = 4
_DENSE_CELLS = 1_000_000


class Predictor:
    """Nothing here changes after it is made, so any number of threads may call it."""

    def __init__(self, ensemble: TreeEnsemble, n_threads: int) -> None:
        self.rules, self._packed, self._n_threads = ensemble.rules, pack(ensemble), n_threads
        self._median_weights = ensemble.median_weights
        self._second_wins_ties = ensemble.second_wins_ties
        is_median = ensemble.link == "median"
        self._n_outputs = len(ensemble.intercept) if is_median else ensemble.n_outputs
        steps = int(ensemble.nodes.depth.sum()) + ensemble.n_trees  # for each row
        self._most_rows_alone = 2 * _STEPS_WORTH_A_THREAD // steps if n_threads > 1 else np.inf

    def predict(self, X: Any) -> Floats:
        """(rows, outputs)."""
        out = np.empty((X.shape[0], self._n_outputs))
        if type(X) is np.ndarray and len(X) <= self._most_rows_alone:
            # Spelled out, since for one row each call in Python is a tenth of the time.
            if (unread := predict_rows(X, out, *self._packed)) != ALL_READ:
                raise self._unreadable(unread)
        else:
            self._in_parts(X, self._packed, lambda part, at, own: predict_rows(part, out[at], *own))
        if self._median_weights is None:
            return out
        return np.asarray(weighted_medians(out, self._median_weights[None])[0])

    def winners(self, shares: Floats) -> Ints:
        if self._second_wins_ties:
            return (shares[:, 1] >= shares[:, 0]).astype(np.int64)
        return np.asarray(shares.argmax(axis=1))

    def _in_parts(self, X: Any, packed: Packed, run: Callable[[Array, slice, Packed], int]) -> None:
        n_rows, columns = X.shape[0], None
        n_threads = self._n_threads if n_rows > self._most_rows_alone else 1
        size = max(-(-n_rows // (1 if n_threads == 1 else n_threads * _PARTS_A_THREAD)), 1)
        if not isinstance(X, np.ndarray):
            slots = packed.slots.copy()
            columns, slots[:, FEATURE] = np.unique(slots[:, FEATURE], return_inverse=True)
            packed, size = packed._replace(slots=slots), min(size, _DENSE_CELLS // len(columns) + 1)

        def work(start: int) -> None:
            rows = slice(start, start + size)
            part = X[rows] if columns is None else dense_columns(X[rows], columns, self.rules)
            if (unread := run(part, rows, packed)) != ALL_READ:
                raise self._unreadable(start + unread)

        list(in_order(work, range(0, n_rows, size), n_threads))

    def _unreadable(self, row: int) -> InputError:
        what = "infinity or a number too large for float32"
        return InputError(
            f"Row {row:,} of X holds {what if self.rules.takes_missing else f'NaN, {what}'}, "
            "which the model does not take. Replace such values."
        )


class EarlyExitPredictor(Predictor):
    """Asks the trees one by one, and stops for each row once its vote is settled."""

    def __init__(self, ensemble: TreeEnsemble, n_threads: int, confidence: float) -> None:
        super().__init__(ensemble, n_threads)
        swings = urn.swings(ensemble)
        if ensemble.casts_equal_votes:
            # The urn needs a random order, and pruning leaves the trees in a ranked one.
            order = np.random.default_rng(0).permutation(ensemble.n_trees)
        else:
            order = np.argsort(-swings, kind="stable")
        self._in_polling_order = self._packed._replace(trees=self._packed.trees[order])
        to_come = np.append(np.cumsum(swings[order][::-1])[::-1], 0)
        risk = urn.risks(ensemble.n_trees if confidence < 1 else 0, ensemble.n_outputs)
        allowed = (1 - confidence) * (1 + ROUNDING_ERROR)
        self._rule = (to_come + ROUNDING_ERROR * (1 + to_come[0]), risk, allowed)

    def poll(self, X: Any) -> tuple[Ints, Ints]:
        """The code of each row's class, and the trees that were asked."""
        winners, polled = np.empty(X.shape[0], np.int64), np.empty(X.shape[0], np.int64)

        def run(part: Array, rows: slice, packed: Packed) -> int:
            return poll_rows(part, winners[rows], polled[rows], *packed, *self._rule)

        self._in_parts(X, self._in_polling_order, run)
        # A tie turns on rounding, and so on the order of the sum.
        if len(tied := (winners < 0).nonzero()[0]):
            winners[tied] = self.winners(self.predict(X[tied]))
        return winners, polled
