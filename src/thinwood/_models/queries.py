"""Asking a teacher about rows: in batches, once for each row, and with every answer checked."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._metrics.task import several_targets
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError, ThinwoodError, listing, reason
from thinwood._utils.progress import track
from thinwood._utils.rows import count_rows, row_hashes, spread, take_rows

FIRST_BATCH, _BATCH, _ROWS_TRIED_ALONE = 1000, 8192, 8
_NEARLY_ONE = 1e-3  # as a sum of probabilities that were rounded


class Form(NamedTuple):
    """What a teacher's answers are: values, labels, or a probability for each class."""

    classes: Array | None  # in the teacher's order; None for values
    has_probabilities: bool

    def read(self, answer: Any, n_rows: int, where: Callable[[int], str]) -> Floats:
        """Return (rows, outputs), with the classes sorted. `where` names a row for a message."""
        if isinstance(answer, pd.DataFrame) and self.classes is not None and self.has_probabilities:
            is_named = answer.columns.is_unique and set(answer.columns) == set(self.classes)
            answer = answer[list(self.classes)] if is_named else answer
        cells = as_columns(answer)
        width = len(self.classes) if self.has_probabilities and self.classes is not None else 1
        if cells.shape != (n_rows, width) and (cells.shape, width) != ((n_rows, 1), 2):
            raise InputError(
                f"The teacher's answer has the wrong shape: {np.shape(answer)} for {n_rows:,} "
                f"rows, where {(n_rows, width) if width > 1 else (n_rows,)} is needed. The first "
                f"of those is {where(0)}. Return one answer for each row, in their order."
            )

        def require(is_right: Bools, what: str, remedy: str) -> None:
            if not is_right.all():
                row = int(is_right.argmin())
                answer = f"{what} ({listing(cells[row])})"
                raise InputError(f"The teacher answered with {answer} on {where(row)}. {remedy}")

        require(pd.notna(cells).all(axis=1), "NaN", "Make it answer every row.")
        if self.classes is not None and not self.has_probabilities:
            codes = pd.Index(np.sort(self.classes)).get_indexer(cells[:, 0])
            require(codes >= 0, "a new class", "Pass rows of every class, or give it classes_.")
            return np.asarray(np.eye(len(self.classes))[codes])
        numbers = pd.DataFrame(cells).apply(pd.to_numeric, errors="coerce").to_numpy(np.float64)
        require(np.isfinite(numbers).all(axis=1), "no finite number", "Make it answer every row.")
        if self.classes is None:
            return np.asarray(numbers)
        shares = numbers if numbers.shape[1] > 1 else np.hstack([1 - numbers, numbers])
        are_shares = (np.abs(shares.sum(axis=1) - 1) < _NEARLY_ONE) & (shares.min(axis=1) >= 0)
        require(are_shares, "no probabilities", "Return shares that sum to 1, as a softmax does.")
        return np.asarray((shares / shares.sum(axis=1, keepdims=True))[:, self.classes.argsort()])


def as_columns(answer: Any) -> Array:
    """Return a vector as one column, and any other answer as it is."""
    if isinstance(answer, list) and answer and np.ndim(answer[0]) == 2:
        raise several_targets("The teacher", f"{len(answer)} targets at once")
    cells = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)
    return cells[:, None] if cells.ndim == 1 else cells


class Batch(NamedTuple):
    positions: Ints  # in the table that was given
    answer: Any


