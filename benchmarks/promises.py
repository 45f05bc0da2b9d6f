"""How often a promise at 95% confidence is broken, and how far it still shrinks a forest.

The truth is measured on other rows of a data set. Its own noise counts against the promise.
"""

from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE, RandomOverSampler
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import common
import dependent
import thinwood
from thinwood._models.registry import count_nodes

ROWS, FEWEST_ROWS, TEST_ROWS = 3000, 10_000, 20_000
PROMISES = ("tolerance", "max_changed")
ACCURACY, AUC, CHANGED = 0.01, 0.005, 0.03
N_FOR_COMPRESS = 2  # of the situations with independent rows, since it is slower


class Situation(NamedTuple):
    name: str
    model: Any
    shown: tuple[Any, Any]
    test: tuple[Any, Any]
    options: dict[str, Any]
    by_auc: bool = False  # as those who oversample a rare class judge


def forest(X: Any, y: Any, seed: int) -> Any:
    return RandomForestClassifier(common.N_TREES, random_state=seed).fit(X, y)


def shuffled(path: Path, seed: int) -> list[tuple[Any, Any]]:
    """Training rows, unseen rows and test rows."""
    X, y = common.load(path)
    order = np.random.default_rng(seed).permutation(len(y))[: 2 * ROWS + TEST_ROWS]
    train, unseen, test = np.split(order, [ROWS, 2 * ROWS])
    return [(X[rows], y[rows]) for rows in (train, unseen[np.isin(y[unseen], y[train])], test)]


def independent(path: Path, seed: int) -> Iterator[Situation]:
    train, unseen, test = shuffled(path, seed)
    model, declared = forest(*train, seed), {"rows": "unseen"}
    yield Situation("training", model, train, test, {})
    yield Situation("unseen", model, unseen, test, declared)
    train_twice, unseen_twice = ([np.concatenate([a, a]) for a in side] for side in (train, unseen))
    yield Situation("unseen, each twice", model, unseen_twice, test, declared)
    yield Situation("training, each twice", forest(*train_twice, seed), train_twice, test, {})
    copied = RandomOverSampler(random_state=seed).fit_resample(*train)
    by_auc = len(model.classes_) == 2
    yield Situation("training, oversampled", forest(*copied, seed), copied, test, {}, by_auc)


def smote(path: Path, seed: int) -> Iterator[Situation]:
    train, unseen, test = ((np.nan_to_num(X), y) for X, y in shuffled(path, seed))
    if len(np.unique(train[1])) == 2:
        made = SMOTE(random_state=seed).fit_resample(*train)
        model = forest(*made, seed)
        yield Situation("SMOTE", model, made, test, {}, True)
        yield Situation("SMOTE", model, train, test, {}, True)
        yield Situation("SMOTE, with validation", model, made, test, {"validation": unseen}, True)


def in_turn(name: str, X: Any, y: Any, seed: int) -> Iterator[Situation]:
    """The first rows train the model, the next are validation rows, and the last are the truth."""
    train, unseen, test = zip(*(np.split(a, [ROWS, 2 * ROWS]) for a in (X, y)), strict=True)
    model = forest(*train, seed)
    yield Situation(name, model, train, test, {})
    yield Situation(f"{name}, with validation", model, train, test, {"validation": unseen})


def time_ordered(path: Path, seed: int) -> Iterator[Situation]:
    return in_turn("time order", *dependent.in_time_order(path, seed, 3 * ROWS), seed)


def windows(path: Path, seed: int) -> Iterator[Situation]:
    return in_turn("windows", *dependent.windows(seed, 2 * ROWS + TEST_ROWS), seed)


def tried(call: str, situation: Situation, promise: str) -> dict[str, Any]:
    _, model, shown, (X, y), options, by_auc = situation
    metric, tolerance = ("roc_auc", AUC) if by_auc else ("accuracy", ACCURACY)
    limit = CHANGED if promise == "max_changed" else tolerance
    settings = {promise: limit, "metric": metric, "confidence": 0.95, **options}
    try:
        small = getattr(thinwood, call)(model, *shown, **settings).model
    except thinwood.NoEstimateError:
        return {"stopped": True, "broken": False, "smaller": np.nan}
    before, after = model.predict_proba(X), small.predict_proba(X)
    new_labels, old_labels = (model.classes_[y_pred.argmax(axis=1)] for y_pred in (after, before))
    if promise == "max_changed":
        loss = np.mean(new_labels != old_labels)
    elif by_auc:
        loss = roc_auc_score(y, before[:, 1]) - roc_auc_score(y, after[:, 1])
    else:
        loss = np.mean(old_labels == y) - np.mean(new_labels == y)
    smaller = count_nodes(model) / count_nodes(small)
    return {"stopped": False, "broken": loss > limit, "smaller": smaller, "loss": loss}


def run(
    part: Callable[[Path, int], Iterator[Situation]], path: Path, seed: int, call: str, cache: Path
) -> pd.DataFrame:
    stored = cache / f"{call} {part.__name__} {path.name} {seed}.pickle"
    if not stored.exists():
        situations = part(path, seed)
        if part is independent and call == "compress":
            situations = islice(situations, N_FOR_COMPRESS)
        records = [
            {"call": call, "rows given": situation.name, "promise": promise, "data": path.name}
            | tried(call, situation, promise)
            for situation in situations
            for promise in PROMISES
        ]
        pd.DataFrame(records).to_pickle(stored)
    return pd.read_pickle(stored)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="keeps each run, to resume from")
    parser.add_argument("--calls", nargs="+", default=["prune", "compress"])
    parser.set_defaults(splits=4)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    tables, seeds = common.tables(arguments.data_dir, "large"), range(arguments.splits)
    large = [path for path in tables.values() if len(common.load(path)[1]) >= FEWEST_ROWS]
    series = [tables[name] for name in dependent.TIME_SERIES]
    draws = [
        *product([time_ordered], series, range(4 * arguments.splits)),
        *product([windows], [Path("synthetic")], range(6 * arguments.splits)),
        *product([smote, independent], large, seeds),
    ]
    jobs = (
        delayed(run)(*draw, call, arguments.cache) for call in arguments.calls for draw in draws
    )
    records = pd.concat(Parallel(arguments.jobs)(jobs), ignore_index=True)
    table = records.groupby(["call", "rows given"], sort=False).agg(
        promises=("broken", "size"),
        stopped=("stopped", "sum"),
        **{"the original": ("smaller", lambda ratios: (ratios == 1).sum())},
        broken=("broken", "sum"),
        **{"median times smaller": ("smaller", "median")},
    )
    print(common.markdown(table, 1))
    print("\nBroken:\n", records[records["broken"].astype(bool)].to_string())


if __name__ == "__main__":
    main()
