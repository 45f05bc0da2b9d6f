"""The sums behind the usual metrics, by ensemble and bucket, and the scores made from them."""

import numpy as np

from thinwood._metrics.base import Targets
from thinwood._metrics.decision import Decision
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.jit import kernel

SMALLEST_PROBABILITY = np.finfo(np.float64).eps


def confusion(targets: Targets, predictions: Floats) -> Floats:
    """For each class: the weight of its rows that were found, of all its rows, and of its votes."""
    return _confusion(predictions, *targets[:4])


def confusion_under(decision: Decision, targets: Targets, predictions: Floats) -> Floats:
    return confusion(targets, np.eye(predictions.shape[-1])[decision(predictions)])


def accuracy(sums: Floats) -> Floats:
    return np.asarray(sums[..., 0, :].sum(axis=-1) / sums[..., 1, :].sum(axis=-1))


def recall(code: int, sums: Floats) -> Floats:
    present = sums[..., 1, code] > 1e-12 * sums[..., 1, :].sum(axis=-1)  # see `_mean_over_present`
    return np.where(present, sums[..., 0, code] / sums[..., 1, code], np.nan)


def precision(code: int, sums: Floats) -> Floats:
    return np.nan_to_num(sums[..., 0, code] / sums[..., 2, code])


def predicted_rate(code: int, sums: Floats) -> Floats:
    return np.asarray(sums[..., 2, code] / sums[..., 1, :].sum(axis=-1))


def error_rate(sums: Floats) -> Floats:
    return np.maximum(1 - accuracy(sums), 0)


def balanced_accuracy(sums: Floats) -> Floats:
    return _mean_over_present(sums[..., 0, :], sums[..., 1, :])


def f1(code: int, sums: Floats) -> Floats:
    return np.nan_to_num(2 * sums[..., 0, code] / (sums[..., 1, code] + sums[..., 2, code]))


def f1_macro(sums: Floats) -> Floats:
    return _mean_over_present(2 * sums[..., 0, :], sums[..., 1, :] + sums[..., 2, :])


def log_loss_sums(targets: Targets, predictions: Floats) -> Floats:
    of_truth = predictions[:, np.arange(len(targets.target)), targets.target]
    return sum_rows(targets, -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY)))


def brier(targets: Targets, predictions: Floats) -> Floats:
    width = predictions.shape[-1]
    residuals = predictions - np.eye(width)[targets.target]
    squares = np.einsum("erk,erk->er", residuals, residuals)
    return sum_rows(targets, squares / 2 if width == 2 else squares)


def squared_error(targets: Targets, predictions: Floats) -> Floats:
    return sum_rows(targets, np.square(predictions[..., 0] - targets.target))


def absolute_error(targets: Targets, predictions: Floats) -> Floats:
    return sum_rows(targets, np.abs(predictions[..., 0] - targets.target))


def explained(centre: float, targets: Targets, predictions: Floats) -> Floats:
    """Squared errors, then the target's first two moments about `centre`, which spares digits."""
    errors, offsets = squared_error(targets, predictions), targets.target - centre
    moments = sum_rows(targets, np.stack([offsets, offsets**2]))[..., 0].T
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


def sum_rows(targets: Targets, values: Array) -> Floats:
    values = np.ascontiguousarray(values, np.float64)
    return _bucket_sums(values, targets.weight, targets.bucket, targets.n_buckets)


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
            y_pred, highest = 0, predictions[ensemble, row, 0]
            for code in range(1, width):
                y_pred = code if predictions[ensemble, row, code] > highest else y_pred
                highest = max(highest, predictions[ensemble, row, code])
            true, place = target[row], bucket[row]
            sums[ensemble, place, 0, true] += weight[row] * (y_pred == true)
            sums[ensemble, place, 1, true] += weight[row]
            sums[ensemble, place, 2, y_pred] += weight[row]
    return sums
