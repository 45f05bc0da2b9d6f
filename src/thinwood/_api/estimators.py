"""Estimators that fit an ensemble and prune it in one step."""

import warnings
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import assert_all_finite, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.selection import prune_with
from thinwood._data.settings import Settings
from thinwood._leakage.dependence import DistinctRows, Duplicates, how_rows_depend, with_copies
from thinwood._leakage.overlap import JUST_FITTED
from thinwood._models.registry import innermost
from thinwood._models.training import fit_weighted
from thinwood._utils import checks
from thinwood._utils.arrays import Array, Bools, code_type, usual_errors
from thinwood._utils.errors import InputError, InputTypeError, NoEstimateError
from thinwood._utils.rows import count_rows, is_dask, refuse_to_gather, take_rows
from thinwood._utils.splits import check_cv, check_groups, hold_out

_DEFAULT_HOLDOUT = 0.25
_FEWEST_ROWS_TO_HOLD_OUT = 20

_DOC = """Fit an ensemble, prune it, and keep only the result.

    Parameters
    ----------
    estimator : unfitted ensemble, optional
        Any that `thinwood.prune` takes; by default a random forest. A ``FrozenEstimator`` is
        pruned as it is, and being a parameter it stays unpruned in the pickle.
    {method, size, metric, tolerance, confidence, max_changed, pos_label, max_bytes, max_latency}
    {batch_size, format, max_comparisons, cpu, input_type, layout}
    holdout : "auto" or float
        The share of rows that is kept from the ensemble's fit to prune it on. "auto" is 0 for an
        ensemble that bootstraps, which has out-of-bag rows, unless there are groups; else 0.25.
        Of rows in time order, the last are held out. If `cv` is a splitter, the test rows of its
        last split are held out instead.
    {cv}
    random_state : int, NumPy generator or None, default 0
        Seeds the split, the pruning, and any part of `estimator` that has no seed of its own.
    {n_jobs}

    Attributes
    ----------
    estimator_ : fitted ensemble
        The pruned model. It is a stock estimator, and can be shipped on its own.
    members_ : array of int
        The positions of the trees kept, in the order chosen.
    weights_ : array of float
        Each one's share of the vote.
    summary_ : dict or None
        ``PruneResult.to_dict()``, unless `size` was given and so nothing had to be measured.

    Raises
    ------
    ThinwoodError
        From ``fit``, whichever `thinwood.prune` would raise.

    See Also
    --------
    thinwood.prune : Prune a model that is fitted already.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> PrunedClassifier(RandomForestClassifier(50, random_state=0), size=9).fit(X, y).estimator_
    RandomForestClassifier(n_estimators=9, random_state=0)
    """


