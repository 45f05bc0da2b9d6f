"""A program as SQL expressions: its features, its trees and layers, and then its operations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from thinwood._export.sql.dialects import INPUT, Dialect
from thinwood._export.sql.expressions import DEEPEST, Expressions, Value
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import LARGEST_CODE, Adjusted, Column, Lookup, Program
from thinwood._program.tables import NetworkTables, Part, SplitTables
from thinwood._utils.arrays import Floats

LOOPS = "argmax", "argmax_except", "median", "softmax", "normalize"

_LEAST_EXPONENT = -300.0  # PostgreSQL raises an error where a product underflows
_GREATEST_EXPONENT = 700.0
_LARGEST_WHOLE = 2**53
_FORMS = {
    **{"subtract": "({} - {})", "multiply": "({} * {})", "divide": "({} / {})"},
    **{"greater": "({} > {})", "greater_equal": "({} >= {})", "power": "power({}, {})"},
    **{"log": "ln({})", "log1p": "ln(1 + {})", "sqrt": "sqrt({})"},
    **dict.fromkeys(["where", "choose"], "CASE WHEN {} THEN {} ELSE {} END"),
}


class Query(Expressions):
    """A query has the model's `outputs`, and the position of any `label`."""

    def __init__(
        self, dialect: Dialect, program: Program, tables: SplitTables, operations: Operations
    ) -> None:
        super().__init__(dialect)
        self._program, self._tables, self._faults = program, tables, list[Value]()
        self._features = list(map(self._column, program.column_names, program.columns))
        self._features += map(self._adjusted, program.adjusted)
        self._features += map(self._looked_up, program.lookups)
        self._test = cache(self._condition)
        self._splits = tables.test_of_split.tolist(), tables.n_left.tolist()
        for at, _ in program.statistics:
            self._features += map(self.name, self._raw_prediction(tables.parts[at]))
        self.outputs, self.label = self._answers(operations)

    @property
    def n_nodes(self) -> int:
        """The splits and leaves that are written, and one for each weight."""
        texts = (value.text for value in self.named.values())
        return sum(2 * text.count(" WHEN ") + text.count(" * ") for text in texts)

    def unless_refused(self, results: Sequence[Value]) -> list[Value]:
        """Return names for the results, which are NULL in a row that the model refuses."""
        is_refused = self.name(self.chained(" OR ", self._faults or [Value("1 = 0", depth=1)]))
        return [self.name(self.case([(is_refused, "NULL")], result)) for result in results]

    def _column(self, name: str, column: Column) -> Value:
        """Return its number or its category's position, and note when it refuses the row."""
        if not column.is_needed:
            return Value("NULL")
        dialect, raw = self.dialect, f"{INPUT}.{self.dialect.identifier(name)}"
        cell = f"CAST({raw} AS INTEGER)" if column.is_boolean else raw
        known, faults = column.categories or [], list[Value]()
        if column.is_number:
            feature = self.name(Value(dialect.as_number(cell), depth=1))
            if np.isfinite(column.largest):
                faults.append(self.form("abs({}) > {}", feature, self.key(float(column.largest))))
            if not column.takes_unknown:
                faults.append(self.form("NOT {}", self._is_known(feature, known, column.hashed)))
        else:
            typed = self.name(Value(dialect.as_text(cell) if column.holds_text else cell, depth=1))
            keys = [(self.key(key), at) for at, key in enumerate(known) if key is not None]
            of_null = known.index(None) if None in known else "NULL"
            feature = self.name(self.if_null(typed, of_null, self.case(keys, len(known), typed)))
            if not column.takes_unknown:
                is_known = self._is_known(typed, [], column.hashed)
                faults.append(self.form("({} = {} AND NOT {})", feature, len(known), is_known))
        # A reader of CSV may have turned "Yes" into true, or "007" into 7.
        if is_mistyped := (dialect.is_no_text if column.holds_text else dialect.is_no_number)(raw):
            faults.append(self.name(Value(f"({raw} IS NOT NULL AND {is_mistyped})", depth=1)))
        if not column.takes_missing:
            faults.append(self.form("{} IS NULL", feature))
        self._faults += faults
        if np.isfinite(column.largest) and self._program.networks:  # which it would overflow
            return self.name(self.case([(faults[0], "NULL")], feature))
        return feature

    def _is_known(self, cell: Value, named: Sequence[Any], hashed: Sequence[Any]) -> Value:
        """Return a test for these categories. Text and whole numbers among `hashed` are hidden."""
        dialect, x = self.dialect, cell.text
        texts = [key for key in hashed if isinstance(key, str)]
        numbers = [key for key in hashed if not isinstance(key, str | None)]
        wholes = {key for key in numbers if not key % 1 and abs(key) < _LARGEST_WHOLE}
        plain = [*named, *(key for key in numbers if key not in wholes)]
        tests = [f"{x} IN ({', '.join(map(self.key, plain))})"] if plain else []
        tests += [dialect.is_hashed(x, texts)] if texts else []
        if wholes:
            digits = dialect.as_text(f"CAST({x} AS BIGINT)")
            is_hashed = dialect.is_hashed(digits, [str(int(number)) for number in wholes])
            is_whole = f"abs({x}) < {_LARGEST_WHOLE} AND {x} = round({x})"
            tests.append(f"CASE WHEN {is_whole} THEN {is_hashed} ELSE {x} <> {x} END")
        return Value(f"({' OR '.join(tests or [f'{x} <> {x}'])})", cell.reads, DEEPEST)

    def _adjusted(self, span: Adjusted) -> Value:
        value, (low, high, replacement, first_code) = (
            self._features[span.column],
            map(float, span[1:]),
        )
        if low <= high:
            is_within = self.form("{} BETWEEN {} AND {}", value, self.key(low), self.key(high))
            value = self.name(
                self.case([(is_within, "NULL" if np.isnan(replacement) else replacement)], value)
            )
        if first_code < np.inf:
            ends = self.key(first_code), self.key(LARGEST_CODE)
            form = (
                "CASE WHEN {0} < {1} OR {0} >= {2} THEN {0} WHEN {0} < 0 THEN 0 ELSE floor({0}) END"
            )
            value = self.name(self.form(form, value, *ends))
        return value

    def _looked_up(self, lookup: Lookup) -> Value:
        *ranks, other, of_null = (rank or "NULL" for rank in lookup.ranks.tolist())
        keys, value = (
            self._program.keys_of(lookup) or range(len(ranks)),
            self._features[lookup.column],
        )
        pairs = [
            (self.key(key), rank) for key, rank in zip(keys, ranks, strict=True) if rank != other
        ]
        rank = self.if_null(value, of_null, self.case(pairs, other, value))
        return self.name(self.form("CAST({} AS INTEGER)", rank))

    def _condition(self, test: int, goes_left: bool) -> str:
        tables, columns = self._tables, self._program.columns
        name, by_list = self._features[tables.feature[test]].text, test - len(tables.thresholds)
        if by_list < 0:
            condition = (
                f"{name} {'<=' if goes_left else '>'} {self.key(float(tables.thresholds[test]))}"
            )
        elif codes := tables.listed[slice(*tables.list_starts[by_list:][:2])].tolist():
            condition = (
                f"{name} {'IN' if goes_left else 'NOT IN'} ({', '.join(map(self.key, codes))})"
            )
        else:
            condition = "1 = 0" if goes_left else f"{name} IS NOT NULL"
        may_be_null = (
            tables.feature[test] >= len(columns) or columns[tables.feature[test]].takes_missing
        )
        takes_null = may_be_null and tables.missing_left[test] == goes_left
        return f"{condition} OR {name} IS NULL" if takes_null else condition

    def _tree(self, leaves: Sequence[str], split: int, leaf: int, n_splits: int) -> str:
        """Return one CASE for the way through the larger branches, so that few need be nested."""
        (tests, n_lefts), branches = self._splits, list[tuple[str, str]]()
        while n_splits:
            n_left = n_lefts[split]
            left = split + 1, leaf, n_left
            right = split + n_left + 1, leaf + n_left + 1, n_splits - n_left - 1
            smaller, larger = (left, right) if (is_left := n_left <= right[2]) else (right, left)
            branches.append((self._test(tests[split], is_left), self._tree(leaves, *smaller)))
            split, leaf, n_splits = larger
        while branches and branches[-1][1] == leaves[leaf]:
            branches.pop()
        cases = "".join(f" WHEN {condition} THEN {result}" for condition, result in branches)
        return f"CASE{cases} ELSE {leaves[leaf]} END" if branches else leaves[leaf]

    def _raw_prediction(self, part: Part) -> list[Value]:
        """Return each column's sum. Where classes share a tree, each has the part that it needs."""
        tables, terms, zero = (
            self._tables,
            defaultdict[int, list[Value]](list),
            self.dialect.number(0.0),
        )
        starts = np.cumsum([0, *part.sizes]).tolist()
        for offset, values in enumerate(part.values.T.astype(np.float64)):
            leaves = np.array(list(map(self.dialect.number, values.tolist())), object)
            spelled = (
                leaves if part.value_of_leaf is None else leaves[part.value_of_leaf]
            ).tolist()
            for tree, (start, end) in enumerate(pairwise(starts)):
                first, n_splits = part.first_split + start, end - start
                if (text := self._tree(spelled, first, start + tree, n_splits)) != zero:
                    read = np.unique(tables.feature[tables.test_of_split[first:][:n_splits]])
                    reads = frozenset(name for at in read for name in self._features[at].reads)
                    term = Value(text, reads, 1)
                    term = self.name(term) if self.dialect.names_each_tree else term
                    terms[part.columns[tree] + offset].append(term)
        sums = []
        for column, start in enumerate(part.intercept.tolist()):
            total = self.name(self.chained("\n    + ", terms[column] or [0.0]))
            total = total if part.unit == 1 else self.form("({} / {})", total, part.unit)
            total = self.form("({} + {})", start, total) if start else total
            sums.append(total if part.divisor == 1 else self.form("({} / {})", total, part.divisor))
        return sums

    def _network(self, tables: NetworkTables) -> list[Value]:
        network, values = tables.network(), []
        for at, centre, scale, low, high, missing in zip(*network.inputs[:6], strict=True):
            value = self.form("(({} - {}) * {})", self._features[at], centre, scale)
            value = self.greatest(value, low) if np.isfinite(low) else value
            value = self.least(value, high) if np.isfinite(high) else value
            values.append(self.if_null(self._features[at], missing, value))
        for at, code in zip(*network.inputs[6:], strict=True):
            test = "IS NULL" if np.isnan(code) else f"= {self.key(float(code))}"
            values.append(self.case([(self.form("{} {}", self._features[at], test), 1.0)], 0.0))
        is_relu = network.activation == "relu"
        activated = partial(self.greatest, 0.0) if is_relu else partial(self.form, "tanh({})")
        for depth, (weights, biases) in enumerate(network.layers):
            inputs, values = [self.name(activated(x) if depth else x) for x in values], []
            for row, bias in zip(weights.T.tolist(), biases.tolist(), strict=True):
                products = [
                    self.form("{} * {}", x, w) for x, w in zip(inputs, row, strict=True) if w
                ]
                values.append(self.chained(" + ", [*products, bias]))
        return values

    def _answers(self, operations: Operations) -> tuple[list[Value], Value | None]:
        steps, results = (
            operations.needed_for(operations.outputs, operations.label),
            dict[Any, Any](),
        )
        n_uses = Counter(operand for step in steps for operand in step.operands)
        functions: dict[str, Callable[..., Any]] = {
            **{kind: partial(self.form, form) for kind, form in _FORMS.items()},
            **{"add": self.add, "maximum": self.greatest, "minimum": self.least, "exp": self._exp},
            **{"softmax": self._softmax, "normalize": self._normalized, "median": self._median},
            **{"argmax": self._argmax, "argmax_except": self._argmax, "interp": self._interpolated},
            "raw_prediction": lambda at: self._raw_prediction(self._tables.parts[at]),
            "network": lambda at: self._network(self._tables.networks[at]),
            "item": lambda vector, at: vector[at],
            "stack": lambda *numbers: numbers,
            "expm1": lambda x: self.form("({} - 1)", self._exp(x)),
        }
        for step in steps:
            arguments = (results[x] if isinstance(x, Operation) else x for x in step.arguments)
            result = functions[step.kind](*arguments)
            is_shared = n_uses[step] > 1
            results[step] = (
                [*map(self.name, result)]
                if step.width
                else self.name(result)
                if is_shared
                else result
            )
        return results[operations.outputs], results.get(operations.label)

    def _exp(self, x: Any) -> Value:
        """Return the power. A row in which it overflows would stop the whole query."""
        x = self.name(x)
        self._faults.append(self.form("{} > {}", x, _GREATEST_EXPONENT))
        return self._bounded_exp(self.least(x, _GREATEST_EXPONENT))

    def _bounded_exp(self, x: Value) -> Value:
        return self.form("exp({})", self.greatest(x, _LEAST_EXPONENT))

    def _softmax(self, values: list[Value]) -> list[Value]:
        greatest = self.name(self.greatest(*values))
        powers = (self._bounded_exp(self.form("{} - {}", value, greatest)) for value in values)
        return self._normalized(list(map(self.name, powers)))

    def _normalized(self, values: list[Value]) -> list[Value]:
        total = self.name(self.chained(" + ", values))
        return [self.form("({} / {})", value, total) for value in values]

    def _argmax(self, values: list[Value], margin: float, skipped: int = -1) -> Value:
        *pairs, (_, last) = every = [(x, at) for at, x in enumerate(values) if at != skipped]
        return self.case(pairs, last, self.name(self.greatest(*(value for value, _ in every))))

    def _median(self, values: list[Value], weights: Floats) -> Value:
        """Return the least value that half of the weight is at or below."""
        greatest, half, candidates = (
            self.name(self.greatest(*values)),
            sum(weights.tolist()) / 2,
            [],
        )
        for value in values:
            pairs = zip(values, weights.tolist(), strict=True)
            below = [
                self.form("CASE WHEN {} <= {} THEN {} ELSE 0 END", x, value, w) for x, w in pairs
            ]
            is_enough = self.form("{} >= {}", self.chained(" + ", below), half)
            candidates.append(self.name(self.case([(is_enough, value)], greatest)))
        return self.least(*candidates)

    def _interpolated(self, x: Value, knots: Floats) -> Value:
        x, points = self.name(x), knots.T.tolist()
        pieces = [(self.form("{} < {}", x, points[0][0]), points[0][1])]
        for (left, start), (right, end) in pairwise(points):
            if left < right:
                slope = (end - start) / (right - left)
                line = self.form("{} * ({} - {}) + {}", slope, x, left, start)
                pieces.append((self.form("{} < {}", x, right), line))
        return self.case(pieces, points[-1][1])
