"""The experiment of Windeatt & Zor (2013), section IV: its problems, runs, tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import KFold, cross_val_predict

from thinwood import analysis
from thinwood._experiments import added_error, measuring
from thinwood._experiments.catalogue import CATALOGUE
from thinwood._experiments.datasets import ExperimentData, load_all
from thinwood._experiments.digest import digest_of
from thinwood._experiments.figures import Panel, by_size, draw
from thinwood._experiments.folder import Folder, Outcome, Reproduction, Run, with_mean
from thinwood._experiments.readings import complete_readings
from thinwood._experiments.walsh_protocol import SIZES, Setting, gap_to_w2p, methods_for, trained
from thinwood._files.output import check_folder
from thinwood._utils.arrays import Array, Ints, mean_defined
from thinwood._utils.errors import unknown_name
from thinwood.methods import Method

_BAYES_REPEATS, _STAND_IN_REPEATS = 100, 5

_RIVALS = ("obp", "mdp", "w1p", "rep", "unp")
_MAIN = "nodes == 2 and train_percent == 50 and pool_size == 200"

# These are the paper's twelve two-class problems, and what its Table II says of them.
TABLE_II = pd.DataFrame(
    [
        ("cancer", "cancer", 699, 3.1, 3.2, 65),
        ("card", "card", 690, 12.8, 13.9, 76),
        ("credita", "credita", 690, 14.1, 14.2, 76),
        ("diabetes", "diabetes", 768, 22.0, 23.2, 68),
        ("heart", "heart", 920, 16.1, 17.6, 72),  # Proben1's 35-input encoding
        ("ion", "ion", 351, 6.8, 9.3, 61),
        ("sonar", "sonar", 208, 17.5, 21.6, 73),
        ("vote", "vote", 435, 2.8, 4.3, 74),
        ("dermo2", "dermatology", 366, 0.0, 0.0, 60),
        ("ecoli2", "ecoli", 336, 2.1, 3.7, 69),
        ("iris2", "iris", 150, 0.0, 0.0, 60),
        ("vehicle2", "vehicle", 846, 5.0, 6.5, 63),
    ],
    columns=["dataset", "source", "rows", "bayes", "error", "threshold"],
).set_index("dataset")


def reproduce_walsh(
    request: Reproduction, settings: list[Setting], fresh_bayes: bool, readings: bool = False
) -> Outcome:
    out, data_dir, names, repeats, added, formats, seed, n_jobs, notify = request
    check_folder(out)
    datasets = _load_problems(names, data_dir, notify)
    folder = Folder(out, {"experiment": "walsh", "seed": seed}, datasets, formats)
    jobs = [Run(d.name, "stand-in", partial(_stand_in_labels, d, seed), len(d.y)) for d in datasets]
    stand_ins = folder.complete(jobs, "Stand-in Bayes labels", n_jobs).groupby("dataset")["label"]
    added = {name: method for name, method in added.items() if name not in methods_for(200)}
    runs, mark = [], f"-{digest_of(added, [])}" if added else ""
    settings = list(dict.fromkeys([Setting(), *settings]))
    for setting, repeat, data in product(settings, range(repeats), datasets):
        key = "nodes{}-train{}-pool{}-repeat{}{}".format(*setting, repeat, mark)
        labels = stand_ins.get_group(data.name).to_numpy()
        methods = {**methods_for(setting.pool_size), **added}
        work = partial(_run, data, labels, methods, setting, repeat, seed)
        runs.append(Run(data.name, key, work, len(methods) * len(SIZES[setting.pool_size])))
    results = folder.complete(runs, "Runs", n_jobs)
    folder.write_results(results.drop(columns=list(added_error.COLUMNS), errors="ignore"))

    bayes = None
    if fresh_bayes:
        jobs = [Run(data.name, "bayes", partial(_bayes_error, data, seed), 1) for data in datasets]
        bayes = 100 * folder.complete(jobs, "Bayes estimates", n_jobs).set_index("dataset")["error"]
    table = _table_2(results, datasets, bayes)
    folder.write("table-1.csv", added_error.table_1(seed))
    folder.write("table-2.csv", table.round(3).reset_index())
    equations = with_mean(added_error.equation_table(results.query(_MAIN)))
    folder.write("equations.csv", equations.round(3).reset_index())
    folder.write("boundary.csv", simulated := added_error.simulate_added_error(seed))
    folder.draw("boundary", added_error.boundary_figure(simulated))
    folder.draw("figure-1", added_error.figure_1(seed))
    percent = results.copy()
    percent[["error", "bias", "variance"]] *= 100
    of_200 = percent.query("pool_size == 200")
    folder.draw("figure-2", _figure_2(of_200.query("train_percent == 50"), bayes))
    folder.draw("figure-3", _figure_3(percent.query(_MAIN)))
    folder.draw("figure-4", _figure_4(of_200.query("nodes == 2"), bayes))

    title = f"Table II: test error in percent at 80 of 200 networks, 2 nodes; repeats: {repeats}"
    findings = _findings(results)
    findings += complete_readings(folder, datasets, repeats, seed, n_jobs) if readings else []
    folder.remove_stale(["readings"])
    return folder.outcome(title, table, findings)


def _run(
    dataset: ExperimentData,
    bayes: Ints,
    methods: Mapping[str, Method],
    setting: Setting,
    repeat: int,
    seed: int,
) -> pd.DataFrame:
    pool, training, testing = trained(dataset, setting, repeat, seed)
    # The paper prunes on the training rows.
    pruning_pool, test = measuring.pool_for(pool.on(training), None, seed), pool.on(testing)
    labels, y, sizes = test.labels, test.target, SIZES[setting.pool_size]
    # A member that is right on every row has no correlation with another, and is left out.
    correlations = analysis.diversity(labels, y, "correlation")
    np.fill_diagonal(correlations, np.nan)

    records, w2p_votes = [], dict[int, Array]()
    for name, method in methods.items():
        choices = measuring.choices_of(method, pruning_pool, sizes)
        shares = measuring.vote_shares(test, choices).round(12)
        errors = measuring.vote_errors(shares, y)
        for size, choice, share, error in zip(sizes, choices, shares, errors, strict=True):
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
    # These measures are of the whole pool, so the first record alone has them.
    records[0] |= added_error.measure_equations(labels, y, bayes[testing], rarer)
    return pd.DataFrame(records)


def _stand_in_labels(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    """Label each row by the best polynomial SVC, trained on a 90% that leaves the row out."""
    best = analysis.bayes_estimate(dataset.X, dataset.y, _STAND_IN_REPEATS, seed).estimator
    folds = KFold(10, shuffle=True, random_state=seed)
    return pd.DataFrame({"label": cross_val_predict(best, dataset.X, dataset.y, cv=folds)})


def _bayes_error(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    estimate = analysis.bayes_estimate(dataset.X, dataset.y, _BAYES_REPEATS, seed)
    return pd.DataFrame([{"error": estimate.error, "degree": estimate.degree, "C": estimate.C}])


def _load_problems(
    names: list[str] | None, data_dir: Path | None, notify: Callable[[str], None]
) -> list[ExperimentData]:
    """Load problems by the paper's name or by that of their source, such as iris2 or iris."""
    problems = dict(zip(TABLE_II["source"], TABLE_II.index, strict=True))
    for name in names or ():
        if name not in problems and name not in problems.values():
            raise unknown_name("data set", name, problems.values())
    wanted = set(names or problems)
    sources = [source for source, name in problems.items() if wanted & {source, name}]
    datasets = load_all(sources, CATALOGUE, data_dir, "walsh", notify)
    for dataset in datasets:
        if len(dataset.y) != (printed := TABLE_II["rows"][problems[dataset.name]]):
            notify(f"{dataset.name} has {len(dataset.y):,} rows here, and {printed} in the paper.")
    return [_two_class_problem(dataset, problems[dataset.name]) for dataset in datasets]


