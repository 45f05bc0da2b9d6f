"""Greedy selection beside AutoGluon's and a straightforward NumPy version, with their scores."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

import thinwood
from common import race, threading
from thinwood.methods import Greedy

N_MEMBERS, N_ROWS, N_STEPS = 200, 5_000, 40
N_ROWS_FOR_THREADS = 200_000
REPEATS = 3
CASES = {  # the metric, and the number of classes
    "RMSE": ("rmse", 0),
    "log-loss, 2 classes": ("log_loss", 2),
    "log-loss, 5 classes": ("log_loss", 5),
    "accuracy, 2 classes": ("accuracy", 2),
    "accuracy, 5 classes": ("accuracy", 5),
    "AUC, 2 classes": ("roc_auc", 2),
}


def synthetic_pool(n_classes: int, n_rows: int, seed: int = 0) -> tuple[Any, Any]:
    """Members of varied quality, whose errors are shared by all, by a family, or by none."""
    rng, shape = np.random.default_rng(seed), (n_rows, n_classes or 1)
    signal = 1.5 * rng.normal(size=shape)
    learned = signal + 0.4 * rng.normal(size=shape)
    families = 0.6 * rng.normal(size=(n_rows, 8, shape[1]))
    scores = rng.normal(size=(n_rows, N_MEMBERS, shape[1])) * rng.uniform(0.3, 1.2, (N_MEMBERS, 1))
    scores += families[:, rng.integers(8, size=N_MEMBERS)]
    scores += learned[:, None] * rng.uniform(0.6, 1.1, (N_MEMBERS, 1))
    if not n_classes:
        return scores[..., 0], signal[:, 0] + rng.normal(size=n_rows)
    outputs, y = softmax(scores, axis=2), (signal + rng.gumbel(size=shape)).argmax(axis=1)
    return outputs[..., 1].copy() if n_classes == 2 else outputs, y


def scores_of(metric: str, blends: Any, y: Any) -> Any:
    """One for each of some blends, which come first."""
    if metric == "rmse":
        return np.sqrt(np.square(blends - y).mean(axis=1))
    if metric == "accuracy":
        return ((blends > 0.5 if blends.ndim == 2 else blends.argmax(axis=2)) == y).mean(axis=1)
    if metric == "roc_auc":
        mean_rank = rankdata(blends, axis=1)[:, y == 1].mean(axis=1)
        return (mean_rank - (y.sum() + 1) / 2) / (y == 0).sum()
    if blends.ndim == 2:
        return -np.log(np.where(y, blends, 1 - blends)).mean(axis=1)
    return -np.log(blends[:, np.arange(len(y)), y]).mean(axis=1)


def with_numpy(predictions: Any, y: Any, metric: str) -> Any:
    members = np.ascontiguousarray(predictions.swapaxes(0, 1))
    sums, weights = np.zeros(members.shape[1:]), np.zeros(len(members))
    for size in range(1, N_STEPS + 1):
        scores = scores_of(metric, (sums + members) / size, y)
        best = scores.argmax() if metric in ("accuracy", "roc_auc") else scores.argmin()
        sums += members[best]
        weights[best] += 1 / N_STEPS
    return weights


def with_thinwood(
    predictions: Any, y: Any, metric: str, n_jobs: int = 1, best_step: bool = False
) -> Any:
    """AutoGluon keeps its best step, as thinwood does when it is given no size."""
    method, size = (Greedy(steps=N_STEPS), None) if best_step else ("greedy", N_STEPS)
    result = thinwood.select(predictions, y, method=method, size=size, metric=metric, n_jobs=n_jobs)
    return np.bincount(result.members, result.weights, N_MEMBERS)


def with_autogluon(python: Path, predictions: Any, y: Any, metric: str) -> tuple[float, Any]:
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "pool.npz", predictions=predictions, y=y)
        script = Path(__file__).with_name("autogluon_peer.py")
        command = [str(part) for part in (python, script, path, metric, N_STEPS, 2)]
        printed = subprocess.check_output(command, env=os.environ | one_thread, text=True)
    answer = json.loads(printed.splitlines()[-1])
    return answer["seconds"], np.array(answer["weights"])


def best_of(work: Callable[[], Any], repeats: int = REPEATS) -> tuple[float, Any]:
    """The least time, which leaves out compiling, and the answer."""
    seconds = []
    for _ in range(repeats):
        start, answer = time.process_time(), work()
        seconds.append(time.process_time() - start)
    return min(seconds), answer


def against_peers(peer_python: Path | None, metric: str, n_classes: int) -> dict[str, Any]:
    predictions, y = synthetic_pool(n_classes, 2 * N_ROWS)
    halves = {"score": slice(N_ROWS), "held out": slice(N_ROWS, None)}
    problem = predictions[:N_ROWS], y[:N_ROWS], metric
    runs = {
        "thinwood": best_of(partial(with_thinwood, *problem), 3 * REPEATS),
        "best step": best_of(partial(with_thinwood, *problem, best_step=True)),
        "NumPy": best_of(partial(with_numpy, *problem), 2),
    }
    if peer_python is not None:
        runs["AutoGluon"] = with_autogluon(peer_python, *problem)
    row: dict[str, Any] = {}
    for name, (seconds, weights) in runs.items():
        row[f"{name}, ms"] = 1000 * seconds
        if name != "thinwood":
            row[f"{name} / thinwood"] = seconds / runs["thinwood"][0]
        for label, rows in halves.items():
            blend = np.tensordot(predictions[rows], weights, (1, 0))
            # As text, since scores differ in later digits than times do.
            row[f"{name}, {label}"] = f"{scores_of(metric, blend[None], y[rows])[0]:.5f}"
    return row


def on_two_threads(metric: str, n_classes: int) -> dict[str, Any]:
    work = partial(with_thinwood, *synthetic_pool(n_classes, N_ROWS_FOR_THREADS), metric)
    seconds, answers = race(REPEATS, one=partial(work, 1), two=partial(work, 2))
    return {"ms": 1000 * seconds["one"], **threading(seconds, answers)}


def measure(peer_python: Path | None) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        peers = {name: against_peers(peer_python, *case) for name, case in CASES.items()}
        threads = {name: on_two_threads(*case) for name, case in CASES.items() if case[1] <= 2}
    both = pd.DataFrame.from_dict(peers, orient="index").rename_axis("metric")
    return {
        "greedy": both.filter(regex="thinwood, ms| / "),
        "greedy scores": both.filter(like=", score").join(both.filter(like=", held out")),
        "greedy threads": pd.DataFrame.from_dict(threads, orient="index").rename_axis("metric"),
    }
