"""Points of test accuracy lost by keeping 16 or 32 of 256 trees, given training rows only."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier

import common
import thinwood

SIZES = (16, 32)
METHODS = ("auto", "epic")
ARBITRARY_SUBSETS = 20


def run(name: str, path: Path, seed: int) -> dict[str, object]:
    X, X_test, y, y_test = common.split(path, seed)
    forest = RandomForestClassifier(common.N_TREES, random_state=seed).fit(X, y)
    whole, rng = forest.score(X_test, y_test), np.random.default_rng(seed)
    record: dict[str, object] = {"data": name, "forest error": 100 * (1 - whole)}
    for size in SIZES:
        draws = (rng.choice(common.N_TREES, size, replace=False) for _ in range(ARBITRARY_SUBSETS))
        models = {m: [thinwood.prune(forest, X, y, method=m, size=size).model] for m in METHODS}
        models["random"] = [thinwood.subset(forest, members) for members in draws]
        for method, group in models.items():
            accuracy = np.mean([model.score(X_test, y_test) for model in group])
            record[f"{method} {size}"] = 100 * (whole - accuracy)
    return record


def main() -> None:
    arguments = common.parser(__doc__).parse_args()
    records = Parallel(arguments.jobs)(
        delayed(run)(name, path, seed)
        for name, path in common.tables(arguments.data_dir, "large").items()
        for seed in range(arguments.splits)
    )
    table = pd.DataFrame(records).groupby("data").mean()
    table.loc["**mean**"], table.loc["**median**"] = table.mean(), table.median()
    print(common.markdown(table))


if __name__ == "__main__":
    main()
