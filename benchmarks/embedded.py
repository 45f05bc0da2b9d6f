"""Exports on a Cortex-M4: bytes a node beside other code generators, and accuracy against flash.

Needs `pip install emlearn m2cgen tl2cgen`, and the programs that tests/support/chips.py names.
The accuracies of thinwood and emlearn are those of the firmware under QEMU. LightGBM gets the nodes
that would fit if it were packed as tightly as thinwood's trees. Runs are saved in --cache.
"""

import io
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import common
import thinwood
from retraining import tuned_lightgbm
from thinwood._models.registry import count_nodes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import chips

with np.errstate():  # which importing it would change
    import emlearn

CPU = "cortex-m4"
FLASH = (2_000, 8_000, 32_000, 128_000)
LINES = {
    "best": ("thinwood, the better of trees and a network", "#1b6ca8", "-"),
    "trees": ("thinwood, trees only", "#1b6ca8", "--"),
    "LightGBM": ("LightGBM, retrained and tuned", "#d9822b", "-"),
    "emlearn": ("emlearn's best forest", "#6b8e23", "-"),
}
EMLEARN_TREES, EMLEARN_LEAF_BITS = (1, 3, 10, 30, 100), (0, 8)
EMLEARN_BYTES_A_SPLIT, EMLEARN_WALKER = 8, 400
MOST_TEST_ROWS = 10_000
# As some generators spell the threshold of a split that parts only the missing values.
INFINITY = "#define inff __builtin_inff()\n#define inf __builtin_inf()\n"


def flash_alone(folder: Path, source: str, entry: str, *flags: str) -> int:
    """Bytes of all that `entry` reaches, except the C library's own functions."""
    alone = "-w", "-nostdlib", f"-Wl,-e,{entry}", "-Wl,--unresolved-symbols=ignore-all"
    chips.call(folder, *chips.COMPILERS[CPU], *chips.SMALL, *alone, *flags, source, "-o", "a.elf")
    return sum(map(int, chips.call(folder, "arm-none-eabi-size", "a.elf").split()[6:8]))


def write_emlearn(folder: Path, forest: Any, **options: Any) -> list[str]:
    """Write model.c, and return the flags that it needs."""
    code = emlearn.convert(forest, **options).save(name="model")
    (folder / "model.c").write_text(
        f"{INFINITY}{code}\nvoid outputs_of(const void *row, void *out) {{}}\n"
        f"int label_of(const void *row) {{ return model_predict(row, {forest.n_features_in_}); }}"
    )
    return ["-w", f"-I{emlearn.includedir}"]


def in_a_folder(work: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with TemporaryDirectory() as folder:
            return work(Path(folder), *arguments, **options)

    return wrapped


@in_a_folder
def of_thinwood(
    folder: Path, model: Any, X: Any, X_test: Any, leaf_bits: int | None
) -> tuple[int, Any]:
    """The flash that probabilities take, and the labels."""
    result = thinwood.export(model, folder / "model.c", X[:1000], leaf_bits)
    n_bytes = flash_alone(folder, "model.c", "model_predict")
    return n_bytes, chips.run_export(result, CPU, X_test).labels


@in_a_folder
def of_emlearn(folder: Path, forest: Any, X_test: Any = None, **options: Any) -> tuple[int, Any]:
    flags = write_emlearn(folder, forest, **options)
    y_pred = None if X_test is None else chips.run(folder, CPU, ["model.c"], X_test, *flags).labels
    return flash_alone(folder, "model.c", "label_of", *flags), y_pred


@in_a_folder
def of_m2cgen(folder: Path, forest: Any) -> int:
    import m2cgen

    (folder / "model.c").write_text(INFINITY + m2cgen.export_to_c(forest))
    return flash_alone(folder, "model.c", "score")


@in_a_folder
def of_tl2cgen(folder: Path, model: Any) -> int:
    import tl2cgen
    import treelite

    tl2cgen.generate_c_code(treelite.sklearn.import_model(model), str(folder), {}, verbose=False)
    return flash_alone(folder, "main.c", "predict")


def as_int16(X: Any, *others: Any) -> list[Any]:
    """By rank, which loses the least. Even numbers keep the thresholds between them whole."""
    columns = [np.unique(np.nanquantile(column, np.linspace(0, 1, 8000))) for column in X.T]
    return [
        np.column_stack(
            [2 * edges.searchsorted(column) for edges, column in zip(columns, rows.T, strict=True)]
        ).astype(np.int16)
        for rows in (X, *others)
    ]


def best_for_emlearn(X: Any, y: Any, X_test: Any, flash: int) -> Any:
    """The labels of the forest that does best on a fifth of the rows, in its smallest form."""
    X, X_test = as_int16(X, X_test)
    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=0)

    def fitted(n_trees: int, max_features: Any, n_splits: float, *rows: Any) -> Any:
        n_leaves = max(int(n_splits / n_trees) + 1, 2)
        shape = {"max_leaf_nodes": n_leaves, "max_features": max_features, "bootstrap": n_trees > 1}
        return RandomForestClassifier(n_trees, random_state=0, **shape).fit(*rows)

    n_splits, trials = (flash - EMLEARN_WALKER) / EMLEARN_BYTES_A_SPLIT, {}
    for n_trees, share in product(EMLEARN_TREES, ("sqrt", 0.7)):
        forest = fitted(n_trees, share, n_splits, X_fit, y_fit)
        votes = np.mean([tree.predict(X_held) for tree in forest.estimators_], axis=0)
        for bits, y_pred in zip(
            EMLEARN_LEAF_BITS, (votes > 0.5, forest.predict(X_held)), strict=True
        ):
            trials[n_trees, share, bits] = np.mean(y_pred == y_held)
    n_trees, share, bits = max(trials, key=trials.__getitem__)
    while True:
        forest = fitted(n_trees, share, n_splits, X, y)
        n_bytes, labels = of_emlearn(forest, X_test, method="loadable", leaf_bits=bits)
        if n_bytes <= flash:
            return labels
        n_splits *= 0.98 * flash / n_bytes


