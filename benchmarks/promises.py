"""How often a promise at 95% confidence is broken, and how far it still shrinks a forest.

The truth is measured on the other rows of a data set. Its own noise counts against the promise.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import RandomOverSampler
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import common
import thinwood

ROWS, FEWEST_ROWS, TEST_ROWS = 3000, 10_000, 20_000
PROMISES = ("tolerance", "max_changed")
ACCURACY, AUC, CHANGED = 0.01, 0.005, 0.03


def situations(X: Any, y: Any, seed: int) -> Iterator[tuple[str, Any, Any, Any]]:
    """A name, a forest, and the rows that thinwood is given."""

    def forest(X: Any, y: Any) -> Any:
        return RandomForestClassifier(common.N_TREES, random_state=seed).fit(X, y)

    train = np.arange(ROWS)
    unseen = ROWS + np.flatnonzero(np.isin(y[ROWS : 2 * ROWS], y[train]))
    model = forest(X[train], y[train])
    for name, rows in [("training", train), ("unseen", unseen), ("unseen, twice", [*unseen] * 2)]:
        yield name, model, X[rows], y[rows]
    twice = X[[*train] * 2], y[[*train] * 2]
    yield "training, twice", forest(*twice), *twice
    oversampled = RandomOverSampler(random_state=seed).fit_resample(X[train], y[train])
    yield "training, oversampled", forest(*oversampled), *oversampled


def run(path: Path, seed: int) -> list[dict[str, Any]]:
    X, y = common.load(path)
    if len(y) < FEWEST_ROWS:
        return []
    order = np.random.default_rng(seed).permutation(len(y))[: 2 * ROWS + TEST_ROWS]
    X, y, records = X[order], y[order], []
    for rows, model, *given in situations(X, y, seed):
        test = slice(ROWS * (1 + rows.startswith("unseen")), None)
        # Those who oversample a rare class judge by ranking.
        by_auc = "oversampled" in rows and len(model.classes_) == 2
        metric, tolerance = ("roc_auc", AUC) if by_auc else ("accuracy", ACCURACY)
        before = model.predict_proba(X[test])
        for promise, limit in zip(PROMISES, (tolerance, CHANGED), strict=True):
            settings = {promise: limit, "metric": metric, "confidence": 0.95}
            result = thinwood.prune(model, *given, **settings)
            after = result.model.predict_proba(X[test])
            ours, theirs = (model.classes_[own.argmax(axis=1)] for own in (after, before))
            if promise == "max_changed":
                loss = np.mean(ours != theirs)
            elif by_auc:
                loss = roc_auc_score(y[test], before[:, 1]) - roc_auc_score(y[test], after[:, 1])
            else:
                loss = np.mean(theirs == y[test]) - np.mean(ours == y[test])
            nodes = [result.to_dict()[side]["nodes"] for side in ("before", "after")]
            labels = {"data": path.name, "promise": promise, "rows": rows}
            records.append({**labels, "broken": loss > limit, "smaller": nodes[0] / nodes[1]})
    return records


def main() -> None:
    parser = common.parser(__doc__)
    parser.set_defaults(splits=4)
    arguments = parser.parse_args()
    draws = product(common.tables(arguments.data_dir, "large").values(), range(arguments.splits))
    runs = Parallel(arguments.jobs)(delayed(run)(*draw) for draw in draws)
    records = pd.DataFrame([row for rows in runs for row in rows])
    groups = pd.concat([records, records.assign(rows="all")]).groupby(["promise", "rows"])
    table = groups.agg(
        draws=("broken", "size"),
        broken=("broken", "sum"),
        **{"kept everything": ("smaller", lambda ratios: (ratios == 1).sum())},
        **{"median times smaller": ("smaller", "median")},
    )
    print(common.markdown(table, 1))
    print("\nBroken:\n", records[records["broken"]].to_string())


if __name__ == "__main__":
    main()
