"""Java, Go, C#, plain JavaScript and SQL, run as their users would run them."""

import atexit
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
import warnings
from contextlib import closing
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import thinwood
from support.strangers import RUNNERS, JavaScript, call, plain, program
from thinwood._export.sql import engines


def records(rows):
    return plain(rows if hasattr(rows, "columns") else pd.DataFrame(rows).add_prefix("x"))


class Compiled:
    """A program that reads a line for each row, and prints a label and numbers, or an error.

    A cell is its name in hexadecimal, a letter for its type, and its value.
    """

    def __init__(self, path):
        self.path, source = path, path.read_text()
        calls = re.findall(r"(?i)\b(predictProba|decisionFunction)\(", source)
        self.classifies, self.outputs = bool(calls), (calls or ["predict"])[0]
        self.is_text = bool(re.search(r"(?i)string predict\(|Predict\(.*\) \(string", source))
        self.command = self.build()

    def run(self, rows):
        def cell(name, value):
            kind = {str: "s", bool: "b", int: "i", float: "f", type(None): "n"}[type(value)]
            text = value.encode().hex() if kind == "s" else json.dumps(value)
            return f"{str(name).encode().hex()}:{kind}:{text}"

        lines = (",".join(cell(*pair) for pair in row.items()) for row in records(rows))
        return self.send(lines)

    def send(self, lines):
        printed = call(*self.command, stdin="".join(f"{line}\n" for line in lines).encode())
        answers = [line.split() for line in printed.decode().splitlines()]
        for first, *rest in answers:
            if first == "!":
                raise ValueError(bytes.fromhex(rest[0]).decode())
        labels = [bytes.fromhex(first[1:]).decode() for first, *_ in answers]
        numbers = np.array([rest for _, *rest in answers], float)
        return labels if self.is_text else [json.loads(x.lower()) for x in labels], numbers

    def predict(self, rows):
        labels, numbers = self.run(rows)
        return np.array(labels) if self.classifies else numbers[:, 0]

    def predict_proba(self, rows):
        return self.run(rows)[1]

    def decision_function(self, rows):
        return self.run(rows)[1][:, 0]


class Java(Compiled):
    def build(self):
        outputs = f"{self.path.stem}.{self.outputs}(row)"
        (main := self.path.with_name("Main.java")).write_text(f"""
            import java.math.BigInteger;
            import java.util.*;
            public class Main {{
              static String text(String hex) throws Exception {{
                byte[] bytes = new BigInteger("01" + hex, 16).toByteArray();
                return new String(bytes, 1, bytes.length - 1, "UTF-8");
              }}
              static String hex(Object value) throws Exception {{
                StringBuilder hex = new StringBuilder();
                for (byte b : value.toString().getBytes("UTF-8")) hex.append(String.format("%02x", b));
                return hex.toString();
              }}
              public static void main(String[] words) throws Exception {{
                for (Scanner in = new Scanner(System.in); in.hasNextLine();) {{
                  Map<String, Object> row = new HashMap<>();
                  for (String cell : in.nextLine().split(",")) {{
                    String[] p = cell.split(":", -1);
                    row.put(text(p[0]), p[1].equals("s") ? text(p[2]) : p[1].equals("n") ? null
                        : p[1].equals("b") ? (Object) Boolean.valueOf(p[2])
                        : p[1].equals("i") ? (Object) Long.valueOf(p[2]) : (Object) Double.valueOf(p[2]));
                  }}
                  try {{
                    double[] outputs = {outputs if "Proba" in outputs else f"{{{outputs}}}"};
                    System.out.print("=" + hex({self.path.stem}.predict(row)));
                    for (double output : outputs) System.out.print(" " + output);
                    System.out.println();
                  }} catch (IllegalArgumentException error) {{
                    System.out.println("! " + hex(error.getMessage()));
                  }}
                }}
              }}
            }}
        """)  # noqa: E501
        strict = "--release", "8", "-Xlint:all,-options", "-Werror", "-J-XX:TieredStopAtLevel=1"
        call(program("javac"), *strict, self.path, main)
        return program("java"), "-XX:TieredStopAtLevel=1", "-cp", self.path.parent, "Main"


