"""One SELECT that gives a table's columns and the model's answers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from thinwood._export.exporting import Files, Language, as_answers
from thinwood._export.source import about_label, columns_shown, title_of
from thinwood._export.sql.dialects import DIALECTS, INPUT, Dialect
from thinwood._export.sql.engines import ENGINES, TABLE, Kind, Rows
from thinwood._export.sql.query import LOOPS, Query
from thinwood._program.agreement import Answers
from thinwood._program.program import Column, Program
from thinwood._program.tables import tables_of
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import InputError, VerificationError, listing, reason, unknown_name

_DEFAULT_DIALECT, _DEFAULT_TABLE, _ROW_NUMBER = "sqlite", "data", "thinwood_row"
_MOST_CELLS, _NODES_OF_FEW_STEPS = 1_000_000, 2000
_MOST_STEPS = 20_000_000  # down a tree or through a weight, in a few seconds
_TEMPLATED = re.compile(r"\{\{.*\}\}")  # a table that dbt fills in


class SQL(Language):
    name = "SQL"
    options, name_allowance = ("table", "dialect"), 100

    @property
    def runtime(self) -> str:  # type: ignore[override]
        return self._dialect.name

    @property
    def can_run(self) -> bool:
        return bool(ENGINES[self.dialect or _DEFAULT_DIALECT].is_here())

    @property
    def _dialect(self) -> Dialect:
        if self.dialect not in (None, *DIALECTS):
            raise unknown_name("dialect", self.dialect, DIALECTS)
        return DIALECTS[self.dialect or _DEFAULT_DIALECT]

    def variants(self) -> list[Language]:
        return [self] if self.dialect else [replace(self, dialect=name) for name in DIALECTS]

    def suited_to(self, program: Program, X: Any) -> Program:
        """Return the program that knows the table's own names, and its columns of booleans."""
        frame = pd.DataFrame(X if isinstance(X, pd.DataFrame | np.ndarray) else None)
        found = {str(name).replace(" ", program.source.space_in_names): name for name in frame}
        keys = dict(enumerate(map(found.get, program.names) if program.names else frame))
        columns = list(program.columns)
        for at, column in enumerate(columns):
            cells = column.categories or [] if keys.get(at) is None else frame[keys[at]]
            holds = pd.api.types.infer_dtype(np.asarray(cells, object))
            columns[at] = column._replace(is_boolean=holds == "boolean")
        names = program.names and [str(found.get(name, name)) for name in program.names]
        return replace(program, columns=columns, names=names)

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        dialect, seen = self._dialect, set[str]()
        # dbt and Spark fill in what follows these marks, even within quotes.
        marks = ["{{", "{%", "{#"] if _TEMPLATED.fullmatch(self.table or "") else []
        marks += ["\0", "${"] if self.dialect == "spark" else ["\0"]
        for name, column in zip(program.column_names, program.columns, strict=True):
            folded = name.lower() if dialect.ignores_case else name
            is_unfit = not 0 < len(name.encode()) <= dialect.longest_name
            is_unfit |= name.lower() in (INPUT, _ROW_NUMBER)
            if column.is_needed and (is_unfit or folded in seen or any(m in name for m in marks)):
                raise InputError(
                    f"{dialect.name} cannot tell a column by the name {name!r}. Give it another "
                    "name, and fit the model again."
                )
            seen |= {folded} if column.is_needed else set()

    def check_size(self, program: Program) -> None:
        dialect, query, name = self._dialect, self._query(program), program.source.name
        steps = query.steps(query.unless_refused([*filter(None, [query.label]), *query.outputs]))
        size = program.n_nodes + sum(network.n_weights for network in program.networks)
        # A student's classes share each tree, and the query has a copy for each class.
        copies = max(query.n_nodes / size, program.source.n_outputs)
        allowed = int(float(f"{0.9 * dialect.most_nodes / copies:.2g}"))
        widest = max(len(step.values) + len(step.carried) for step in steps)
        for needed, limit, what, max_nodes in [
            (query.n_nodes, dialect.most_nodes, "nodes of SQL", allowed),
            (widest, dialect.most_columns, "values at once", dialect.most_columns // 2),
            (len(steps), dialect.most_steps, "steps of SQL", min(allowed, _NODES_OF_FEW_STEPS)),
        ]:
            if needed > limit:
                raise InputError(
                    f"This {name} needs {needed:,} {what}, and {dialect.name} takes about "
                    f"{limit:,}. Use compress first, with max_nodes={max_nodes}."
                )

    def write(self, program: Program) -> Files:
        table = self.table or _DEFAULT_TABLE
        if not _TEMPLATED.fullmatch(table):
            table = ".".join(map(self._dialect.identifier, table.split(".")))
        comments = [
            f"{title_of(program, self.leaf_bits)}. It is for {self._dialect.name}.",
            "NULL is a missing value. Store fractions as doubles, since a float rounds them.",
            "The prediction is NULL in a row that the model refuses, or in which a cell has "
            f"another type than these.{about_label(program.source.task)}",
            *(f"  {line.partition(': ')[2] or line}" for line in columns_shown(program)),
        ]
        lines = [*(f"-- {comment}" for comment in comments), self._select(program, table), ""]
        return {".sql": "\n".join(lines).encode()}

    def expressible(self, program: Program, rows: Floats) -> Floats:
        """Return the rows with no NaN where None is a category, since NULL stands for that."""
        for at, column in enumerate(program.columns):
            if None in (known := column.categories or []):
                rows[np.isnan(rows[:, at]), at] = known.index(None)
        return rows

    def most_rows(self, program: Program) -> int:
        every_nodes = (trees.nodes for trees in program.ensembles)
        n_steps = sum(int(nodes.depth.sum()) * nodes.value.shape[1] for nodes in every_nodes) + 1
        n_steps += sum(network.n_weights for network in program.networks)
        most = min(super().most_rows(program), _MOST_CELLS // len(program.columns))
        return max(min(_MOST_STEPS // n_steps, most), 64)

    def run(self, program: Program, files: Files, table: pd.DataFrame) -> Answers:
        """Run the query on a table of the check's own name, whatever table the file names."""
        (query,), rows = replace(self, table=TABLE).write(program).values(), _rows(program, table)
        try:
            answers = ENGINES[self.dialect or _DEFAULT_DIALECT].run(query.decode(), rows)
        except Exception as error:  # the databases' errors have no common base
            raise VerificationError(
                f"{self._dialect.name} failed on the query: {reason(error)}. Nothing was written."
            ) from error
        in_order = sorted(answers, key=lambda row: int(row[0]))
        results = pd.DataFrame([row[len(rows.kinds) :] for row in in_order], dtype=object)
        outputs = results.iloc[:, int(program.source.task.has_classes) :]
        y_pred = outputs.mask(outputs.isna() | (outputs == ""), np.nan).to_numpy(np.float64)
        return as_answers(
            program, y_pred[:, : program.source.n_outputs], _positions(program, results[0])
        )

    def _query(self, program: Program) -> Query:
        program = program.with_compact_votes(bool(self.leaf_bits))
        operations = program.operations(
            lambda kind, n: kind in LOOPS and (kind, n) != ("argmax", 2)
        )
        return Query(self._dialect, program, tables_of(program, self.leaf_bits), operations)

    def _select(self, program: Program, table: str) -> str:
        dialect, query, source = self._dialect, self._query(program), program.source
        results, forms = list(query.outputs), ["{}"] * len(query.outputs)
        if source.offset is not None:
            results, forms = results * 2, ["{}", f"{{}} + {dialect.number(source.offset)}"]
        if query.label is not None and source.task.classes is not None:
            labels = enumerate(source.task.classes.tolist())
            cases = "".join(f" WHEN {at} THEN {_label(dialect, label)}" for at, label in labels)
            results, forms = [query.label, *results], [f"CASE {{}}{cases} END", *forms]
        steps = query.steps(results := query.unless_refused(results))
        names = list(map(dialect.identifier, _result_names(dialect, program)))
        columns = (f"{form} AS {name}" for form, name in zip(forms, names, strict=True))
        finish = [*zip((result.text for result in results), columns, strict=True)]
        select = dialect.query(table, steps, finish)
        if not dialect.renames_repeats:
            return select
        new = ", ".join(f"0 AS {name}" for name in names)
        return (
            f"{select}\n"
            "-- If a name here is ambiguous, the table has such a column. Leave it out.\n"
            f"WHERE NOT EXISTS (SELECT {', '.join(names)} FROM {table}, (SELECT {new}) AS _new "
            "WHERE 1 = 0)"
        )


def _label(dialect: Dialect, label: Any) -> str:
    if isinstance(label, str):
        return dialect.string(label)
    return dialect.number(label) if isinstance(label, float) else str(label).upper()


def _result_names(dialect: Dialect, program: Program) -> Iterator[str]:
    """Yield the names of the results. One that the database would take for another is numbered."""
    task, wanted = program.source.task, ["prediction"]
    if program.source.offset is not None:
        wanted += ["decision_function", "score"]
    elif task.classes is not None:
        kind = "probability" if task.has_probabilities else "score"
        wanted += (f"{kind}_{label}" for label in task.classes.tolist())
    fold = str.lower if dialect.ignores_case else str.__str__
    taken = set(map(fold, program.column_names))
    for name in wanted:
        encoded = re.sub(r"[\0-\x1f{]", "_", name).encode()  # which not all quotes keep as text
        endings = (f"_{number}" * (number > 1) for number in count(1))
        cut = (
            encoded[: dialect.longest_name - len(end)].decode(errors="ignore") + end
            for end in endings
        )
        taken.add(fold(unique := next(name for name in cut if fold(name) not in taken)))
        yield unique


def _kind(column: Column) -> Kind:
    if column.holds_text or column.is_boolean:
        return "TEXT" if column.holds_text else "BOOLEAN"
    are_whole = all(isinstance(key, int | None) for key in column.categories or ())
    return "BIGINT" if are_whole and not column.is_number else "DOUBLE PRECISION"


def _rows(program: Program, table: pd.DataFrame) -> Rows:
    kinds: dict[str, Kind] = {_ROW_NUMBER: "BIGINT"}
    columns: list[Any] = [range(len(table))]
    for at, (name, column) in enumerate(zip(program.column_names, program.columns, strict=True)):
        if column.is_needed:
            kinds[name] = kind = _kind(column)
            convert = {"TEXT": str, "BOOLEAN": bool, "BIGINT": int}.get(kind, float)
            cells = zip(table[at].tolist(), table[at].isna(), strict=True)
            columns.append([None if is_gap else convert(cell) for cell, is_gap in cells])
    return Rows(kinds, list(zip(*columns, strict=True)))


def _positions(program: Program, labels: pd.Series) -> Ints:
    """Return the positions of a database's labels, which PostgreSQL gives as text."""
    if (classes := program.source.task.classes) is None:
        return np.zeros(0, np.int64)
    position_of = dict[Any, int]()
    for at, label in enumerate(classes.tolist()):
        as_text = "ft"[label] if isinstance(label, bool) else str(label).removesuffix(".0")
        position_of |= {label: at} if isinstance(label, str) else {label: at, as_text: at}
    if unknown := [label for label in labels if label not in position_of]:
        raise VerificationError(
            f"The query predicts {listing(unknown[:1])}, which is no class of the model. "
            "Nothing was written."
        )
    return np.array([position_of[label] for label in labels])
