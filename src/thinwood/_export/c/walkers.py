"""The two kinds of C source, for floats and for integers: what each is written from, and its size.

The bytes of code are at least what gcc -Os makes for x86-64, and so more than for a Cortex-M.
"""

from itertools import zip_longest
from typing import Any

import numpy as np

from thinwood._export.c import arrays
from thinwood._export.c.arrays import Arrays
from thinwood._export.fixed_point import AT_MOST, OUTSIDE_SET, FixedPoint
from thinwood._program.explanation import Explanation
from thinwood._program.operations import Operations
from thinwood._program.program import Program
from thinwood._program.tables import SplitTables, narrowest
from thinwood._utils.arrays import Ints

_ALIGNMENT = 4
_A_COMPARISON, _A_LEAF, _A_TREE, _A_WIDE_TREE = 20, 12, 24, 56  # as branches
_A_COMPARISON_OF_BYTES = 16
_TO_FIND_TEXT, _A_HASHED_COLUMN = 230, 70
_FRAMES = 160  # of stack, beside the arrays

# With floats. The first is for every program, and the second for each ensemble in it.
_WALKER, _A_PART = 330, 450
_WITHOUT_TREES, _A_NETWORK, _INDICATORS = 200, 480, 90
_BY_LOOP = {"softmax": 200, "normalize": 110, "median": 60}
_TO_READ = {"listed": 90, "adjusted": 210, "lookups": 190, "keys": 120, "knots": 140}  # by table
_TO_REFUSE = {"refusing": 170, "largest": 90, "run_ends": 30, "hashes": _TO_FIND_TEXT}
_TO_EXPLAIN = 1500
_AN_OPERATION = 24  # of a head

_FOR_INTEGERS = 100
_BY_TABLE_OF_INTEGERS = {
    "splits": 200,
    "sets": 70,
    "leaves": 16,
    "columns_0": 24,
    "negated_intercept": 250,
    "weights": 440,
    "codes": 80,
    "knots_x": 240,
    "line_starts": 60,
    "refused": 160,
    "hashes": _TO_FIND_TEXT,
}


class Walker:
    template: str
    code: int
    stack: int

    def __init__(
        self, program: Program, tables: Arrays, conditions: list[str] | None, **names: Any
    ) -> None:
        self.conditions = conditions  # by test, if the trees are branches
        self.tables = sum(array.nbytes + -array.nbytes % _ALIGNMENT for array in tables.values())
        is_hashed = [bool(column.known_by_hash) for column in program.columns]
        if names["model"]:  # which refuses numbers by their sets
            is_hashed = [bool(column.hashed) and not column.is_number for column in program.columns]
        self.code = _A_HASHED_COLUMN * sum(is_hashed)

        def read(name: str, place: str) -> str:
            return f"READ{'_REAL' * (tables[name].dtype.kind == 'f')}({name}[{place}])"

        self.names = (
            {"explanation": None}
            | names
            | {
                "arrays": tables,
                "conditions": conditions,
                "read": read,
                "hashed": np.flatnonzero(is_hashed).tolist(),
                "refuses": bool(tables.keys() & {"refusing", "largest", "refused"}),
            }
        )

    def _for_branches(self, tables: SplitTables, a_comparison: int = _A_COMPARISON) -> int:
        if self.conditions is None:
            return 0
        costs = np.array([1 + text.count("||") + text.count("&&") for text in self.conditions])
        n_bytes = a_comparison * costs[tables.test_of_split].sum() + _A_LEAF * len(tables.n_left)
        for part in tables.parts:
            n_bytes += len(part.sizes) * (_A_TREE if part.values.shape[1] == 1 else _A_WIDE_TREE)
        return int(n_bytes)


