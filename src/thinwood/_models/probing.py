"""What only experiments can show of a black box: how it decides, and which columns it reads."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError
from thinwood._utils.rows import row_hashes, take_rows

_ROUNDING = 1e-6  # by which a label may lag behind the most probable one, or an answer may move
_ROWS_A_GLANCE, _ROWS_A_TEST, _FEWEST_ROWS = 4, 400, 30


def shares_and_labels(classifier: Any, rows: Any) -> tuple[Any, Any]:
    """Return both its answers. A `predict` that calls `predict_proba` is not made to ask twice."""
    shares = (ask := classifier.predict_proba)(copy.copy(rows))
    with suppress(AttributeError, TypeError):  # not every object can be copied and given a method
        twin = copy.copy(classifier)
        twin.predict_proba = lambda X, **how: shares if X is rows and not how else ask(X, **how)
        classifier = twin
    return shares, classifier.predict(rows)


def decision_behind(shares: Floats, codes: Array, stated: Any) -> Decision | None:
    """Return the plainest decision that gives these classes for these probabilities."""
    is_stated = isinstance(stated, float) and stated != 0.5 and shares.shape[1] == 2
    lag = shares.max(axis=1) - shares[np.arange(len(codes)), codes]
    if not is_stated and lag.max() <= _ROUNDING:
        return MOST_PROBABLE
    if shares.shape[1] > 2:
        return None
    low, high = shares[codes == 0, 1].max(initial=0), shares[codes == 1, 1].min(initial=1)
    decisions = [Decision(code, stated) for code in (1, 0) if is_stated]
    decisions += [Decision(1, round((low + high) / 2, digits)) for digits in range(1, 17)]
    return next((decide for decide in decisions if (decide(shares) == codes).all()), None)


def ignored_columns(ask: Callable[[Any], Floats], table: Any, most_rows: float) -> list[int]:
    """Return the columns whose cells change no answer. Any that is left untested counts as read.

    Such a column may hold the target or people's names, which a student would read and store.
    """
    frame, rng = pd.DataFrame(table, copy=False), np.random.default_rng(0)
    answers = ask(table)
    noise = _ROUNDING * np.abs(answers).max()

    def altered(columns: list[int], rows: Array) -> Any:
        cells = take_rows(table, rows).copy()
        for at in columns:  # a rare value is tried as often as a common one
            firsts = np.unique(row_hashes(frame.iloc[:, at]), return_index=True)[1]
            drawn = rng.choice(firsts, len(rows))
            if isinstance(cells, np.ndarray):
                cells[:, at] = table[drawn, at]
            else:
                cells.isetitem(at, table.iloc[drawn, at].array)
        return cells

    def moved(groups: list[list[int]], n_rows: int) -> Array:
        rows = rng.integers(len(frame), size=(len(groups), n_rows))
        parts = list(map(altered, groups, rows))
        stacked = np.vstack(parts) if isinstance(table, np.ndarray) else pd.concat(parts)
        shifts = np.abs(ask(stacked) - answers[rows.ravel()])
        return np.asarray(shifts.reshape(len(groups), -1).max(axis=1) > noise)

    suspects, ignored = list(range(frame.shape[1])), list[int]()
    with suppress(InputError):  # a teacher may refuse cells that do not go together
        if (n_rows := _ROWS_A_GLANCE * len(suspects)) <= most_rows / 2:
            is_read = moved([[at] for at in suspects], _ROWS_A_GLANCE)
            suspects, most_rows = np.flatnonzero(~is_read).tolist(), most_rows - n_rows
        groups = [suspects] if suspects else []
        # Columns are tested together, and a group that matters is halved.
        while (
            groups
            and (n_rows := int(min(_ROWS_A_TEST, most_rows / 3 / len(groups)))) >= _FEWEST_ROWS
        ):
            most_rows, tested, groups = most_rows - n_rows * len(groups), groups, []
            for group, is_read in zip(tested, moved(tested, n_rows), strict=True):
                ignored += [] if is_read else group
                groups += [group[::2], group[1::2]] if is_read and group[1:] else []
    return sorted(ignored) if len(ignored) < frame.shape[1] else []
