"""Budgets of flash, of work and of columns, on the nine two-class sets and three of many classes.

`flash` links and runs each budget on three processors. `work` gives thinwood the flash and the
instructions of emlearn's best integer forest. `satimage` trades a little accuracy for speed.
`columns` compares max_features with LightGBM. It needs what embedded.py does, but only emlearn of
the packages. Runs are saved in --cache.
"""

from collections.abc import Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import lightgbm
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import common
import thinwood
from embedded import as_int16, chips, in_a_folder, write_emlearn

TWO_CLASSES = "adult bank eeg-eye-state electricity htru2 jm1 magic mozilla4 phoneme"
SETS = *TWO_CLASSES.split(), "satimage", "pendigits", "letter"
M0, MOST_TEST_ROWS, ROWS_COUNTED, ROWS_ON_AVR = "cortex-m0", 10_000, 1000, 40
BUDGETS = [
    *((cpu, "int16", 2000) for cpu in chips.COMPILERS),
    *((cpu, None, 16_000) for cpu in chips.COMPILERS),
    ("avr", "int16", 24_000),
]
EMLEARN_FLASH, EMLEARN_TREES = 16_000, (1, 3, 5, 10, 30)
LAYOUTS = {"inline": "branches", "loadable": "tables"}
BYTES_A_SPLIT = {"inline": 13, "loadable": 8.5}  # as a first guess
LEAVES, PATIENCE = (8, 31, 127), 30


class Problem:
    def __init__(self, path: Path) -> None:
        self.X, X_test, y, y_test = common.split(path, 0)
        classes, self.y = np.unique(y, return_inverse=True)
        self.X_test = X_test[:MOST_TEST_ROWS]
        self.y_test = classes.searchsorted(y_test[:MOST_TEST_ROWS])
        self.forest = RandomForestClassifier(common.N_TREES, random_state=0).fit(self.X, self.y)

    def accuracy(self, y_pred: Any) -> float:
        return float(100 * np.mean(y_pred == self.y_test))

    def shipped(self, folder: Path, max_comparisons: int | None = None, **options: Any) -> Any:
        """The student and its export, for options that both calls take."""
        limits = {"format": "c", "leaf_bits": 8, "max_comparisons": max_comparisons}
        model = thinwood.compress(self.forest, self.X, self.y, **limits, **options).model
        return model, thinwood.export(model, folder / "model.c", self.X, 8, **options)


@in_a_folder
def flash(folder: Path, path: Path) -> dict[str, float]:
    problem, figures = Problem(path), {}
    for cpu, input_type, budget in BUDGETS:
        name = f"{cpu}, {input_type or 'float'}, {budget // 1000} kB"
        _, export = problem.shipped(folder, max_bytes=budget, cpu=cpu, input_type=input_type)
        figures[f"{name}: linked"] = chips.flash(folder, cpu, chips.sources_for(export))[0]
        assert figures[f"{name}: linked"] <= budget
        labels = chips.run_export(export, cpu if cpu != "avr" else M0, problem.X_test).labels
        if cpu == "avr":  # whose flash holds only a few rows beside the model
            on_avr = chips.run_export(export, cpu, problem.X_test[:ROWS_ON_AVR]).labels
            assert (on_avr == labels[:ROWS_ON_AVR]).all()
        figures[f"{name}: accuracy"] = problem.accuracy(labels)
    return figures