class FloatWalker(Walker):
    template = "model.c"

    def __init__(
        self,
        program: Program,
        tables: SplitTables,
        operations: Operations,
        has_branches: bool,
        explanation: Explanation | None,
    ) -> None:
        self.operations = operations
        by_name = arrays.for_floats(program, tables, operations, has_branches)
        for name, table in explanation._asdict().items() if explanation else ():
            table = np.resize(table, max(len(table), 1))
            by_name[f"shap_{name}"] = (
                table.astype(program.dtype) if table.dtype.kind == "f" else narrowest(table)
            )
        conditions = _on_ranks(program, tables) if has_branches else None
        is_alone = operations.label is not None and not operations.label_reads_outputs
        super().__init__(program, by_name, conditions, model=None, label_alone=is_alone)
        self.names |= {"tables": tables, "explanation": explanation}
        code = _WALKER + _A_PART * len(tables.parts) if tables.parts else _WITHOUT_TREES
        code += sum(_A_NETWORK + _INDICATORS * bool(len(n.inputs.code)) for n in tables.networks)
        code += sum(n_bytes for name, n_bytes in (_TO_READ | _TO_REFUSE).items() if name in by_name)
        for step in operations.steps:
            is_arithmetic = step.is_in_head and step.kind not in ("item", "stack")
            code += _AN_OPERATION if is_arithmetic else _BY_LOOP.get(step.kind, 0)
        size = np.dtype(program.dtype).itemsize
        self.code += code + self._for_branches(tables) * size // 4
        n_numbers = sum(2 * step.width or step.is_in_head for step in operations.steps)
        n_numbers += sum(2 * int(network.widths.max()) for network in tables.networks)
        n_numbers += len(program.column_of) * bool(has_branches + len(program.statistics))
        self.stack = _FRAMES + size * n_numbers
        if explanation:
            a_level = size * len(explanation.points) * (2 + tables.parts[0].values.shape[1])
            self.stack += (2 + int(program.ensembles[0].nodes.depth.max())) * (_FRAMES + a_level)
            self.stack += size * explanation.n_players * (len(explanation.base) + 2)
            self.code += _TO_EXPLAIN


class IntegerWalker(Walker):
    template = "integers.c"

    def __init__(self, program: Program, model: FixedPoint, has_branches: bool) -> None:
        by_name = arrays.for_integers(program, model, has_branches)
        conditions = _on_cells(model) if has_branches else None
        has_classes, n_scores = program.source.task.classes is not None, len(model.intercept)
        is_alone = has_classes and (n_scores == 1 or model.label is None)
        super().__init__(program, by_name, conditions, model=model, label_alone=is_alone)
        self.names["kind_bits"] = int(model.tests.kind.max(initial=0))
        takes_bytes = np.dtype(model.grids.dtype).itemsize == 1
        a_comparison = _A_COMPARISON_OF_BYTES if takes_bytes else _A_COMPARISON
        self.code += _FOR_INTEGERS + self._for_branches(model.tables, a_comparison)
        self.code += sum(size for name, size in _BY_TABLE_OF_INTEGERS.items() if name in by_name)
        widest = 0 if model.network is None else int(model.network.widths.max())
        self.stack = _FRAMES + 4 * (n_scores + widest)


def _on_ranks(program: Program, tables: SplitTables) -> list[str]:
    """Return for each test when a row goes left. A missing value has the highest rank."""
    cells = [f"row[{at}]" for at in np.unique(tables.feature, return_inverse=True)[1]]
    terms = [[f"<= {rank}"] for rank in arrays.ranks(tables.thresholds).tolist()]
    listed = np.split(arrays.ranks(tables.listed.astype(program.dtype)), tables.list_starts[1:])
    terms += [[f"== {rank}" for rank in ranks.tolist()] for ranks in listed[:-1]]
    return [
        " || ".join(f"{cell} {term}" for term in [*others, *["== MISSING"] * missing_left])
        or "!row"
        for cell, others, missing_left in zip(cells, terms, tables.missing_left, strict=True)
    ]


def _on_cells(model: FixedPoint) -> list[str]:
    conditions = []
    for column, kind, bound in np.column_stack(model.tests[:3]).tolist():
        cell = f"row[{column}]"
        if kind == OUTSIDE_SET or (kind == AT_MOST and bound == -model.grids.missing - 1):
            bounds = model.tests.sets[bound] if kind == OUTSIDE_SET else np.zeros(0, np.int64)
            conditions.append(_outside(cell, bounds, model.grids.missing))
        else:
            conditions.append(
                f"{cell} <= {bound}" if kind == AT_MOST else f"AT_MOST({cell}, {bound})"
            )
    return conditions


def _outside(cell: str, bounds: Ints, least: int) -> str:
    edges = bounds[1:].tolist() if least in bounds else [least, *bounds.tolist()]
    spans = []
    for first, end in zip_longest(edges[::2], edges[1::2]):
        ends = [f"{cell} >= {first}"] * (first > least) + [f"{cell} < {end}"] * (end is not None)
        span = f"{cell} == {first}" if end == first + 1 else " && ".join(ends) or "row"
        spans.append(f"({span})" if "&&" in span and len(edges) > 2 else span)
    return " || ".join(spans) or "!row"
