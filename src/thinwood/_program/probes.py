"""Probe rows: the raw rows on which a program is most likely to differ from its model."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._models.lowered import BranchInputs, Lowered
from thinwood._program.program import Column, Program, unfolded
from thinwood._program.steps import every_category, novel
from thinwood._trees.ensemble import Nodes
from thinwood._trees.tree import rounded_down
from thinwood._utils.arrays import Array, Bools, Floats, Ints

PROBE_ROWS = 256
_FEWEST_ROWS, _MOST_CELLS = 16, 4_000_000
_SMALLEST, _LARGEST = 1e-30, 1e20  # beyond which a step may underflow or overflow
_LARGEST_THRESHOLD = 1e30


def for_the_trees(model: Lowered, n_rows: int = PROBE_ROWS) -> Any:
    """Return a table of probe rows as the model's `core` takes them, which is after its steps."""
    if model.branches:
        n_rows = _rows_that_fit(n_rows, max(branch.n_features for branch in model.branches))
        return BranchInputs(for_the_trees(branch, n_rows) for branch in model.branches)
    program = unfolded(model)
    return as_inputs(program, on_thresholds(program, n_rows, n_rows), both_widths=False)[0]


def on_thresholds(program: Program, n_rows: int, most_rows: int) -> Floats:
    """Return (rows, columns) on and next to thresholds, with fills, gaps and each category."""
    rng, columns, marks = np.random.default_rng(0), program.columns, _marks(program)
    with_categories = [at for at, column in enumerate(columns) if column.categories is not None]
    n_categories = max((len(columns[at].categories or ()) for at in with_categories), default=0)
    n_rows = min(max(n_rows, 2 * n_categories + 2), most_rows)
    n_rows = _rows_that_fit(n_rows, max(len(columns), program.source.n_features))
    rows = np.zeros((n_rows, len(columns)))
    is_free = np.array([column.is_number and column.takes_unknown for column in columns])
    thresholds, free = program.thresholds, np.flatnonzero(is_free).tolist()
    # Unfolded tables may be very wide, so all columns that are split on are drawn at once.
    split_on = [at for at in free if at in thresholds or at in marks]
    for group in filter(None, [[at] for at in free] if program.is_folded else [split_on]):
        near = _next_to(_draw([thresholds.get(at, [0.0]) for at in group], n_rows, rng), rng)
        marked = _draw([[0.0, *columns[at].fills, *marks[at]] for at in group], n_rows, rng)
        is_marked = rng.random(near.shape) < [[0.1 if at in thresholds else 0.6] for at in group]
        rows[:, group] = np.where(is_marked, marked, near).T
    # Even rows hold every category. Odd ones reach deep into a tree, and have the gaps.
    is_odd, is_gap = np.arange(n_rows) % 2 > 0, rng.random(rows.shape) < 0.07
    compared_by_trees = list[int]()
    for at, ensemble in enumerate(program.ensembles):
        led = np.flatnonzero(is_odd)[at :: len(program.ensembles)]
        compared = program.compared_columns(ensemble.nodes)
        compared[~is_free[compared]] = -1  # a column of categories cannot be steered
        compared_by_trees += np.unique(compared).tolist()
        _lead_to_splits(ensemble.nodes, compared, rows, led, is_gap, rng)
    for network in program.networks:
        read, usual = program.column_of[network.inputs.feature], network.usual_values(n_rows, rng)
        # A number at the end of the doubles would drown all else.
        is_kept = np.isin(read, split_on) & (np.abs(rows[:, read]) < _LARGEST)
        is_kept &= np.isin(read, compared_by_trees) | (rng.random(usual.shape) < 0.3)
        rows[:, read] = np.where(is_kept, rows[:, read], usual)
    for at in with_categories:
        _spread_categories(columns[at], rows[:, at], rng)
    if program.is_folded:
        tamed = np.where(np.abs(rows) < _SMALLEST, 0, rows.clip(-_LARGEST, _LARGEST))
        rows = np.where(is_free, tamed, rows)
    takes_gaps = np.array([column.takes_missing and column.is_needed for column in columns])
    for at, column in enumerate(columns):
        if column.is_number and (dtype := np.dtype(column.dtype)).kind in "iub":
            ends = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            rows[:, at], takes_gaps[at] = rows[:, at].round().clip(*ends), False
    rows[is_gap & is_odd[:, None] & takes_gaps] = np.nan
    return rows


