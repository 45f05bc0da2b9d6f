"""The experiment of Windeatt & Zor (2013), section IV: its problems, runs, tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict

from thinwood import analysis
from thinwood._experiments import added_error
from thinwood._experiments.datasets import ExperimentData, load_all
from thinwood._experiments.digest import digest_of
from thinwood._experiments.figures import Panel, by_size, draw
from thinwood._experiments.folder import (
    Folder,
    Outcome,
    Reproduction,
    Run,
    generator_for,
    with_mean,
)
from thinwood._experiments.measuring import (
    TrainedPool,
    choices_of,
    pool_for,
    vote_errors,
    vote_shares,
)
from thinwood._experiments.pools import new_pool
from thinwood._files.output import check_folder
from thinwood._utils.arrays import Array, Ints, mean_defined
from thinwood._utils.errors import unknown_name
from thinwood.methods import W1P, W2P, BoostingOrder, MarginDistance, Method, ReduceError, Unpruned

SIZES = {200: range(60, 151, 10), 100: range(25, 71, 5)}  # by pool size
_BAYES_REPEATS, _STAND_IN_REPEATS = 100, 5

_RIVALS = ("obp", "mdp", "w1p", "rep", "unp")
_MAIN = "nodes == 2 and train_percent == 50 and pool_size == 200"

# These are the paper's twelve two-class problems, and what its Table II says of them.
TABLE_II = pd.DataFrame(
    [
        ("cancer", "cancer", 15, 699, 3.1, 3.2, 65),
        ("card", "card", 29, 690, 12.8, 13.9, 76),
        ("credita", "credita", 40981, 690, 14.1, 14.2, 76),
        ("diabetes", "diabetes", 37, 768, 22.0, 23.2, 68),
        ("heart", "heart", None, 920, 16.1, 17.6, 72),  # Proben1's 35-input encoding
        ("ion", "ion", 59, 351, 6.8, 9.3, 61),
        ("sonar", "sonar", 40, 208, 17.5, 21.6, 73),
        ("vote", "vote", 56, 435, 2.8, 4.3, 74),
        ("dermo2", "dermatology", 35, 366, 0.0, 0.0, 60),
        ("ecoli2", "ecoli", 39, 336, 2.1, 3.7, 69),
        ("iris2", "iris", 61, 150, 0.0, 0.0, 60),
        ("vehicle2", "vehicle", 54, 846, 5.0, 6.5, 63),
    ],
    columns=["dataset", "source", "openml_id", "rows", "bayes", "error", "threshold"],
).set_index("dataset")


class Setting(NamedTuple):
    nodes: int = 2
    train_percent: int = 50
    pool_size: int = 200


def reproduce_walsh(
    request: Reproduction, settings: Sequence[Setting], fresh_bayes: bool
) -> Outcome:
    out, data_dir, names, repeats, added, formats, seed, n_jobs, notify = request
    check_folder(out)
    datasets = load_problems(names, data_dir, notify)
    folder = Folder(out, {"experiment": "walsh", "seed": seed}, datasets, formats)
    jobs = [Run(d.name, "stand-in", partial(_stand_in_labels, d, seed), len(d.y)) for d in datasets]
    stand_ins = folder.complete(jobs, "Stand-in Bayes labels", n_jobs).groupby("dataset")["label"]
    added = {name: method for name, method in added.items() if name not in _methods_for(200)}
    runs, mark = [], f"-{digest_of(added, [])}" if added else ""
    settings = list(dict.fromkeys([Setting(), *settings]))
    for setting, repeat, data in product(settings, range(repeats), datasets):
        key = "nodes{}-train{}-pool{}-repeat{}{}".format(*setting, repeat, mark)
        labels = stand_ins.get_group(data.name).to_numpy()
        methods = {**_methods_for(setting.pool_size), **added}
        work = partial(_run, data, labels, methods, setting, repeat, seed)
        runs.append(Run(data.name, key, work, len(methods) * len(SIZES[setting.pool_size])))
    results = folder.complete(runs, "Runs", n_jobs)
    folder.write_results(results.drop(columns=added_error.EQUATION_COLUMNS, errors="ignore"))

    bayes = None
    if fresh_bayes:
        jobs = [Run(data.name, "bayes", partial(_bayes_error, data, seed), 1) for data in datasets]
        bayes = 100 * folder.complete(jobs, "Bayes estimates", n_jobs).set_index("dataset")["error"]
    table = table_2(results, datasets, bayes)
    write_all(folder, results, table, bayes, seed)
    title = f"Table II: test error in percent at 80 of 200 networks, 2 nodes; repeats: {repeats}"
    return folder.outcome(title, table, findings(results))


def _methods_for(pool_size: int) -> dict[str, Method]:
    walsh = W2P(min_threshold=SIZES[pool_size][0]), W1P(), MarginDistance(reference="walsh")
    return {method.name: method for method in (*walsh, ReduceError(), BoostingOrder(), Unpruned())}


def _run(
    dataset: ExperimentData,
    bayes: Ints,
    methods: Mapping[str, Method],
    setting: Setting,
    repeat: int,
    seed: int,
) -> pd.DataFrame:
    rng = generator_for(seed, dataset.name, repeat)
    n_training = len(dataset.y) * setting.train_percent // 100
    training, testing = np.split(rng.permutation(len(dataset.y)), [n_training])
    model = new_pool(
        "mlp", setting.pool_size, [], int(rng.integers(2**31)), hidden_nodes=setting.nodes
    )
    pool = TrainedPool(model, dataset, training)
    pruning_pool = pool_for(pool.on(training), None, seed)  # the paper prunes on training rows
    test = pool.on(testing)
    labels, y, sizes = test.labels, test.target, SIZES[setting.pool_size]
    # A member that is right on every row has no correlation with another, and is left out.
    correlations = analysis.diversity(labels, y, "correlation")
    np.fill_diagonal(correlations, np.nan)

    records, w2p_votes = [], dict[int, Array]()
    for name, method in methods.items():
        choices = choices_of(method, pruning_pool, sizes)
        shares = vote_shares(test, choices).round(12)
        for size, choice, share, error in zip(
            sizes, choices, shares, vote_errors(shares, y), strict=True
        ):
            vote = share.argmax(axis=1)
            parts = analysis.bias_variance(labels[:, choice.members], y, bayes[testing])
            figures = {
                "threshold": choice.details.get("threshold"),
                "auc": analysis.auc(share[:, None], y),
                "correlation": mean_defined(correlations[np.ix_(choice.members, choice.members)]),
                "bias": parts.bias,
                "variance": parts.variance,
                "mcnemar_p": analysis.mcnemar(w2p_votes.setdefault(size, vote), vote, y).p_value,
            }
            labelled = {"repeat": repeat, "method": name, "size": size, "error": error}
            records.append({**labelled, **figures, **setting._asdict()})
    rarer = int(np.bincount(dataset.y).argmin())
    records[0] |= added_error.measure_equations(
        labels, y, bayes[testing], rarer
    )  # which are of the whole pool
    return pd.DataFrame(records)


def _stand_in_labels(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    """Labels each row by the best polynomial SVC, trained on a 90% that leaves the row out."""
    best = analysis.bayes_estimate(dataset.X, dataset.y, _STAND_IN_REPEATS, seed).estimator
    folds = KFold(10, shuffle=True, random_state=seed)
    return pd.DataFrame({"label": cross_val_predict(best, dataset.X, dataset.y, cv=folds)})


def _bayes_error(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    estimate = analysis.bayes_estimate(dataset.X, dataset.y, _BAYES_REPEATS, seed)
    return pd.DataFrame([{"error": estimate.error, "degree": estimate.degree, "C": estimate.C}])


def load_problems(
    names: list[str] | None, data_dir: Path | None, notify: Callable[[str], None]
) -> list[ExperimentData]:
    """Loads problems by the paper's name or by that of their source, such as iris2 or iris."""
    problems = dict(zip(TABLE_II["source"], TABLE_II.index, strict=True))
    for name in names or ():
        if name not in problems and name not in problems.values():
            raise unknown_name("data set", name, problems.values())
    sources = [
        source for source, name in problems.items() if not names or {source, name} & {*names}
    ]
    ids = {
        source: None if pd.isna(data_id) else int(data_id)
        for source, data_id in zip(TABLE_II["source"], TABLE_II["openml_id"], strict=True)
    }
    datasets = load_all(sources, ids, data_dir, "walsh", notify)
    for dataset in datasets:
        if len(dataset.y) != (printed := TABLE_II["rows"][problems[dataset.name]]):
            notify(f"{dataset.name} has {len(dataset.y):,} rows here, and {printed} in the paper.")
    return [_two_class_problem(dataset, problems[dataset.name]) for dataset in datasets]


