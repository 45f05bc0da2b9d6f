"""Exports, run as a stranger would run them: from their own files, with nothing of thinwood's."""

import json
import re
import runpy
import shutil
import subprocess
import zlib

import numpy as np
import pandas as pd
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITISED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def call(*command, stdin=b""):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def plain(rows):
    """Records if the columns have names, or else lists; with None for whatever is missing."""
    frame = pd.DataFrame(rows).astype(object)
    frame = frame.where(frame.notna(), None)
    return frame.to_dict("records") if hasattr(rows, "columns") else frame.to_numpy().tolist()


class Python:
    def __init__(self, path):
        self.module = runpy.run_path(str(path))

    def predict(self, rows):
        return np.array(self.module["predict"](plain(rows)))

    def predict_proba(self, rows):
        return np.array(self.module["predict_proba"](plain(rows)))


class JavaScript:
    def __init__(self, path):
        self.path = path

    def call(self, function, rows):
        source = f"""
            import * as model from {json.dumps(self.path.as_uri())};
            import {{ readFileSync }} from "node:fs";
            try {{ console.log(JSON.stringify(model.{function}(JSON.parse(readFileSync(0))))); }}
            catch (error) {{ console.log(JSON.stringify({{ error: error.message }})); }}
        """
        command = program("node"), "--input-type=module", "-e", source
        answer = json.loads(
            call(*command, stdin=json.dumps(rows).replace("Infinity", "1e999").encode())
        )
        if isinstance(answer, dict):
            raise ValueError(answer["error"])
        return answer

    def predict(self, rows):
        return np.array(self.call("predict", plain(rows)))

    def predict_proba(self, rows):
        return np.array(self.call("predictProba", plain(rows)))

    def decision_function(self, rows):
        return np.array(self.call("decisionFunction", plain(rows)))


class C:
    """Built under the sanitisers unless `is_quick`. The header gives classes and categories."""

    def __init__(self, path, is_quick=False):
        header, name = path.with_suffix(".h").read_text(), path.stem
        lists = [line.split()[1] for line in header.splitlines() if line.endswith("{ \\")]
        self.classifies = f"{name}_label" in header
        self.dtype, real = ("f8", "double") if "const double *row" in header else ("f4", "float")
        macro, calls = name.upper(), f"{name}_predict(row, out);"
        calls += f"label = ({real}){name}_label(row);" * self.classifies
        if integers := re.search(r"const (int\d+_t) \*row", header):
            self.dtype, real = "f8", "double"
            calls = f"""
                const double scales[] = {macro}_SCALES, offsets[] = {macro}_OFFSETS;
                {integers[1]} cells[{macro}_N_COLUMNS];
                int32_t whole[{macro}_N_OUTPUTS];
                for (int k = 0; k < {macro}_N_COLUMNS; k++) {{
                    cells[k] = {name}_cell(row[k], scales[k], offsets[k]);
                }}
                {name}_predict(cells, whole);
                for (int k = 0; k < {macro}_N_OUTPUTS; k++) {{
                    out[k] = whole[k] / {macro}_OUTPUT_SCALE + {macro}_OUTPUT_OFFSET;
                    if (whole[k] == {macro}_REFUSED) out[k] = strtod("nan", 0);
                }}
                {f"label = {name}_label(cells);" * self.classifies}
            """
        self.hashed = [int(at) for at in re.findall(rf"long {name}_category_(\d+).*;", header)]
        finding = "".join(
            f'if (atoi(words[1]) == {at}) printf("%ld ", {name}_category_{at}(words[at]));'
            for at in self.hashed
        )
        printing = "".join(
            f"{{ const char *all[] = {macro}; for (unsigned at = 0; at < sizeof all / sizeof *all;"
            f" at++) {{ fputs(all[at], stdout); putchar(0); }} putchar(1); }}"
            for macro in lists
        )
        main = f"""
            #include <stdio.h>
            #include <stdlib.h>
            #include "{name}.h"
            int main(int count, char **words) {{
                {real} row[{name.upper()}_N_COLUMNS], out[{name.upper()}_N_OUTPUTS], label = 0;
                for (int at = 2; at < count; at++) {{ {finding} }}
                if (count > 2) return 0;
                if (count > 1 && words) {{ {printing} return 0; }}
                while (fread(row, sizeof row, 1, stdin)) {{
                    {calls}
                    fwrite(out, sizeof out, 1, stdout);
                    fwrite(&label, sizeof label, 1, stdout);
                }}
                return 0;
            }}
        """
        (main_path := path.with_name("main.c")).write_text(f"{main}\n")
        self.binary = path.with_suffix(".bin")
        flags = "-std=c99", *STRICT, *(["-O0"] if is_quick else SANITISED)
        sources = [main_path] if path.suffix == ".h" else [path, main_path]
        call(program("gcc"), *flags, *sources, "-lm", "-o", self.binary)
        if not is_quick:
            call(program("g++"), *STRICT, "-x", "c++", "-fsyntax-only", sources[0])
        texts = [
            printed.split("\0")[:-1] for printed in call(self.binary, "lists").decode().split("\1")
        ]
        self.lists = {
            m.removeprefix(f"{name.upper()}_"): t for m, t in zip(lists, texts[:-1], strict=True)
        }

    def run(self, rows):
        frame = pd.DataFrame(rows).set_axis(range(rows.shape[1]), axis=1)
        for at, cells in frame.items():
            if at in self.hashed:
                texts = sorted(set(map(str, cells)))
                places = dict(
                    zip(texts, map(int, call(self.binary, at, *texts).split()), strict=True)
                )
                frame[at] = np.where(cells.isna(), np.nan, [places[str(cell)] for cell in cells])
            elif (known := self.lists.get(f"CATEGORIES_{at}")) is not None:
                is_text = pd.api.types.infer_dtype(cells.astype(object)) in ("string", "boolean")
                is_text |= cells.isna().all()
                places = {key if is_text else float(key): n for n, key in enumerate(known)}
                keys = (str(key) if is_text else key for key in cells)
                frame[at] = np.where(cells.isna(), np.nan, [places.get(key, -1) for key in keys])
        numbers = frame.astype(object).apply(pd.to_numeric, errors="coerce").to_numpy(self.dtype)
        printed = call(self.binary, stdin=numbers.tobytes())
        return np.frombuffer(printed, self.dtype).reshape(len(frame), -1)

    def predict(self, rows):
        answers = self.run(rows)
        if not self.classifies:
            return answers[:, 0]
        return np.array(self.lists["CLASSES"])[answers[:, -1].astype(int)]

    def predict_proba(self, rows):
        return self.run(rows)[:, :-1]


