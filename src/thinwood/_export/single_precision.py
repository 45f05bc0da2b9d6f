"""Whether an export can work in float32, and its thresholds if it does.

A float32 cell holds many float64 values, and a threshold such as 0.3 may run through it. Rounding
down is exact for rows that were float32 all along. For other rows, the cell can go the way of the
value that it most likely stands for. Where that will not do, the export takes doubles.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from thinwood._models.lowered import ModelPart
from thinwood._program.program import Adjusted, Deriver, Program
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import applied, inverse_link, to_outputs
from thinwood._trees.network import Network
from thinwood._trees.tree import rounded_down, rounded_up
from thinwood._utils.arrays import Array, Bools, Floats
from thinwood._utils.rows import spread

_FEW_DIGITS, _MANY_SPLITS = 5, 0.01
_MOST_IN_DOUBT = 1e-4  # of a column's range, the share that lies in cells with a threshold
_FEWEST_SPLITS, _MOST_SPLITS = 4, 255  # from which that is judged, and that one row meets
_VALUES_TO_SPELL = 200
_LARGEST_WHOLE, _LARGEST = 2**24, 1e30
_LARGEST_OFFSET = 1000  # of predictions, as a multiple of their range
_ROWS_TRIED, _MOST_ERROR = 2000, 1.5e-5  # of a network, which leaves room within the check's limit

Rounding = Callable[[Floats], Array]


def suited_to(program: Program, rows: Callable[[], Floats] | None) -> Program:
    """Return the program with float32 thresholds, unless they or these rows need doubles."""
    if not all(map(_are_single, program.codes.values())):
        return program
    rows = rows and cache(rows)
    if not all(_suits_network(program, network, rows) for network in program.networks):
        return program
    by_column = {at: on[_is_inside(on)] for at, on in program.thresholds.items()}
    by_column = {at: on for at, on in by_column.items() if len(on)}
    roundings: dict[int, Rounding | None]
    if rows is None or not by_column:
        roundings = {at: None if _is_crowded(on) else rounded_down for at, on in by_column.items()}
        # A step moves thresholds that lay beside the training values, so they show nothing more.
        inside = np.concatenate([[], *by_column.values()])
        if by_column and (program.computes or _splits_on_decimals(inside)):
            return program
    else:
        matrix = rows()
        roundings = {
            at: _rounding(on, np.append(matrix[:, at], _markers(program, at)))
            for at, on in by_column.items()
        }
    if None in roundings.values():
        return program
    read = [at for net in program.networks for at in program.column_of[net.inputs.feature].tolist()]
    chosen = {at: roundings.get(at) or rounded_down for at in (*roundings, *program.codes, *read)}
    ensembles = [_rounded(program, ensemble, chosen) for ensemble in program.ensembles]
    spans = [_rounded_span(span, chosen) for span in program.adjusted]
    program = program.with_ensembles(ensembles)
    return replace(program, adjusted=spans, dtype=np.float32, roundings=chosen)


def expressible(exact: Program, rounded: Program, rows: Floats) -> Floats:
    """Return the rows, where each double is moved to one that goes the way of its float32 cell."""
    rows = rows.copy()
    for at, rounding in rounded.roundings.items():
        cells, on = nearest(rows[:, at]), exact.thresholds.get(at, np.zeros(0))
        n_passed = rounding(on).searchsorted(cells)
        lowest, highest = np.append(-np.inf, np.nextafter(on, np.inf)), np.append(on, np.inf)
        rows[:, at] = cells.astype(float).clip(lowest[n_passed], highest[n_passed])
    return rows


def favours_doubles(program: Program) -> bool:
    """Return whether a threshold was rounded for rows of doubles, and not for rows of float32."""
    return any(rounding is not rounded_down for rounding in program.roundings.values())


def hides_predictions(program: Program) -> bool:
    """Return whether predictions lie so far from zero, as 1e6 ± 1.5 does, that float32 blurs."""
    source = program.source
    if source.task.has_classes or source.sums_in_float32:
        return False
    with np.errstate(all="ignore"):
        ends = np.column_stack([_range_of(part) for part in program.predicting])
        ends = ends if source.head is None else applied(source.head, ends)
        return bool(np.abs(ends).max() > _LARGEST_OFFSET * np.ptp(ends) > 0)


def nearest(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _suits_network(program: Program, network: Network, rows: Callable[[], Floats] | None) -> bool:
    """Return whether float32 gives nearly the same outputs, on usual rows and on any given."""
    inputs = network.inputs
    is_unscaled = len(inputs.scale) and not inputs.centre.any() and (inputs.scale == 1).all()
    # The least error could turn a hard vote. And only rows can show how large unscaled numbers are.
    if program.source.votes_hard or (rows is None and is_unscaled):
        return False
    tables = [_usual_rows(network)]
    if rows is not None:
        matrix = rows()
        tables.append(Deriver(program)(matrix[spread(len(matrix), _ROWS_TRIED)]))
    for features in tables:
        with np.errstate(all="ignore"):
            exact, single = (_outputs(network, table) for table in (features, nearest(features)))
        if not np.abs(single - exact).max() <= _MOST_ERROR * np.abs(exact).max():
            return False
    return True


def _usual_rows(network: Network) -> Floats:
    inputs, rng = network.inputs, np.random.default_rng(0)
    rows = np.zeros((_ROWS_TRIED, np.append(inputs.feature, inputs.indicated).max(initial=0) + 1))
    rows[:, inputs.feature] = nearest(network.usual_values(len(rows), rng))
    return rows


def _outputs(network: Network, features: Array) -> Floats:
    return to_outputs(network.link, network.raw_prediction(features).astype(np.float64))


def _range_of(ensemble: ModelPart) -> Floats:
    """Return the least and the greatest value that leaves could add up to, or a network gives."""
    if isinstance(ensemble, Network):
        return np.quantile(_outputs(ensemble, _usual_rows(ensemble)), [0, 1], axis=0)
    nodes = ensemble.nodes
    leaves = np.where(nodes.left < 0, nodes.value[:, 0], np.nan)
    ends = np.array([end.reduceat(leaves, nodes.start[:-1]) for end in (np.fmin, np.fmax)])
    if ensemble.median_weights is not None:
        return np.array([ends.min(), ends.max()])
    return inverse_link(ensemble.link, (ensemble.intercept + ends.sum(axis=1)) / ensemble.divisor)


def _are_single(values: Floats) -> bool:
    return bool((nearest(values) == values).all())


def _is_inside(thresholds: Floats) -> Bools:
    """Return which thresholds lie inside a float32 cell, and not between two cells."""
    on = thresholds.clip(-_LARGEST, _LARGEST)
    return np.asarray((np.abs(on) < _LARGEST) & (nearest(on) == nearest(np.nextafter(on, np.inf))))


def _markers(program: Program, column: int) -> list[float]:
    """Return zero and the numbers that mean missing, which must hold even if no row shows them."""
    spans = [span for span in program.adjusted if span.column == column and span.low <= span.high]
    highs = np.array([span.high for span in spans])
    pairs = zip(spans * 2, [*rounded_down(highs).tolist(), *_decimals(highs)], strict=True)
    return [0, *(value for span, value in pairs if span.low <= value <= span.high)]


def _rounding(thresholds: Floats, values: Floats) -> Rounding | None:
    """Return a rounding that sends these values and others like them the right way, or None."""
    values = np.unique(values[~np.isnan(values)])
    if _are_single(values):
        return rounded_down
    some = values[spread(len(values), _VALUES_TO_SPELL)]
    is_narrow = _are_in_doubt(thresholds, values)
    if (_decimals(some) != some).any() and (is_narrow or _is_crowded(thresholds)):
        return None
    n_left, cells = values.searchsorted(thresholds, "right"), nearest(values)
    for rounding in (_for_decimals, _to_nearest, rounded_down):
        if (cells.searchsorted(rounding(thresholds), "right") == n_left).all():
            return rounding
    return None


def _is_crowded(thresholds: Floats) -> bool:
    """Return whether a column's values lie close together beside their size, as times do."""
    sizes, cells = np.abs(thresholds), np.abs(np.spacing(nearest(thresholds)))
    if sizes.max() < _LARGEST_WHOLE:
        between_wholes = np.abs(2 * thresholds - np.rint(2 * thresholds)) <= cells
        if len(thresholds) < _FEWEST_SPLITS or (between_wholes & (cells < 0.1)).all():
            return False
    return _are_in_doubt(thresholds, thresholds)