def _two_class_problem(dataset: ExperimentData, name: str) -> ExperimentData:
    """Sets the largest class against the rest, with codes as numbers and means in the gaps."""
    table = pd.DataFrame(dataset.X, columns=dataset.columns)
    if name == "dermo2":  # the paper counts 33 features, and age holds all the missing cells
        table = table.drop(columns=[column for column in table if column.lower() == "age"])
    y = dataset.y
    if dataset.n_classes > 2:
        y = (y != np.bincount(y).argmax()).astype(np.int64)
    X = table.fillna(table.mean()).fillna(0).to_numpy()
    return replace(dataset, name=name, X=X, y=y, columns=list(table), nominal=[])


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
        lines.append(f"AUC at 80: {', '.join(f'{name} {auc:.3f}' for name, auc in means.items())}")
    if n_old := at_80.query("method == 'unp'")["auc"].isna().sum():
        lines.append(
            f"Saved runs that lack some AUCs and the study of eqs. 9 to 12: {n_old:,}. "
            "A new --out measures those."
        )
    study = added_error.equation_table(results.query(_MAIN)).mean()
    if study.notna().all():
        lines.append(
            f"eq. 12 is off by {study['eq12_error']:.1f} points, on gaps in added error of "
            f"{study['gap']:.1f}; {study['nested']:.0f}% of pairs have boundaries that do not cross"
        )
    thresholds = at_80.groupby("dataset")["threshold"].mean()
    printed = TABLE_II["threshold"][thresholds.index]
    if len(thresholds) > 2 and thresholds.std() > 0 and printed.std() > 0:
        lines.append(f"correlation of thresholds with the paper's: {thresholds.corr(printed):.2f}")
    differs = at_80.query("method == 'mdp'")["mcnemar_p"] < 0.05
    significant = differs.groupby(at_80["dataset"]).mean()
    most = f", most often on {significant.idxmax()} ({significant.max():.0%})"
    where = most if significant.any() else ""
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
    equations = with_mean(added_error.equation_table(results.query(_MAIN)))
    folder.write("equations.csv", equations.round(3).reset_index())
    folder.write("boundary.csv", simulated := added_error.simulate_added_error(seed))
    folder.draw("boundary", added_error.boundary_figure(simulated))
    folder.draw("figure-1", added_error.figure_1(seed))
    mean = (TABLE_II["bayes"] if bayes is None else bayes)[results["dataset"].unique()].mean()
    whose = "the paper's" if bayes is None else "our"
    floor = f"(a) W2P minus {whose} Bayes estimate", mean
    percent = results.copy()
    percent[["error", "bias", "variance"]] *= 100
    _figure_2(folder, percent.query("train_percent == 50 and pool_size == 200"), floor)
    _figure_3(folder, percent.query(_MAIN))
    _figure_4(folder, percent.query("nodes == 2 and pool_size == 200"), floor)


