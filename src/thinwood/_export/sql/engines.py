"""Running a query on a database that is made for the purpose. No database of the user's is used."""

import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from thinwood._export.sql.dialects import DIALECTS

TABLE = "checked"

_SPARK = """
import json, sys
from pyspark.sql import SparkSession
job, builder = json.load(sys.stdin), SparkSession.builder.master("local[1]")
for key, value in job["settings"].items():
    builder = builder.config(f"spark.{key}", value)
spark = builder.getOrCreate()
rows = spark.read.schema(job["schema"]).option("mode", "FAILFAST").json("rows.json")
rows.toDF(*job["names"]).createTempView(job["table"])
with open("answers.json", "w") as file:
    json.dump([list(row) for row in spark.sql(job["query"]).collect()], file)
"""
_SPARK_SETTINGS = {
    **dict.fromkeys(["driver.host", "driver.bindAddress"], "127.0.0.1"),
    **{"ui.enabled": "false", "sql.catalogImplementation": "in-memory", "driver.memory": "2g"},
}
_POSTGRES_SETTINGS = "--jit=off", "--exit_on_error=on", "--log_min_error_statement=panic"

Kind = Literal["DOUBLE PRECISION", "BIGINT", "BOOLEAN", "TEXT"]
Records = list[Any]  # a sequence of cells for each row


class Rows(NamedTuple):
    kinds: dict[str, Kind]  # by the name of each column
    cells: Records  # with None for NULL

    def creation(self, dialect: str) -> str:
        quoted = map(DIALECTS[dialect].identifier, self.kinds)
        columns = map(" ".join, zip(quoted, self.kinds.values(), strict=True))
        return f"CREATE TABLE {TABLE} ({', '.join(columns)})"


class Engine(NamedTuple):
    is_here: Callable[[], object]
    run: Callable[[str, Rows], Records]


def _has_sqlite() -> bool:
    """Return whether Python's SQLite was built with the functions that queries use."""
    with closing(sqlite3.connect(":memory:")) as database, suppress(sqlite3.OperationalError):
        return bool(database.execute("SELECT exp(0), json_array()").fetchall())
    return False


def _on_sqlite(query: str, rows: Rows) -> Records:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(rows.creation("sqlite"))
        places = ", ".join("?" * len(rows.kinds))
        database.executemany(f"INSERT INTO {TABLE} VALUES ({places})", rows.cells)
        return database.execute(query).fetchall()


def _on_duckdb(query: str, rows: Rows) -> Records:
    with import_module("duckdb").connect() as database:
        database.execute(rows.creation("duckdb"))
        kinds = (kind.split()[0] for kind in rows.kinds.values())
        columns = ", ".join(f"unnest(from_json(?, '[\"{kind}\"]'))" for kind in kinds)
        cells = [json.dumps(column) for column in zip(*rows.cells, strict=True)]
        database.execute(f"INSERT INTO {TABLE} SELECT {columns}", cells)
        return list(database.execute(query).fetchall())


def postgres_folder() -> Path | None:
    """Return the folder of the server's programs, which Debian and Red Hat keep off the path."""
    patterns = "lib/postgresql/*/bin/initdb", "pgsql-*/bin/initdb"
    elsewhere = (path for pattern in patterns for path in Path("/usr").glob(pattern))
    found = shutil.which("initdb") or max(elsewhere, key=_version_in, default=None)
    return None if found is None else Path(found).resolve().parent


def _version_in(path: Path) -> list[int]:
    return list(map(int, re.findall(r"\d+", str(path))))


def _on_postgres(query: str, rows: Rows) -> Records:
    """Run it in single-user mode, which opens no socket."""
    programs, dialect = postgres_folder(), DIALECTS["postgres"]
    assert programs is not None
    quote = DIALECTS["sqlite"].identifier  # just as CSV does
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as which the server refuses to run
    with TemporaryDirectory() as folder:
        given, answers = Path(folder, "rows.csv"), Path(folder, "answers.csv")
        quoted = (("" if x is None else quote(str(x)) for x in row) for row in rows.cells)
        given.write_bytes("".join(f"{','.join(row)}\n" for row in quoted).encode())
        for path in (folder, given) if is_root else ():
            shutil.chown(path, "nobody")
        # Only a semicolon before an empty line would end the script early.
        script = (
            f"{rows.creation('postgres')}; "
            f"COPY {TABLE} FROM {dialect.string(str(given))} (FORMAT csv); "
            f"COPY (\n{query}) TO {dialect.string(str(answers))} (FORMAT csv)"
        )
        how: dict[str, Any] = {"cwd": folder, "user": "nobody" if is_root else None}
        _call([programs / "initdb", "-Ddata", "-EUTF8", "--no-locale", "--no-sync"], "", **how)
        single = "--single", "-j", "-F", "-Ddata", *_POSTGRES_SETTINGS, "postgres"
        _call([programs / "postgres", *single], script, **how)
        with answers.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))


def _has_spark() -> bool:
    return bool(find_spec("pyspark") and (shutil.which("java") or os.environ.get("JAVA_HOME")))


def _on_spark(query: str, rows: Rows) -> Records:
    """Run it in a process of its own, so that it meets no session or cluster of the user's."""
    kinds = (kind.split()[0].replace("TEXT", "STRING") for kind in rows.kinds.values())
    job: dict[str, Any] = {"schema": ", ".join(f"c{at} {kind}" for at, kind in enumerate(kinds))}
    job |= {"names": list(rows.kinds), "table": TABLE, "query": query, "settings": _SPARK_SETTINGS}
    with TemporaryDirectory() as folder:
        records = ({f"c{at}": cell for at, cell in enumerate(row)} for row in rows.cells)
        Path(folder, "rows.json").write_text("\n".join(map(json.dumps, records)))
        apart = {key: text for key, text in os.environ.items() if "SPARK_" not in key}
        apart |= {"SPARK_CONF_DIR": folder, "SPARK_LOCAL_IP": "127.0.0.1"}
        _call([sys.executable, "-c", _SPARK], json.dumps(job), cwd=folder, env=apart)
        return list(json.loads(Path(folder, "answers.json").read_text()))


def _call(command: list[Any], stdin: str, **how: Any) -> None:
    done = subprocess.run(command, input=stdin.encode(), capture_output=True, **how)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        telling = (line for line in lines[::-1] if "Exception:" in line or "FATAL" in line)
        raise RuntimeError(next(telling, "".join(lines[-1:])))


ENGINES = {
    "sqlite": Engine(_has_sqlite, _on_sqlite),
    "duckdb": Engine(lambda: find_spec("duckdb"), _on_duckdb),
    "postgres": Engine(postgres_folder, _on_postgres),
    "spark": Engine(_has_spark, _on_spark),
}
