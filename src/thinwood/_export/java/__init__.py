"""One class of Java 8."""

import json
import re
import shutil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from thinwood._export.packed import PackedSource, base64_lines
from thinwood._export.source import usual_forms
from thinwood._program.program import Program
from thinwood._utils.errors import InputError

_LINES_A_CONSTANT = 600  # which may have at most 65,535 bytes


class Java(PackedSource):
    name, ending, runtime, executables = "Java", ".java", "JDK", ("javac",)
    version = "-version", "javac"  # macOS has a program of this name even with no JDK
    helper = r" +private static \w+ (\w+)\("
    label_types: ClassVar[dict[str, str]] = {
        "text": "String",
        **{kind: kind for kind in ("boolean", "int", "long", "double")},
    }
    forms = usual_forms("Math.{}", lacks=["erf"]) | {
        "raw_prediction": "ENSEMBLES[{}].sum(features, {name}, 0)",
        "network": "NETWORKS[{}].run(features, {name}, values, sums)",
        "softmax": "softmax({}, {width})",
        "normalize": "normalize({}, {width})",
        "argmax": "argmax({0}, {width}, -1)",
        "argmax_except": "argmax({0}, {width}, {2})",
        "one_hot": "oneHot({name}, {}, {})",
    }

    @property
    def identifier(self) -> str:
        return self.stem

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        if not re.fullmatch(r"[A-Za-z]\w*", self.stem, re.ASCII):
            raise InputError(
                f"A Java class has its file's name, and cannot be called {self.stem!r}. Use "
                "English letters, digits and underscores, as in Model.java."
            )

    def _text(self, text: str) -> str:
        return json.dumps(text)

    def _number(self, value: float, dtype: Any) -> str:
        sign = "POSITIVE" if value > 0 else "NEGATIVE"
        return repr(value) if np.isfinite(value) else f"Double.{sign}_INFINITY"

    def _block(self, content: bytes) -> str:
        lines = [f'"{line}"' for line in base64_lines(content)]
        starts = range(0, len(lines), _LINES_A_CONSTANT)
        return ",\n".join("\n+ ".join(lines[at : at + _LINES_A_CONSTANT]) for at in starts)

    def _commands(self, folder: Path, driver: bytes) -> list[list[str]]:
        (folder / "Driver$.java").write_bytes(driver)
        beside = Path(self._executable).resolve().parent  # so that both are of one version
        java, main = shutil.which("java", path=beside) or "java", "Driver$"
        quick = "-XX:TieredStopAtLevel=1"  # since starting is most of their time
        return [
            [self._executable, f"-J{quick}", "-d", ".", f"{self.stem}.java", "Driver$.java"],
            [java, quick, "-cp", ".", f"{self.package}.{main}" if self.package else main],
        ]