class Onnx:
    def __init__(self, path):
        onnxruntime = pytest.importorskip("onnxruntime")
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run(self, rows):
        inputs = self.session.get_inputs()
        if inputs[0].name != "X":
            frame = rows if hasattr(rows, "columns") else pd.DataFrame(rows).add_prefix("x")
            return self.session.run(
                None, {tensor.name: self.column(frame, tensor) for tensor in inputs}
            )
        frame = pd.DataFrame(rows).set_axis(range(rows.shape[1]), axis=1)
        metadata = self.session.get_modelmeta().custom_metadata_map
        for at, known in json.loads(metadata.get("categories", "{}")).items():
            frame[int(at)] = frame[int(at)].astype(object).map({v: n for n, v in enumerate(known)})
        cells = frame.astype(object).where(frame.notna(), np.nan)
        dtype = np.float64 if "double" in inputs[0].type else np.float32
        return self.session.run(None, {"X": cells.to_numpy(dtype)})

    @staticmethod
    def column(frame, wanted):
        cells = frame[[wanted.name]].astype(object)
        if wanted.type == "tensor(string)":
            return cells.to_numpy(object, na_value="")
        return cells.where(cells.notna(), np.nan).to_numpy(np.float64)

    def predict(self, rows):
        return self.run(rows)[0]

    def predict_proba(self, rows):
        return self.run(rows)[1]


RUNNERS = {".c": C, ".py": Python, ".mjs": JavaScript, ".onnx": Onnx}


def source_for(case):
    """The languages of source code share their tables, so they take turns by case."""
    return list(RUNNERS)[zlib.crc32(str(case).encode()) % 3]


def in_turn(case):
    return {ending: RUNNERS[ending] for ending in (source_for(case), ".onnx")}


def assert_agrees(runner, model, rows, tolerance=2e-6):
    expected, clear = model.predict(rows), np.ones(len(rows), bool)
    if not len(getattr(model, "classes_", ())):
        scale = np.abs(expected).max()
        np.testing.assert_allclose(runner.predict(rows), expected, rtol=0, atol=tolerance * scale)
        return
    if hasattr(model, "predict_proba"):
        shares = model.predict_proba(rows)
        np.testing.assert_allclose(runner.predict_proba(rows), shares, atol=tolerance, rtol=0)
        lead = np.diff(np.sort(shares)[:, -2:])[:, 0]
        clear = (lead == 0) | (lead > 4 * tolerance)
    if isinstance(runner, C):  # whose labels are text
        expected = np.array(list(map(str, expected)))
    assert runner.predict(rows)[clear].tolist() == expected[clear].tolist()
