"""Whether a small model does the original's job, and whether the account of it is true.

Forests have 256 trees and at most 10,000 training rows. Every true figure is from test rows that
thinwood was never given.
"""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score
from sklearn.preprocessing import TargetEncoder

import common
import dependent
import thinwood

Records = Iterator[dict[str, Any]]

TRAINING_ROWS, UNSEEN_ROWS, TEST_ROWS, ORDERED_ROWS = 10_000, 3000, 20_000, 5000
RARE_SETS = ("adult", "bank", "eeg-eye-state", "electricity", "htru2", "jm1", "magic", "mozilla4")
RATES = (0.005, 0.015, 0.03)
STEPS = ("under-sampler", "SMOTE", "class weights", "target encoder")


def forest(seed: int, **settings: Any) -> Any:
    return RandomForestClassifier(common.N_TREES, random_state=seed, **settings)


def with_rare_class(path: Path, rate: float, seed: int) -> tuple[Any, ...]:
    """Training rows with so few positives; and test rows, with weights that make them as few."""
    X, y = common.load(path)
    labels, counts = np.unique(y, return_counts=True)
    y, rng = (y == labels[counts.argmin()]).astype(int), np.random.default_rng(seed)
    negatives, positives = (rng.permutation(np.flatnonzero(y == code)) for code in (0, 1))
    n_negatives = min(int(0.6 * len(negatives)), TRAINING_ROWS)
    n_positives = round(n_negatives * rate / (1 - rate))
    train = rng.permutation(np.append(negatives[:n_negatives], positives[:n_positives]))
    test = rng.permutation(np.append(negatives[n_negatives:], positives[n_positives:]))[:TEST_ROWS]
    weight = np.where(y[test], rate / y[test].sum(), (1 - rate) / (1 - y[test]).sum())
    return X[train], X[test], y[train], y[test], weight


def shrunk(result: Any) -> float:
    figures = result.to_dict()
    return float(figures["before"]["nodes"] / figures["after"]["nodes"])


def rare(path: Path, rate: float, calls: list[str]) -> Records:
    X, X_test, y, y_test, weight = with_rare_class(path, rate, 0)
    model = forest(0).fit(X, y)

    def kept(small: Any) -> dict[str, float]:
        precisions, rates = zip(
            *(
                (average_precision_score(y_test, p, sample_weight=weight), weight @ (p > 0.5))
                for p in (estimator.predict_proba(X_test)[:, 1] for estimator in (model, small))
            ),
            strict=True,
        )
        positives = rates[1] / rates[0] if rates[0] else np.nan
        return {
            "average precision kept": precisions[1] / precisions[0],
            "positives kept": positives,
        }

    for call in calls:
        result = getattr(thinwood, call)(model, X, y)
        yield {"call": call, "smaller": shrunk(result), **kept(result.model)}
    if "prune" in calls:
        result = thinwood.prune(model, X, max_changed=0.01)
        yield {"call": "prune, max_changed=0.01", "smaller": shrunk(result), **kept(result.model)}


def pipelines(path: Path, step: str, calls: list[str]) -> Records:
    X, X_test, y, y_test, _ = with_rare_class(path, 0.05, 1)
    steps: list[Any] = [SimpleImputer()]
    if step == "target encoder":  # of a column of noise, which it turns into the row's own label
        rng = np.random.default_rng(0)
        X, X_test = (np.column_stack([rng.integers(2000, size=len(t)), t]) for t in (X, X_test))
        steps.append(make_column_transformer((TargetEncoder(), [0]), remainder="passthrough"))
    elif step != "class weights":
        steps.append((SMOTE if step == "SMOTE" else RandomUnderSampler)(random_state=0))
    weights = "balanced" if step == "class weights" else None
    np.random.seed(0)  # noqa: NPY002  (the encoder's folds, in every version of scikit-learn)
    model = make_pipeline(*steps, forest(0, class_weight=weights)).fit(X, y)

    def scores(estimator: Any) -> Any:
        p = estimator.predict_proba(X_test)[:, 1]
        return np.array([recall_score(y_test, p > 0.5), roc_auc_score(y_test, p)])

    for call, budget in [
        *product(calls, [{}]),
        *([("compress", {"max_nodes": 1000})] if "compress" in calls else []),
    ]:
        result = getattr(thinwood, call)(model, X, y, **budget)
        recall, auc = scores(model) - scores(result.model)
        yield {
            "call": f"{call}, 1,000 nodes" if budget else call,
            "behind": step,
            "smaller": shrunk(result),
            "recall lost": recall,
            "AUC lost": auc,
        }


