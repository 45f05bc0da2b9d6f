"""Every method under the EPIC paper's protocol: test error of 30 members chosen from 200."""

import argparse
from pathlib import Path

import pandas as pd

import common
from thinwood import analysis
from thinwood._experiments.catalogue import CATALOGUE
from thinwood._experiments.datasets import load_all, tables_in
from thinwood._experiments.folder import Folder
from thinwood._experiments.thirds import Thirds
from thinwood.methods._registry import REGISTRY

SIZE, MOST_ROWS, MOST_COLUMNS = 30, 2500, 70


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds uci/NAME.csv.gz")
    parser.add_argument("--out", type=Path, required=True, help="keeps the runs, to resume from")
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    names = list(tables_in(arguments.data_dir, "uci"))
    datasets = [
        dataset
        for dataset in load_all(names, CATALOGUE, arguments.data_dir, "uci", print)
        if dataset.X.shape[0] <= MOST_ROWS and dataset.X.shape[1] <= MOST_COLUMNS
    ]
    methods = {name: kind() for name, kind in REGISTRY.items() if name != "auto"}
    runs = Thirds("c45", 200, methods, [SIZE], seed=0).runs(datasets, arguments.repeats)
    results = Folder(arguments.out, {}, datasets).complete(runs, "Runs", arguments.jobs)

    errors = 100 * results.pivot_table("error", "dataset", "method")
    many = errors.loc[[dataset.name for dataset in datasets if dataset.n_classes > 2]]
    tests = {name: analysis.wilcoxon(many[name], many["epic"]) for name in many}
    table = pd.DataFrame(
        {
            f"two classes ({len(errors) - len(many)} sets)": errors.drop(many.index).mean(),
            f"more classes ({len(many)} sets)": many.mean(),
            "wins-losses against epic": {n: f"{t.wins}-{t.losses}" for n, t in tests.items()},
            "Wilcoxon p": {name: f"{test.p_value:.3f}" for name, test in tests.items()},
        }
    )
    print(common.markdown(table.sort_values(table.columns[1]).rename_axis("method")))


if __name__ == "__main__":
    main()
