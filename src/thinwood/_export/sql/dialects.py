"""How each database spells what a query needs, and how it computes a value once for later use."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from hashlib import md5
from typing import NamedTuple

import numpy as np

from thinwood._program.program import FNV_BASIS, FNV_PRIME, hashes_of

INPUT = "thinwood_input"  # the alias of the user's table
MOST_ARGUMENTS = 100  # of a function; SQLite takes 127
_SHORT, _TINY = 12, 1e-300
# A backslash may be an escape, and dbt fills in what follows a brace.
_UNSAFE = re.compile(r"([\x00-\x1f\x7f\\{])")


class Step(NamedTuple):
    """The values that depend only on earlier steps."""

    values: dict[str, str]  # by name, an expression
    carried: list[str]  # the earlier names that later steps still read


Finish = Sequence[tuple[str, str]]  # for each result its value, and its column with {} for that


class Dialect(ABC):
    name: str
    double, text, quote = "DOUBLE", "VARCHAR", '"'
    greatest, least = "greatest", "least"
    most_nodes: int  # beyond which planning takes minutes, or many gigabytes
    most_columns = 1600  # in one step
    most_steps = 500
    renames_repeats = False  # so that an older column of results would hide the new one
    names_each_tree = False  # if planning a long sum of trees takes the square of its length
    longest_name = 255  # in bytes
    ignores_case = True  # of quoted names

    @abstractmethod
    def query(self, table: str, steps: Sequence[Step], finish: Finish) -> str: ...

    def identifier(self, name: str) -> str:
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def string(self, text: str) -> str:
        parts = enumerate(_UNSAFE.split(text.replace("'", "''")))
        spelled = [self._character(part) if at % 2 else f"'{part}'" for at, part in parts]
        return spelled[0] if len(spelled) == 1 else f"({' || '.join(spelled)})"

    def threshold(self, value: float) -> str:
        """Return a literal that is compared with a double."""
        if np.isinf(value):
            return f"CAST('{'-' * (value < 0)}Infinity' AS {self.double})"
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def number(self, value: float) -> str:
        """Return a literal that is a double wherever it stands."""
        return self.threshold(value)

    def as_number(self, cell: str) -> str:
        """Return the cell as a double, with NULL for NaN."""
        return f"NULLIF(CAST({cell} AS {self.double}), CAST('NaN' AS {self.double}))"

    def is_no_number(self, cell: str) -> str | None:
        """Return a test for a cell that `as_number` would misread, if that raises no error."""
        return None

    @abstractmethod
    def is_no_text(self, cell: str) -> str:
        """Return a test for a cell whose type would not keep the spelling of a category."""

    def as_text(self, cell: str) -> str:
        return f"CAST({cell} AS {self.text})"

    def is_hashed(self, text: str, known: Sequence[str]) -> str:
        """Return a test of whether the text has the 32-bit hash of any of these."""
        digests = (md5(word.encode(), usedforsecurity=False).hexdigest() for word in known)
        listed = ", ".join(sorted({f"'{digest[:8]}'" for digest in digests}))
        return f"substr(md5({text}), 1, 8) IN ({listed})"

    def _character(self, character: str) -> str:
        return f"chr({ord(character)})"


class SQLite(Dialect):
    name, most_nodes, double, text = "SQLite", 600_000, "REAL", "TEXT"
    greatest, least, renames_repeats = "max", "min", True

    def query(self, table: str, steps: Sequence[Step], finish: Finish) -> str:
        """It has no lateral join. A function of a row that gives a table does the same."""
        chain = _chain(steps, None, [], "LIMIT 1 OFFSET 0")
        names = [value for value, _ in finish]
        starts = range(0, len(names), MOST_ARGUMENTS)
        values = ", ".join(f"json_array({', '.join(names[at:][:MOST_ARGUMENTS])})" for at in starts)
        paths = ("$[{}][{}]".format(*divmod(at, MOST_ARGUMENTS)) for at in range(len(names)))
        results = [f"json_extract(_results.value, '{path}')" for path in paths]
        return (
            f"SELECT{_listed([f'{INPUT}.*', *_finished(finish, results)])}\n"
            f"FROM {table} AS {INPUT}, json_each((\n{chain}\n"
            f"SELECT json_array(json_array({values})) FROM _step{len(steps)}\n)) AS _results"
        )

    def threshold(self, value: float) -> str:
        """Its parser may miss by a hair, so a long number gets a digit more than it needs."""
        if np.isinf(value):
            return f"{'-' * (value < 0)}9e999"
        value = value if abs(value) >= _TINY else -_TINY if value < 0 else 0.0
        return repr(value) if len(repr(value)) <= _SHORT else f"{value:.17e}"

    def as_number(self, cell: str) -> str:
        return f"CAST({cell} AS REAL)"

    def is_no_number(self, cell: str) -> str:
        return f"CAST({cell} AS NUMERIC) <> {cell}"

    def is_no_text(self, cell: str) -> str:
        return f"typeof({cell}) <> 'text'"

    def as_text(self, cell: str) -> str:
        return f"{super().as_text(cell)} COLLATE BINARY"

    def is_hashed(self, text: str, known: Sequence[str]) -> str:
        """It has no hash, so FNV-1a is spelled out, and so is its exclusive or."""
        unit = f"unicode(substr({text}, _at, 1))"
        listed = ", ".join(map(str, hashes_of(map(ord, word) for word in known)))
        return (
            f"(WITH RECURSIVE _fnv(_at, _state) AS (SELECT 1, {FNV_BASIS} UNION ALL SELECT "
            f"_at + 1, ((_state | {unit}) - (_state & {unit})) * {FNV_PRIME} % 4294967296 "
            f"FROM _fnv WHERE _at <= length({text})) SELECT _state FROM _fnv "
            f"ORDER BY _at DESC LIMIT 1) IN ({listed})"
        )

    def _character(self, character: str) -> str:
        return f"char({ord(character)})"


class DuckDB(Dialect):
    name, most_nodes, most_columns = "DuckDB", 600_000, 100_000
    names_each_tree = renames_repeats = True

    def query(self, table: str, steps: Sequence[Step], finish: Finish) -> str:
        """Each row is carried along as one struct, since its lateral joins are slow."""
        chain = _chain(steps, f"{table} AS {INPUT}", [INPUT], "")
        columns = _listed([f"{INPUT}.*", *_finished(finish)])
        return f"{chain}\nSELECT{columns}\nFROM _step{len(steps)}"

    def is_no_text(self, cell: str) -> str:
        return f"NOT regexp_matches(typeof({cell}), '^(VARCHAR|ENUM|UUID)')"


class PostgreSQL(Dialect):
    name, most_nodes, double, text = "PostgreSQL", 1_000_000, "float8", "text"
    longest_name, ignores_case = 63, False

    def query(self, table: str, steps: Sequence[Step], finish: Finish) -> str:
        chain, values = _chain(steps, None, [], "OFFSET 0"), [value for value, _ in finish]
        return (
            f"{_select(table, finish)}\nCROSS JOIN LATERAL (\n{chain}\n"
            f"SELECT {', '.join(dict.fromkeys(values))} FROM _step{len(steps)}\n) AS _results"
        )

    def is_no_text(self, cell: str) -> str:
        others = "bool,int2,int4,int8,numeric,float4,float8,date,time,timestamp,timestamptz"
        return f"pg_typeof({cell}) = ANY('{{{others}}}'::regtype[])"

    def identifier(self, name: str) -> str:
        if not _UNSAFE.search(name):
            return super().identifier(name)
        return "U&" + super().identifier(_UNSAFE.sub(lambda mark: f"\\{ord(mark[0]):04x}", name))

    def threshold(self, value: float) -> str:
        return repr(value) if np.isfinite(value) else super().threshold(value)

    def number(self, value: float) -> str:
        return f"{value!r}::float8" if np.isfinite(value) else super().threshold(value)


class Spark(Dialect):
    name, most_nodes, text, quote = "Spark", 100_000, "STRING", "`"
    most_steps = 30  # beyond which its analyser may give up

    def query(self, table: str, steps: Sequence[Step], finish: Finish) -> str:
        views = (
            f"LATERAL VIEW inline(array(struct({_listed(list(step.values.values()))}\n"
            f"))) _step{at} AS {', '.join(step.values)}"
            for at, step in enumerate(steps, 1)
        )
        return "\n".join([_select(table, finish), *views])

    def string(self, text: str) -> str:
        escaped = re.sub(r"[\x00-\x1f\x7f\\{'\";]", lambda match: f"\\u{ord(match[0]):04x}", text)
        return f"'{escaped}'"

    def is_no_text(self, cell: str) -> str:
        return f"typeof({cell}) NOT RLIKE '^(string|char|varchar)'"

    def as_number(self, cell: str) -> str:
        return f"nanvl(CAST({cell} AS DOUBLE), NULL) + 0e0"  # in a long list, -0 is not 0


DIALECTS: dict[str, Dialect] = {
    "sqlite": SQLite(),
    "duckdb": DuckDB(),
    "postgres": PostgreSQL(),
    "spark": Spark(),
}


def _listed(items: Sequence[str]) -> str:
    return ",".join(f"\n  {item}" for item in items)


def _named(step: Step) -> list[str]:
    return [f"{expression} AS {name}" for name, expression in step.values.items()]


def _finished(finish: Finish, values: Sequence[str] = ()) -> list[str]:
    pairs = zip(values or [value for value, _ in finish], finish, strict=True)
    return [column.replace("{}", value, 1) for value, (_, column) in pairs]


def _select(table: str, finish: Finish) -> str:
    return f"SELECT{_listed([f'{INPUT}.*', *_finished(finish)])}\nFROM {table} AS {INPUT}"


def _chain(steps: Sequence[Step], source: str | None, always: list[str], ending: str) -> str:
    """Return a WITH clause in which each step selects from the one before.

    An offset as the `ending` keeps the database from copying a step into each of its uses.
    """
    clauses = []
    for at, step in enumerate(steps, 1):
        carried = filter(None, [", ".join([*always, *step.carried])])
        body = f"SELECT{_listed([*carried, *_named(step)])}\n{f'FROM {source} ' if source else ''}"
        clauses.append(f"_step{at} AS ({(body + ending).rstrip()})")
        source = f"_step{at}"
    return "WITH " + ",\n".join(clauses)
