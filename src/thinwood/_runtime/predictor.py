"""A model's parts run over matrices: in threads if they are large, and in blocks if sparse."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from thinwood._models.lowered import Lowered, ModelPart
from thinwood._program.program import Program, unfolded
from thinwood._runtime.native.layers import pack_network, through_network
from thinwood._runtime.native.packing import Packed, pack
from thinwood._runtime.native.predicting import ROUNDING_ERROR, poll_rows, predict_rows
from thinwood._runtime.native.walking import ALL_READ, FEATURE
from thinwood._runtime.rows import RowReader, dense_columns
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import applied, to_outputs, weighted_medians
from thinwood._trees.network import Network
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError
from thinwood._utils.execution import in_order

_STEPS_WORTH_A_THREAD = 1_000_000  # about a millisecond
_PARTS_A_THREAD = 4
_DENSE_CELLS = 1_000_000
_FEW_ROWS, _ROWS_A_BLOCK = 16, 2048  # for a network
_MOST_VOTES_TABULATED = 1024  # of the leader; past that, only a lead that cannot be caught stops


class Predictor:
    """A program's parts, compiled, with what follows them. It takes a matrix for each one."""

    def __init__(self, program: Program, confidence: float | None, n_threads: int) -> None:
        def packed(part: ModelPart) -> PackedEnsemble | PackedNetwork:
            if isinstance(part, Network):
                return PackedNetwork(part)
            if confidence is None:
                return PackedEnsemble(part, n_threads)
            return EarlyExitEnsemble(part, n_threads, confidence)

        self.parts = list(map(packed, program.parts))
        self.first, model = self.parts[0], program.source
        self._head, self._is_hard = model.head, model.votes_hard
        self._decision = model.task.decision

    def outputs(self, matrices: Sequence[Any]) -> Floats:
        if self._head is None:
            return self.first.predict(matrices[0])
        return applied(self._head, self.head_inputs(matrices))

    def head_inputs(self, matrices: Sequence[Any]) -> Floats:
        """Return the parts' outputs side by side, or in a hard vote their one-hot winners."""
        outputs = []
        for part, matrix in zip(self.parts, matrices, strict=True):
            y_pred = part.predict(matrix)
            if self._is_hard:
                y_pred = np.eye(y_pred.shape[1])[part.winners(y_pred)]
            outputs.append(y_pred)
        return np.concatenate(outputs, axis=1)

    def winners(self, y_pred: Floats) -> Ints:
        if self._decision.threshold is not None:
            return self._decision(y_pred)
        return self.first.winners(y_pred) if self._head is None else y_pred.argmax(axis=1)

    def warm_up(self, dtypes: Iterable[Any]) -> None:
        """Compile the kernels for rows of these types, so that no request waits for that."""
        for part, dtype in product(self.parts, dtypes):
            part.predict(row := np.zeros((1, part.n_features), dtype))
            if isinstance(part, EarlyExitEnsemble):
                part.poll(row)


def head_inputs(model: Lowered, X: Any) -> Floats:
    """Return what the head of a model is given for raw rows. The agreement check needs that."""
    program = unfolded(model)
    return Predictor(program, None, 1).head_inputs(RowReader(program).through_steps(X))


class PackedNetwork:
    def __init__(self, network: Network) -> None:
        self._network, self._packed, self._n_outputs = (
            network,
            pack_network(network),
            network.n_outputs,
        )
        self.n_features = int(self._packed[0].max(initial=0)) + 1

    def predict(self, X: Any) -> Floats:
        """Return the outputs after the link, as (rows, outputs)."""
        network, is_dense = self._network, type(X) is np.ndarray
        if not (network.rules.takes_missing or np.isfinite(X if is_dense else X.data).all()):
            row = np.flatnonzero(~np.isfinite(X @ np.ones(X.shape[1])))[0]
            raise _unreadable(row, "NaN or infinity")
        out = np.empty((X.shape[0], self._n_outputs))
        if is_dense and len(X) <= _FEW_ROWS:
            through_network(X, out, *self._packed)
            return out
        for start in range(0, len(out), _ROWS_A_BLOCK):
            block = X[start : start + _ROWS_A_BLOCK].astype(np.float64, copy=False)
            out[start : start + _ROWS_A_BLOCK] = to_outputs(
                network.link, network.raw_prediction(block)
            )
        return out

    def winners(self, shares: Floats) -> Ints:
        return np.asarray(shares.argmax(axis=1))


def _unreadable(row: int, what: str) -> InputError:
    return InputError(
        f"Row {row:,} of X holds {what}, which the model does not take. Replace such values."
    )


