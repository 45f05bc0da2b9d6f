"""`thinwood.compile` and `thinwood.to_onnx`."""

import warnings
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from joblib import effective_n_jobs

from thinwood._io.formats.onnx_files import Onnx
from thinwood._io.output import check_outputs
from thinwood._models.tree_model import as_tree_model, snapshot
from thinwood._serving.compiled import CompiledModel, compiled
from thinwood._utils.checks import check_jobs
from thinwood._utils.errors import InputError, InputTypeError


def compile(
    model: Any, confidence: float | None = None, n_jobs: int | None = None
) -> CompiledModel:
    """A predictor that gives the model's own answers, several times as fast.

    It is checked against the model, on rows that lie on its thresholds, before it is returned.

    Parameters
    ----------
    model : fitted tree model
        A tree, a forest, bagged or boosted trees, a compressed model, or a vote of those. The
        earlier steps of a pipeline run as they are.
    confidence : float, optional
        Lets ``predict`` stop asking trees once a row's vote is this sure to stand. At 1 it stops
        only when the outcome cannot change. ``predict_proba`` always asks every tree.
    n_jobs : int, optional
        Threads for a large batch; by default one for each core. It changes no result.

    Returns
    -------
    CompiledModel
        With ``predict``; and for a classifier, ``predict_proba`` and ``polling``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = RandomForestClassifier(50, random_state=0).fit(X, y)
    >>> bool((compile(forest).predict_proba(X) == forest.predict_proba(X)).all())
    True
    """
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 < confidence <= 1):
        raise InputError(
            f"confidence is {confidence!r}. Pass a level above 0.5 and up to 1, such as 0.99."
        )
    n_threads = effective_n_jobs(check_jobs(n_jobs) or -1)
    tree_model = as_tree_model(model)
    again = partial(_compile_again, confidence=confidence, n_jobs=n_jobs)
    return compiled(tree_model, confidence, n_threads, snapshot(model), again)


def to_onnx(model: Any, path: str | PathLike[str], X: Any = None) -> Path:
    """Write a tree model as an ONNX file, once onnxruntime has reproduced its predictions.

    The file takes one float32 matrix, ``X``. It gives ``label`` and ``probabilities``, or for a
    regressor ``value``. It needs the extra ``onnx``.

    Parameters
    ----------
    model : fitted tree model
        As in `thinwood.compile`, but a pipeline may only number its categories.
    path : path
        An earlier file there is replaced only by one that has passed the check.
    X : rows, optional
        Real rows to check on, besides made-up ones that lie on the thresholds. For a model that
        compares in float64, they also settle how its thresholds are rounded.
    """
    if not isinstance(path, str | PathLike):
        raise InputTypeError(f"path is a {type(path).__name__}. Pass to_onnx(model, 'model.onnx').")
    check_outputs([Path(path)])
    for caution in Onnx().save(model, Path(path), None, X):
        warnings.warn(caution, stacklevel=2)
    return Path(path)


def _compile_again(model: Any, confidence: float | None, n_jobs: int | None) -> CompiledModel:
    """Pickles name this function, so it must stay here."""
    return compile(model, confidence, n_jobs)