def _rivals(results: pd.DataFrame) -> list[str]:
    """Returns the paper's rivals of W2P, and then any that were added."""
    return [name for name in dict.fromkeys([*_RIVALS, *results["method"]]) if name != "w2p"]


def _extent(results: pd.DataFrame) -> str:
    return f"data sets: {results['dataset'].nunique()}, repeats: {results['repeat'].nunique()}"


def _gap(runs: pd.DataFrame, method: str) -> str:
    """Describes the mean paired difference, with its standard error over repeats."""
    by_repeat = 100 * runs.pivot_table("error", "repeat", "method")
    gaps = by_repeat[method] - by_repeat["w2p"]
    return f"{gaps.mean():+.2f}" + (f" +- {gaps.sem():.2f}" if len(gaps) > 1 else "") + " points"


def _lines(results: pd.DataFrame, method: str, by: str, values: str = "error") -> pd.DataFrame:
    return by_size(results[results["method"] == method], by, values)


def _figure_2(folder: Folder, results: pd.DataFrame, floor: tuple[str, float]) -> None:
    results = results.assign(nodes=results["nodes"].map("{} nodes".format))
    w2p = _lines(results, "w2p", "nodes")
    title, bayes_error = floor
    panels = [Panel(title, "error, points", w2p - bayes_error)]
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


def _figure_4(folder: Folder, results: pd.DataFrame, floor: tuple[str, float]) -> None:
    results = results.sort_values("train_percent", kind="stable")
    results = results.assign(split=results["train_percent"].map(lambda p: f"{p}/{100 - p} split"))
    # The runs that a released version saved lack some AUCs.
    run = [results[column] for column in ("dataset", "repeat", "split")]
    paired = results[results["auc"].notna().groupby(run).transform("all")]
    title, bayes_error = floor
    panels = [Panel(title, "error, points", _lines(results, "w2p", "split") - bayes_error)]
    for method in dict.fromkeys(["mdp", *_rivals(results)]) if len(paired) else ["mdp"]:
        shown = results if method == "mdp" else paired
        name = method.upper() if method in _RIVALS else method
        title = "(b) W2P minus MDP" if method == "mdp" else f"W2P minus {name}"
        gap = _lines(shown, "w2p", "split", "auc") - _lines(shown, method, "split", "auc")
        panels.append(Panel(title, "area under the ROC curve", gap, True))
    folder.draw("figure-4", draw(f"2 nodes; {_extent(results)}", panels, 3, "networks"))