@in_a_folder
def emlearn_within(folder: Path, problem: Problem, method: str) -> tuple[int, float, float]:
    """The flash, instructions and accuracy of the forest that does best on a fifth of the rows."""
    X, X_test = as_int16(problem.X, problem.X_test)
    X_fit, X_held, y_fit, y_held = train_test_split(X, problem.y, test_size=0.2, random_state=0)

    def fitted(n_trees: int, max_features: Any, n_splits: float, *rows: Any) -> Any:
        shape = {"max_leaf_nodes": int(n_splits / n_trees) + 1, "max_features": max_features}
        return RandomForestClassifier(n_trees, random_state=0, bootstrap=n_trees > 1, **shape).fit(
            *rows
        )

    def held_out_accuracy(shape: tuple[int, Any]) -> float:
        trees = fitted(*shape, n_splits, X_fit, y_fit).estimators_
        votes = sum(np.eye(problem.y.max() + 1)[tree.predict(X_held).astype(int)] for tree in trees)
        return float(np.mean(np.argmax(votes, axis=1) == y_held))

    n_splits = EMLEARN_FLASH / BYTES_A_SPLIT[method]
    shape = max(product(EMLEARN_TREES, ("sqrt", 0.7)), key=held_out_accuracy)
    for attempt in range(20):
        flags = write_emlearn(folder, fitted(*shape, n_splits, X, problem.y), method=method)
        n_bytes = chips.flash(folder, M0, ["model.c"], *flags, entries=["label_of"])[0]
        if n_bytes <= EMLEARN_FLASH and attempt:
            break
        n_splits *= 0.99 * EMLEARN_FLASH / n_bytes
    run = chips.run(folder, M0, ["model.c"], X_test, *flags)
    return n_bytes, run.instructions, problem.accuracy(run.labels)


def within_instructions(folder: Path, problem: Problem, most: float, **options: Any) -> Any:
    """The export with the most comparisons whose label takes no more, on some training rows.

    If even one comparison takes more, there is none.
    """
    n_comparisons = int(most / (6 if options["layout"] == "branches" else 20))
    best, too_many = 0, np.inf
    for attempt in range(12):
        model, export = problem.shipped(
            folder, n_comparisons, cpu=M0, input_type="int16", **options
        )
        used = chips.run_export(export, M0, problem.X[:ROWS_COUNTED]).instructions / (0.98 * most)
        if used <= 1:
            best, kept = n_comparisons, model
        else:
            too_many = n_comparisons
        if too_many == 1:
            return None
        n_comparisons = int(np.clip(0.97 * n_comparisons / used, best + 1, too_many - 1))
        if best and (0.9 < used <= 1 or attempt >= 2 or n_comparisons <= best):
            break
    return thinwood.export(
        kept, folder / "model.c", problem.X, 8, cpu=M0, input_type="int16", **options
    )


@in_a_folder
def work(folder: Path, path: Path) -> dict[str, float]:
    problem, figures = Problem(path), {}
    for method, layout in LAYOUTS.items():
        n_bytes, most, accuracy = emlearn_within(problem, method)
        export = within_instructions(folder, problem, most, max_bytes=n_bytes, layout=layout)
        figures |= {f"{method}: flash": n_bytes, f"{method}: instructions": most, method: accuracy}
        if export is None:
            continue
        run = chips.run_export(export, M0, problem.X_test)
        figures[f"{layout}: flash"] = chips.flash(folder, M0, chips.sources_for(export))[0]
        figures |= {
            f"{layout}: instructions": run.instructions,
            layout: problem.accuracy(run.labels),
        }
    return figures


@in_a_folder
def satimage(folder: Path, path: Path) -> pd.DataFrame:
    problem, records = Problem(path), {}
    for_m0 = {"cpu": M0, "input_type": "int16"}
    calls: dict[str, Any] = {"no processor": {}, "int16": for_m0}
    calls |= {f"int16, {n} comparisons": for_m0 | {"max_comparisons": n} for n in (400, 200, 100)}
    for name, options in calls.items():
        _, export = problem.shipped(folder, max_bytes=12_000, **options)
        run = chips.run_export(export, M0, problem.X_test)
        linked = chips.flash(folder, M0, chips.sources_for(export))[0]
        records[name] = problem.accuracy(run.labels), linked, run.instructions
    return pd.DataFrame(records, ["accuracy", "flash", "instructions"]).T.rename_axis("12 kB")