def _two_class_problem(dataset: ExperimentData, name: str) -> ExperimentData:
    """Set the largest class against the rest, with codes as numbers and means in the gaps."""
    table = pd.DataFrame(dataset.X, columns=dataset.columns)
    if name == "dermo2":  # the paper counts 33 features, and age holds all the missing cells
        table = table.drop(columns=[column for column in table if column.lower() == "age"])
    y = dataset.y
    if dataset.n_classes > 2:
        y = (y != np.bincount(y).argmax()).astype(np.int64)
    X = table.fillna(table.mean()).fillna(0).to_numpy()
    return replace(dataset, name=name, X=X, y=y, columns=list(table), nominal=[])


def _table_2(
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
        **errors[list(dict.fromkeys(["w1p", "mdp", "rep", "obp", *_rivals(results)]))],
    }
    table = with_mean(pd.DataFrame(columns, index=names))
    counts = table.loc[names, ["rows", "features"]].astype("Int64")
    return table.assign(rows=counts["rows"], features=counts["features"])


def _findings(results: pd.DataFrame) -> list[str]:
    at_80 = results.query(f"{_MAIN} and size == 80")
    lines = ["p1 is the share of the rarer class, and NT is W2P's mean threshold."]
    lines += [
        f"{method} minus w2p at 80: {gap_to_w2p(at_80, method)}" for method in _rivals(results)
    ]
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
    separates = f"McNemar's test separates w2p from mdp in {significant.mean():.0%} of runs"
    lines.append(separates + most if significant.any() else separates)
    for nodes, runs in results.query("nodes != 2 and size == 80").groupby("nodes"):
        lines.append(f"mdp minus w2p at 80 with {nodes} nodes: {gap_to_w2p(runs, 'mdp')}")
    if len(small := results.query("pool_size == 100 and size == 35")):
        lines.append(f"mdp minus w2p at 35 of 100: {gap_to_w2p(small, 'mdp')}")
    return lines