class _Pruned(base.MetaEstimatorMixin, base.BaseEstimator):  # type: ignore[misc]
    # For pickles of format 1, which lack these.
    max_changed: float | str | None = None
    pos_label: Any = None
    format: str = "joblib"
    max_comparisons: int | None = None
    cpu: str | None = None
    input_type: str | None = None
    layout: str | None = None

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: Any = "auto",
        size: int | float | str | None = None,
        metric: Any = None,
        tolerance: float | str | None = None,
        confidence: float | None = None,
        max_changed: float | str | None = None,
        pos_label: Any = None,
        max_bytes: int | str | None = None,
        max_latency: float | str | None = None,
        batch_size: int = 1,
        format: str = "joblib",
        max_comparisons: int | None = None,
        cpu: str | None = None,
        input_type: str | None = None,
        layout: str | None = None,
        holdout: str | float = "auto",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.size = size
        self.metric = metric
        self.tolerance = tolerance
        self.confidence = confidence
        self.max_changed = max_changed
        self.pos_label = pos_label
        self.max_bytes = max_bytes
        self.max_latency = max_latency
        self.batch_size = batch_size
        self.format = format
        self.max_comparisons = max_comparisons
        self.cpu = cpu
        self.input_type = input_type
        self.layout = layout
        self.holdout = holdout
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    @usual_errors()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit and prune.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix
            The training rows.
        y : array of shape (rows,)
            Their targets.
        sample_weight : array of shape (rows,), optional
            They go to the ensemble's fit too, whose random draws then differ from those on
            repeated rows.
        groups : array of shape (rows,), optional
            Rows of one group are held out together.

        Returns
        -------
        self
        """
        name = type(self).__name__
        if y is None:
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        if is_dask(X):
            refuse_to_gather("Fitting an ensemble", "Fit it on a sample, and pass it to prune.")
        X, y = indexable(X, column_or_1d(y, warn=True))
        assert_all_finite(y, input_name="y")
        if is_classifier(self):
            check_classification_targets(y)
            checks.check_classes(len(pd.unique(y)))
        ensemble = innermost(self._template())
        planned = getattr(ensemble, "n_estimators", None)
        # Boosting may stop long before its count, so there the fitted model is checked.
        if hasattr(ensemble, "bootstrap") and isinstance(planned, Integral):
            checks.check_members(int(planned))
        weight = checks.check_weights(sample_weight, "sample_weight", len(y))
        groups = None if groups is None else checks.as_column(groups, "groups", len(y))
        seed = checks.check_seed(self.random_state)

        model = self._seeded_clone(seed)
        held = self._held_rows(model, X, y, groups, seed)
        rows, claim = np.arange(len(y)), "auto"
        if not isinstance(model, FrozenEstimator):
            fitting = np.flatnonzero(~held)
            X_fit = take_rows(X, fitting) if held.any() else X
            fit_weighted(model, X_fit, y[fitting], None if weight is None else weight[fitting])
            rows, claim = (np.flatnonzero(held), "unseen") if held.any() else (rows, JUST_FITTED)

        settings = replace(
            Settings.of(self.get_params(deep=False)),
            rows=claim,
            random_state=seed,
            sample_weight=None if weight is None else weight[rows],
            groups=None if groups is None else groups[rows],
            # A splitter has set the held-out rows already.
            cv=None if held.any() and not isinstance(self.cv, int) else self.cv,
        )
        X = take_rows(X, rows) if len(rows) < count_rows(X) else X
        try:
            result = prune_with(model, X, y[rows], settings, or_original=True)
        except NoEstimateError as error:
            raise InputError(
                f"{error} {name} has no validation. It takes holdout=0.25 for rows "
                "that are independent or in time order, and groups for near copies."
            ) from None
        self.estimator_, self.members_, self.weights_ = result.model, result.members, result.weights
        self.summary_ = None if self.size is not None else result.to_dict()
        if (summary := self.summary_) and (
            summary["failures"] or (summary["why_original"] and not summary["is_estimate"])
        ):
            warnings.warn(summary["verdict"], stacklevel=2)  # `fit` prints no summary
        return self

    def get_metadata_routing(self) -> Any:
        """With metadata routing on, `fit` asks for weights and groups."""
        request = super().get_metadata_routing()
        for name in ("sample_weight", "groups"):
            request.fit.add_request(param=name, alias=True)
        return request

    def predict(self, X: Any) -> Array:
        """The pruned ensemble's predictions."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict(X))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimator_.feature_names_in_)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self._template()).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def _template(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        classifies = isinstance(self, base.ClassifierMixin)
        return RandomForestClassifier() if classifies else RandomForestRegressor()

    def _seeded_clone(self, seed: int) -> Any:
        model = clone(self._template())
        if is_classifier(model) != is_classifier(self):
            other = "PrunedClassifier" if is_classifier(model) else "PrunedRegressor"
            raise InputTypeError(
                f"{type(self).__name__} cannot hold a {type(model).__name__}. Use {other}."
            )
        unset = (name for name, value in model.get_params().items() if value is None)
        unseeded = [name for name in unset if name.endswith("random_state")]
        seeds = {name: seed + at for at, name in enumerate(unseeded)}
        return model.set_params(**seeds) if seeds else model

    def _held_rows(self, model: Any, X: Any, y: Array, groups: Array | None, seed: int) -> Bools:
        splits = check_cv(self.cv, X, y, groups, len(y))
        if isinstance(splits, list):
            return splits[-1].test
        share: Any = self.holdout
        if share == "auto":
            bootstraps = getattr(innermost(model), "bootstrap", False) and groups is None
            share = 0 if bootstraps or len(y) < _FEWEST_ROWS_TO_HOLD_OUT else _DEFAULT_HOLDOUT
        if not (isinstance(share, Real) and 0 <= float(share) <= 0.9):
            raise InputError(f"holdout is {share!r}. Pass 'auto', or a share from 0 to 0.9.")
        if not share:
            return np.zeros(len(y), bool)
        units, target = check_groups(groups, "groups", len(y)), _as_target(y, is_classifier(self))
        copies, in_order = Duplicates(X, target).copies, False
        if groups is None:
            in_order, near_copies = how_rows_depend(DistinctRows.of(X, target), target, copies)
            if near_copies:  # no rows that were held out would be new to the model
                return np.zeros(len(y), bool)
        held = hold_out(target, with_copies(units, copies), float(share), seed, in_order)
        if not is_classifier(self):
            return held
        # The ensemble must see every class, so a class that was wholly held out goes back.
        lost = ~np.isin(target, target[~held])
        return np.asarray(held & ~(lost if units is None else np.isin(units, units[lost])))


def _as_target(y: Array, has_classes: bool) -> Array:
    if not has_classes:
        return y.astype(np.float64)
    classes, codes = np.unique(y, return_inverse=True)
    return codes.astype(code_type(len(classes)))


def _has_probabilities(self: _Pruned) -> bool:
    return hasattr(getattr(self, "estimator_", self._template()), "predict_proba")


@with_shared_parameters
class PrunedClassifier(base.ClassifierMixin, _Pruned):  # type: ignore[misc]
    __doc__ = _DOC

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The pruned ensemble's probabilities."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict_proba(X))

    @property
    def classes_(self) -> Array:
        return np.asarray(self.estimator_.classes_)


@with_shared_parameters
class PrunedRegressor(base.RegressorMixin, _Pruned):  # type: ignore[misc]
    __doc__ = _DOC.replace("Classifier", "Regressor").replace("load_wine", "load_diabetes")


# Pickles name the public home, so that this file is free to move.
PrunedClassifier.__module__ = PrunedRegressor.__module__ = "thinwood"