def booster(problem: Problem, columns: Any, leaves: Iterable[int], **params: Any) -> Any:
    """LightGBM on these columns. A fifth of the rows choose its shape, and then all train it."""
    X, n_classes = problem.X[:, columns], problem.y.max() + 1
    params |= {"num_threads": 1, "verbose": -1, "lambda_l2": 1, "objective": "binary"}
    params |= {"objective": "multiclass", "num_class": n_classes} if n_classes > 2 else {}
    X_fit, X_held, y_fit, y_held = train_test_split(X, problem.y, test_size=0.2, random_state=0)
    fit, trials = lightgbm.Dataset(X_fit, y_fit), []
    for shape in ({**params, "num_leaves": count} for count in leaves):
        stop = [lightgbm.early_stopping(PATIENCE, verbose=False)]
        model = lightgbm.train(shape, fit, 1000, [fit.create_valid(X_held, y_held)], callbacks=stop)
        trials.append((min(model.best_score["valid_0"].values()), shape, model.best_iteration))
    _, shape, rounds = min(trials, key=lambda trial: trial[0])
    return lightgbm.train(shape, lightgbm.Dataset(X, problem.y), round(1.2 * rounds))


def by_cost_penalty(problem: Problem, most: int) -> Any:
    """The columns that CEGB uses under the least penalty that leaves few enough."""
    low, high, n_columns, n_classes = -1.0, 5.0, problem.X.shape[1], problem.y.max() + 1
    params = {"num_threads": 1, "verbose": -1, "objective": "multiclass", "num_class": n_classes}
    best = np.arange(1)
    for _ in range(10):
        middle = (low + high) / 2
        penalty = {"cegb_penalty_feature_coupled": [10**middle] * n_columns}
        model = lightgbm.train(params | penalty, lightgbm.Dataset(problem.X, problem.y), 30)
        used = np.flatnonzero(model.feature_importance())
        low, high = (low, middle) if len(used) <= most else (middle, high)
        best = used if len(best) <= len(used) <= most else best
    return best


def columns(path: Path) -> dict[str, float]:
    problem = Problem(path)
    n_columns, figures = (
        problem.X.shape[1],
        {"forest": problem.accuracy(problem.forest.predict(problem.X_test))},
    )
    gains = booster(problem, slice(None), [31]).feature_importance("gain")
    for name, divisor in (("quarter", 4), ("half", 2)):
        most = max(round(n_columns / divisor), 1)
        result = thinwood.compress(problem.forest, problem.X, problem.y, max_features=most)
        assert len(result.features) <= most
        figures[name] = problem.accuracy(result.model.predict(problem.X_test))
        chosen = {"top": np.argsort(-gains)[:most], "CEGB": by_cost_penalty(problem, most)}
        for rival, kept in chosen.items():
            shares = booster(problem, kept, LEAVES).predict(problem.X_test[:, kept])
            y_pred = shares.argmax(axis=1) if shares.ndim == 2 else shares > 0.5
            figures[f"{name}: {rival}"] = problem.accuracy(y_pred)
    return figures


PARTS = {"flash": flash, "work": work, "columns": columns}


def run(part: str, path: Path) -> dict[str, float]:
    with np.errstate(all="warn", under="ignore"):  # a worker imports emlearn by itself
        return PARTS[part](path)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", default=[*PARTS, "satimage"])
    arguments = parser.parse_args()
    paths = common.tables(arguments.data_dir, "uci") | common.tables(arguments.data_dir, "large")
    saved = joblib.delayed(joblib.Memory(arguments.cache, verbose=0).cache(run))
    for part in arguments.parts:
        if part == "satimage":
            table = satimage(paths[part])
        else:
            runs = joblib.Parallel(arguments.jobs)(map(partial(saved, part), map(paths.get, SETS)))
            table = pd.DataFrame(runs, pd.Index(SETS, name="data")).astype(float)
            whole = table.dropna()
            table.loc[f"**mean of {len(whole)}**"], table.loc["**most**"] = (
                whole.mean(),
                whole.max(),
            )
        print(common.markdown(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
