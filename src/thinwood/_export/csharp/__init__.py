"""One static class of C# 6, for .NET or Mono."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from thinwood._export.exporting import Language
from thinwood._export.packed import PackedSource
from thinwood._export.source import usual_forms
from thinwood._program.program import Program

_WORDS_A_LINE = 6
# Those that the source does not use, and so are not refused as taken.
_KEYWORDS = """abstract as base break byte catch char checked const continue decimal delegate do
    enum event explicit extern false finally fixed float goto implicit interface internal lock
    namespace operator override params protected ref sbyte short sizeof stackalloc struct true try
    typeof unsafe ushort virtual volatile while"""


class CSharp(PackedSource):
    name, ending, runtime, executables = "C#", ".cs", "Mono", ("mcs",)
    version = "--version", "Mono"
    helper = r" +private static \w+ (\w+)\("
    label_types: ClassVar[dict[str, str]] = {
        "text": "string",
        "boolean": "bool",
        **{kind: kind for kind in ("int", "long", "double")},
    }
    forms = {
        kind: re.sub(r"Math\.(\w)", lambda match: f"Math.{match[1].upper()}", form)
        for kind, form in usual_forms("Math.{}", lacks=["erf"]).items()
    } | {
        "expm1": "(Math.Exp({}) - 1)",
        "log1p": "Math.Log(1 + {})",
        "raw_prediction": "Ensembles[{}].Sum(features, {name}, 0)",
        "network": "Networks[{}].Run(features, {name}, values, sums)",
        "softmax": "Softmax({}, {width})",
        "normalize": "Normalize({}, {width})",
        "argmax": "Argmax({0}, {width}, -1)",
        "argmax_except": "Argmax({0}, {width}, {2})",
        "one_hot": "OneHot({name}, {}, {})",
        "median": "Median({}, {})",
        "interp": "Interpolate({}, {})",
    }

    @property
    def identifier(self) -> str:
        return re.sub(r"^(?![A-Za-z])", "Model", re.sub(r"\W", "_", self.stem, flags=re.ASCII))

    def variants(self) -> list[Language]:
        return [self if self.package else replace(self, package="Indented")]

    def _names_for(self, program: Program) -> dict[str, Any]:
        is_keyword = self.identifier in _KEYWORDS.split()
        return super()._names_for(program) | {"name": "@" * is_keyword + self.identifier}

    def _text(self, text: str) -> str:
        return json.dumps(text)

    def _number(self, value: float, dtype: Any) -> str:
        sign = "Positive" if value > 0 else "Negative"
        return repr(value) if np.isfinite(value) else f"double.{sign}Infinity"

    def _block(self, content: bytes) -> str:
        """Return numbers, since an assembly has room for only eight million characters of text."""
        words = list(map(hex, np.frombuffer(content + bytes(-len(content) % 8), "<u8").tolist()))
        starts = range(0, len(words), _WORDS_A_LINE)
        return "\n".join(f"{', '.join(words[at : at + _WORDS_A_LINE])}," for at in starts)

    def _rendered(self, *arguments: Any, **names: Any) -> bytes:
        source = super()._rendered(*arguments, **names)
        if not self.package:
            return source
        head, start, body = source.partition(b"/// <summary>")
        body = re.sub(rb"(?m)^(?=.)", b"    ", start + body)
        return head + b"namespace %s\n{\n%s}\n" % (self.package.encode(), body)

    def _commands(self, folder: Path, driver: bytes) -> list[list[str]]:
        (folder / f"{self.stem}.cs").rename(folder / "model.cs")
        (folder / "driver.cs").write_bytes(driver)
        building = [self._executable, "-out:driver.exe", "model.cs", "driver.cs"]
        return [building, [shutil.which("mono") or "mono", "driver.exe"]]
