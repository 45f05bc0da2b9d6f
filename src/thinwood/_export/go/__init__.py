"""One file of Go 1.18, laid out as gofmt would."""

import re
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from thinwood._export.packed import PackedSource, base64_lines
from thinwood._export.source import usual_forms
from thinwood._program.operations import Operation
from thinwood._program.program import Program
from thinwood._utils.errors import InputError

_KEYWORDS = """break case chan const continue default defer else fallthrough for func go goto if
    import init interface main map package range return select struct switch type var"""
# A file whose name ends so is built only for tests, or for one system or processor.
_ENDINGS = """test aix android darwin dragonfly freebsd hurd illumos ios js linux nacl netbsd
    openbsd plan9 solaris wasip1 windows zos 386 amd64 arm arm64 loong64 mips mips64 mips64le mipsle
    ppc ppc64 ppc64le riscv riscv64 s390 s390x sparc sparc64 wasm"""


class Go(PackedSource):
    name, ending, runtime, executables = "Go", ".go", "Go toolchain", ("go",)
    version = "version", r"go1\.(1[89]|[2-9]\d)"
    helper = r"func ([a-z]\w*)\((?!\))"
    longest_inlined = 0  # gofmt spaces an operator by how deep it lies
    label_types: ClassVar[dict[str, str]] = {
        "text": "string",
        "boolean": "bool",
        "int": "int",
        "long": "int64",
        "double": "float64",
    }
    forms = {
        kind: re.sub(r"math\.(\w)", lambda match: f"math.{match[1].upper()}", form)
        for kind, form in usual_forms("math.{}").items()
    } | {
        **{kind: f"{kind}({{}}, {{}}, {{}})" for kind in ("where", "choose")},
        "raw_prediction": "ensembles[{}].sum(features[:], {name})",
        "network": "networks[{}].run(features[:], {name})",
        "softmax": "softmax({}[:{width}])",
        "normalize": "normalize({}[:{width}])",
        "argmax": "argmax({0}[:{width}], -1)",
        "argmax_except": "argmax({0}[:{width}], {2})",
        "one_hot": "{name}[{}] = 1",
    }

    @property
    def identifier(self) -> str:
        return self.package or re.sub(
            r"^(?![a-z])", "model", re.sub(r"[^a-z0-9_]", "", self.stem.lower())
        )

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        if "." in self.identifier or (
            self.identifier in _KEYWORDS.split() and self.package != "main"
        ):
            raise InputError(f"A Go package cannot be called {self.identifier!r}. Set package.")
        if self.stem[0] in "._" or self.stem.split("_")[1:][-1:] in (
            [end] for end in _ENDINGS.split()
        ):
            raise InputError(
                f"Go builds no file called {self.stem}.go everywhere. Choose another name."
            )

    def _is_taken(self, *_: Any) -> bool:
        return False  # a package's name is no name within it

    def _text(self, text: str) -> str:
        encoded = text.encode("utf-8", "surrogatepass")
        return (
            '"'
            + re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02x" % byte[0][0], encoded).decode()
            + '"'
        )

    def _number(self, value: float, dtype: Any) -> str:
        return repr(value) if np.isfinite(value) else f"math.Inf({int(np.sign(value))})"

    def _block(self, content: bytes) -> str:
        return "\n".join(base64_lines(content))

    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        return (
            super()._statements(step, name, texts, dtype)
            if step.width
            else [f"{name} := {texts[0]}"]
        )

    def _commands(self, folder: Path, driver: bytes) -> list[list[str]]:
        """The driver joins the package, as `main` cannot be imported."""
        source = (model := folder / f"{self.stem}.go").read_bytes()
        model.unlink()
        (folder / "model.go").write_bytes(
            re.sub(rb"(?m)^package \w+", b"package main", source, count=1)
        )
        (folder / "driver.go").write_bytes(driver)
        return [[self._executable, "run", "model.go", "driver.go"]]
