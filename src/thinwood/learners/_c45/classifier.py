"""The estimator. Pickles name this module and the fitted attributes, so none of them may move."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError
from thinwood.learners._c45 import inputs
from thinwood.learners._c45.growing import grow
from thinwood.learners._c45.pruning import finish


class C45Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Grow a C4.5 release 8 decision tree, with the defaults and tie-breaking of Weka's J48.

    Nominal columns split one way for each category and numeric columns in two. A row with a missing
    value goes down every branch in part, in training and in prediction. A category that training
    did not see counts as missing.

    Parameters
    ----------
    prune : bool, default=True
        Apply error-based pruning with subtree raising. Splits that save no training errors are
        removed either way.
    categorical_features : list of int, list of str, boolean mask or None, default=None
        The nominal columns, which may hold text or numeric codes. None means a DataFrame's
        category, string, object and bool columns, and no column of an array.
    confidence_factor : float in (0, 0.5], default=0.25
        Lower values prune more.
    min_samples_leaf : int, default=2
        The weight that at least two branches of a split must have. Other branches may have less.

    Attributes
    ----------
    tree_ : Tree
        The nodes as flat arrays, and their number as ``node_count``.
    classes_ : ndarray of shape (n_classes,)
    is_categorical_ : ndarray of bool, of shape (n_features,)
    category_labels_ : dict of int to list
        By column, the labels that the codes in ``tree_.category`` stand for. It is empty after
        fitting a numeric array, whose codes are used as they are.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    See Also
    --------
    sklearn.ensemble.BaggingClassifier : Makes a pool of these, as in the EPIC paper.

    References
    ----------
    Quinlan (1993), "C4.5: Programs for Machine Learning".

    Examples
    --------
    >>> from thinwood.learners import C45Classifier
    >>> X, y = [["red"], ["green"], ["blue"]] * 4, ["stop", "go", "go"] * 4
    >>> tree = C45Classifier(categorical_features=[0]).fit(X, y)
    >>> tree.get_n_leaves(), tree.predict([["red"], ["amber"]]).tolist()
    (3, ['stop', 'go'])
    """

    def __init__(
        self,
        prune: bool = True,
        categorical_features: Any = None,
        confidence_factor: float = 0.25,
        min_samples_leaf: int = 2,
    ) -> None:
        self.prune = prune
        self.categorical_features = categorical_features
        self.confidence_factor = confidence_factor
        self.min_samples_leaf = min_samples_leaf

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. Weights count rows: 2 is a row given twice, and 0 a row left out.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            The training rows.
        y : array of shape (rows,)
            Their labels.
        sample_weight : array of shape (rows,), optional
            By default 1 for each row.

        Returns
        -------
        self
        """
        self._check_parameters()
        table = inputs.as_table(X)
        classes, target = inputs.classes_and_codes(y, len(table))
        weights = inputs.row_weights(sample_weight, len(table))
        if inputs.is_plain(X) and not hasattr(self, "feature_names_in_"):
            self.n_features_in_ = X.shape[1]
        else:
            validate_data(self, X, skip_check_array=True)
        names = getattr(self, "feature_names_in_", None)
        nominal = inputs.nominal_mask(table, self.categorical_features, names)

        used = np.flatnonzero(weights)
        labels = inputs.find_labels(table, nominal, used)
        columns = np.ascontiguousarray(inputs.as_numbers(table, nominal, labels)[used].T)
        target, weights = target[used], weights[used]
        grown = grow(columns, nominal, target, weights, float(self.min_samples_leaf))
        confidence = float(self.confidence_factor) if self.prune else 0.0
        self.tree_ = finish(grown, columns, target, weights, len(classes), confidence)
        self.classes_, self.is_categorical_, self.category_labels_ = classes, nominal, labels
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the class shares of the training weight in the leaves that each row reaches.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            The rows.

        Returns
        -------
        array of shape (rows, classes)
        """
        self._check_fitted()
        table = inputs.as_table(X)
        as_fitted = inputs.is_plain(X) and X.shape[1] == self.n_features_in_
        if not as_fitted or hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        numbers = inputs.as_numbers(table, self.is_categorical_, self.category_labels_)
        return self.tree_.predict_proba(numbers)

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row, or the first of those that tie.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
            The rows.

        Returns
        -------
        array of shape (rows,)
        """
        codes = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[codes])

    def get_n_leaves(self) -> int:
        """Count the leaves. As in J48, this includes those that no training row reached."""
        self._check_fitted()
        return self.tree_.n_leaves

    def get_depth(self) -> int:
        """Return the most tests on any path from the root."""
        self._check_fitted()
        return self.tree_.max_depth

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "tree_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # the full check is slow beside a small prediction
            check_is_fitted(self)

    def _check_parameters(self) -> None:
        factor: object = self.confidence_factor
        least: object = self.min_samples_leaf
        if not isinstance(self.prune, bool | np.bool_):
            raise InputError(f"prune is {self.prune!r}, but must be True or False.")
        if not (isinstance(factor, Real) and 0 < float(factor) <= 0.5):
            raise InputError(
                f"confidence_factor is {factor!r}, but must be above 0 and at most 0.5. "
                "For no pruning, pass prune=False."
            )
        if not (isinstance(least, Integral) and int(least) >= 1):
            raise InputError(f"min_samples_leaf is {least!r}, but must be an integer of 1 or more.")