class Go(Compiled):
    def build(self):
        module, outputs = (
            self.path.with_name("module"),
            f"model.{self.outputs[0].upper()}{self.outputs[1:]}",
        )
        (module / "model").mkdir(parents=True, exist_ok=True)
        shutil.copy(self.path, module / "model")
        (module / "go.mod").write_text("module example\ngo 1.18\n")
        (module / "main.go").write_text(f"""
            package main
            import ("bufio"; "encoding/hex"; "example/model"; "fmt"; "os"; "strconv"; "strings")
            func text(digits string) string {{ bytes, _ := hex.DecodeString(digits); return string(bytes) }}
            func main() {{
                in := bufio.NewScanner(os.Stdin)
                for in.Buffer(nil, 1<<26); in.Scan(); {{
                    row := map[string]any{{}}
                    for _, cell := range strings.Split(in.Text(), ",") {{
                        p := strings.Split(cell, ":")
                        whole, _ := strconv.Atoi(p[2])
                        number, _ := strconv.ParseFloat(p[2], 64)
                        row[text(p[0])] = map[string]any{{"s": text(p[2]), "b": p[2] == "true", "i": whole, "f": number}}[p[1]]
                    }}
                    if outputs, err := {outputs}(row); err != nil {{
                        fmt.Printf("! %x\\n", err.Error())
                    }} else {{
                        label, _ := model.Predict(row)
                        fmt.Printf("=%x %s\\n", fmt.Sprint(label), strings.Trim(fmt.Sprint(outputs), "[]"))
                    }}
                }}
            }}
        """)  # noqa: E501
        assert call(program("gofmt"), "-d", self.path) == b""
        for command in ("vet", "./model"), ("build", "-o", "main"):
            done = subprocess.run([program("go"), *command], cwd=module, capture_output=True)
            assert (done.returncode, done.stderr) == (0, b"")
        return [module / "main"]


class CSharp(Compiled):
    def build(self):
        outputs = f"{self.path.stem}.{self.outputs[0].upper()}{self.outputs[1:]}(row)"
        (main := self.path.with_name("Main.cs")).write_text(f"""
            using System; using System.Collections.Generic; using System.Linq; using System.Text;
            class Program {{
              static string Text(string hex) => Encoding.UTF8.GetString(Enumerable.Range(0, hex.Length / 2).Select(k => Convert.ToByte(hex.Substring(2 * k, 2), 16)).ToArray());
              static string Hex(object value) => BitConverter.ToString(Encoding.UTF8.GetBytes(value.ToString())).Replace("-", "");
              static void Main() {{
                System.Globalization.CultureInfo.CurrentCulture = System.Globalization.CultureInfo.InvariantCulture;
                for (string line; (line = Console.ReadLine()) != null;) {{
                  var row = line.Split(',').Select(cell => cell.Split(':')).ToDictionary(p => Text(p[0]), p =>
                      p[1] == "s" ? Text(p[2]) : p[1] == "n" ? null : p[1] == "b" ? (object)(p[2] == "true")
                      : p[1] == "i" ? (object)long.Parse(p[2]) : (object)double.Parse(p[2]));
                  try {{
                    double[] outputs = {outputs if "Proba" in outputs else f"{{{outputs}}}"};
                    Console.WriteLine("=" + Hex({self.path.stem}.Predict(row)) + " " + string.Join(" ", outputs.Select(x => x.ToString("G17"))));
                  }} catch (ArgumentException error) {{
                    Console.WriteLine("! " + Hex(error.Message));
                  }}
                }}
              }}
            }}
        """)  # noqa: E501
        binary, strict = (
            self.path.with_name("main.exe"),
            ["-warn:4", "-warnaserror", "-langversion:6"],
        )
        call(program("mcs"), *strict, f"-out:{binary}", self.path, main)
        return program("mono"), binary


class PlainJavaScript(JavaScript):
    """The script is given to an engine that has only the language itself."""

    def call(self, function, rows):
        cells = json.dumps(rows).replace("Infinity", "1e999")
        script = f"""{self.path.read_text()}
            try {{ JSON.stringify({function}(JSON.parse({json.dumps(cells)}))); }}
            catch (error) {{ JSON.stringify({{ error: error.message }}); }}
        """
        host = "console.log(vm.runInNewContext(fs.readFileSync(0, 'utf8')))"
        answer = json.loads(call(program("node"), "-e", host, stdin=script.encode()))
        if isinstance(answer, dict):
            raise ValueError(answer["error"])
        return answer


class Database:
    """The rows become the table `data`, and the query a view of it."""

    quote, text, mark = '"', "TEXT", "?"

    def __init__(self, path):
        self.query = path.read_bytes().decode()

    def run(self, rows):
        """Return the view's own columns, by their names."""
        frame = pd.DataFrame(records(rows), dtype=object)
        kinds = {"string": self.text, "boolean": "BOOLEAN", "integer": "BIGINT"}
        types = [
            kinds.get(pd.api.types.infer_dtype(frame[name]), "DOUBLE PRECISION") for name in frame
        ]
        cells = [(at, *row) for at, row in enumerate(frame.itertuples(False, None))]
        names, answers = self.answers(
            dict(zip(["row number", *frame], ["BIGINT", *types], strict=True)), cells
        )
        assert list(names[: 1 + frame.shape[1]]) == ["row number", *frame]
        view = pd.DataFrame(sorted(map(tuple, answers)), columns=names, dtype=object)
        return view.iloc[:, 1 + frame.shape[1] :]

    def through(self, connection, types, cells):
        columns = ", ".join(
            '"{}" {}'.format(name.replace('"', '""'), kind) for name, kind in types.items()
        )
        connection.execute(f"CREATE TEMPORARY TABLE data ({columns})")
        self.insert(
            connection, f"INSERT INTO data VALUES ({', '.join([self.mark] * len(types))})", cells
        )
        connection.execute(f"CREATE TEMPORARY VIEW scored AS {self.query}")
        answers = connection.execute("SELECT * FROM scored")
        return [column[0] for column in answers.description], answers.fetchall()

    def insert(self, connection, statement, cells):
        connection.executemany(statement, cells)

    def predict(self, rows):
        labels = self.run(rows).iloc[:, 0]
        is_boolean = "THEN TRUE" in self.query  # which SQLite gives as a number
        return np.array([np.nan if x is None else bool(x) if is_boolean else x for x in labels])

    def predict_proba(self, rows):
        outputs = self.run(rows).iloc[:, 1:]
        return outputs.where(outputs.notna(), np.nan).to_numpy(float)

    def decision_function(self, rows):
        return self.predict_proba(rows)[:, 0]


