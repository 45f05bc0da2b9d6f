"""A program in integers alone, and its answers in NumPy, which are those of its C to the bit.

Trees or layers give whole `scores`. Whatever follows a single score, be it a link, a calibrator or
a transform, becomes one line through some knots. Several scores end in a softmax or in shares.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from thinwood._export.grids import Grids, Needs, is_inside
from thinwood._export.integer_networks import IntegerNetwork, integer_network
from thinwood._export.knots import ONE, interpolated, knots_of, share
from thinwood._program import operations
from thinwood._program.program import Deriver, Program
from thinwood._program.tables import SplitTables, sum_of_leaves, tables_of
from thinwood._trees.network import Network
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError

ERROR = 1e-3  # of a probability, or of a value as a share of its size
AT_MOST, AT_MOST_UNLESS_MISSING, OUTSIDE_SET = range(3)  # when a test sends a cell left

_LARGEST = 2**30  # of a score or an output, so that any difference of two fits 32 bits
_BEYOND_SEEN = 256  # times the farthest value from the median, at which values stop growing
_FAR_BEHIND = 12.0  # the best logit, where a class has no share left
_OF_SEVERAL: dict[str, "Kind"] = {"softmax": "softmax", "rounded shares": "shares", "raw": "scores"}

Kind = Literal["scores", "line", "softmax", "shares"]


class Tests(NamedTuple):
    """The tests of `SplitTables`, each on the cells of one column."""

    column: Ints
    kind: Ints
    bound: Ints  # the last cell that goes left, or the number of a set
    sets: list[Ints]


class Outputs(NamedTuple):
    """How scores become outputs. The model's own are `output / scale + offset`."""

    kind: Kind
    scale: float = ONE
    offset: float = 0.0
    knots: Ints | None = None
    total: int | None = None  # of the two outputs that one score gives


class Label(NamedTuple):
    """The class is `winner` from `least` up: of a single score, or else of that class's output."""

    least: int
    winner: int


@dataclass(frozen=True)
class FixedPoint:
    grids: Grids
    refused: dict[int, Ints]  # by column, a set of cells
    tables: SplitTables
    tests: Tests
    network: IntegerNetwork | None
    intercept: Ints
    unit: float  # the raw prediction is `zero + score / unit`
    zero: float
    outputs: Outputs
    label: Label | None = None  # or else the greatest score wins

    def is_refused(self, cells: Ints) -> Bools:
        by_column = [is_inside(bounds, cells[:, at]) for at, bounds in self.refused.items()]
        return np.asarray(np.any([np.zeros(len(cells), bool), *by_column], axis=0))

    def scores(self, cells: Ints) -> Ints:
        if self.network is not None:
            return self.intercept + self.network.sums(cells, self.grids.missing)
        goes_left = partial(self._goes_left, cells)
        sums = sum_of_leaves(self.tables, self.tables.parts[0], goes_left, len(cells))
        return self.intercept + sums.astype(np.int64)

    def answers(self, cells: Ints) -> tuple[Floats, Ints]:
        """Return the outputs on the model's scale, and the position of each row's class."""
        (kind, scale, offset, knots, total), label = self.outputs, self.label
        outputs = scores = self.scores(cells)
        if knots is not None:
            best = scores.max(axis=1, keepdims=True) if kind == "softmax" else 0
            outputs = interpolated(knots, scores - best)
        if kind in ("softmax", "shares"):
            outputs = share(outputs, outputs.sum(axis=1, keepdims=True))
        if total is not None:
            outputs = np.hstack([total - outputs, outputs])
        positions = scores.argmax(axis=1)
        if label is not None and scores.shape[1] == 1:
            positions = np.where(scores[:, 0] >= label.least, label.winner, 1 - label.winner)
        elif label is not None:
            others = np.where(np.arange(scores.shape[1]) == label.winner, -_LARGEST - 1, outputs)
            is_winner = outputs[:, label.winner] >= label.least
            positions = np.where(is_winner, label.winner, others.argmax(axis=1))
        return outputs / scale + offset, positions

    def _goes_left(self, cells: Ints, test: Ints, rows: Ints) -> Bools:
        column, kind, bound, sets = self.tests
        cell = cells[rows, column[test]]
        is_left = (cell <= bound[test]) & ((kind[test] == AT_MOST) | (cell != self.grids.missing))
        for by_set in np.unique(test[kind[test] == OUTSIDE_SET]):
            is_left[test == by_set] = ~is_inside(sets[bound[by_set]], cell[test == by_set])
        return np.asarray(is_left)


