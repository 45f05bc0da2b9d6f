"""SQL expressions that stay within a parser's limits, by giving names to their parts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from thinwood._export.sql.dialects import MOST_ARGUMENTS, Dialect, Step

# SQLite's parser takes 1,000 terms of a sum, and about 20 nested brackets.
_MOST_TERMS, DEEPEST = 100, 5
_MOST_IN_ORDER = 1000  # terms, of which each hundred takes a step


class Value(NamedTuple):
    text: str
    reads: frozenset[str] = frozenset()  # the names in it
    depth: int = 0  # of its brackets; 0 for a name or a constant
    n_terms: int = 0  # if it is a sum in brackets


class Expressions:
    """It holds the named values. An argument is a `Value`, a float, or SQL as it is."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.named = dialect, dict[str, Value]()

    def steps(self, results: Sequence[Value]) -> list[Step]:
        """Return the steps that lead to these results. Each value is as early as it can be."""
        needed, step_of = set(_reads(results)), dict[str, int]()
        for name in reversed(self.named):
            needed |= self.named[name].reads if name in needed else set()
        values, last_read = defaultdict[int, dict[str, str]](dict), dict[str, int]()
        for name, value in self.named.items():
            if name in needed:
                step_of[name] = at = max((step_of[read] + 1 for read in value.reads), default=0)
                values[at][name] = value.text
                last_read |= {read: max(last_read.get(read, 0), at) for read in value.reads}
        last_read |= dict.fromkeys(_reads(results), len(values))
        return [
            Step(values[at], [name for name in step_of if step_of[name] < at < last_read[name]])
            for at in range(len(values))
        ]

    def name(self, argument: Any) -> Value:
        """Return a name for it, so that it is computed only once."""
        if not isinstance(argument, Value) or not argument.depth:
            return self._value(argument)
        self.named[name := f"_v{len(self.named)}"] = argument
        return Value(name, frozenset([name]))

    def form(self, form: str, *arguments: Any) -> Value:
        values = list(map(self._value, arguments))
        depth = 1 + max((value.depth for value in values), default=0)
        return Value(form.format(*(value.text for value in values)), _reads(values), depth)

    def chained(self, sign: str, terms: Sequence[Any]) -> Value:
        """Return the terms joined from left to right, so that a sum rounds as the model's does."""
        if len(terms) > _MOST_IN_ORDER:
            groups = (terms[at : at + _MOST_TERMS] for at in range(0, len(terms), _MOST_TERMS))
            return self.chained(sign, [self.name(self.chained(sign, group)) for group in groups])
        total = self._value(terms[0])
        for start in range(1, len(terms), _MOST_TERMS):
            group = [self.name(total) if start > 1 else total, *terms[start : start + _MOST_TERMS]]
            total = self.form(f"({sign.join(['{}'] * len(group))})", *group)
        return total

    def add(self, left: Any, right: Any) -> Value:
        """Return the sum. One that goes on to the right needs no further brackets."""
        if not (isinstance(left, Value) and 0 < left.n_terms < _MOST_TERMS):
            return self.form("({} + {})", left, right)._replace(n_terms=2)
        term = self._value(right)
        text, depth = f"{left.text[:-1]} + {term.text})", max(left.depth, term.depth + 1)
        return Value(text, left.reads | term.reads, depth, left.n_terms + 1)

    def greatest(self, *values: Any) -> Value:
        return self._extreme(self.dialect.greatest, values)

    def least(self, *values: Any) -> Value:
        return self._extreme(self.dialect.least, values)

    def case(self, pairs: Iterable[tuple[Any, Any]], otherwise: Any, subject: Any = "") -> Value:
        """Return a CASE that tests each condition, or else compares a subject with each key."""
        if not (parts := [part for pair in pairs for part in pair]):
            return self._value(otherwise)
        form = (
            f"CASE{' ' * bool(subject)}{{}}{' WHEN {} THEN {}' * (len(parts) // 2)} ELSE {{}} END"
        )
        return self.form(form, subject, *parts, otherwise)

    def if_null(self, value: Value, of_null: Any, otherwise: Any) -> Value:
        return self.form("CASE WHEN {} IS NULL THEN {} ELSE {} END", value, of_null, otherwise)

    def key(self, category: Any) -> str:
        if isinstance(category, str):
            return self.dialect.string(category)
        return str(int(category)) if isinstance(category, int) else self.dialect.threshold(category)

    def _value(self, argument: Any) -> Value:
        if isinstance(argument, Value):
            return self.name(argument) if argument.depth >= DEEPEST else argument
        is_float = isinstance(argument, float)
        return Value(self.dialect.number(float(argument)) if is_float else str(argument))

    def _extreme(self, function: str, values: Sequence[Any]) -> Value:
        if len(values) == 1:
            return self._value(values[0])
        if len(values) > MOST_ARGUMENTS:
            values = [self._extreme(function, half) for half in (values[::2], values[1::2])]
        return self.form(f"{function}({', '.join(['{}'] * len(values))})", *values)


def _reads(values: Iterable[Value]) -> frozenset[str]:
    return frozenset[str]().union(*(value.reads for value in values))
