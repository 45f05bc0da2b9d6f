"""Our Python, JavaScript and C exports, run as their users would. Running a file runs its code."""

import ast
import ctypes
import json
import re
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from thinwood._export.c import C, syntax
from thinwood._export.javascript import JavaScript
from thinwood._export.python import Python
from thinwood._export.source import SourceLanguage
from thinwood._files.exports import SourceCode
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError, MissingExtraError, reason

Timed = tuple[Floats | None, Array, float]  # any outputs by class, the predictions, the seconds
_UNKNOWN = -1  # the position of a category in C

_DESCRIBE_JS = """
console.log(JSON.stringify([typeof classes === "object" ? classes : null, columns,
  NEEDED.filter((column) => column.isText).map((one) => [one.at, [...one.positions.keys()]])]));
"""
_RUN_JS = """
{
  const rows = eval((await import("node:fs")).readFileSync(0, "utf8")); // JSON, but for NaN
  const start = performance.now(), labels = predict(rows), spent = performance.now() - start;
  const outputs = typeof predictProba === "function" ? predictProba(rows) : null;
  process.stdout.write(JSON.stringify([outputs, labels, spent / 1000]));
}
"""
_RUN_C = """
void thinwood_run(const double *values, long n_rows, double *answers) {{
    static {cell} row[{P}_N_COLUMNS];
    static {out} out[{P}_N_OUTPUTS];
    {scales}
    for (; n_rows--; values += {P}_N_COLUMNS, answers += {P}_N_OUTPUTS + 1) {{
        for (int k = 0; k < {P}_N_COLUMNS; k++) row[k] = {to_cell};
        {p}_predict(row, out);
        for (int k = 0; k < {P}_N_OUTPUTS; k++) answers[k] = {to_answer};
        answers[{P}_N_OUTPUTS] = {label};
    }}
}}
"""


class Export(ABC):
    """A file of source code, which answers as an estimator does."""

    language: type[SourceLanguage]

    def __init__(self, path: Path) -> None:
        self.name = f"{self.language.name} export"
        self._path, self._source = path, self._read(path)
        try:
            classes, names, width, text_columns = self._describe()
        except (LookupError, TypeError, ValueError, SyntaxError, NameError) as error:
            raise InputError(
                f"Cannot run {path}: {reason(error)}. It may be damaged, so export it again."
            ) from error
        self.n_features_in_ = width
        if classes is not None:
            self.classes_ = np.array(classes)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
            self.text_columns_ = {names[at]: set(known) for at, known in text_columns}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    def predict(self, X: Any) -> Array:
        return self.timed(X)[1]

    @abstractmethod
    def timed(self, X: Any) -> Timed:
        """Return its answers, and the time that its own code took for one of its functions."""

    @abstractmethod
    def _describe(self) -> tuple[list[Any] | None, list[str] | None, int, list[Any]]:
        """Return the classes, the columns' names and count, and each text column's categories."""

    def _read(self, path: Path) -> str:
        return path.read_text("utf-8", "replace")

    def _call(self, arguments: list[str], stdin: str = "") -> str:
        runtime, name = self.language.runtime, self._path
        if not (executable := next(filter(None, map(shutil.which, self.language.executables)), "")):
            raise MissingExtraError(f"No {runtime} was found to run {name}. Install one.")
        done = subprocess.run(
            [executable, *arguments], input=stdin, capture_output=True, encoding="utf-8"
        )
        if done.returncode:
            complaint = re.search(r"(?im)^.{0,200}error: .*", done.stderr)
            raise ValueError(complaint[0] if complaint else done.stderr[-240:])
        return done.stdout


class _PythonExport(Export):
    language = Python

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        exec(compile(self._source, str(self._path), "exec"), names := dict[str, Any]())
        return names

    def _describe(self) -> Any:
        names = self._loaded
        text = [(at, known) for at, _, known, _, is_text, *_ in names["_NEEDED"] if is_text]
        return names.get("CLASSES"), names["COLUMNS"], _width_in(self._source), text

    def timed(self, X: Any) -> Timed:
        rows, start = _plain_rows(X), time.perf_counter()
        labels = self._loaded["predict"](rows)
        seconds, ask = time.perf_counter() - start, self._loaded.get("predict_proba")
        return ask and np.array(ask(rows), float), np.array(labels), seconds


class _JavaScriptExport(Export):
    language = JavaScript

    def _describe(self) -> Any:
        classes, names, text = self._run(_DESCRIBE_JS)
        return classes, names, _width_in(self._source), text

    def timed(self, X: Any) -> Timed:
        outputs, labels, seconds = self._run(_RUN_JS, json.dumps(_plain_rows(X), default=_plain))
        return outputs and np.array(outputs, float), np.array(labels), seconds

    def _run(self, code: str, stdin: str = "") -> Any:
        with TemporaryDirectory() as folder:
            (file := Path(folder, "model.mjs")).write_text(self._source + code, "utf-8")
            return json.loads(self._call([str(file)], stdin))