def check_fixed_point(program: Program) -> None:
    """Refuse a model that is not one sum of trees or one network."""
    source, (part, *others) = program.source, program.with_compact_votes(True).parts
    what = None
    if others:
        what = "target statistics" if program.statistics else "several models"
    elif len(part.intercept) > 1 and (source.head or part.link not in _OF_SEVERAL):
        what = "a calibrator or a vote after several scores"
    elif isinstance(part, Network) and program.adjusted:
        what = "a number that marks gaps"
    if what:
        raise InputTypeError(
            f"This {source.name} has {what}, which cannot be written in integers. Use "
            "thinwood.compress with input_type, whose result can be, or leave input_type out."
        )


def fixed_point(program: Program, dtype: Any, leaf_bits: int) -> FixedPoint:
    """Return the program in integers. Its `sample` of rows sets the scales."""
    program = program.with_compact_votes(True)
    grids, tables = _grids(program, dtype), tables_of(program, leaf_bits)
    assert program.sample is not None
    cells, network = grids.cells(program.sample), None
    is_refused = _refusals(program, grids)
    if tables.networks:
        takes_missing = np.array([column.takes_missing for column in program.columns])
        network, beyond = integer_network(tables.networks[0], grids, cells, takes_missing)
        for at, is_beyond in beyond.items():
            is_refused[at] = is_refused.get(at, False) | is_beyond
        intercept, unit = program.parts[0].intercept, network.unit
        reach = np.array([-network.largest_sum, network.largest_sum])
    else:
        part = tables.parts[0]
        intercept, unit = part.intercept / part.divisor, part.unit * part.divisor
        reach = np.array([0, len(part.sizes) * int(part.values.max())])
    zero = 0.0 if program.parts[0].link == "rounded shares" else float(intercept.min())
    intercept = np.rint((intercept - zero) * unit)
    if reach[1] + intercept.max() >= _LARGEST:
        raise InputError("The sums of this model do not fit 32 bits. Set leaf_bits to 8.")
    refused = {at: grids.set_of(is_member) for at, is_member in sorted(is_refused.items())}
    tests = _tests(program, tables, grids)
    scores = intercept.astype(np.int64), unit, zero, Outputs("scores", unit, zero)
    model = FixedPoint(grids, refused, tables, tests, network, *scores)
    if len(intercept) > 1:
        return _of_several_scores(program, model)
    return _of_one_score(program, model, reach, cells)


def _grids(program: Program, dtype: Any) -> Grids:
    assert program.sample is not None
    needs = [
        Needs(values, program.thresholds.get(at, values[:0]))
        for at, values in enumerate(program.sample.T)
    ]
    for network in program.networks:
        read, centre, scale, low, high, *_ = network.inputs
        for at, *ends in zip(
            read.tolist(), centre + low / scale, centre + high / scale, strict=True
        ):
            values = needs[at].values[np.isfinite(needs[at].values)]
            values = values if len(values) else np.zeros(1)
            room = np.ptp(values) * (0.5 if dtype == np.int16 else 0.05) * np.array([-1, 1])
            span = np.where(np.isfinite(ends), ends, np.quantile(values, [0, 1]) + room)
            needs[at] = Needs(needs[at].values, np.append(needs[at].thresholds, span), True)
    codes = {at: known[~np.isnan(known)] for at, known in program.codes.items()}
    for at, column in enumerate(program.columns):
        if column.is_needed and not column.is_number:
            codes[at] = np.arange(-1.0, len(column.categories or ()) + 1)
    for at, known in codes.items():
        beside = np.concatenate([known - 1, known, needs[at].thresholds])
        needs[at] = Needs(np.append(known, beside[: len(known)]), beside, True)
    grids = Grids.of(needs, dtype)
    for at in codes:
        if not grids.is_exact[at] or (grids.offset[at] and not program.columns[at].is_number):
            raise InputError(
                f"{np.dtype(dtype).name} cannot tell the categories of column "
                f"{program.column_names[at]!r} apart. Use a wider input_type, or leave it out."
            )
    return grids


def _values(program: Program, grids: Grids, at: int) -> Floats:
    """Return the number that a program reads for each cell of a column."""
    values, column = grids.values(grids.domain, at), program.columns[at]
    if column.is_number:
        return values
    n_known = len(column.categories or ())
    return np.where((values < 0) | (values > n_known), n_known, values)


def _refusals(program: Program, grids: Grids) -> dict[int, Bools]:
    is_refused = {}
    for at, column in enumerate(program.columns):
        if column.is_needed and not (column.takes_missing and column.takes_unknown):
            known = column.known_by_hash
            if not column.is_number:
                known = list(range(len(column.categories or ()) + bool(column.hashed)))
            is_unknown = ~np.isin(grids.values(grids.domain, at), known)
            is_refused[at] = is_unknown & (not column.takes_unknown)
            is_refused[at][0] = not column.takes_missing
    return is_refused