class SQLite(Database):
    def answers(self, types, cells):
        with closing(sqlite3.connect(":memory:")) as connection:
            return self.through(connection, types, cells)


class DuckDB(Database):
    def answers(self, types, cells):
        with pytest.importorskip("duckdb").connect() as connection:
            return self.through(connection, types, cells)


class PostgreSQL(Database):
    mark = "%s"

    def answers(self, types, cells):
        psycopg = pytest.importorskip("psycopg")
        with psycopg.connect(host=postgres_socket(), user="tests", dbname="postgres") as connection:
            return self.through(connection, types, cells)

    def insert(self, connection, statement, cells):
        connection.cursor().executemany(statement, cells)


@cache
def postgres_socket():
    """Start a server that listens only in a folder of its own, and return that folder."""
    programs = engines.postgres_folder() or pytest.skip("PostgreSQL is not installed")
    folder, user = tempfile.mkdtemp(), "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def run(name, *arguments):
        command = [programs / name, "-D", "data", *arguments]
        subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

    run("initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    run("pg_ctl", "-l", "log", "-o", f"-F -k {folder} -h ''", "start")
    atexit.register(shutil.rmtree, folder)
    atexit.register(run, "pg_ctl", "-m", "immediate", "stop")
    return folder


class Spark(Database):
    text = "STRING"

    def answers(self, types, cells):
        spark, kinds = spark_session(), [kind.split()[0] for kind in types.values()]
        with tempfile.TemporaryDirectory() as folder:
            lines = (json.dumps({f"c{at}": cell for at, cell in enumerate(row)}) for row in cells)
            Path(folder, "rows.json").write_text("\n".join(lines))
            schema = ", ".join(f"c{at} {kind}" for at, kind in enumerate(kinds))
            spark.read.schema(schema).json(folder).toDF(*types).createOrReplaceTempView("data")
            with warnings.catch_warnings(action="ignore"):  # it leaves a socket to be collected
                scored = spark.sql(self.query)
                return scored.columns, scored.collect()


@cache
def spark_session():
    with warnings.catch_warnings(action="ignore"):
        builder = pytest.importorskip("pyspark.sql").SparkSession.builder.master("local[1]")
        program("java")
        settings = dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
        settings |= {"spark.ui.enabled": "false", "spark.sql.warehouse.dir": tempfile.gettempdir()}
        return builder.config(map=settings).getOrCreate()


DATABASES = {"sqlite": SQLite, "duckdb": DuckDB, "postgres": PostgreSQL, "spark": Spark}
COMPILED = {".java": Java, ".go": Go, ".cs": CSharp}
EVERY = RUNNERS | COMPILED | {".cjs": PlainJavaScript} | DATABASES


def parameters(targets):
    return [pytest.param(at, marks=[pytest.mark.slow] * (at == "spark")) for at in targets]


PARAMETERS = parameters(EVERY)


def in_turn(case):
    """Return a language and a database, which take turns by the number of a case."""
    return [*COMPILED, ".cjs"][case % 4], list(DATABASES)[case % 3]


def file_of(target):
    return "model.sql" if target in DATABASES else f"model{target}"


def write(target, model, path, X=None, **options):
    """Export it. Spark takes long to start, so the export's own check is left to one test."""
    options |= {"dialect": target} if target in DATABASES else {}
    if target != "spark":
        if target in COMPILED:
            program({".java": "javac", ".go": "go", ".cs": "mcs"}[target])
        return thinwood.export(model, path, X, **options)
    absent = {"spark": engines.ENGINES["spark"]._replace(is_here=bool)}
    with mock.patch.dict(engines.ENGINES, absent), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No Spark was found")
        return thinwood.export(model, path, X, **options)


def exported(model, folder, target, X=None, **options):
    write(target, model, path := folder / file_of(target), X, **options)
    return EVERY[target](path)
