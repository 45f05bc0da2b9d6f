"""Seeded results of the public calls, for every family of models.

The exports are run, which takes gcc and Node.

`python tests/pinned.py` stores them again. Do that only for a change that is meant to alter them.
"""

import ctypes
import hashlib
import json
import re
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import thinwood
from released.starting_models import (
    BOOSTERS,
    CALIBRATED,
    ENSEMBLES,
    TWO,
    WRAPPED,
    fitted,
    store_new_models,
)
from support import hasten, strangers

STORED = Path(__file__).parent / "released" / "results.json"

WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 300)

# A case is the model, the rows that it is given (see `arguments`), and the options.
PRUNE = [
    *((name, "train", {"size": 2}) for name in ENSEMBLES | CALIBRATED | WRAPPED),
    *((name, "unseen", {}) for name in ENSEMBLES | BOOSTERS | CALIBRATED | WRAPPED),
    ("forest", "train", {}),
    ("forest", "train", {"tolerance": 0.08, "confidence": 0.9}),
    ("forest", "train", {"max_bytes": "60kB"}),
    ("forest", "train", {"max_bytes": "20kB", "tolerance": 0.001}),
    ("forest", "validation", {"metric": "roc_auc"}),
    ("forest", "unseen", {"confidence": 0.95}),
    ("forest", "unseen", {"method": "greedy", "metric": "log_loss"}),
    ("forest", "unseen", {"method": "w2p", "size": 9, "sample_weight": WEIGHTS}),
    ("forest three", "unseen", {"method": "epic", "groups": np.arange(300) // 3}),
    ("forest three", "unseen", {"cv": KFold(3), "tolerance": 0.1, "confidence": 0.8}),
    ("forest values", "train", {}),
    ("stacking", "train", {"tolerance": 0.02}),
    ("xgb two", "train", {"size": 3}),
    ("lgb words", "validation", {"method": "unp", "max_bytes": "18kB"}),
    ("cat numeric", "train", {"size": 3}),
    ("cat words", "validation", {"size": 3}),
    ("sigmoid folds", "validation", {"size": 15}),
    ("isotonic folds", "unseen unlabelled", {"size": 8}),
    ("isolation", "train unlabelled", {"size": 5}),
    ("isolation", "unseen unlabelled", {}),
    ("hard vote", "unseen", {"size": 2}),
    ("forest", "unseen", {"threshold": 0.3, "size": 8}),
    ("forest three", "train", {"threshold": 0.2, "pos_label": 2, "size": 8}),
    ("forest", "train unlabelled", {"size": 8}),
    ("forest", "unseen unlabelled", {}),
    ("forest values", "unseen unlabelled", {"max_changed": 0.2}),
    ("xgb two", "unseen unlabelled", {"size": 4}),
    ("forest", "unseen", {"max_changed": 0.05}),
    ("forest", "unseen", {"max_changed": 0.15, "confidence": 0.9}),
    ("text pipeline", "unseen", {"size": 4, "segments": ["kind"]}),
    ("forest values", "train", {"size": 8, "segments": [0]}),
    # These are for their cautions.
    ("forest", "overlapping validation", {"size": 8}),
    ("repeated", "train", {"size": 4}),
    ("series", "train", {"size": 4}),
    ("series", "unseen", {"size": 4}),
    ("forest", "shuffled", {"size": 8}),
    ("forest", "undeclared", {"size": 8}),
    ("forest", "mislabelled", {"tolerance": 0.5}),
    ("cat numeric", "undeclared", {"size": 3}),
    ("extra trees", "train", {}),
]
COMPRESS = [
    *((name, "unseen", {"max_nodes": 60}) for name in BOOSTERS),
    ("forest", "train", {}),
    ("forest", "train", {"max_nodes": 10**6}),
    ("forest", "train", {"tolerance": 0.15, "confidence": 0.9}),
    ("forest", "validation", {"max_bytes": "12kB"}),
    ("forest three", "train", {"max_nodes": 100}),
    ("forest values", "train", {"max_nodes": 100}),
    ("forest weighted", "train", {"max_nodes": 60}),
    ("bagging", "validation", {"max_nodes": 60}),
    ("search", "train", {"max_nodes": 60}),
    ("xgb two", "train", {"max_nodes": 60}),
    ("hist value", "validation", {"tolerance": 0.1}),
    ("lgb words", "unseen", {"confidence": 0.95}),
    *((name, "validation", {"max_nodes": 60}) for name in CALIBRATED),
    *((name, "train", {"max_nodes": 60}) for name in WRAPPED),
    ("sigmoid folds", "train", {"max_nodes": 60}),
    ("isotonic frozen", "unseen", {"tolerance": 0.05}),
    ("cat numeric", "train", {"max_nodes": 60}),
    ("forest", "validation", {"max_nodes": 60, "threshold": 0.3}),
    ("forest", "train unlabelled", {"max_nodes": 60}),
    ("xgb two", "unseen unlabelled", {"max_changed": 0.1}),
    ("forest", "validation", {"max_changed": 0.15}),
    ("text pipeline", "validation", {"max_nodes": 60, "segments": ["kind"]}),
    ("forest", "validation", {"max_nodes": 60, "learn_from": "model"}),
    ("forest three", "validation", {"max_nodes": 100, "container": "booster"}),
    ("small values", "validation", {"max_nodes": 60, "format": "c", "leaf_bits": 8}),
    # These are for their cautions.
    ("extra trees", "train", {"max_nodes": 60}),
    ("series", "train", {"max_nodes": 60}),
    ("repeated", "train", {"max_nodes": 60}),
    ("forest", "shuffled", {"max_nodes": 60}),
    ("old two", "validation", {"max_changed": 0.0001}),
]
SELECT = [
    ("forest", "unseen", {}),
    ("forest", "train", {"size": 5, "rows": "training"}),
    ("forest three", "unseen", {"method": "greedy", "metric": "log_loss"}),
    ("forest three", "unseen", {"method": "oo"}),
    ("forest values", "unseen", {"tolerance": 0.3, "confidence": 0.9}),
]
SUBSET = [
    *(
        (name, "no rows", {"members": [2, 0]})
        for name in ["bagging", "adaboost", "voting", "xgb two", "cat words", *WRAPPED]
    ),
    *(
        (name, "no rows", {"members": [1, 4, 6], "weights": [1, 2, 0.5]})
        for name in ["forest", "forest values", "lgb words", "hist value"]
    ),
    ("stacking", "undeclared", {"members": [0, 2]}),
    ("isolation", "train unlabelled", {"members": [3, 1, 9]}),
    ("sigmoid folds", "train unlabelled", {"members": [0, 1, 2, 13, 14]}),
    ("isotonic frozen", "undeclared", {"members": [0, 1, 2, 3]}),
]
SERVED = ["forest", "forest three", "small values", "adaboost", "adaboost values", "xgb two"]
SERVED += ["lgb words", "hist value", "cat words", "sigmoid folds", "isotonic folds", "isolation"]
SERVED += ["fixed threshold", "hard vote", "soft vote", "text pipeline", "log target"]
SOURCE = [".py", ".mjs", ".c"]
EXPORT = [
    *((name, ending, {}) for name in SERVED for ending in [*SOURCE, ".onnx"]),
    *(("xgb two", ending, {"leaf_bits": 8}) for ending in SOURCE),
    *(("small values", ending, {"leaf_bits": 16}) for ending in SOURCE),
    *(("lgb words", end, {"threshold": 0.3, "pos_label": "low"}) for end in [*SOURCE, ".onnx"]),
    *(("old two", ending, {"X": None}) for ending in [".c", ".onnx"]),
    *((name, ".c", {"label_only": True}) for name in ["forest three", "adaboost"]),
]
COMPILE = [
    *((name, "unseen", {}) for name in [*SERVED, "bare xgb softmax", "sampler pipeline"]),
    ("forest", "unseen", {"confidence": 0.99}),
    ("forest three", "unseen", {"confidence": 1}),
]


@cache
def arithmetic():
    """Returns a digest of the last bits of this machine's arithmetic, which a search magnifies."""
    parts = [np.tanh(TWO.X.astype(np.float32)), np.exp(TWO.X), WEIGHTS @ TWO.X_new]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]


def predictions(model, X):
    if type(model).__name__ == "Booster" and hasattr(model, "inplace_predict"):
        return model.inplace_predict(X, predict_type="margin")
    methods = "predict_proba", "decision_function", "predict"
    return next(getattr(model, method) for method in methods if hasattr(model, method))(X)


def answers(model, X):
    return {"predictions": predictions(model, X[:4]).tolist(), "labels": labels(model, X)}


def labels(model, X):
    """Returns the classes of 40 rows as one text, or None if the model predicts no classes."""
    if type(model).__name__ == "Booster":
        return None
    predicted = np.ravel(model.predict(X[:40]))
    return None if predicted.dtype.kind == "f" else " ".join(map(str, predicted))


def arguments(rows, which):
    """Returns X, y, and the options that say what rows they are."""
    X, y, X_new, y_new = rows
    if which == "shuffled":
        order = np.arange(len(y)) * 7 % len(y)
        return X[order], y[order], {}
    if which == "overlapping validation":
        return X, y, {"validation": (np.r_[X_new, X[:80]], np.r_[y_new, y[:80]])}
    return {
        "no rows": (None, None, {}),
        "train": (X, y, {}),
        "train unlabelled": (X, None, {}),
        "unseen": (X_new, y_new, {"rows": "unseen"}),
        "unseen unlabelled": (X_new, None, {"rows": "unseen"}),
        "undeclared": (X_new, y_new, {}),
        "mislabelled": (X_new, y_new[::-1], {"rows": "unseen"}),
        "validation": (X, y, {"validation": (X_new, y_new)}),
    }[which]


def without_ratio(verdict, summary):
    """Masks the ratio of the sizes. Whether a small one is told at all depends on the pickles."""
    before, after = (summary[side]["nodes"] or 0 for side in ("before", "after"))
    if 2 * after < before:
        return re.sub(r"[\d.]+x smaller", "#x smaller", verdict)
    return re.sub(r" \([\d.]+x smaller.*?\)", "", verdict)


def printed(result, summary):
    """Returns the summary's lines. Times and sizes are masked, with the spacing that they set."""
    verdict, comparison, *rest = str(result).split("\n\n")
    comparison = re.sub(r"[\d.]+ ([kMG]?B|m?s)\b", "#", comparison)
    return [
        without_ratio(" ".join(verdict.split()), summary),
        *(re.sub("  +", " | ", line.strip()) for line in comparison.splitlines()),
        *"\n\n".join(rest).splitlines(),
    ]


def summarised(result):
    summary = result.to_dict()
    for side in ("before", "after"):  # a pickle's size changes with its library's version
        del summary[side]["bytes"]
    summary["verdict"] = without_ratio(summary["verdict"], summary)
    return {"summary": summary, "text": printed(result, summary)}


def curve(result):
    return result.curve[["score", "arbitrary", "loss_high"]][::3].to_dict("list")


def shrunk(call, name, which, options):
    model, rows = fitted(name)
    X, y, about_rows = arguments(rows, which)
    try:
        result = call(model, X, y, **about_rows, **options)
    except thinwood.NoEstimateError as error:
        return {"refusal": str(error)}
    figures = summarised(result) | answers(result.model, rows.X_new)
    # Each size on the curve of `compress` would be a whole compression.
    return figures if call is thinwood.compress else figures | {"curve": curve(result)}


def selected(name, which, options):
    model, rows = fitted(name)
    X, y, about_rows = arguments(rows, which)
    saved = np.stack([predictions(member, X) for member in model.estimators_], axis=1)
    result = thinwood.select(saved, y, **about_rows, **options)
    return summarised(result) | {"curve": curve(result)}


def subset(name, which, options):
    model, rows = fitted(name)
    X, y, _ = arguments(rows, which)
    return answers(thinwood.subset(model, X=X, y=y, **options), rows.X_new)


def compiled(name, which, options):
    model, rows = fitted(name)
    X = arguments(rows, which)[0]
    predictor = thinwood.compile(model, **options)
    polling = {"polling": str(predictor.polling(X))} if "confidence" in options else {}
    return answers(predictor, X) | polling


def exported(name, ending, options):
    """Returns what an export says of itself, its sizes, and what the file predicts when run."""
    model, rows = fitted(name)
    options = {"X": rows.X} | options
    is_label_only = options.pop("label_only", False)
    with TemporaryDirectory() as folder:
        path = Path(folder, f"model{ending}")
        result = thinwood.export(model, path, **options)
        summary = result.to_dict() | {"paths": [written.name for written in result.paths]}
        on_disk = sum(written.stat().st_size for written in result.paths)
        sizes = {"reported": summary.pop("bytes"), "on disk": on_disk}
        text = re.sub(r"[\d.]+ [kM]?B\b", "#", str(result).replace(f"{folder}/", ""))
        outputs = labels_alone(path, rows.X_new) if is_label_only else run(path, model, rows.X_new)
    return {"summary": summary, "text": text.splitlines(), "sizes": sizes, **outputs}


def run(path, model, X):
    file = strangers.C(path, True) if path.suffix == ".c" else strangers.RUNNERS[path.suffix](path)
    ask = file.predict_proba if hasattr(model, "predict_proba") else file.predict
    if hasattr(model, "score_samples"):
        ask = partial(outlier_scores, file)
    elif not hasattr(model, "predict_proba") and hasattr(model, "classes_"):  # a hard vote
        return {"labels": labels(file, X)}
    return {"predictions": ask(X[:4]).tolist(), "labels": labels(file, X)}


def outlier_scores(file, X):
    if isinstance(file, strangers.Python):
        return np.array(file.module["decision_function"](strangers.plain(X)))
    if isinstance(file, strangers.JavaScript):
        return np.array(file.call("decisionFunction", strangers.plain(X)))
    return file.predict_proba(X)


def labels_alone(path, X):
    """Builds the C file with nothing but its label, and runs that."""
    binary = path.with_suffix(".so")
    strangers.call("gcc", "-shared", "-fPIC", "-DMODEL_LABEL_ONLY", path, "-o", binary)
    library = ctypes.CDLL(str(binary))
    positions = [library.model_label(row.ctypes) for row in X[:40].astype(np.float32)]
    return {"labels": " ".join(map(str, positions)), "predicts": hasattr(library, "model_predict")}


def figures(measure, *case):
    """Returns a case's figures as JSON would give them back, to nine digits."""
    text = json.dumps(measure(*case))
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}"))


def title(call, name, which, options):
    plain = (
        f"{key}={value}" if isinstance(value, str | int | float) else key
        for key, value in options.items()
    )
    return ", ".join([f"{call} {name}", which, *plain])


CASES = {
    title(call, *case): partial(figures, measure, *case)
    for call, measure, cases in [
        ("prune", partial(shrunk, thinwood.prune), PRUNE),
        ("compress", partial(shrunk, thinwood.compress), COMPRESS),
        ("select", selected, SELECT),
        ("subset", subset, SUBSET),
        ("export", exported, EXPORT),
        ("compile", compiled, COMPILE),
    ]
    for case in cases
}

if __name__ == "__main__":
    hasten(pytest.MonkeyPatch())
    threadpool_limits(1)  # as in `make test`, since threads change how sums are rounded
    store_new_models()
    pins = {"arithmetic": arithmetic()} | {name: measure() for name, measure in CASES.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(pin)}" for name, pin in pins.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
