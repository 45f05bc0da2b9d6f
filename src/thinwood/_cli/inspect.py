"""`thinwood inspect`."""

from dataclasses import replace
from typing import Annotated, Any

from thinwood._cli import options
from thinwood._cli.console import print_json, show
from thinwood._cli.options import takes
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError, listing

_MOST_COLUMNS_SHOWN = 60
_ROWS_FOR_EXAMPLES = 1000
_TYPES = {"f": "number", "i": "number", "u": "number", "b": "boolean", "M": "date"}
_NAMES = {"\t": "tab", " ": "spaces"}


def inspect(
    dialect: Dialect,
    data: options.Data,
    target: Annotated[str | None, takes("COL", options.TARGET_HELP)] = None,
    as_json: options.Json = False,
) -> None:
    """Show how a table is read: its format, its columns and their types, and any doubts.

    \b
    Example:
      thinwood inspect data.csv --target label
    """
    from thinwood._report import text
    from thinwood._tables.cells import MISSING
    from thinwood._tables.features import is_measurement, labels_of, without_ids
    from thinwood._tables.reading import read_table
    from thinwood._tables.table import TableSchema, find_column

    table = read_table(data, dialect, TableSchema(target))
    frame, classes = table.frame, None
    features = without_ids(replace(table, notes=[]), dialect.keep)
    roles = dict.fromkeys(set(frame) - set(features), "id")
    roles |= {find_column(list(frame), name, "--ignore"): "ignored" for name in dialect.ignore}
    if table.target is not None:
        roles[table.target], written = "target", frame[table.target]
        distinct = written.drop_duplicates()
        if not is_measurement(distinct):
            try:
                classes = sorted(set(labels_of(distinct).tolist()))
            except InputError:  # a label is empty, or NA among numbers
                table.notes.append(f"The target {table.target!r} is missing in some rows.")
                known = distinct[~distinct.isin(MISSING)].dropna()
                classes = sorted(set(labels_of(known).tolist()))
    top, n_missing = frame.iloc[:_ROWS_FOR_EXAMPLES], frame.isna().sum().tolist()
    firsts = [list(map(str, cells)) for cells in top.iloc[:3].to_numpy(object).T]
    is_varied = top.iloc[:3].notna().all().to_numpy() & [len(set(cells)) == 3 for cells in firsts]
    target_type = "number" if classes is None else "label"
    columns: dict[int, dict[str, Any]] = {
        at: {
            "name": name,
            "role": roles.get(name, "feature"),
            "type": target_type if name == table.target else _TYPES.get(dtype.kind, "text"),
            "missing": n_missing[at],
            "examples": firsts[at] if is_varied[at] else _examples(top[name]),
            "doubt": table.doubts.get(name),
        }
        for at, (name, dtype) in enumerate(frame.dtypes.items())
        if as_json or at < _MOST_COLUMNS_SHOWN or name == table.target
    }
    figures = {
        "rows": len(frame),
        "columns": frame.shape[1],
        "classes": None if classes is None else len(classes),
        "missing_cells": sum(n_missing),
        "target": table.target,
        "format": table.format,
        "read_as": {"header": table.has_header, **table.detected},
        "by_column": list(columns.values()),
        "notes": table.notes,
    }
    if as_json:
        print_json(figures)
        return
    detected = table.detected.items()
    settings = (f"{key.replace('_', ' ')} {_NAMES.get(value, value)}" for key, value in detected)
    show("{rows:,} rows, {columns:,} columns, {missing_cells:,} missing cells".format(**figures))
    show(" | ".join([f"Read as {table.format}", *settings]))
    if classes is not None:
        show(f"The target {table.target!r} has {len(classes):,} classes: {listing(classes)}.")
    lines = [["column", "role", "type", "missing", "examples"]]
    for at, column in columns.items():
        name, role, kind, n_gaps, examples, _ = column.values()
        shown = ", ".join(examples) if kind == "number" and role != "target" else listing(examples)
        lines.append([f"{at:<2} {listing([name])[1:-1]}", role, kind, f"{n_gaps:,}", shown])
    show("", text.table(lines), sep="\n")
    n_left_out = frame.shape[1] - len(columns)
    more = [f"--json lists the other {n_left_out:,} columns."] if n_left_out else []
    doubts = [f"Column {name!r} {doubt}" for name, doubt in table.doubts.items()]
    if remarks := [*more, *table.notes, *doubts]:
        show("", *remarks, sep="\n")


def _examples(column: Any) -> list[str]:
    distinct = column.array.unique()[:4]  # one of which may be a gap
    return [str(cell) for cell in distinct[~distinct.isna()]][:3]
