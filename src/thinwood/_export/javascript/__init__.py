"""One JavaScript module that imports nothing."""

import json
from itertools import chain
from typing import Any

import numpy as np

from thinwood._export.source import Script, usual_forms
from thinwood._program.program import Program, exceeds_doubles

_DRIVER = """
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import * as model from "./checked.mjs";
const named = (row) => Object.fromEntries(row.map((x, k) => [model.columns[k], x]));
const lists = eval(readFileSync(0, "utf8")); // JSON, but for NaN and Infinity
const rows = lists.map((row, at) => (model.columns && at % 2 ? named(row) : row));
const outputs = model.predictProba ?? model.decisionFunction;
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
    helper = r"(?:function|const) (\w+)(?: = )?\("
    forms = usual_forms("Math.{}") | {
        "erf": "erf({})",
        "argmax_except": "argmax({0}.map((value, k) => (k === {2} ? -Infinity : value)))",
        "one_hot": "oneHot({}, {})",
    }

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
