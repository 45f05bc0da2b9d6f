"""How long the command line takes to answer, in new processes."""

import os
import subprocess
import sys
import tempfile
import time

import pandas as pd


def seconds(*arguments: str, cache: str) -> float:
    start = time.perf_counter()
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
    subprocess.run(
        [sys.executable, "-m", "thinwood", *arguments],
        env=environment,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start


def measure() -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as cache:
        times = {
            "`thinwood --help`": min(seconds("--help", cache=cache) for _ in range(5)),
            "`thinwood demo`, compiling included": seconds("demo", cache=cache),
            "`thinwood demo`, again": min(seconds("demo", cache=cache) for _ in range(2)),
        }
    return {"startup": pd.DataFrame({"seconds": times}).rename_axis("command")}
