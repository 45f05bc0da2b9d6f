"""Reading a large CSV, beside `pandas.read_csv`: time and peak memory, in new processes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROWS_AT_ONCE = 50_000
READERS = {
    "pandas": "import pandas, sys; pandas.read_csv(sys.argv[1])",
    "thinwood": "import sys; from thinwood._cli import main; "
    "main(['inspect', sys.argv[1], '--target', 'label'])",
}


def write(path: Path, size: float, mixed: bool) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.normal(0, 100, (ROWS_AT_ONCE, 10 if mixed else 30)).round(5)
    ).add_prefix("x")
    table["label"] = rng.choice(["yes", "no"], ROWS_AT_ONCE)
    if mixed:
        for at in range(5):
            table[f"text{at}"] = rng.choice(
                ["red", "light blue", "green, dark", "Köln"], ROWS_AT_ONCE
            )
        table["gaps"] = table.x0.mask(rng.random(ROWS_AT_ONCE) < 0.1)
    header, _, rows = table.to_csv(index=False).encode().partition(b"\n")
    with path.open("wb") as file:
        file.write(header + b"\n")
        while file.tell() < size:
            file.write(rows)


def cost(program: str, path: Path) -> tuple[float, float]:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, used.ru_maxrss / 1e6


def measure(size: float = 1e9) -> dict[str, pd.DataFrame]:
    records = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, mixed in (("numbers", False), ("numbers, text and gaps", True)):
            write(path := Path(folder) / "table.csv", size, mixed)
            by_pandas, by_thinwood = (
                np.min([cost(p, path) for _ in range(3)], axis=0) for p in READERS.values()
            )
            records[name] = [*by_pandas, *(by_thinwood / by_pandas)]
    columns = ["pandas, seconds", "pandas, GB", "time ratio", "memory ratio"]
    return {"reading": pd.DataFrame(records, columns).T.rename_axis("1 GB of")}
