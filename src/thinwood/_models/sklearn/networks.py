"""Linear models and perceptrons, read as dense layers."""

from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from thinwood._metrics.task import several_targets
from thinwood._models.adapter import require_fitted
from thinwood._trees import heads
from thinwood._trees.network import Inputs, Layer, Network
from thinwood._trees.tree import damaged
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputTypeError

# By class, less "Classifier" or "Regressor". Each predicts from `X @ coef_.T + intercept_`.
LINEAR = """ARDRegression BayesianRidge ElasticNet ElasticNetCV Gamma Huber Lars LarsCV Lasso
    LassoCV LassoLars LassoLarsCV LassoLarsIC LinearDiscriminantAnalysis LinearRegression LinearSVC
    LinearSVR LogisticRegression LogisticRegressionCV OrthogonalMatchingPursuit
    OrthogonalMatchingPursuitCV PassiveAggressive Perceptron Poisson Quantile Ridge RidgeCV
    RidgeClassifierCV SGD TheilSen Tweedie""".split()  # noqa: SIM905


def of_linear(estimator: Any) -> Network:
    require_fitted(estimator, "coef_")
    coef = estimator.coef_.toarray() if sparse.issparse(estimator.coef_) else estimator.coef_
    weights = np.array(coef, np.float64, ndmin=2).T
    layer = Layer(weights, np.zeros(weights.shape[1]) + estimator.intercept_)
    build = partial(_checked, estimator)
    if not is_classifier(estimator):
        link = getattr(getattr(estimator, "_base_loss", None), "link", None)
        return build([layer], link="exp" if type(link).__name__ == "LogLink" else "identity")
    is_binary = len(layer.bias) == 1
    if not hasattr(estimator, "predict_proba"):  # each class gets its score
        both = Layer(weights * [-1, 1], layer.bias * [-1, 1]) if is_binary else layer
        return build([both], link="raw", decision_scale=0.5 if is_binary else 1)
    if getattr(estimator, "loss", None) == "modified_huber":
        if not is_binary:  # where all shares are cut off at 0, its label is not among them
            raise InputTypeError(
                "With many classes, the labels of the loss 'modified_huber' do not follow from its "
                "probabilities. Use thinwood.compress, whose result can be written."
            )
        return build([layer], link="raw", head=_huber_shares)
    if is_binary:
        return build([layer], link="logistic")
    state = vars(estimator)
    if "loss" in state or state.get("multi_class") == "ovr" or state.get("solver") == "liblinear":
        return build([layer], link="raw", head=_one_vs_rest)
    return build([layer], link="softmax")


def of_perceptron(estimator: Any) -> Network:
    require_fitted(estimator, "coefs_")
    pairs = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    layers = [Layer(*(np.array(part, np.float64) for part in pair)) for pair in pairs]
    if estimator.activation == "identity":
        layers = [
            reduce(lambda a, b: Layer(a.weights @ b.weights, a.bias @ b.weights + b.bias), layers)
        ]
    for at in range(len(layers) - 1) if estimator.activation == "logistic" else ():
        # The logistic function of z is (1 + tanh(z / 2)) / 2.
        (weights, bias), (later_weights, later_bias) = layers[at : at + 2]
        layers[at] = Layer(weights / 2, bias / 2)
        layers[at + 1] = Layer(later_weights / 2, later_bias + later_weights.sum(axis=0) / 2)
    activation = "relu" if estimator.activation == "relu" else "tanh"
    return _checked(estimator, layers, activation=activation, link=estimator.out_activation_)


def of_levenberg_marquardt(estimator: Any) -> Network:
    require_fitted(estimator, "output_weights_")
    hidden, output, varies = (
        estimator.hidden_weights_,
        2 * estimator.output_weights_,
        estimator.scale_ > 0,
    )
    layers = [
        Layer((hidden[:, :-1] * varies).T, hidden[:, -1]),
        Layer(output[:, :-1].T, output[:, -1]),
    ]
    scale: Floats = np.where(varies, estimator.scale_, 1)
    inputs = Inputs.plain(len(scale))._replace(centre=estimator.centre_, scale=scale)
    if len(output) == 1:
        return _checked(estimator, layers, inputs, activation="tanh", link="logistic")
    return _checked(estimator, layers, inputs, activation="tanh", link="raw", head=_one_vs_rest)


def _checked(
    estimator: Any, layers: list[Layer], inputs: Inputs | None = None, **fields: Any
) -> Network:
    """Return the network. The kernel checks no index, so layers that do not fit are refused."""
    widths = [estimator.n_features_in_, *(len(layer.bias) for layer in layers)]
    inputs = Inputs.plain(widths[0]) if inputs is None else inputs
    shapes = [(layer.weights.shape, layer.bias.ndim) for layer in layers]
    if shapes != [(shape, 1) for shape in pairwise(widths)] or len(inputs.feature) != widths[0]:
        raise damaged("its layers do not fit each other")
    if not all(np.isfinite(part).all() for layer in layers for part in layer):
        raise damaged("a weight is not a number")
    has_labels = getattr(getattr(estimator, "_label_binarizer", None), "y_type_", "")
    if "multilabel" in has_labels or (widths[-1] > 1 and not is_classifier(estimator)):
        raise several_targets(f"This {type(estimator).__name__}", f"{widths[-1]} targets at once")
    return Network(inputs, layers, **fields)


def _huber_shares(scores: heads.Columns) -> heads.Columns:
    return heads.with_complement([(np.clip(scores[0], -1, 1) + 1) / 2])


def _one_vs_rest(scores: heads.Columns) -> heads.Columns:
    """Return the sigmoids as shares of their sum, by way of logarithms so that none underflows."""
    logarithms = [np.minimum(score, 0) - np.log1p(np.exp(-np.abs(score))) for score in scores]
    return heads.linked("softmax", logarithms)
