"""One JavaScript module or plain script that needs nothing, and its TypeScript declarations."""

import json
from itertools import chain
from typing import Any

import numpy as np

from thinwood._export.exporting import Files
from thinwood._export.source import Script, usual_forms
from thinwood._program.program import Program, exceeds_doubles

_DRIVER = """
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { runInNewContext } from "node:vm";
const module = {}; // A plain script gets an engine with nothing of Node's in it.
if (existsSync("checked.cjs")) runInNewContext(readFileSync("checked.cjs", "utf8"), { module });
const model = module.exports ?? (await import("./checked.mjs"));
const named = (row) => Object.fromEntries(row.map((x, k) => [model.columns[k], x]));
const lists = eval(readFileSync(0, "utf8")); // JSON, but for NaN and Infinity
const rows = lists.map((row, at) => (model.columns && at % 2 ? named(row) : row));
const usual = model.predictProba ?? model.decisionFunction;
const outputs = existsSync("explain") ? model.contributions : usual;
console.log(JSON.stringify([model.predict(rows), outputs?.(rows) ?? null]));
if (existsSync("seconds")) {
  const patience = 1000 * readFileSync("seconds", "utf8"), start = performance.now();
  let count = 0;
  do for (let k = 0; k < 16; k++) count += model.predict(rows).length;
  while (performance.now() - start < patience);
  writeFileSync("seconds", String((performance.now() - start) / 1000 / count));
}
"""


class JavaScript(Script):
    name, ending, runtime, executables = "JavaScript", ".mjs", "Node", ("node",)
    driver, assignment, indent = ["--input-type=module", "-e", _DRIVER], "const {} = {};", "  "
    helper = r"(?:function|const) (?!predict|decision|score|contributions)(\w+)(?: = )?\("
    forms = usual_forms("Math.{}") | {
        "erf": "erf({})",
        "argmax_except": "argmax({0}.map((value, k) => (k === {2} ? -Infinity : value)))",
        "one_hot": "oneHot({}, {})",
    }

    def endings(self, ending: str) -> list[str]:
        return [ending, f".d{ending.lower().replace('js', 'ts')}"]

    def write(self, program: Program) -> Files:
        declarations = self._rendered(
            "model.d.ts", program, literal=self._literal, explain=self.explain
        )
        return super().write(program) | {".d.ts": declarations}

    def size(self, program: Program) -> int:
        return len(super().write(program)[self.ending])  # the declarations are not shipped

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        classes = program.source.task.classes
        categories = (column.categories or () for column in program.columns)
        if exceeds_doubles(chain([] if classes is None else classes.tolist(), *categories)):
            raise self.refusal(f"This {program.source.name} has labels or categories beyond 2**53")

    def _literal(self, value: Any) -> str:
        return json.dumps(value).replace("<", "\\u003c")  # which could end a page's script

    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str:
        return "\n".join([f"table({dtype.name.capitalize()}Array, `", *lines, "`)"])


class PlainJavaScript(JavaScript):
    """It declares its functions for a bare engine, and CommonJS can also require it."""

    is_module = False
