"""C45Classifier against Weka's J48, and the cost of bagging it against scikit-learn's trees."""

from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import BaggingClassifier
from sklearn.tree import DecisionTreeClassifier

import common
from thinwood._experiments.catalogue import CATALOGUE
from thinwood.learners import C45Classifier

TIMED = (
    "walsh/iris walsh/sonar uci/audiology uci/colic walsh/vote uci/arrhythmia uci/soybean "
    "uci/anneal uci/credit-g uci/splice uci/kr-vs-kp uci/hypothyroid uci/nursery large/magic "
    "uci/letter large/adult large/shuttle"
)


def load(data_dir: Path, group: str, name: str) -> tuple[Any, Any, list[int]]:
    """Features with nominal columns as codes and NaN for missing, classes, and those columns."""
    table = pd.read_csv(common.tables(data_dir, group)[name], keep_default_na=False, na_values="")
    nominal = [table.columns[number - 1] for number in CATALOGUE[name].nominal]
    y = np.asarray(table.pop("target"))
    for column in nominal:
        codes = pd.factorize(table[column], sort=True)[0]
        table[column] = np.where(codes < 0, np.nan, codes)
    return table.to_numpy(np.float64), y, [table.columns.get_loc(column) for column in nominal]


def compare(data_dir: Path, prune: bool) -> None:
    prefix, records = "" if prune else "unpruned_", {}
    for j48 in pd.read_csv(data_dir / "j48_reference.csv").to_dict("records"):
        X, y, nominal = load(data_dir, j48["group"], j48["name"])
        tree = C45Classifier(prune, nominal).fit(X, y)
        leaves, errors = tree.get_n_leaves(), int((tree.predict(X) != y).sum())
        its_leaves, its_errors = j48[f"{prefix}leaves"], j48[f"{prefix}training_errors"]
        close = abs(leaves - its_leaves) <= 0.1 * its_leaves
        close &= abs(errors - its_errors) <= 0.005 * len(y)
        records[j48["name"]] = {
            "leaves": leaves,
            "J48 leaves": its_leaves,
            "errors": errors,
            "J48 errors": its_errors,
            "close": close,
            "equal": (leaves, errors) == (its_leaves, its_errors),
        }
    table = pd.DataFrame.from_dict(records, orient="index").rename_axis("data")
    print(f"## {'Pruned' if prune else 'Unpruned'}\n\n{common.markdown(table)}\n")
    print(
        f"Of {len(table)} sets, {table['close'].sum()} are within 10% in leaves and half a point "
        f"of training error, and {table['equal'].sum()} are equal in both.\n"
    )


def seconds(member: Any, n_members: int, X: Any, y: Any) -> tuple[float, float]:
    pool = BaggingClassifier(member, n_members, random_state=0)
    started = process_time()
    pool.fit(X, y)
    fitted = process_time()
    pool.predict(X)
    return fitted - started, process_time() - fitted


def time_pools(data_dir: Path, sets: list[str], n_members: int) -> None:
    records = {}
    for group, name in (entry.split("/") for entry in sets):
        X, y, nominal = load(data_dir, group, name)
        member = C45Classifier(categorical_features=nominal)
        seconds(member, 1, X, y)  # compiles, or loads the compiled code
        fit, predict = seconds(member, n_members, X, y)
        its_fit, its_predict = seconds(DecisionTreeClassifier(), n_members, X, y)
        records[name] = {
            "rows": len(X),
            "columns": X.shape[1],
            "C4.5 fit, s": fit,
            "scikit-learn fit, s": its_fit,
            "fit ratio": fit / its_fit,
            "predict ratio": predict / its_predict,
        }
    table = pd.DataFrame.from_dict(records, orient="index").rename_axis("data")
    print(f"## CPU time of {n_members} bagged trees on one core\n\n{common.markdown(table)}")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--members", type=int, default=200)
    parser.add_argument("--timed", nargs="*", default=TIMED.split(), metavar="GROUP/NAME")
    arguments = parser.parse_args()  # --splits and --jobs are unused: one fit, on one core
    for prune in (True, False):
        compare(arguments.data_dir, prune)
    if arguments.timed:
        time_pools(arguments.data_dir, arguments.timed, arguments.members)


if __name__ == "__main__":
    main()
