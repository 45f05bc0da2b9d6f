"""From a raw prediction, which is a sum of trees, to probabilities or values."""

from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from thinwood._utils.arrays import Floats

# "logistic" is of two classes, and "sigmoid" of each column alone. "raw" is the identity, where
# something else is still to make probabilities of the columns.
Link = Literal["identity", "logistic", "softmax", "sigmoid", "exp", "median", "raw"]


def inverse_link(link: Link, raw_prediction: Floats) -> Floats:
    """Keeps the shape, (..., columns). Of two classes, it gives the second's probability."""
    if link in ("logistic", "sigmoid"):
        return np.asarray(expit(raw_prediction))
    if link == "softmax":
        return np.asarray(softmax(raw_prediction, axis=-1))
    return np.exp(raw_prediction) if link == "exp" else raw_prediction


def to_outputs(link: Link, raw_prediction: Floats) -> Floats:
    """(..., outputs): a probability for every class, or a value."""
    if link == "logistic":
        raw_prediction = np.concatenate([-raw_prediction, raw_prediction], axis=-1)
    return inverse_link(link, raw_prediction)


def weighted_medians(values: Floats, weight_sets: Floats) -> Floats:
    """(sets, rows, 1), from (rows, members) values and (sets, members) weights."""
    order, rows = np.argsort(values, axis=1), np.arange(len(values))
    medians = np.empty((len(weight_sets), len(values), 1))
    for median, weights in zip(medians, weight_sets, strict=True):
        passed = np.cumsum(weights[order], axis=1)
        median[:, 0] = values[rows, order[rows, (passed >= passed[:, -1:] / 2).argmax(axis=1)]]
    return medians
