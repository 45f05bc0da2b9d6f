"""`thinwood demo`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from thinwood._cli import options
from thinwood._cli.console import print_json, show

_TREES, _KEPT, _ARBITRARY_SUBSETS = 300, 40, 20
_SMALLER = 100


def demo(as_json: options.Json = False) -> None:
    """Prune and compress a forest on handwritten digits, and test both on held-out rows.

    \b
    Example:
      thinwood demo
    """
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import log_loss
    from sklearn.model_selection import train_test_split

    import thinwood
    from thinwood._files.base import JOBLIB
    from thinwood._models.registry import count_nodes
    from thinwood._report import text
    from thinwood._report.timing import compiled_seconds
    from thinwood._utils.errors import byte_size, duration
    from thinwood._utils.execution import median_seconds

    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)
    forest = RandomForestClassifier(_TREES, random_state=0).fit(X, y)
    pruned = thinwood.prune(forest, X, y, size=_KEPT).model
    budget = (count_nodes(forest) or 0) // _SMALLER
    compressed = thinwood.compress(forest, X, y, max_nodes=budget, n_jobs=-1, verbose=True).model

    rng = np.random.default_rng(0)
    draws = [rng.choice(_TREES, _KEPT, replace=False) for _ in range(_ARBITRARY_SUBSETS)]
    arbitrary = [thinwood.subset(forest, members) for members in draws]
    sides = {"whole": [forest], "pruned": [pruned], "arbitrary": arbitrary}
    sides["compressed"], (new_trees,) = [compressed], compressed[0].estimators_
    figures = {
        side: {
            "members": len((new_trees if side == "compressed" else models[0]).estimators_),
            "nodes": round(np.mean([count_nodes(model) or 0 for model in models])),
            "bytes": round(np.mean([JOBLIB.size(model) or 0 for model in models])),
            "predict_seconds": median_seconds(partial(models[0].predict, X_test)),
            "compiled_seconds": compiled_seconds(models[0], X_test),
            "accuracy": np.mean([model.score(X_test, y_test) for model in models]),
            "log_loss": np.mean([log_loss(y_test, m.predict_proba(X_test)) for m in models]),
        }
        for side, models in sides.items()
    }
    if as_json:
        print_json(figures)
        return

    lines: list[tuple[str, str, Callable[[Any], str]]] = [
        ("trees", "members", str),
        ("nodes", "nodes", "{:,}".format),
        ("size as joblib", "bytes", byte_size),
        ("time in scikit-learn", "predict_seconds", duration),
        ("time when compiled", "compiled_seconds", duration),
        ("test accuracy", "accuracy", text.score),
        ("test log-loss", "log_loss", text.score),
    ]
    cells = [[label, *(form(side[key]) for side in figures.values())] for label, key, form in lines]
    show(f"A random forest on handwritten digits, shrunk on its own {len(y):,} training rows:\n")
    show(text.table([["", "original", "pruned", "a random choice", "compressed"], *cells]))
    show(
        f"\nTimes and scores are for {len(y_test)} held-out rows; one row is "
        f"{1 / len(y_test):.4f} of accuracy.\n"
        f"A random choice is the mean of {_ARBITRARY_SUBSETS} random sets of {_KEPT} trees.\n"
        "scikit-learn is slow for each tree, however small. thinwood.compile and export are not.\n"
        "On your own model:  thinwood compress DATA.csv --target COL --model FILE -o small.joblib"
    )
