"""The same model in its own library, onnxruntime and `thinwood.compile`, on one thread."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import common
import thinwood
from thinwood._models.registry import count_nodes

N_TREES = 500
BATCH = 10_000
SINGLE_ROWS = 200
ENGINES = ("library", "onnxruntime", "compiled")

Predict = Callable[[Any], Any]


def in_onnxruntime(model: Any, X: Any) -> Predict:
    """Without the label output, which the other engines are not asked for either."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        whole = onnx.load(thinwood.to_onnx(model, Path(folder) / "model.onnx", X))
    shares = onnx.utils.Extractor(whole).extract_model(["X"], ["probabilities"])
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(shares.SerializeToString(), options)
    return lambda rows: session.run(None, {"X": rows})[0]


def in_turns(engines: list[Predict], inputs: list[Any]) -> list[float]:
    """Each one's best CPU time a call. They take turns, to meet the same disturbances."""
    passes, start = [], time.process_time()
    while len(passes) < 3 or (len(passes) < 9 and time.process_time() - start < 1):
        passes.append([seconds_a_call(predict, inputs) for predict in engines])
    return np.min(passes, axis=0).tolist()


def seconds_a_call(predict: Predict, inputs: list[Any]) -> float:
    """A slow engine gets fewer of the inputs."""
    start = time.process_time()
    for done in range(0, len(inputs), 10):
        for rows in inputs[done : done + 10]:
            predict(rows)
        if (taken := time.process_time() - start) > 0.05:
            break
    return taken / min(done + 10, len(inputs))


def models(forest: Any, X: Any, y: Any) -> Iterator[tuple[str, Any]]:
    yield "forest", forest
    yield "pruned", thinwood.prune(forest, X, y, size=32).model
    yield "compressed", thinwood.compress(forest, X, y, max_nodes=count_nodes(forest) // 100).model
    yield (
        "XGBoost",
        XGBClassifier(n_estimators=100, n_jobs=1).fit(X, np.unique(y, return_inverse=True)[1]),
    )


def run(name: str, path: Path) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    X, X_test, y, y_test = common.split(path, 0)
    forest = RandomForestClassifier(N_TREES, random_state=0).fit(X, y)
    batch = np.ascontiguousarray(X_test[np.arange(BATCH) % len(X_test)])
    singles = [batch[at : at + 1] for at in range(SINGLE_ROWS)]
    timings = []
    for kind, model in models(forest, X, y):
        compiled = thinwood.compile(model, n_jobs=1).predict_proba
        record: dict[str, Any] = {"data": name, "model": kind}
        engines = dict(
            zip(
                ENGINES,
                (model.predict_proba, in_onnxruntime(model, X[:100]), compiled),
                strict=True,
            )
        )
        for predict in engines.values():
            np.testing.assert_allclose(predict(batch[:500]), compiled(batch[:500]), atol=1e-5)
        for work, unit, inputs in (("batch ms", 1e3, [batch]), ("row µs", 1e6, singles)):
            seconds = in_turns(list(engines.values()), inputs)
            record |= {f"{work}, {e}": unit * s for e, s in zip(engines, seconds, strict=True)}
        timings.append(record)

    whole, stopping = thinwood.compile(forest, n_jobs=1), {"data": name}
    for confidence in (0.99, 1):
        early = thinwood.compile(forest, confidence, n_jobs=1)
        polling = early.polling(X_test)
        stopping |= {
            f"polled at {confidence}": polling.mean_polled,
            f"% differ at {confidence}": 100 * polling.disagreement,
            f"speed-up at {confidence}": np.divide(
                *in_turns([whole.predict, early.predict], [batch])
            ),
        }
        if confidence < 1:
            stopping["points lost"] = 100 * (
                np.mean(whole.predict(X_test) == y_test) - np.mean(early.predict(X_test) == y_test)
            )
    return timings, stopping


def gains(runs: pd.DataFrame) -> pd.DataFrame:
    """Against the whole forest in scikit-learn: geometric means, so that the parts multiply."""
    rows = {}
    for kind in ("forest", "pruned", "compressed"):
        rows[kind] = {}
        for work in ("batch ms", "row µs"):
            original = runs.loc["forest", f"{work}, library"]
            smaller, served = (runs.loc[kind, f"{work}, {e}"] for e in ("library", "compiled"))
            parts = {
                "smaller model": original / smaller,
                "runtime": smaller / served,
                "in all": original / served,
            }
            rows[kind] |= {
                f"{work.split()[0]}: {part}": np.exp(np.log(r).mean()) for part, r in parts.items()
            }
    return pd.DataFrame(rows).T.rename_axis("model")


def measure(data_dir: Path) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        done = [run(*table) for table in common.tables(data_dir, "large").items()]
    runs = pd.DataFrame([record for timings, _ in done for record in timings]).set_index(
        ["model", "data"]
    )
    rival = runs[["batch ms, library", "batch ms, onnxruntime"]].min(axis=1)
    leads = pd.DataFrame(
        {
            "batch lead": rival / runs["batch ms, compiled"],
            "row lead": runs["row µs, onnxruntime"] / runs["row µs, compiled"],
        }
    ).groupby("model", sort=False)
    medians = runs[sorted(runs)].groupby("model", sort=False).median()
    stopping = pd.DataFrame([record for _, record in done]).set_index("data")
    stopping = stopping.agg(["min", "mean", "max"]).rename_axis("of the sets")
    return {
        "serving": medians.join([leads.median(), leads.min().add_prefix("least ")]),
        "gains": gains(runs.sort_index()),
        "stopping": stopping,
    }