def _are_in_doubt(thresholds: Floats, values: Floats) -> bool:
    """Return whether the thresholds' cells cover too much of where most of the values lie."""
    width = min(np.ptp(values), 4 * np.ptp(np.quantile(values, [0.25, 0.75], method="nearest")))
    cells = np.abs(np.spacing(nearest(thresholds)))
    in_doubt = cells.mean(dtype=float) * min(len(thresholds), _MOST_SPLITS)
    return bool(in_doubt > _MOST_IN_DOUBT * width)


def _splits_on_decimals(thresholds: Floats) -> bool:
    """Return whether thresholds are decimals that float32 cannot spell, or would carry across."""
    if (_has_digits(thresholds, 10) & ~_has_digits(thresholds, 7)).mean() > _MANY_SPLITS:
        return True
    decimals = _decimals(thresholds)
    crosses = (decimals <= thresholds) != (nearest(thresholds) <= thresholds)
    if np.isclose(decimals, thresholds, rtol=1e-13, atol=0)[crosses].any():
        return True
    # A step's arithmetic leaves a threshold only near its decimal, as others are by chance.
    n_short = sum(float(f"{x:.{_FEW_DIGITS}g}") == x for x in decimals[crosses].tolist())
    return bool(n_short > _MANY_SPLITS * len(thresholds))


