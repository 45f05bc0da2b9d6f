"""Rows that depend on one another: real time series, and sliding windows of a synthetic signal."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

import common

TIME_SERIES = ("bank", "eeg-eye-state", "electricity", "mozilla4")
WINDOW, STRIDE, MEAN_RUN, CHANNELS = 32, 4, 200, 3


def in_time_order(path: Path, seed: int, n_rows: int) -> tuple[Any, Any]:
    """So many rows in the file's order, from a place that the seed draws."""
    X, y = common.load(path)
    start = np.random.default_rng(seed).integers(len(y) - n_rows)
    return X[start : start + n_rows], y[start : start + n_rows]


def windows(seed: int, n_rows: int) -> tuple[Any, Any]:
    """Windows that overlap by seven eighths, of a sensor that switches between three activities.

    A row holds each channel's mean, deviation, least and greatest value.
    """
    rng, length = np.random.default_rng(seed), n_rows * STRIDE + WINDOW
    run = np.cumsum(rng.random(length) < 1 / MEAN_RUN)
    activity = rng.integers(3, size=run[-1] + 1)[run]
    level, scale = rng.normal(0, 0.25, (3, CHANNELS)), rng.uniform(0.5, 2, (3, CHANNELS))
    noise = level[activity] + scale[activity] * rng.normal(size=(length, CHANNELS))
    cut = sliding_window_view(lfilter([1], [1, -0.7], noise, axis=0), WINDOW, axis=0)[::STRIDE]
    X = np.hstack([cut.mean(axis=2), cut.std(axis=2), cut.min(axis=2), cut.max(axis=2)])
    return X[:n_rows], activity[WINDOW // 2 :: STRIDE][:n_rows]
