"""The twelve two-class problems of the Walsh paper, and what its Table II says of them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thinwood._experiments.datasets import ExperimentData, load_all
from thinwood._utils.errors import unknown_name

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


def load_problems(
    names: list[str] | None, data_dir: Path | None, notify: Callable[[str], None]
) -> list[ExperimentData]:
    """A problem goes by the paper's name or by that of its source, such as iris2 or iris."""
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
    """The largest class against the rest, with nominal codes as numbers and means in the gaps."""
    table = pd.DataFrame(dataset.X, columns=dataset.columns)
    if name == "dermo2":  # the paper counts 33 features, and age holds all the missing cells
        table = table.drop(columns=[column for column in table if column.lower() == "age"])
    y = dataset.y
    if dataset.n_classes > 2:
        y = (y != np.bincount(y).argmax()).astype(np.int64)
    X = table.fillna(table.mean()).fillna(0).to_numpy()
    return replace(dataset, name=name, X=X, y=y, columns=list(table), nominal=[])
