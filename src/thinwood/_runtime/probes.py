"""Raw rows on which a folded model is most likely to differ from its whole pipeline."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._program.features import every_category
from thinwood._program.program import Column, Program
from thinwood._program.steps import novel
from thinwood._runtime import verify
from thinwood._trees.ensemble import Nodes
from thinwood._utils.arrays import Bools, Floats, Ints

_SMALLEST, _LARGEST = 1e-30, 1e20  # beyond which a step may underflow or overflow


def on_thresholds(model: Program, n_rows: int, most_rows: int) -> Floats:
    """(rows, columns): on thresholds and next to them, with fill values, gaps and each category."""
    rng, width = np.random.default_rng(0), max(len(model.columns), model.source.n_features)
    n_categories = max(len(column.categories or ()) for column in model.columns)
    n_rows = verify.rows_that_fit(min(max(n_rows, 2 * n_categories + 2), most_rows), width)
    rows, marks = np.zeros((n_rows, len(model.columns))), _marks(model)
    is_free = np.array([column.is_number and column.takes_unknown for column in model.columns])
    for at in np.flatnonzero(is_free).tolist():
        near = verify.next_to(rng.choice(model.thresholds.get(at, np.zeros(1)), n_rows), rng)
        marked = rng.choice(np.concatenate([[0.0], model.columns[at].fills, *marks[at]]), n_rows)
        is_marked = rng.random(n_rows) < (0.1 if at in model.thresholds else 0.6)
        rows[:, at] = np.where(is_marked, marked, near)
    # Even rows hold every category. Odd ones reach deep into a tree, and have the gaps.
    is_odd, is_gap = np.arange(n_rows) % 2 > 0, rng.random(rows.shape) < 0.07
    for at, ensemble in enumerate(model.ensembles):
        led = np.flatnonzero(is_odd)[at :: len(model.ensembles)]
        _lead_to_splits(model, ensemble.nodes, rows, led, is_free, is_gap, rng)
    for at, column in enumerate(model.columns):
        if column.categories is not None:
            known = [*column.categories, novel(column.categories)]
            values = np.array(known, float) if column.is_number else np.arange(len(known))
            taken = rng.permutation(values[: len(known) - (not column.takes_unknown)])
            cells = rng.choice(taken, n_rows) if len(taken) else np.full(n_rows, np.nan)
            cells[::2][: len(taken)] = taken[: len(cells[::2])]
            is_category = ~is_free[at] | (rng.random(n_rows) < 0.5)
            is_category[: 2 * len(taken) : 2] = True
            rows[is_category, at] = cells[is_category]
        if is_free[at]:
            is_tiny = np.abs(rows[:, at]) < _SMALLEST
            rows[:, at] = np.where(is_tiny, 0, rows[:, at].clip(-_LARGEST, _LARGEST))
        if column.is_number and np.dtype(column.dtype).kind in "iub":
            rows[:, at] = rows[:, at].round().clip(*_range_of(np.dtype(column.dtype)))
        elif column.takes_missing and column.is_needed:
            rows[is_gap[:, at] & is_odd, at] = np.nan
    return rows


def as_inputs(model: Program, matrix: Floats, both_widths: bool) -> list[Any]:
    """What the pipeline must be given for these rows; and then for some of them in float32."""
    cells = map(_as_input, model.columns, matrix.T)
    frames = [pd.DataFrame(dict(enumerate(cells)))]
    if both_widths:
        plain = [at for at, column in enumerate(model.columns) if column.categories is None]
        frames.append(verify.in_float32(frames[0], plain))
    if model.is_sparse:
        return [sparse.csr_matrix(frame.to_numpy()) for frame in frames]
    if model.names is not None:
        return [frame.set_axis(model.names, axis=1) for frame in frames]
    is_typed = any(column.dtype == "category" for column in model.columns)
    return frames if is_typed else [frame.to_numpy() for frame in frames]


def _lead_to_splits(
    model: Program,
    nodes: Nodes,
    rows: Floats,
    led: Ints,
    is_free: Bools,
    is_gap: Bools,
    rng: np.random.Generator,
) -> None:
    """Put each of these rows on the threshold of one split, and on the way there from its root."""
    column, splits = model.compared_columns(nodes), np.flatnonzero(nodes.left >= 0)
    is_steered = (column >= 0) & is_free[column]
    if not is_steered.any():
        return
    parent = np.full(len(column), -1)
    parent[nodes.left[splits]] = parent[nodes.left[splits] + 1] = splits
    node = rng.choice(np.flatnonzero(is_steered), len(led))
    rows[led, column[node]] = verify.next_to(nodes.threshold[node], rng)
    is_gap[led, column[node]] = rng.random(len(led)) < 0.25
    while (is_below := parent[node] >= 0).any():
        led, child, node = led[is_below], node[is_below], parent[node[is_below]]
        on, is_left = nodes.threshold[node].clip(-_LARGEST, _LARGEST), child == nodes.left[node]
        strays = is_steered[node] & ((rows[led, column[node]] <= on) != is_left)
        inside = on + np.where(is_left, -1, 1) * 2 * np.abs(np.spacing(on.astype(np.float32)))
        rows[led[strays], column[node[strays]]] = inside[strays]


def _as_input(column: Column, values: Floats) -> Any:
    if column.is_number:
        return values.astype(column.dtype)
    assert column.categories is not None
    known = every_category(column)
    known[-2] = novel(column.categories)
    cells = pd.Series(known[np.fmin(values, len(known) - 1).astype(int)], dtype=object)
    return column.typed(cells)


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _marks(model: Program) -> dict[int, list[Floats]]:
    """By column, the codes and markers that splits single out."""
    marks = defaultdict(list, {at: [codes] for at, codes in model.codes.items()})
    for span in model.adjusted:
        if span.low <= span.high:
            marks[span.column].append(np.array([span.low, span.high]))
        if span.truncated_from < np.inf:
            marks[span.column].append(np.array([-0.5, 0.5, 1.5, -1]))
    return marks
