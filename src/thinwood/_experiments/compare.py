"""Any methods on a user's table, under the protocol of thirds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from thinwood._experiments import figures
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.folder import Folder
from thinwood._experiments.outcome import Outcome
from thinwood._experiments.thirds import Thirds
from thinwood.methods import Method

_SHARES_OF_THE_POOL = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)


def compare(
    out: Path,
    dataset: ExperimentData,
    pool: str,
    n_members: int,
    methods: Mapping[str, Method],
    sizes: Sequence[int] | None,
    repeats: int,
    seed: int,
    n_jobs: int | None,
) -> Outcome:
    sizes = sizes or [max(round(share * n_members), 1) for share in _SHARES_OF_THE_POOL]
    protocol = Thirds(pool, n_members, methods, sorted({*sizes, n_members}), seed, stratified=True)
    folder = Folder(out, {"experiment": "compare", **protocol.settings()}, [dataset])
    results = protocol.results(folder, [dataset], repeats, n_jobs)

    order = [*(name for name in methods if name != "unp"), "unp", "fair"]
    ranked = results.sort_values("method", key=lambda names: names.map(order.index), kind="stable")
    table = 100 * figures.by_size(ranked, "method").T.rename(columns=str)
    title = f"{dataset.name}, a pool of {n_members} ({pool}), {6 * repeats} runs"
    folder.write("results.csv", results)
    folder.write("table.csv", table.round(3).reset_index())
    figures.draw(folder.file("error.png"), title, [figures.error_panel("", ranked)], 1)
    findings = [
        "Members are trained on one third of the rows, chosen on another and tested on the last.",
        "unp keeps the first members. fair does too, but trains them on both of the first thirds.",
    ]
    findings += _against_first_members(
        ranked, min(protocol.sizes, key=lambda s: abs(s - 0.15 * n_members))
    )
    repeated = pd.DataFrame(dataset.X).duplicated().mean()
    if repeated > 0.05 and dataset.groups is None:
        findings.append(f"{repeated:.0%} of rows repeat. If they are copies, pass --groups.")
    heading = f"Test error in percent of the majority vote, by members kept: {title}"
    return folder.outcome(heading, table, findings)


def _against_first_members(results: pd.DataFrame, size: int) -> list[str]:
    runs = 100 * results[results["size"] == size].pivot_table(
        "error", ["repeat", "assignment"], "method"
    )
    gaps = runs.drop(columns="unp").sub(runs["unp"], axis=0)
    return [
        f"Against unp at {size}, with standard errors (too small, as the runs share rows):",
        *(
            f"  {name} {gap:+.2f} +- {gaps[name].sem():.2f}"
            for name, gap in gaps.mean().sort_values().items()
        ),
    ]
