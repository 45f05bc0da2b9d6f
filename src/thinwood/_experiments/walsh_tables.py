"""The Walsh paper's tables, figures and claims, from the runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from thinwood._experiments import added_error, boundary, equations
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.figures import Panel, by_size, draw
from thinwood._experiments.folder import Folder
from thinwood._experiments.outcome import with_mean
from thinwood._experiments.walsh_data import TABLE_II

_RIVALS = ("obp", "mdp", "w1p", "rep", "unp")
_MAIN = "nodes == 2 and train_percent == 50 and pool_size == 200"


class _Floor(NamedTuple):
    error: float
    whose: str


def table_2(
    results: pd.DataFrame, datasets: Sequence[ExperimentData], bayes: pd.Series | None
) -> pd.DataFrame:
    names = pd.Index([dataset.name for dataset in datasets], name="dataset")
    at_80 = results.query(f"{_MAIN} and size == 80")
    errors = 100 * at_80.pivot_table("error", "dataset", "method")
    columns = {
        "rows": [len(dataset.y) for dataset in datasets],
        "p1": [np.bincount(dataset.y).min() / len(dataset.y) for dataset in datasets],
        "features": [dataset.X.shape[1] for dataset in datasets],
        "paper Bayes": TABLE_II["bayes"],
        **({} if bayes is None else {"Bayes": bayes}),
        "paper w2p": TABLE_II["error"],
        "w2p": errors["w2p"],
        "paper NT": TABLE_II["threshold"],
        "NT": at_80.groupby("dataset")["threshold"].mean(),
        **{method: errors[method] for method in ("w1p", "mdp", "rep", "obp", "unp")},
        **{method: errors[method] for method in _rivals(results)[len(_RIVALS) :]},
    }
    table = with_mean(pd.DataFrame(columns, index=names))
    counts = table.loc[names, ["rows", "features"]].astype("Int64")
    return table.assign(rows=counts["rows"], features=counts["features"])


def findings(results: pd.DataFrame) -> list[str]:
    at_80 = results.query(f"{_MAIN} and size == 80")
    lines = ["p1 is the share of the rarer class, and NT is W2P's mean threshold."]
    lines += [f"{method} minus w2p at 80: {_gap(at_80, method)}" for method in _rivals(results)]
    areas = at_80.pivot_table("auc", ["dataset", "repeat"], "method").dropna()
    if len(areas.columns) == results["method"].nunique():
        means = areas.groupby("dataset").mean().mean()[results["method"].unique()]
        lines.append(f"AUC at 80: {', '.join(f'{name} {own:.3f}' for name, own in means.items())}")
    if n_old := at_80.query("method == 'unp'")["auc"].isna().sum():
        lines.append(
            f"Saved runs that lack some AUCs and the study of eqs. 9 to 12: {n_old:,}. "
            "A new --out measures those."
        )
    study = equations.table(results.query(_MAIN)).mean()
    if study.notna().all():
        lines.append(
            f"eq. 12 is off by {study['eq12_error']:.1f} points, on gaps in added error of "
            f"{study['gap']:.1f}; {study['nested']:.0f}% of pairs have boundaries that do not cross"
        )
    thresholds = at_80.groupby("dataset")["threshold"].mean()
    printed = TABLE_II["threshold"][thresholds.index]
    if len(thresholds) > 2 and thresholds.std() > 0 and printed.std() > 0:
        lines.append(f"correlation of thresholds with the paper's: {thresholds.corr(printed):.2f}")
    significant = (
        (at_80.query("method == 'mdp'")["mcnemar_p"] < 0.05).groupby(at_80["dataset"]).mean()
    )
    where = f", most often on {significant.idxmax()} ({significant.max():.0%})" * bool(
        significant.any()
    )
    lines.append(
        f"McNemar's test separates w2p from mdp in {significant.mean():.0%} of runs{where}"
    )
    for nodes, runs in results.query("nodes != 2 and size == 80").groupby("nodes"):
        lines.append(f"mdp minus w2p at 80 with {nodes} nodes: {_gap(runs, 'mdp')}")
    if len(small := results.query("pool_size == 100 and size == 35")):
        lines.append(f"mdp minus w2p at 35 of 100: {_gap(small, 'mdp')}")
    return lines


def write_all(
    folder: Folder, results: pd.DataFrame, table: pd.DataFrame, bayes: pd.Series | None, seed: int
) -> None:
    folder.write("table-1.csv", added_error.table_1(seed))
    folder.write("table-2.csv", table.round(3).reset_index())
    folder.write(
        "equations.csv", with_mean(equations.table(results.query(_MAIN))).round(3).reset_index()
    )
    folder.write("boundary.csv", simulated := boundary.simulate_added_error(seed))
    folder.draw("boundary", boundary.figure(simulated))
    folder.draw("figure-1", added_error.figure_1(seed))
    mean = (TABLE_II["bayes"] if bayes is None else bayes)[results["dataset"].unique()].mean()
    floor = _Floor(mean, "the paper's" if bayes is None else "our")
    percent = results.assign(
        **{name: 100 * results[name] for name in ("error", "bias", "variance")}
    )
    _figure_2(folder, percent.query("train_percent == 50 and pool_size == 200"), floor)
    _figure_3(folder, percent.query(_MAIN))
    _figure_4(folder, percent.query("nodes == 2 and pool_size == 200"), floor)


def _rivals(results: pd.DataFrame) -> list[str]:
    """The paper's, and then any that were added."""
    return [name for name in dict.fromkeys([*_RIVALS, *results["method"]]) if name != "w2p"]