def _rivals(results: pd.DataFrame) -> list[str]:
    """Return the paper's rivals of W2P, and then any that were added."""
    return [name for name in dict.fromkeys([*_RIVALS, *results["method"]]) if name != "w2p"]


def _extent(results: pd.DataFrame) -> str:
    return f"data sets: {results['dataset'].nunique()}, repeats: {results['repeat'].nunique()}"


def _lines(results: pd.DataFrame, method: str, by: str, values: str = "error") -> pd.DataFrame:
    return by_size(results[results["method"] == method], by, values)


def _above_bayes(results: pd.DataFrame, by: str, bayes: pd.Series | None) -> Panel:
    mean = (TABLE_II["bayes"] if bayes is None else bayes)[results["dataset"].unique()].mean()
    whose = "the paper's" if bayes is None else "our"
    gap = _lines(results, "w2p", by) - mean
    return Panel(f"(a) W2P minus {whose} Bayes estimate", "error, points", gap)


def _figure_2(results: pd.DataFrame, bayes: pd.Series | None) -> Figure:
    results = results.assign(nodes=results["nodes"].map("{} nodes".format))
    panels = [_above_bayes(results, "nodes", bayes)]
    for at, method in enumerate(_rivals(results)):
        name = f"({'bcdef'[at]}) {method.upper()}" if method in _RIVALS else method
        gap = _lines(results, method, "nodes") - _lines(results, "w2p", "nodes")
        panels.append(Panel(f"{name} minus W2P", "error, points", gap, True))
    return draw(f"50/50 split; {_extent(results)}", panels, 3, "networks")


def _figure_3(results: pd.DataFrame) -> Figure:
    name = "ion" if (results["dataset"] == "ion").any() else results["dataset"].iloc[0]
    shown = results[(results["dataset"] == name) & results["method"].isin(["w2p", "mdp", "unp"])]
    lines = partial(by_size, shown, "method")
    panels = [
        Panel("(a) Test error", "%", lines("error")),
        Panel("(b) Mean correlation between members", "correlation", lines("correlation")),
        Panel("(c) Bias", "%", lines("bias")),
        Panel("(d) Variance", "%", lines("variance")),
    ]
    return draw(f"{name}, 2 nodes; {_extent(shown)}", panels, 2, "networks")


def _figure_4(results: pd.DataFrame, bayes: pd.Series | None) -> Figure:
    results = results.sort_values("train_percent", kind="stable")
    results = results.assign(split=results["train_percent"].map(lambda p: f"{p}/{100 - p} split"))
    # The runs that a released version saved lack some AUCs.
    run = [results[column] for column in ("dataset", "repeat", "split")]
    paired = results[results["auc"].notna().groupby(run).transform("all")]
    panels = [_above_bayes(results, "split", bayes)]
    for method in dict.fromkeys(["mdp", *_rivals(results)]) if len(paired) else ["mdp"]:
        shown = results if method == "mdp" else paired
        name = method.upper() if method in _RIVALS else method
        title = "(b) W2P minus MDP" if method == "mdp" else f"W2P minus {name}"
        gap = _lines(shown, "w2p", "split", "auc") - _lines(shown, method, "split", "auc")
        panels.append(Panel(title, "area under the ROC curve", gap, True))
    return draw(f"2 nodes; {_extent(results)}", panels, 3, "networks")
