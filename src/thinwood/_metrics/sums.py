"""The sums behind the usual metrics, by ensemble and bucket, and the scores made from them."""

import numpy as np

from thinwood._arrays import Array, Floats, Ints
from thinwood._jit import kernel
from thinwood._metrics.base import Truth

SMALLEST_PROBABILITY = np.finfo(np.float64).eps


def confusion(truth: Truth, predictions: Floats) -> Floats:
    """For each class: the weight of its rows that were found, of all its rows, and of its votes."""
    return _confusion(predictions, truth.target, truth.weight, truth.bucket, truth.n_buckets)


def accuracy(sums: Floats) -> Floats:
    return np.asarray(sums[..., 0, :].sum(axis=-1) / sums[..., 1, :].sum(axis=-1))


def recall(code: int, sums: Floats) -> Floats:
    return sums[..., 0, code] / sums[..., 1, code]


def balanced_accuracy(sums: Floats) -> Floats:
    return _mean_over_present(sums[..., 0, :], sums[..., 1, :])


def f1(sums: Floats) -> Floats:
    return np.nan_to_num(2 * sums[..., 0, 1] / (sums[..., 1, 1] + sums[..., 2, 1]))


def f1_macro(sums: Floats) -> Floats:
    return _mean_over_present(2 * sums[..., 0, :], sums[..., 1, :] + sums[..., 2, :])


def surprise(truth: Truth, predictions: Floats) -> Floats:
    of_truth = predictions[:, np.arange(len(truth.target)), truth.target]
    return _sum_rows(truth, -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY)))


def brier(truth: Truth, predictions: Floats) -> Floats:
    width = predictions.shape[-1]
    residuals = predictions - np.eye(width)[truth.target]
    squares = np.einsum("erk,erk->er", residuals, residuals)
    return _sum_rows(truth, squares / 2 if width == 2 else squares)


def squared_error(truth: Truth, predictions: Floats) -> Floats:
    return _sum_rows(truth, np.square(predictions[..., 0] - truth.target))


def absolute_error(truth: Truth, predictions: Floats) -> Floats:
    return _sum_rows(truth, np.abs(predictions[..., 0] - truth.target))


def explained(centre: float, truth: Truth, predictions: Floats) -> Floats:
    """Squared errors, then the target's first two moments about `centre`, which spares digits."""
    errors, offsets = squared_error(truth, predictions), truth.target - centre
    moments = _sum_rows(truth, np.stack([offsets, offsets**2]))[..., 0].T
    return np.concatenate([errors, np.broadcast_to(moments, errors.shape)], axis=-1)


def mean(sums: Floats) -> Floats:
    return sums[..., 0] / sums[..., 1]


def root_mean(sums: Floats) -> Floats:
    return np.sqrt(np.maximum(mean(sums), 0))


def r2(sums: Floats) -> Floats:
    return np.asarray(1 - sums[..., 0] / (sums[..., 3] - sums[..., 2] ** 2 / sums[..., 1]))


def _mean_over_present(parts: Floats, totals: Floats) -> Floats:
    # Taking a bucket away leaves rounding error, not zero, of a class that lay wholly in it.
    present = totals > 1e-12 * totals.sum(axis=-1, keepdims=True)
    return np.asarray(np.where(present, parts / totals, 0).sum(axis=-1) / present.sum(axis=-1))


def _sum_rows(truth: Truth, values: Array) -> Floats:
    values = np.ascontiguousarray(values, np.float64)
    return _bucket_sums(values, truth.weight, truth.bucket, truth.n_buckets)


@kernel
def _bucket_sums(values: Floats, weight: Floats, bucket: Ints, n_buckets: int) -> Floats:
    """(ensembles, buckets, 2): the weighted sum of a value a row, and the weight."""
    sums = np.zeros((len(values), n_buckets, 2))
    for ensemble in range(len(values)):
        for row in range(len(bucket)):
            sums[ensemble, bucket[row], 0] += weight[row] * values[ensemble, row]
            sums[ensemble, bucket[row], 1] += weight[row]
    return sums


@kernel
def _confusion(
    predictions: Floats, target: Array, weight: Floats, bucket: Ints, n_buckets: int
) -> Floats:
    n_ensembles, n_rows, width = predictions.shape
    sums = np.zeros((n_ensembles, n_buckets, 3, width))
    for ensemble in range(n_ensembles):
        for row in range(n_rows):
            said, highest = 0, predictions[ensemble, row, 0]
            for code in range(1, width):
                said = code if predictions[ensemble, row, code] > highest else said
                highest = max(highest, predictions[ensemble, row, code])
            true, place = target[row], bucket[row]
            sums[ensemble, place, 0, true] += weight[row] * (said == true)
            sums[ensemble, place, 1, true] += weight[row]
            sums[ensemble, place, 2, said] += weight[row]
    return sums