def _has_digits(values: Floats, n_digits: int) -> Bools:
    return np.isclose([float(f"{x:.{n_digits}g}") for x in values.tolist()], values, 1e-15, 0)


def _rounded(program: Program, ensemble: TreeEnsemble, chosen: dict[int, Rounding]) -> TreeEnsemble:
    nodes, columns = ensemble.nodes, program.compared_columns(ensemble.nodes)
    threshold = rounded_down(nodes.threshold).astype(np.float64)
    for rounding in set(chosen.values()):
        at = np.isin(columns, [column for column, way in chosen.items() if way is rounding])
        distinct, place = np.unique(nodes.threshold[at], return_inverse=True)
        threshold[at] = rounding(distinct)[place]
    return replace(ensemble, nodes=nodes._replace(threshold=threshold))


def _rounded_span(span: Adjusted, chosen: dict[int, Rounding]) -> Adjusted:
    span = span._replace(truncated_from=float(rounded_up(np.array(span.truncated_from))))
    if span.low > span.high:
        return span
    rounding = chosen.get(span.column, rounded_down)
    below, high = rounding(np.array([np.nextafter(span.low, -np.inf), span.high]))
    return span._replace(low=float(np.nextafter(below, np.float32(np.inf))), high=float(high))


def _to_nearest(thresholds: Floats) -> Array:
    """Return thresholds rounded as training values are. One between two cells stays there."""
    return np.where(_is_inside(thresholds), nearest(thresholds), rounded_down(thresholds))


def _for_decimals(thresholds: Floats) -> Array:
    cell = nearest(thresholds)
    with np.errstate(over="ignore"):
        below = np.nextafter(cell, np.float32(-np.inf))
    return np.where(_decimals(thresholds) <= thresholds, cell, below)


def _decimals(values: Floats) -> Floats:
    """Return the shortest decimal in each value's float32 cell."""
    return nearest(values).astype(str).astype(np.float64)