def run(path: Path) -> dict[str, dict[str, float]]:
    X, X_test, y, y_test = common.split(path, 0)
    X_test, y_test, y = X_test[:MOST_TEST_ROWS], y_test[:MOST_TEST_ROWS] == y.max(), y == y.max()
    forest = RandomForestClassifier(common.N_TREES, random_state=0).fit(X, y)
    compress = partial(thinwood.compress, forest, X, y)

    small = compress(max_nodes=count_nodes(forest) // 100, container="booster").model
    (exact, same), (rounded, moved) = (of_thinwood(small, X, X_test, bits) for bits in (None, 8))
    assert (same == small.predict(X_test)).all()
    sizes = {"exact": exact, "8-bit": rounded, "tl2cgen": of_tl2cgen(small)}
    compressed = {side: size / count_nodes(small) for side, size in sizes.items()}
    compressed |= {"changed by 8 bits": 100 * np.mean(same != moved), "nodes": count_nodes(small)}

    plain = RandomForestClassifier(10, max_leaf_nodes=200, random_state=0).fit(X, y)
    whole = RandomForestClassifier(10, max_leaf_nodes=200, random_state=0).fit(*as_int16(X), y)
    sizes = {
        "exact": of_thinwood(plain, X, X_test[:1], None)[0],
        "8-bit": of_thinwood(plain, X, X_test[:1], 8)[0],
        "emlearn": of_emlearn(plain, method="inline", dtype="float")[0],
        "emlearn, int16": of_emlearn(whole, method="loadable")[0],
        "m2cgen": of_m2cgen(plain),
        "tl2cgen": of_tl2cgen(plain),
    }
    joblib.dump(forest, saved := io.BytesIO())
    accuracy = {"forest": 100 * forest.score(X_test, y_test), "joblib": saved.tell()}
    for flash in FLASH:
        for student in ("best", "trees"):
            model = compress(max_bytes=flash, format="c", leaf_bits=8, student=student).model
            n_bytes, y_pred = of_thinwood(model, X, X_test, 8)
            assert n_bytes <= flash
            accuracy[f"{student} {flash}"] = 100 * np.mean(y_pred == y_test)
        n_nodes = int(count_nodes(model) * flash / n_bytes)
        shares = tuned_lightgbm(X, y, X_test, forest.classes_, n_nodes, 0)
        accuracy[f"LightGBM {flash}"] = 100 * np.mean(shares.argmax(axis=1) == y_test)
        accuracy[f"emlearn {flash}"] = 100 * np.mean(
            best_for_emlearn(X, y, X_test, flash) == y_test
        )
        accuracy[f"ratio {flash}"] = saved.tell() / n_bytes
    plain_sizes = {side: size / count_nodes(plain) for side, size in sizes.items()}
    return {"compressed": compressed, "forest": plain_sizes, "accuracy": accuracy}


def draw(means: pd.Series, path: Path) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for side, (label, colour, style) in LINES.items():
        accuracies = [means[f"{side} {flash}"] for flash in FLASH]
        axes.semilogx(FLASH, accuracies, style, color=colour, marker="o", label=label)
    original = f"the original forest, {means['joblib'] / 1e6:.0f} MB"
    axes.axhline(means["forest"], color="grey", linestyle=":", label=original)
    axes.set_xticks(FLASH, [f"{flash // 1000} kB" for flash in FLASH])
    axes.set(xlabel="Budget of flash on a Cortex-M4", ylabel="Mean test accuracy of nine sets, %")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--figure", type=Path, help="for a picture of accuracy against flash")
    arguments = parser.parse_args()
    tables = common.tables(arguments.data_dir, "large")
    tables = {name: path for name, path in tables.items() if len(set(common.load(path)[1])) == 2}
    saved = joblib.Memory(arguments.cache, verbose=0).cache(run)

    def run_table(path: Path) -> Any:
        with np.errstate(all="warn", under="ignore"):  # a worker imports emlearn by itself
            return saved(path)

    runs = joblib.Parallel(arguments.jobs)(map(joblib.delayed(run_table), tables.values()))
    for part in ("compressed", "forest", "accuracy"):
        table = pd.DataFrame(
            [run[part] for run in runs], pd.Index(tables, name="data"), dtype=float
        )
        table.loc["**median**"], table.loc["**mean**"] = table.median(), table.mean()
        print(f"{part}\n\n{common.markdown(table)}\n")
    if arguments.figure:
        draw(table.loc["**mean**"], arguments.figure)


if __name__ == "__main__":
    main()