class Queries:
    """`Queries` remembers a teacher's answers by the hash of each row."""

    form: Form  # which the first answers show

    def __init__(
        self,
        ask: Callable[[Any], Any],
        where: Callable[[Any], str],
        most: float = np.inf,
        subject: str = "The teacher",
    ) -> None:
        self.ask, self._where, self._most, self._subject = ask, where, most, subject
        self._hashes, self._answers = pd.Index([], np.uint64), list[Floats]()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._hashes)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def answers(self, table: Any) -> Floats:
        """Return (rows, outputs). The teacher is asked only about the rows that are new."""
        with self._lock:
            self.remember(table, self.batches(table))
            self._answers = [np.concatenate(self._answers)] if self._answers[1:] else self._answers
            return np.asarray(self._answers[0][self._hashes.get_indexer(_hashes(table))])

    def forget(self, ask: Callable[[Any], Any]) -> None:
        """Start again with another method of the teacher."""
        self.ask, self._hashes, self._answers = ask, self._hashes[:0], []

    def new_among(self, table: Any) -> Ints:
        """Return the position of the first of each row that has no answer yet."""
        hashes = _hashes(table)
        firsts = np.sort(np.unique(hashes, return_index=True)[1])
        return np.asarray(firsts[self._hashes.get_indexer(hashes[firsts]) < 0])

    def batches(self, table: Any) -> list[Batch]:
        """Ask about the new rows of a table."""
        new = self.new_among(table)
        if len(self) + len(new) > self._most:
            raise InputError(f"This needs more than {self._most:,} rows of max_queries. Raise it.")
        starts = range(_BATCH if len(self) else FIRST_BATCH, len(new), _BATCH)
        parts = np.split(new, starts) if len(new) else []
        asked = (self.batch(table, positions) for positions in parts)
        doing = f"Asking the teacher about {len(new):,} rows"
        return list(track(asked, doing, len(parts), share=0.9 if len(parts) > 2 else 0.1))

    def remember(self, table: Any, batches: Sequence[Batch]) -> None:
        for positions, answer in batches:
            rows = take_rows(table, positions)

            def where(row: int, rows: Any = rows) -> str:
                return self._where(take_rows(rows, [row]))

            self._answers.append(self.form.read(answer, len(positions), where))
            self._hashes = self._hashes.append(pd.Index(_hashes(rows)))

    def batch(self, table: Any, positions: Ints) -> Batch:
        """Ask about these rows, new or not."""
        rows = take_rows(table, positions)  # a copy, which the teacher may change
        rows = rows.reset_index(drop=True) if isinstance(rows, pd.DataFrame) else rows
        try:
            answer = self.ask(rows)
        except ThinwoodError:
            raise
        except Exception as error:  # a user's function can raise anything
            raised = f"{self._subject} raised {type(error).__name__} ({reason(error)})"
            rows = take_rows(table, positions)
            some = spread(len(positions), _ROWS_TRIED_ALONE)
            if not len(self) and some[1:].size and all(self._fails(rows, [at]) for at in some):
                columns = f" with the columns {listing(rows)}" if hasattr(rows, "columns") else ""
                raise InputError(
                    f"{raised} on every row that was tried, such as "
                    f"{self._where(take_rows(rows, [0]))}. It is given many rows at once, as a "
                    f"{type(rows).__name__}{columns}. Make it take those."
                ) from error
            raise InputError(
                f"{raised} on {self._culprit(rows)}. Make it take such rows."
            ) from error
        # pandas pairs by index, so a teacher that sorts its rows has not lost their order.
        is_indexed = isinstance(answer, pd.Series | pd.DataFrame) and isinstance(rows, pd.DataFrame)
        if (
            is_indexed
            and set(answer.index) == set(range(len(positions)))
            and answer.index.is_unique
        ):
            answer = answer.sort_index()
        return Batch(positions, answer)

    def _fails(self, rows: Any, positions: Any) -> bool:
        try:
            self.ask(take_rows(rows, positions))
        except Exception:
            return True
        return False

    def _culprit(self, rows: Any) -> str:
        """Name a row on which the teacher raises, by halving the rows."""
        if (n_rows := count_rows(rows)) == 1:
            return self._where(rows)
        for half in np.array_split(np.arange(n_rows), 2):
            if self._fails(rows, half):
                return self._culprit(take_rows(rows, half))
        return (
            f"{n_rows:,} rows together, of which the first is {self._where(take_rows(rows, [0]))}"
        )


def _hashes(table: Any) -> Array:
    if not sparse.issparse(table):
        return row_hashes(table)
    cells = table.tocoo()
    of_cells = row_hashes(
        pd.DataFrame({"column": cells.col.astype(int), "value": cells.data.astype(float)})
    )
    np.add.at(hashes := np.zeros(table.shape[0], np.uint64), cells.row, of_cells)
    return hashes