def _extent(results: pd.DataFrame) -> str:
    return f"data sets: {results['dataset'].nunique()}, repeats: {results['repeat'].nunique()}"


def _gap(runs: pd.DataFrame, method: str) -> str:
    """The mean paired difference, with its standard error over repeats."""
    by_repeat = 100 * runs.pivot_table("error", "repeat", "method")
    gaps = by_repeat[method] - by_repeat["w2p"]
    return f"{gaps.mean():+.2f}" + (f" +- {gaps.sem():.2f}" if len(gaps) > 1 else "") + " points"


def _lines(results: pd.DataFrame, method: str, by: str, values: str = "error") -> pd.DataFrame:
    return by_size(results[results["method"] == method], by, values)


def _figure_2(folder: Folder, results: pd.DataFrame, floor: _Floor) -> None:
    results = results.assign(nodes=results["nodes"].map("{} nodes".format))
    w2p = _lines(results, "w2p", "nodes")
    panels = [
        Panel(f"(a) W2P minus {floor.whose} Bayes estimate", "error, points", w2p - floor.error)
    ]
    for at, method in enumerate(_rivals(results)):
        name = f"({'bcdef'[at]}) {method.upper()}" if method in _RIVALS else method
        gap = _lines(results, method, "nodes") - w2p
        panels.append(Panel(f"{name} minus W2P", "error, points", gap, True))
    folder.draw("figure-2", draw(f"50/50 split; {_extent(results)}", panels, 3, "networks"))


def _figure_3(folder: Folder, results: pd.DataFrame) -> None:
    name = "ion" if (results["dataset"] == "ion").any() else results["dataset"].iloc[0]
    shown = results[(results["dataset"] == name) & results["method"].isin(["w2p", "mdp", "unp"])]
    panels = [
        Panel(title, label, by_size(shown, "method", values))
        for title, label, values in (
            ("(a) Test error", "%", "error"),
            ("(b) Mean correlation between members", "correlation", "correlation"),
            ("(c) Bias", "%", "bias"),
            ("(d) Variance", "%", "variance"),
        )
    ]
    folder.draw("figure-3", draw(f"{name}, 2 nodes; {_extent(shown)}", panels, 2, "networks"))


def _figure_4(folder: Folder, results: pd.DataFrame, floor: _Floor) -> None:
    results = results.sort_values("train_percent", kind="stable")
    results = results.assign(split=results["train_percent"].map(lambda p: f"{p}/{100 - p} split"))
    runs = ["dataset", "repeat", "split"]  # of which those of a released version lack some AUCs
    paired = results[
        results["auc"].notna().groupby([results[own] for own in runs]).transform("all")
    ]
    panels = [
        Panel(
            f"(a) W2P minus {floor.whose} Bayes estimate",
            "error, points",
            _lines(results, "w2p", "split") - floor.error,
        ),
    ]
    for method in dict.fromkeys(["mdp", *_rivals(results)]) if len(paired) else ["mdp"]:
        shown = results if method == "mdp" else paired
        name = method.upper() if method in _RIVALS else method
        title = "(b) " * (method == "mdp") + f"W2P minus {name}"
        gap = _lines(shown, "w2p", "split", "auc") - _lines(shown, method, "split", "auc")
        panels.append(Panel(title, "area under the ROC curve", gap, True))
    folder.draw("figure-4", draw(f"2 nodes; {_extent(results)}", panels, 3, "networks"))
