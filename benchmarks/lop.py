"""Compressing XGBoost under the protocol of LOP (Devos et al., 2025), beside its published figures.

Of five folds, three train, one chooses the smallest model within a tolerance of the booster's
balanced accuracy, and one tests. The figure is the mean of each booster's ratio of leaves.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from xgboost import XGBClassifier

import common
import thinwood
from thinwood._models.registry import parse

SETTINGS = list(product((10, 25, 50, 100), (4, 6, 8), (0.1, 0.25, 0.5, 1.0)))
PUBLISHED = {  # the ratio, and the points lost
    "large/phoneme": (7.5, 1.3),
    "uci/spambase": (8.5, 0.9),
    "walsh/vehicle": (8.0, 1.4),
}
N_FOLDS, TOLERANCE = 5, 0.5
TOLERANCES = np.arange(-1, 5, 0.01)


def n_leaves(model: Any) -> int:
    return sum(int((tree.left < 0).sum()) for tree in parse(model).adapter.trees)


def path_of(model: Any, X: Any, y: Any) -> Iterator[Any]:
    """The models among which a call with a tolerance chooses."""
    reducer = thinwood.compress(model, X, y, max_nodes=3)._search.reducer
    return (reducer.candidate(size).build() for size in reducer.sizes())


def run(path: Path, setting: int, fold: int) -> dict[str, Any]:
    """For each side: the ratio, and the points lost in validation and in test, of every model."""
    X, y = common.load(path)
    y = np.isin(y, ["bus", "van"]) if path.name.startswith("vehicle") else y == y.max()
    folds = [rows for _, rows in StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(X, y)]
    *training, validation, test = folds[fold:] + folds[:fold]
    train, (n_trees, depth, rate) = np.concatenate(training), SETTINGS[setting]
    model = XGBClassifier(n_estimators=n_trees, max_depth=depth, learning_rate=rate, n_jobs=1)
    model.fit(X[train], y[train])

    def figures(model: Any) -> list[float]:
        held = validation, test
        scores = [100 * balanced_accuracy_score(y[rows], model.predict(X[rows])) for rows in held]
        return [n_leaves(model), *scores]

    sides = {
        "compress": [*path_of(model, X[train], y[train])],
        "first rounds": [thinwood.subset(model, range(n)) for n in range(1, n_trees)],
    }
    whole = np.array(figures(model))
    by_side = {side: np.array([*map(figures, models), whole]) for side, models in sides.items()}
    return {
        side: np.column_stack([whole[0] / table[:, 0], whole[1:] - table[:, 1:]])
        for side, table in by_side.items()
    }


def chosen(runs: list[Any], tolerance: float) -> Any:
    """A row for each booster: its smallest model within the tolerance, or else itself."""
    return np.array([run[np.argmax((run[:, 1] <= tolerance) | (run[:, 0] == 1))] for run in runs])


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    saved = joblib.delayed(joblib.Memory(arguments.cache, verbose=0).cache(run))
    table = {}
    for name, (ratio, loss) in PUBLISHED.items():
        results = joblib.Parallel(arguments.jobs)(
            saved(arguments.data_dir / f"{name}.csv.gz", setting, (setting + split) % N_FOLDS)
            for split in range(min(arguments.splits, N_FOLDS))
            for setting in range(len(SETTINGS))
        )
        row = table[name.split("/")[1]] = {"LOP": f"{ratio} ({loss})"}
        for side in ("compress", "first rounds"):
            runs = [by_side[side] for by_side in results]
            within = [t for t in TOLERANCES if chosen(runs, t)[:, 2].mean() <= loss]
            picked = chosen(runs, within[-1])
            row[f"{side}, at that loss"] = f"{picked[:, 0].mean():.1f} ({picked[:, 2].mean():.1f})"
            if side == "compress":
                row["its median"] = f"{np.median(picked[:, 0]):.1f}"
                means = chosen(runs, TOLERANCE).mean(axis=0)
                row["at LOP's tolerance"] = f"{means[0]:.1f} ({means[2]:.1f})"
    print(common.markdown(pd.DataFrame(table).T.rename_axis("data")))


if __name__ == "__main__":
    main()