def _tests(program: Program, tables: SplitTables, grids: Grids) -> Tests:
    column = program.input_columns[tables.feature]
    kind, bound = np.full(len(column), OUTSIDE_SET), np.zeros(len(column), np.int64)
    sets, n_thresholds = dict[bytes, int](), len(tables.thresholds)
    for feature in np.unique(tables.feature).tolist():
        tests = np.flatnonzero(tables.feature == feature)
        values = _values(program, grids, at := int(column[tests[0]]))
        if feature >= len(program.columns):
            values = _derived(program, feature, values)
        elif program.columns[at].is_number:
            plain = tests[tests < n_thresholds]
            bound[plain] = grids.missing + values[1:].searchsorted(
                tables.thresholds[plain], "right"
            )
            is_left = (tables.missing_left[plain] > 0) | (not program.columns[at].takes_missing)
            kind[plain[bound[plain] > grids.missing]] = AT_MOST_UNLESS_MISSING
            kind[plain[is_left]] = AT_MOST
        for test in tests[kind[tests] == OUTSIDE_SET].tolist():
            if test < n_thresholds:
                is_left = values <= tables.thresholds[test]
            else:
                start, end = tables.list_starts[test - n_thresholds :][:2]
                is_left = np.isin(values, tables.listed[start:end])
            is_left[np.isnan(values)] = tables.missing_left[test]
            bound[test] = sets.setdefault(grids.set_of(~is_left).tobytes(), len(sets))
    return Tests(column, kind, bound, [np.frombuffer(bounds, np.int64) for bounds in sets])


def _derived(program: Program, feature: int, values: Floats) -> Floats:
    """Return a derived feature for these values, through a program that has only its column."""
    derived: Any = [*program.adjusted, *program.lookups][feature - len(program.columns)]
    is_adjusted = feature < len(program.columns) + len(program.adjusted)
    alone: dict[str, Any] = {"adjusted": [], "lookups": []}
    alone["adjusted" if is_adjusted else "lookups"] = [derived._replace(column=0)]
    program = replace(program, columns=[program.columns[derived.column]], **alone)
    return Deriver(program)(values[:, None])[:, 1]


def _of_several_scores(program: Program, model: FixedPoint) -> FixedPoint:
    kind, decision = _OF_SEVERAL[program.parts[0].link], program.source.task.decision
    outputs = model.outputs if kind == "scores" else Outputs(kind)
    if kind == "softmax":
        first = -min(int(_FAR_BEHIND * model.unit), 2 * _LARGEST - 1)

        def power(behind: Ints) -> Floats:
            return ONE * np.exp(behind / model.unit)

        outputs = outputs._replace(knots=knots_of(power, first, 0, lambda y: ERROR * (y + 400)))
    if decision.threshold is None:
        return replace(model, outputs=outputs)
    least = int(np.ceil((decision.threshold - outputs.offset) * outputs.scale))
    return replace(model, outputs=outputs, label=Label(least, decision.thresholded))


def _of_one_score(program: Program, model: FixedPoint, reach: Ints, cells: Ints) -> FixedPoint:
    source, (low, high) = program.source, reach.tolist()

    def answers(scores: Ints) -> tuple[Any, Any]:
        raw = model.zero + scores / model.unit
        with np.errstate(over="ignore"):
            return operations.answers(source, program.parts, [[raw]], is_exact=False)

    if not (source.task.has_classes or source.head or program.parts[0].link == "exp"):
        return model
    scale, offset, farthest, spread = float(ONE), 0.0, 1.0, np.inf
    if not (source.task.has_classes and source.task.has_probabilities):
        seen = answers(model.scores(cells)[:, 0])[0][-1]
        first, offset, third = np.quantile(seen, [0.25, 0.5, 0.75]).tolist()
        farthest = _BEYOND_SEEN * (float(np.abs(seen - offset).max()) or abs(offset) or 1)
        scale = (_LARGEST // 2 - 1) / farthest
        spread = max(scale * (third - first), 1 / ERROR)

    def output(scores: Ints) -> Floats:
        return np.asarray(scale * (answers(scores)[0][-1] - offset).clip(-farthest, farthest))

    def allowed(y: Floats) -> Floats:
        return ERROR * (np.abs(y) + spread if spread < np.inf else ONE + 0 * y)

    outputs = Outputs("line", scale, offset, knots_of(output, low, high, allowed))
    ends, labels = answers(reach)
    if len(ends) == 2:
        outputs = outputs._replace(total=round(scale * (ends[0][0] + ends[1][0] - 2 * offset)))
    if labels is None:
        return replace(model, outputs=outputs)
    least = low + bisect_left(
        range(low, high), True, key=lambda score: answers(np.array([score]))[1][0] == labels[1]
    )
    return replace(model, outputs=outputs, label=Label(least, int(labels[1])))
