"""One Python file that needs only the standard library."""

import sys
import textwrap
from typing import Any

import numpy as np

from thinwood._export.source import Script, calls
from thinwood._program.program import Program

_STEPS_IN_PYTHON = 10_000_000  # down a tree, in a few seconds
_STEPS_A_CELL = 30  # that take as long as passing and reading one does


class Python(Script):
    name, ending, runtime, programs = "Python", ".py", "Python", (sys.executable,)
    forms = calls("math.{}") | {
        "maximum": "max({}, {})",
        "minimum": "min({}, {})",
        "where": "({1} if {0} else {2})",
        "interp": "_interpolate({}, {knots.start}, {knots.stop})",
    }

    def most_rows(self, model: Program) -> int:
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
