"""`thinwood.compile`."""

from functools import partial
from numbers import Real
from typing import Any

from joblib import effective_n_jobs

from thinwood._models.columns import with_categories
from thinwood._runtime.compiled import CompiledModel, compiled
from thinwood._utils.arrays import usual_errors
from thinwood._utils.checks import check_jobs
from thinwood._utils.errors import InputError


@usual_errors()
def compile(
    model: Any, confidence: float | None = None, n_jobs: int | None = None, *, X: Any = None
) -> CompiledModel:
    """A predictor that gives the model's own answers, several times as fast.

    It is checked against the model, on rows that lie on its thresholds, before it is returned.

    Parameters
    ----------
    model : fitted estimator
        A tree, a forest, boosted trees, a linear model, a perceptron, a compressed model, or a
        vote, a bag or a stack of those. A pipeline's imputers, scalers, encoders and selectors are
        folded into the splits and weights. If it has any other step, all run as they are.
    confidence : float, optional
        Lets ``predict`` stop asking trees once a row's vote is this sure to stand. At 1 it stops
        only when the outcome cannot change. ``predict_proba`` always asks every tree.
    n_jobs : int, optional
        Threads for a large batch; by default one for each core. It changes no result.
    X : rows, optional
        The training rows, for a model that keeps only hashes of its categories. With their names,
        it answers one row many times as fast.

    Returns
    -------
    CompiledModel
        With ``predict``; and for a classifier, ``predict_proba`` and ``polling``; or for an
        isolation forest, ``decision_function`` and ``score_samples``. They take
        arrays, pandas and polars frames, a dict for one row, or a list of dicts.

    Raises
    ------
    InputTypeError
        If the model is of a kind that this call does not take.
    VerificationError
        If the result does not give the model's own answers.
    InputError
        If `confidence` is out of range, or the model has no vote to stop early.

    See Also
    --------
    thinwood.export : Write the model as code that needs no thinwood.

    References
    ----------
    Hernández-Lobato, Martínez-Muñoz and Suárez (2009), "Statistical instance-based pruning in
    ensembles of independent classifiers", for `confidence`.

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
    again = partial(_compile_again, confidence=confidence, n_jobs=n_jobs)
    return compiled(with_categories(model, X), confidence, n_threads, again)


def _compile_again(model: Any, confidence: float | None, n_jobs: int | None) -> CompiledModel:
    """Compile an unpickled model. Pickles name this function, so it must stay here."""
    return compile(model, confidence, n_jobs)