class _CExport(Export):
    language = C

    def _read(self, path: Path) -> str:
        """Return the header and the source as one text, given either."""
        text = super()._read(path)
        if not (included := re.search(r'(?m)^#include "(.+)"', text)):
            if re.search(r"(?m)^static inline void \w+_predict", text):
                return text
            return self._read(_beside(path, path.with_suffix(".c").name))
        return text.replace(included[0], super()._read(_beside(path, included[1])), 1)

    def _describe(self) -> Any:
        source = self._source
        self._prefix, self._cell, self._out = re.findall(
            r"void (\w+?)_predict(?:_double)?\(const (\w+) \*row, (\w+) \*out\)", source
        )[0]
        macros = re.findall(
            rf"#define {self._prefix.upper()}_(\w+) {{ \\\n(.*?)^}}", source, re.M | re.S
        )
        lists = {name: _strings(body) for name, body in macros}
        names, classes = lists.pop("COLUMNS"), lists.pop("CLASSES", None)
        self._categories = {int(name.rpartition("_")[2]): known for name, known in lists.items()}
        for at in re.findall(r"/\* Column (\d+).*this list is a placeholder", source):
            self._categories[int(at)] = []
        self._hashed = sorted(set(map(int, re.findall(r"long \w+_category_(\d+)\(", source))))
        self._unread = list(map(int, re.findall(r"/\* Column (\d+)\S* ?\S* is not read", source)))
        self._n_outputs = int(re.findall(r"_N_OUTPUTS (\d+)", source)[0])
        numbers = set(map(int, re.findall(r"/\* Column (\d+).*NOT the number itself", source)))
        text = [(at, known) for at, known in self._categories.items() if at not in numbers]
        is_named = names != list(map(str, range(len(names))))
        text += [(at, []) for at in self._hashed]
        return classes and _typed(classes), names if is_named else None, len(names), text

    @cached_property
    def _loaded(self) -> ctypes.CDLL:
        p, P = self._prefix, self._prefix.upper()
        parts = {"scales": "", "to_cell": f"({self._cell})values[k]", "to_answer": "out[k]"}
        if self._out == "int32_t":
            parts = {
                "scales": f"static const double scales[] = {P}_SCALES, offsets[] = {P}_OFFSETS;",
                "to_cell": f"{p}_cell(values[k], scales[k], offsets[k])",
                "to_answer": f"out[k] == {P}_REFUSED ? 0.0 / 0 "
                f": out[k] / {P}_OUTPUT_SCALE + {P}_OUTPUT_OFFSET",
            }
        label = f"{p}_label(row)" if hasattr(self, "classes_") else "0"
        code = _RUN_C.format(p=p, P=P, cell=self._cell, out=self._out, label=label, **parts)
        for at in self._hashed:
            code += f"long thinwood_{at}(const char *text) {{ return {p}_category_{at}(text); }}\n"
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            flags = "-std=c99", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-lm"
            library = str(Path(folder, "model.so"))
            try:
                self._call([*flags, "-o", library], self._source + code)
            except ValueError as error:
                raise InputError(f"{self._path} does not compile: {reason(error)}.") from error
            return ctypes.CDLL(library)

    def timed(self, X: Any) -> Timed:
        frame, library = pd.DataFrame(X), self._loaded
        values, answers = np.zeros(frame.shape), np.empty((len(frame), self._n_outputs + 1))
        for at, (_, cells) in enumerate(frame.items()):
            if at in self._categories or at in self._hashed:
                codes, distinct = pd.factorize(cells)
                values[:, at] = np.take([*(self._position(at, x) for x in distinct), np.nan], codes)
            elif at not in self._unread:
                values[:, at] = (
                    cells.astype(object).to_numpy(float, na_value=np.nan)
                    if cells.dtype.kind == "O"
                    else cells.to_numpy(float, na_value=np.nan)
                )
        start = time.perf_counter()
        library.thinwood_run(values.ctypes, ctypes.c_long(len(frame)), answers.ctypes)
        seconds, outputs = time.perf_counter() - start, answers[:, :-1]
        if np.isnan(outputs).any():
            raise ValueError("it refuses a missing value, an unknown category or a large number")
        if not hasattr(self, "classes_"):
            return None, outputs[:, 0], seconds
        labels = self.classes_[answers[:, -1].astype(int)]
        return outputs if self._n_outputs > 1 else None, labels, seconds / 2

    def _position(self, at: int, category: Any) -> int:
        if at in self._hashed:
            (find := getattr(self._loaded, f"thinwood_{at}")).restype = ctypes.c_long
            return int(find(syntax.encoded(category)))
        spellings, known = [str(category)], self._categories[at]
        if isinstance(category, Real | np.bool_) and (number := float(category)).is_integer():
            spellings += [str(number), str(int(number))]
        elif isinstance(category, Real):
            spellings.append(str(number))
        return next((known.index(text) for text in spellings if text in known), _UNKNOWN)


def run_source(path: Path, format: SourceCode) -> Export:
    """Return the model in a file that thinwood exported."""
    for kind in _PythonExport, _JavaScriptExport, _CExport:
        if issubclass(format.kind, kind.language):
            return kind(path)
    raise InputError(
        f"{path} is a {format.kind.name} export, and only ONNX, Python, JavaScript and C can be "
        "compared. Pass the model that it was made from."
    )


def _beside(path: Path, name: str) -> Path:
    if not (other := path.with_name(Path(name).name)).is_file() or other == path:
        raise InputError(f"{path} needs {name} beside it. Put both files in one folder.")
    return other


def _width_in(source: str) -> int:
    return int(re.findall(r"of all (\d+) columns", source)[0])


def _plain_rows(X: Any) -> list[Any]:
    cells = pd.DataFrame(X).to_numpy(object, copy=True)
    is_missing = pd.isna(cells)  # None stays, as it may be a category of its own
    cells[is_missing] = [None if cell is None else np.nan for cell in cells[is_missing]]
    return list(cells.tolist())


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _strings(initialiser: str) -> list[str]:
    return [ast.literal_eval(f"b{text}").decode() for text in re.findall(r'".*"', initialiser)]


def _typed(labels: list[str]) -> list[Any]:
    """Return the labels as numbers or booleans, if they are spelled as Python spells those."""
    with suppress(ValueError, SyntaxError):
        values = list(map(ast.literal_eval, labels))
        if list(map(str, values)) == labels and all(isinstance(x, Real) for x in values):
            return values
    return labels
