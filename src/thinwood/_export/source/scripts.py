"""One Python file, and one JavaScript module. Both take raw records."""

import base64
import json
import sys
import textwrap
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from thinwood._export.exporting import Files
from thinwood._export.source.language import Source, calls
from thinwood._export.source.tables import narrowest
from thinwood._program.categories import hashes_of
from thinwood._program.folded import Column, FoldedModel
from thinwood._utils.arrays import Array, Floats, Ints

_STEPS_IN_PYTHON = 10_000_000  # down a tree, in a few seconds
_LARGEST_IN_JAVASCRIPT = 2**53
_STEPS_A_CELL = 30  # that take as long as passing and reading one does
_MOST_CELLS = 1_000_000
_LINE = 96


class _Script(Source):
    """Tables are stored as base64, which loads many times as fast as a literal does."""

    ending: ClassVar[str]

    def write(self, model: FoldedModel) -> Files:
        tables = self._tables(model)
        names: Sequence[str | None] = model.names or [None for _ in model.columns]
        rules, columns = dict[tuple[Any, ...], int](), []  # most columns share their rules
        for at, (name, column) in enumerate(zip(names, model.columns, strict=True)):
            if column.is_needed:
                takes = column.takes_missing, column.takes_unknown, column.largest
                rule = rules.setdefault((column.is_number, column.holds_text, *takes), len(rules))
                hashes = self._table(_hashes(column)) if column.hashed else None
                columns.append((at, name, column.categories, rule, hashes))
        filters = {"literal": self._literal, "table": self._table}
        content = self._rendered(
            f"model{self.ending}.jinja",
            model,
            columns=columns,
            rules=rules,
            **filters,
            tables=tables,
        )
        return {self.ending: content}

    def _run_in(
        self, folder: Path, program: str, model: FoldedModel, table: pd.DataFrame
    ) -> tuple[Floats, Ints]:
        """Half of the rows go as records, and some have None for NaN where the two are alike."""
        cells = table.to_numpy(object, copy=True)
        is_alike = [None not in (column.categories or ()) for column in model.columns]
        cells[::3][pd.isna(cells[::3]) & is_alike] = None
        (folder / f"{self.stem}{self.ending}").rename(folder / f"checked{self.ending}")
        printed = self._call(
            [program, *self._driver], folder, json.dumps(cells.tolist(), default=_plain).encode()
        )
        predicted, shares = json.loads(printed)
        if model.source.classes is None:
            return np.array(predicted, float)[:, None], np.zeros(0, np.int64)
        positions = {label: at for at, label in enumerate(model.source.classes.tolist())}
        return np.array(shares, float).reshape(len(table), -1), np.array(
            [positions[label] for label in predicted]
        )

    def most_rows(self, model: FoldedModel) -> int:
        return min(super().most_rows(model), _MOST_CELLS // len(model.columns) + 1)

    def _table(self, values: Array) -> str:
        values = narrowest(values.ravel())
        text = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
        return self._decoding(
            values.dtype, [text[at : at + _LINE] for at in range(0, len(text), _LINE)]
        )

    @property
    @abstractmethod
    def _driver(self) -> list[str]: ...

    @abstractmethod
    def _literal(self, value: Any) -> str:
        """In ASCII, and on one line."""

    @abstractmethod
    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str: ...


def _hashes(column: Column) -> Array:
    """Of the characters of text, or of the two halves of a double."""
    if column.holds_text:
        return hashes_of(map(ord, text) for text in column.hashed)
    return hashes_of((np.array(column.hashed, "<f8") + 0.0).view("<u4").reshape(-1, 2).tolist())


def _plain(cell: Any) -> Any:
    """A NumPy scalar as Python's, and any gap of pandas as None."""
    return cell.item() if isinstance(cell, np.generic) else None if pd.isna(cell) else float(cell)


class Python(_Script):
    name, ending, runtime, programs = "Python", ".py", "Python", (sys.executable,)
    forms = calls("math.{}") | {
        "maximum": "max({}, {})",
        "minimum": "min({}, {})",
        "where": "({1} if {0} else {2})",
        "interp": "_interpolate({}, {knots.start}, {knots.stop})",
    }

    def most_rows(self, model: FoldedModel) -> int:
        n_steps = sum(int(own.nodes.depth.sum()) + own.n_trees for own in model.ensembles)
        n_steps += _STEPS_A_CELL * len(model.columns)
        return int(np.clip(_STEPS_IN_PYTHON // n_steps, 64, super().most_rows(model)))

    @property
    def _driver(self) -> list[str]:
        program = """
            import json, runpy, sys
            model = runpy.run_path("checked.py")
            rows, names = json.load(sys.stdin), model["COLUMNS"]
            rows[::2] = [dict(zip(names, row)) if names else row for row in rows[::2]]
            outputs = model.get("predict_proba") or model.get("decision_function")
            print(json.dumps([model["predict"](rows), outputs and outputs(rows)]))
        """
        return ["-I", "-S", "-c", textwrap.dedent(program)]

    def _literal(self, value: Any) -> str:
        return ascii(value)

    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str:
        code = {"u1": "B", "u2": "H", "u4": "I", "f8": "d"}[dtype.str[1:]]
        return "\n".join([f'_table("{code}", """', *lines, '""")'])


class JavaScript(_Script):
    name, ending, runtime, programs = "JavaScript", ".mjs", "Node", ("node",)
    forms = calls("Math.{}") | {"erf": "erf({})"}

    def check_supported(self, model: FoldedModel) -> None:
        super().check_supported(model)
        classes = model.source.classes
        known = [
            [] if classes is None else classes.tolist(),
            *(c.categories or () for c in model.columns),
        ]
        if any(
            isinstance(one, int) and abs(one) > _LARGEST_IN_JAVASCRIPT
            for own in known
            for one in own
        ):
            raise self.refusal(f"This {model.source.name} has labels or categories beyond 2**53")

    @property
    def _driver(self) -> list[str]:
        program = """
            import { readFileSync } from "node:fs";
            import * as model from "./checked.mjs";
            const named = (row) => Object.fromEntries(row.map((x, k) => [model.columns[k], x]));
            const lists = eval(readFileSync(0, "utf8")); // JSON, but for NaN and Infinity
            const rows = lists.map((row, at) => (model.columns && at % 2 ? named(row) : row));
            const outputs = model.predictProba ?? model.decisionFunction;
            console.log(JSON.stringify([model.predict(rows), outputs?.(rows) ?? null]));
        """
        return ["--input-type=module", "-e", program]

    def _literal(self, value: Any) -> str:
        return json.dumps(value).replace("<", "\\u003c")  # which could end a page's script

    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str:
        return "\n".join([f"table({dtype.name.capitalize()}Array, `", *lines, "`)"])
