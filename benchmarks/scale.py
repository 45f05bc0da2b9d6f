"""`prune` on a 500-tree forest as the rows grow, and the same on two threads and on two workers."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

import thinwood

N_TREES = 500
TRAINING_ROWS = 2_000
PLACES = ("one thread", "two threads", "two workers")
CALLS: dict[str, dict[str, Any]] = {"default": {}, "epic, size=50": {"method": "epic", "size": 50}}


def problem(n_rows: int) -> tuple[Any, Any, Any]:
    X, y = make_classification(n_rows + TRAINING_ROWS, 20, n_informative=10, random_state=0)
    X = X.astype(np.float32)
    forest = RandomForestClassifier(N_TREES, random_state=0).fit(
        X[:TRAINING_ROWS], y[:TRAINING_ROWS]
    )
    return forest, X[TRAINING_ROWS:], y[TRAINING_ROWS:]


def cost(n_rows: int, call: str, where: str) -> tuple[float, float, list[int]]:
    """Seconds, and the peak GB above what the model and the rows take."""
    forest, X, y = problem(n_rows)
    thinwood.prune(forest, X[:500], y[:500], **CALLS[call])
    if where == "two workers":
        import dask.array
        from distributed import Client

        local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
        client = Client(n_workers=2, threads_per_worker=1, **local)
        thinwood.prune(forest, dask.array.from_array(X[:500], (50, -1)), y[:500], **CALLS[call])
        X = client.persist(dask.array.from_array(X, (n_rows // 4, -1)))
    process, done = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            held.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    with threadpool_limits(1):
        result = thinwood.prune(
            forest, X, y, n_jobs=2 if where == "two threads" else 1, **CALLS[call]
        )
    seconds = time.perf_counter() - start
    done.set()
    if where == "two workers":
        client.shutdown()
    return seconds, (max(held) - held[0]) / 1e9, result.members.tolist()


def in_a_new_process(*arguments: Any) -> tuple[float, float, list[int]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(cost, *arguments).result()


def measure(n_rows: int = 1_000_000) -> dict[str, pd.DataFrame]:
    records = {}
    for call in CALLS:
        # In turns, to meet the same disturbances.
        runs = [[in_a_new_process(n_rows // 10, call, where) for where in PLACES] for _ in range(3)]
        (small, _, members), *others = map(min, zip(*runs, strict=True))
        large, memory, _ = in_a_new_process(n_rows, call, "one thread")
        records[call] = {
            "seconds": large,
            "GB above": memory,
            "time over a tenth of the rows": large / small,
        }
        for where, (seconds, _, chosen) in zip(PLACES[1:], others, strict=True):
            records[call] |= {
                f"speed-up, {where}": small / seconds,
                f"same, {where}": chosen == members,
            }
    return {"scale": pd.DataFrame(records).T.rename_axis("prune")}
