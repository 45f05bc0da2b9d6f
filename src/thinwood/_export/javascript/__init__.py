"""One JavaScript module that imports nothing."""

import json
from typing import Any

import numpy as np

from thinwood._export.source import Script, calls
from thinwood._program.program import Program

_LARGEST_IN_JAVASCRIPT = 2**53


class JavaScript(Script):
    name, ending, runtime, programs = "JavaScript", ".mjs", "Node", ("node",)
    forms = calls("Math.{}") | {"erf": "erf({})"}

    def check_supported(self, model: Program) -> None:
        super().check_supported(model)
        classes = model.source.task.classes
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
