"""The reasons for a decision: the columns that add most to it."""

from typing import Any

import numpy as np
import pandas as pd

from thinwood._utils.arrays import Floats, Ints


def toward(contributions: Floats, codes: Ints | None) -> Floats:
    """Return (rows, columns): what each adds to these classes, or without any to the value."""
    if contributions.ndim == 3:
        return contributions[np.arange(len(contributions)), codes, :-1]
    return contributions[:, :-1] * (1 if codes is None else 2 * codes[:, None] - 1)


def top_reasons(values: Floats, count: int, has_classes: bool) -> Ints:
    """Return (rows, count) columns, or -1 where no more speak for the decision."""
    strength = values if has_classes else np.abs(values)
    order = np.argsort(-strength, axis=1, kind="stable")[:, :count]
    return np.where(np.take_along_axis(strength, order, axis=1) > 0, order, -1)


def names_of(compiled: Any) -> list[str]:
    numbered = (f"x{at}" for at in range(compiled.n_features_in_))
    return list(map(str, getattr(compiled, "feature_names_in_", numbered)))


def reasons_table(compiled: Any, rows: Any, y_pred: Any, count: int) -> pd.DataFrame:
    """Return for each row the reasons for its prediction, and what each adds to the raw score."""
    classes = getattr(compiled, "classes_", [-1, 1] if hasattr(compiled, "offset_") else None)
    codes = None if classes is None else pd.Index(classes).get_indexer(y_pred)
    values, names = toward(compiled.contributions(rows), codes), np.array([*names_of(compiled), ""])
    table = {}
    for rank, columns in enumerate(top_reasons(values, count, codes is not None).T, 1):
        table[f"reason_{rank}"] = names[columns]
        table[f"contribution_{rank}"] = np.where(
            columns < 0, np.nan, values[np.arange(len(values)), columns]
        )
    return pd.DataFrame(table)