def as_inputs(program: Program, matrix: Floats, both_widths: bool) -> list[Any]:
    """Return these rows as the model takes them, and on request some of them again in float32."""
    columns = program.columns
    plain = [at for at, column in enumerate(columns) if column.categories is None]
    if not program.is_folded and len(plain) == len(columns):  # which may be very many
        widths = [matrix, matrix.astype(np.float32)] if both_widths else [matrix]
        frames = [pd.DataFrame(rows, copy=False) for rows in widths]
    else:
        frames = [pd.DataFrame(dict(enumerate(map(_as_input, columns, matrix.T))))]
        if both_widths:
            narrow = {at: np.float32 for at in plain if np.dtype(columns[at].dtype) == np.float64}
            part = frames[0][: max(len(matrix) // 4, _FEWEST_ROWS)]
            frames.append(part.astype(np.float32 if len(narrow) == len(columns) else narrow))
    if program.is_sparse:
        return [sparse.csr_matrix(frame.to_numpy()) for frame in frames]
    if program.names is not None:
        return [frame.set_axis(program.names, axis=1) for frame in frames]
    is_typed = any(column.dtype == "category" for column in columns)
    return frames if is_typed else [frame.to_numpy() for frame in frames]


def _rows_that_fit(n_rows: int, n_columns: int) -> int:
    return max(min(n_rows, _MOST_CELLS // n_columns), _FEWEST_ROWS)


def _draw(pools: list[Any], n_rows: int, rng: np.random.Generator) -> Floats:
    """Return (pools, rows) values, drawn with replacement from each pool."""
    sizes = np.array([[len(pool)] for pool in pools])
    drawn = rng.integers(sizes, size=(len(pools), n_rows))
    return np.asarray(np.concatenate(pools)[sizes.cumsum(axis=0) - sizes + drawn])


def _next_to(thresholds: Floats, rng: np.random.Generator) -> Floats:
    """Draw for each threshold the last float64 or float32 that goes left, or the next one up."""
    on = np.clip(thresholds, -_LARGEST_THRESHOLD, _LARGEST_THRESHOLD)
    below = rounded_down(on)
    near = [on, np.nextafter(on, np.inf), below, np.nextafter(below, np.float32(np.inf))]
    return np.asarray(np.choose(rng.integers(len(near), size=on.shape), near))


def _spread_categories(column: Column, cells: Array, rng: np.random.Generator) -> None:
    """Write each category into the even cells of a column, and random ones into others."""
    assert column.categories is not None
    known = [*column.categories, novel(column.categories)]
    values = np.array(known, float) if column.is_number else np.arange(len(known))
    taken = rng.permutation(values if column.takes_unknown else values[:-1])
    drawn = rng.choice(taken, len(cells)) if len(taken) else np.full(len(cells), np.nan)
    drawn[::2][: len(taken)] = taken[: len(drawn[::2])]
    is_category = rng.random(len(cells)) < (0.5 if column.is_number and column.takes_unknown else 1)
    is_category[: 2 * len(taken) : 2] = True
    cells[is_category] = drawn[is_category]


def _lead_to_splits(
    nodes: Nodes, column: Ints, rows: Floats, led: Ints, is_gap: Bools, rng: np.random.Generator
) -> None:
    """Put each of these rows on the threshold of one split, and on the way there from its root."""
    is_steered, splits = column >= 0, np.flatnonzero(nodes.left >= 0)
    if not is_steered.any():
        return
    parent = np.full(len(column), -1)
    parent[nodes.left[splits]] = parent[nodes.left[splits] + 1] = splits
    node = rng.choice(np.flatnonzero(is_steered), len(led))
    rows[led, column[node]] = _next_to(nodes.threshold[node], rng)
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


def _marks(program: Program) -> dict[int, list[float]]:
    """Return by column the codes and markers that splits single out."""
    marks = defaultdict(list, {at: codes.tolist() for at, codes in program.codes.items()})
    for span in program.adjusted:
        if span.low <= span.high:
            marks[span.column] += [span.low, span.high]
        if span.truncated_from < np.inf:
            marks[span.column] += [-0.5, 0.5, 1.5, -1]
    return marks
