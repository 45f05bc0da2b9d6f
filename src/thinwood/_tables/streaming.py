"""One table for two models, each of which may read it in its own way. A large one waits on disk."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import joblib

from thinwood._tables.model_schema import ModelSchema
from thinwood._tables.pieces import TextInOtherPieces, in_pieces
from thinwood._tables.table_reader import Labelled, TableReader, concatenated
from thinwood._utils.rows import StoredPartitions


def streamed(
    reader: TableReader, models: Sequence[Any], path: Path, scratch: Path
) -> tuple[Labelled, list[Any]]:
    """Return the rows as they stand, and as each model takes them."""
    schemas = list(map(ModelSchema.of, models))
    keys = [joblib.hash((one.expected, one.categories, one.names)) for one in schemas]
    distinct = [keys.index(key) for key in dict.fromkeys(keys)]
    try:
        pieces, firsts, (whole, *tables) = _read(
            reader, [schemas[at] for at in distinct], path, scratch
        )
    except TextInOtherPieces as found:
        dialect = replace(reader.dialect, text=(*reader.dialect.text, *found.args))
        return streamed(replace(reader, dialect=dialect), models, path, scratch)
    orders = {tuple(schema.expected.features) for schema in schemas} - {()}
    if len(orders) > 1 and not firsts[0].table.has_header:
        raise firsts[0].table.error("has no header, and the models' columns differ. Add one.")
    for at, rows in zip(distinct, firsts, strict=True):
        schemas[at].check_empty(models[at], rows.table, rows.X)
    _, *columns, read = zip(*pieces, strict=True)
    y, weights, groups, segments = map(concatenated, columns)
    notes = list(
        dict.fromkeys(
            note for table in (*(rows.table for rows in firsts), *read) for note in table.notes
        )
    )
    rows = Labelled(whole, y, weights, groups, segments, replace(read[0], notes=notes))
    telling = min(schemas, key=lambda schema: schema.is_opaque)
    return reader.with_target(telling, rows), [
        tables[distinct.index(keys.index(key))] for key in keys
    ]


def _read(
    reader: TableReader, schemas: list[ModelSchema], path: Path, scratch: Path
) -> tuple[list[Labelled], list[Labelled], list[Any]]:
    """Return the pieces without features, the first piece by each schema, and the whole tables."""
    stores = [StoredPartitions(scratch / str(at)) for at in range(1 + len(schemas))]
    pieces, firsts = list[Labelled](), list[Labelled]()
    for read, following in pairwise(
        chain(in_pieces(path, reader.dialect, schemas[0].expected), [None])
    ):
        assert read is not None
        each = [reader.arranged(schema, read) for schema in schemas]
        tables, firsts = [each[0].table.frame, *(rows.X for rows in each)], firsts or each
        notes = [note for rows in each for note in rows.table.notes]
        piece = each[0]._replace(table=replace(each[0].table, notes=notes))
        pieces.append(piece.finished(None, copy.copy(piece.y)))
        if following is None and firsts is each:
            return pieces, firsts, tables
        for store, table in zip(stores, tables, strict=True):
            store.append(table)
        for first, rows in zip(firsts, each, strict=True):
            first.table.empty = dict(first.table.empty.items() & rows.table.empty.items())
    return pieces, firsts, list(stores)
