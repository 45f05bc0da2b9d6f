"""Data, splits, timing and tables that the benchmarks share."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import thinwood

N_TREES = 256
MOST_TRAINING_ROWS = 15_000


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data-dir", type=Path, required=True, help="made by thinwood fetch")
    arguments.add_argument("--splits", type=int, default=3)
    arguments.add_argument("--jobs", type=int, default=-1)
    return arguments


def tables(data_dir: Path, group: str) -> dict[str, Path]:
    paths = sorted((data_dir / group).glob("*.csv*"))
    if not paths:
        advice = f"Get them with: thinwood fetch {data_dir} --datasets {group}"
        if group == "pools":
            advice = "docs/data.md says where they come from."
        raise SystemExit(f"There are no CSV files in {data_dir / group}. {advice}")
    return {path.name.split(".")[0]: path for path in paths}


def load(path: Path) -> tuple[Any, Any]:
    """Features with text columns as integer codes, and the column `target`."""
    table = pd.read_csv(path)
    y = np.asarray(table.pop("target"))
    for column in table.select_dtypes(exclude="number"):
        table[column] = pd.factorize(table[column], sort=True)[0]
    return table.to_numpy(np.float32), y


def split(path: Path, seed: int) -> list[Any]:
    """X_train, X_test, y_train, y_test: 70% for training, up to a limit."""
    X, y = load(path)
    n_training = min(int(0.7 * len(y)), MOST_TRAINING_ROWS)
    return train_test_split(X, y, train_size=n_training, random_state=seed)


def against(y_pred: Any, original: Any, y_true: Any, classes: Any) -> dict[str, float]:
    """What some answers lose and change, in points or percent, beside the original's."""
    if classes is None:
        small_answers, large_answers, apart = (
            np.sqrt(np.mean(np.square(a - b)))
            for a, b in ((y_pred, y_true), (original, y_true), (y_pred, original))
        )
        return {
            "lost": 100 * (small_answers / large_answers - 1),
            "changed": 100 * apart / original.std(),
        }
    small_answers, large_answers = (classes[shares.argmax(axis=1)] for shares in (y_pred, original))
    known = np.isin(y_true, classes)
    log_losses = [
        log_loss(y_true[known], shares[known], labels=classes) for shares in (y_pred, original)
    ]
    return {
        "lost": 100 * (np.mean(small_answers != y_true) - np.mean(large_answers != y_true)),
        "changed": 100 * np.mean(small_answers != large_answers),
        "log-loss": log_losses[0] / log_losses[1],
    }


def compile_kernels() -> None:
    """Those of compress, into numba's cache, so that no timing includes them."""
    X, y = load_iris(return_X_y=True)
    X = X.astype(np.float32)
    for labels in (y, y > 1):
        str(thinwood.compress(RandomForestClassifier(20).fit(X, labels), X, labels, max_nodes=20))


def race(repeats: int, **work: Callable[[], Any]) -> tuple[dict[str, float], dict[str, Any]]:
    """The best time and the answer of each. They take turns, to meet the same disturbances."""
    seconds, answers = dict.fromkeys(work, np.inf), {}
    for _ in range(repeats):
        for name, run in work.items():
            start = time.perf_counter()
            answers[name] = run()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, answers


def threading(seconds: dict[str, float], answers: dict[str, Any]) -> dict[str, Any]:
    return {
        "speed-up on two threads": seconds["one"] / seconds["two"],
        "identical on two": np.array_equal(answers["one"], answers["two"]),
    }


def markdown(table: pd.DataFrame, digits: int = 2) -> str:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return "" if np.isnan(value) else f"{value:z,.{digits if abs(value) < 100 else 0}f}"

    table = table.reset_index()
    rows = [list(table.columns), ["---", *["--:"] * (table.shape[1] - 1)], *table.to_numpy(object)]
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in rows)