class PackedEnsemble:
    """One ensemble for the kernels. It never changes, so any number of threads may call it."""

    def __init__(self, ensemble: TreeEnsemble, n_threads: int) -> None:
        self.rules, self._packed, self._n_threads = ensemble.rules, pack(ensemble), n_threads
        self.n_features = int(ensemble.nodes.feature.max()) + 1  # the fewest that a row can have
        self._statistics = ensemble.statistics and PackedEnsemble(ensemble.statistics, n_threads)
        self.n_features = ensemble.first_statistic or self.n_features
        self._median_weights = ensemble.median_weights
        self._second_wins_ties = ensemble.second_wins_ties
        is_median = ensemble.link == "median"
        self._n_outputs = len(ensemble.intercept) if is_median else ensemble.n_outputs
        steps = int(ensemble.nodes.depth.sum()) + ensemble.n_trees  # for each row
        self._most_rows_alone = 2 * _STEPS_WORTH_A_THREAD // steps if n_threads > 1 else np.inf

    def predict(self, X: Any) -> Floats:
        """Return the outputs after the link, as (rows, outputs)."""
        out = np.empty((X.shape[0], self._n_outputs))
        X = self._with_statistics(X) if self._statistics else X
        if type(X) is np.ndarray and len(X) <= self._most_rows_alone:
            # Spelled out, since for one row each call in Python is a tenth of the time.
            if (unread := predict_rows(X, out, *self._packed)) != ALL_READ:
                raise self._unreadable(unread)
        else:
            self._in_parts(predict_rows, X, [out], self._packed)
        if self._median_weights is None:
            return out
        return np.asarray(weighted_medians(out, self._median_weights[None])[0])

    def winners(self, shares: Floats) -> Ints:
        if self._second_wins_ties:
            return (shares[:, 1] >= shares[:, 0]).astype(np.int64)
        return np.asarray(shares.argmax(axis=1))

    def _with_statistics(self, X: Any) -> Any:
        if not self._statistics:
            return X
        return np.concatenate([X, self._statistics.predict(X)], axis=1, dtype=X.dtype)

    def _in_parts(self, kernel: Any, X: Any, outs: list[Array], packed: Packed, *rule: Any) -> None:
        """Run a kernel over parts of the rows. Of sparse ones it gets only the columns in use."""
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
            if (unread := kernel(part, *[out[rows] for out in outs], *packed, *rule)) != ALL_READ:
                raise self._unreadable(start + unread)

        list(in_order(work, range(0, n_rows, size), n_threads))

    def _unreadable(self, row: int) -> InputError:
        what = "infinity or a number too large for float32"
        return _unreadable(row, what if self.rules.takes_missing else f"NaN, {what}")


class EarlyExitEnsemble(PackedEnsemble):
    """An ensemble that asks its trees in turn, and stops for each row once its vote is settled."""

    def __init__(self, ensemble: TreeEnsemble, n_threads: int, confidence: float) -> None:
        super().__init__(ensemble, n_threads)
        value = ensemble.nodes.value
        gaps = np.ptp(value, axis=1) if value.shape[1] > 1 else np.abs(value[:, 0])
        # This is the most by which each tree can change the gap between two classes.
        swings = np.maximum.reduceat(gaps, ensemble.nodes.start[:-1])
        if ensemble.casts_equal_votes:
            # The urn needs a random order, and pruning leaves the trees in a ranked one.
            order = np.random.default_rng(0).permutation(ensemble.n_trees)
        else:
            order = np.argsort(-swings, kind="stable")
        self._in_polling_order = self._packed._replace(trees=self._packed.trees[order])
        to_come = np.append(np.cumsum(swings[order][::-1])[::-1], 0)
        risk = risks(ensemble.n_trees if confidence < 1 else 0, ensemble.n_outputs)
        allowed = (1 - confidence) * (1 + ROUNDING_ERROR)
        self._rule = (to_come + ROUNDING_ERROR * (1 + to_come[0]), risk, allowed)

    def poll(self, X: Any) -> tuple[Ints, Ints]:
        """Return the code of each row's class, and the number of trees that it asked."""
        winners, polled = np.empty(X.shape[0], np.int64), np.empty(X.shape[0], np.int64)
        self._in_parts(
            poll_rows,
            self._with_statistics(X),
            [winners, polled],
            self._in_polling_order,
            *self._rule,
        )
        # A tie turns on rounding, and so on the order of the sum.
        if len(tied := (winners < 0).nonzero()[0]):
            winners[tied] = self.winners(self.predict(X[tied]))
        return winners, polled


def risks(n_members: int, n_classes: int) -> Array:
    """Return at [a, b] the chance that a class with b votes is not beaten by one with a > b.

    This is the statistical instance-based pruning of Hernández-Lobato, Martínez-Muñoz and Suárez
    (2009). Under a uniform prior on a row's class shares, the votes to come are draws from a Pólya
    urn, with a ball for each class and one for each vote.

    For two classes that is exact, with a final tie as a loss. With more, it is not known how many
    of the other votes these two will share, so it is the chance that the rival ever draws level:
    an upper bound. So is the sum over rivals, for the chance that the leader loses.
    """
    size = min(n_members, _MOST_VOTES_TABULATED) + 1
    table = np.ones((size, size))
    behind = np.arange(n_members + 1)
    risk = (2 * behind >= n_members).astype(np.float64)
    for n_votes in range(n_members, -1, -1):
        behind = np.arange(n_votes + 1)
        if n_votes < n_members:
            to_rival = (behind + 1) / (n_votes + 2)
            risk = to_rival * risk[1:] + (1 - to_rival) * risk[:-1]
        if n_classes > 2:
            risk[2 * behind >= n_votes] = 1
        kept = behind[max(n_votes - size + 1, 0) : size]
        table[n_votes - kept, kept] = risk[kept]
    return table