def ordinary(path: Path, seed: int) -> tuple[Any, ...]:
    """Training rows, unseen rows and test rows, each with its labels."""
    X, y = common.load(path)
    order = np.random.default_rng(seed).permutation(len(y))
    n_train, n_unseen = min(len(y) // 2, TRAINING_ROWS), min(len(y) // 5, UNSEEN_ROWS)
    train, unseen, test = np.split(order, [n_train, n_train + n_unseen])
    unseen = unseen[np.isin(y[unseen], y[train])]
    return tuple((X[rows], y[rows]) for rows in (train, unseen, test[:TEST_ROWS]))


def account(result: Any, model: Any, X: Any, y: Any) -> dict[str, float]:
    figures, before, after = result.to_dict(), model.predict(X), result.model.predict(X)
    return {
        "smaller": shrunk(result),
        "members": figures["after"]["members"],
        "loss shown": 100 * figures["scores"].get("accuracy", {}).get("loss", np.nan),
        "true loss": 100 * (np.mean(before == y) - np.mean(after == y)),
        "changes shown": 100 * figures["changes"]["share"],
        "true changes": 100 * np.mean(before != after),
    }


def sizes(path: Path, seed: int, calls: list[str]) -> Records:
    train, _, test = ordinary(path, seed)
    model = forest(seed).fit(*train)
    for call in calls:
        yield {"call": call, **account(getattr(thinwood, call)(model, *train), model, *test)}
    if "prune" in calls:
        result = thinwood.prune(model, *train, tolerance=0.02)
        yield {"call": "prune, tolerance=0.02", **account(result, model, *test)}


def ordered(path: Path, seed: int, calls: list[str]) -> Records:
    """The default, given only training rows in time order. The rows after them are the truth."""
    is_real, n_rows = path.name != "windows", 2 * ORDERED_ROWS
    X, y = (
        dependent.in_time_order(path, seed, n_rows) if is_real else dependent.windows(seed, n_rows)
    )
    train, test = zip(np.split(X, 2), np.split(y, 2), strict=True)
    model = forest(seed).fit(*train)
    for call in calls:
        result = getattr(thinwood, call)(model, *train)
        yield {"call": call, "rows": path.name.split(".")[0], **account(result, model, *test)}


def changes(path: Path, seed: int, calls: list[str]) -> Records:
    train, unseen, test = ordinary(path, seed)
    booster = LGBMClassifier(
        n_estimators=150, reg_lambda=1, random_state=seed, n_jobs=1, verbose=-1
    )
    for name, model in (("forest", forest(seed)), ("booster", booster)):
        model.fit(*train)
        n_nodes = thinwood.prune(model, *unseen, size=1).to_dict()["before"]["nodes"]
        budgets = {
            "prune": {"size": 0.125 if name == "forest" else 0.25},
            "compress": {"max_nodes": max(n_nodes // (100 if name == "forest" else 15), 50)},
        }
        for call, (rows, (X, y)) in product(calls, [("training", train), ("unseen", unseen)]):
            settings = {"rows": rows, **budgets[call]}
            result = getattr(thinwood, call)(model, X, None if seed % 2 else y, **settings)
            record = account(result, model, *test)
            shares = {key: record[key] for key in ("changes shown", "true changes")}
            yield {"call": call, "model": name, "rows": rows, **shares}


def summary(records: pd.DataFrame) -> pd.DataFrame:
    keys = [key for key in ("call", "behind", "model", "rows") if key in records]
    groups = records.drop(columns=["data", "run"]).groupby(keys, sort=False)
    table = groups.mean()
    for name in {"smaller", "members"} & set(table):
        table[name] = groups[name].median()
    for name in [name for name in table if name.endswith(("kept", "lost", "true loss"))]:
        table[f"worst {name}"] = groups[name].min() if name.endswith("kept") else groups[name].max()
    return table.assign(runs=groups.size()).sort_index()


def run(
    part: Callable[..., Records], path: Path, setting: Any, calls: list[str], cache: Path
) -> pd.DataFrame:
    stored = cache / f"{part.__name__} {path.name} {setting} {' '.join(calls)}.csv"
    if not stored.exists():
        cache.mkdir(parents=True, exist_ok=True)
        records = pd.DataFrame(part(path, setting, calls))
        records.assign(data=path.name, run=setting).to_csv(stored, index=False)
    return pd.read_csv(stored)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--only", nargs="+", default=["rare", "pipelines", "sizes", "changes", "ordered"]
    )
    parser.add_argument("--calls", nargs="+", default=["prune", "compress"])
    parser.add_argument("--cache", type=Path, required=True, help="keeps each run, to resume from")
    parser.set_defaults(splits=2)
    arguments = parser.parse_args()
    tables = common.tables(arguments.data_dir, "large")
    two_classes, n_splits = [tables[name] for name in RARE_SETS], arguments.splits
    # Odd seeds go without labels, so even with one split the sets take turns.
    splits = [
        (path, (at + split) % max(n_splits, 2))
        for (at, path), split in product(enumerate(tables.values()), range(n_splits))
    ]
    series = [tables[name] for name in dependent.TIME_SERIES]
    parts: dict[str, Any] = {
        "rare": (rare, product(two_classes, RATES)),
        "pipelines": (pipelines, product(two_classes[:6], STEPS)),
        "sizes": (sizes, splits),
        "changes": (changes, splits),
        "ordered": (ordered, product([*series, Path("windows")], range(2 * n_splits))),
    }
    for name in arguments.only:
        part, settings = parts[name]
        jobs = (
            delayed(run)(part, *setting, arguments.calls, arguments.cache) for setting in settings
        )
        records = pd.concat(Parallel(arguments.jobs)(jobs))
        print(f"{name}\n\n{common.markdown(summary(records), 3)}\n", flush=True)


if __name__ == "__main__":
    main()
