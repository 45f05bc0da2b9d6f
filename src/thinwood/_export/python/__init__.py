"""One Python file that needs only the standard library."""

import sys
from typing import Any

import numpy as np

from thinwood._export.source import Script, usual_forms
from thinwood._program.program import Program

_MOST_STEPS = 10_000_000  # down a tree, in a few seconds
_WEIGHTS_A_STEP = 4
_STEPS_A_CELL = 30  # that take as long as passing and reading one does
_DRIVER = """
import json, pathlib, runpy, sys, time
model = runpy.run_path("checked.py")
rows, names = json.load(sys.stdin), model["COLUMNS"]
rows[::2] = [dict(zip(names, row)) if names else row for row in rows[::2]]
outputs = model.get("predict_proba") or model.get("decision_function")
outputs = model["contributions"] if pathlib.Path("explain").exists() else outputs
print(json.dumps([model["predict"](rows), outputs and outputs(rows)]))
if (file := pathlib.Path("seconds")).exists():
    patience, start, count = float(file.read_text()), time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < patience or not count:
        count += len(model["predict"](rows))
    file.write_text(str(spent / count))
"""


class Python(Script):
    name, ending, runtime, executables = "Python", ".py", "Python", (sys.executable,)
    driver, assignment, indent = ["-I", "-S", "-c", _DRIVER], "{} = {}", "    "
    helper = r"def (_\w+)\("
    forms = usual_forms("{}", helper="_{}") | {
        **dict.fromkeys(["where", "choose"], "({1} if {0} else {2})"),
        "argmax_except": "_argmax([-inf if k == {2} else value for k, value in enumerate({0})])",
    }

    def most_rows(self, program: Program) -> int:
        n_steps = sum(int((ensemble.nodes.depth + 1).sum()) for ensemble in program.ensembles)
        n_steps += sum(network.n_weights for network in program.networks) // _WEIGHTS_A_STEP
        n_steps += _STEPS_A_CELL * len(program.columns)
        return int(np.clip(_MOST_STEPS // n_steps, 64, super().most_rows(program)))

    def _literal(self, value: Any) -> str:
        return ascii(value)

    def _decoding(self, dtype: np.dtype[Any], lines: list[str]) -> str:
        code = {"u1": "B", "u2": "H", "u4": "I", "i1": "b", "i2": "h", "f8": "d"}[dtype.str[1:]]
        return "\n".join([f'_table("{code}", """', *lines, '""")'])
