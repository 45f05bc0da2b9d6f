"""The experiment of Lu et al. (2010)."""

import pandas as pd

from thinwood import analysis
from thinwood._experiments import figures
from thinwood._experiments.catalogue import CATALOGUE, find_sources
from thinwood._experiments.datasets import load_all, tables_in
from thinwood._experiments.folder import Folder, Outcome, Reproduction, with_mean
from thinwood._experiments.thirds import Thirds
from thinwood._files.output import check_folder
from thinwood._utils.errors import unknown_name
from thinwood.methods import EPIC, OrientationOrdering

N_TREES = 200
SIZES = (1, 3, 5, *range(10, N_TREES + 1, 10))
TABLE_SIZES = (30, 60)  # 15% and 30%


def reproduce_epic(request: Reproduction, pruned: bool) -> Outcome:
    out, data_dir, names, repeats, added, formats, seed, n_jobs, notify = request
    public = [source.name for source in find_sources(["uci"])]
    at_hand = public if data_dir is None else list(tables_in(data_dir, "uci"))
    known = dict.fromkeys([*at_hand, *public])
    for name in names or ():
        if name not in known:
            raise unknown_name("data set", name, known)
    check_folder(out)
    datasets = load_all(names or at_hand, CATALOGUE, data_dir, "uci", notify)
    methods = {"epic": EPIC(), "oo": OrientationOrdering(), **added}
    protocol = Thirds("c45", N_TREES, methods, SIZES, seed, {"prune": pruned})
    folder = Folder(out, {"experiment": "epic", **protocol.settings()}, datasets, formats)
    results = folder.complete(protocol.runs(datasets, repeats), "Runs", n_jobs)

    shown = dict.fromkeys([*methods, "unp", "fair"])
    columns = [(method, size) for size in TABLE_SIZES for method in shown]
    columns += [("unp", N_TREES), ("fair", N_TREES)]
    means = 100 * results.groupby(["method", "size", "dataset"], sort=False)["error"].mean()
    means = means.sort_index(level=[0, 1], sort_remaining=False)
    table = pd.DataFrame({f"{method} {size}": means[method, size] for method, size in columns})
    folder.write_results(results)
    folder.write("table.csv", with_mean(table).round(3).reset_index())
    trees = f"{N_TREES} bagged {'pruned' if pruned else 'unpruned'} C4.5 trees"
    title = f"{trees}, {6 * repeats} runs a data set"
    overall = figures.score_panel(f"mean over data sets ({len(datasets)})", results)
    folder.draw("mean-error", figures.draw(title, [overall], 1, "trees"))
    each = [figures.score_panel(name, rows) for name, rows in results.groupby("dataset")]
    folder.draw("error-curves", figures.draw(title, each, 5, "trees"))
    findings = _findings(table, [name for name in methods if name not in ("epic", "unp")])
    return folder.outcome(f"Test error in percent: {title}", with_mean(table), findings)


def _findings(table: pd.DataFrame, others: list[str]) -> list[str]:
    findings = [
        "Columns name a method and the trees kept: 30 is 15% of the pool, and 60 is 30%. oo is",
        "orientation ordering, unp plain bagging, and fair bagging on the pruning third as well.",
    ]
    for size in TABLE_SIZES if len(table) > 1 else ():
        epic = table[f"epic {size}"]
        as_large = (f"{name} {size}" for name in ("unp", *others))
        for rival in (f"unp {N_TREES}", *as_large, f"fair {N_TREES}"):
            test = analysis.wilcoxon(epic, table[rival])
            findings.append(
                f"epic {size} against {rival}: {(epic - table[rival]).mean():+.2f} points, "
                f"won {test.wins}, lost {test.losses}, Wilcoxon p = {test.p_value:.2g}"
            )
        rivals = [f"epic {size}", f"oo {size}", f"unp {N_TREES}"]
        findings.append(
            f"Friedman over {', '.join(rivals)}: p = {analysis.friedman(table[rivals]).p_value:.2g}"
        )
    return findings
