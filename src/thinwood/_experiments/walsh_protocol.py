"""One run of the Walsh paper's protocol: its split, its pool and its methods."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.measuring import TrainedPool
from thinwood._utils.arrays import Ints
from thinwood.methods import W1P, W2P, BoostingOrder, MarginDistance, Method, ReduceError, Unpruned

SIZES = {200: range(60, 151, 10), 100: range(25, 71, 5)}  # by pool size


class Setting(NamedTuple):
    nodes: int = 2
    train_percent: int = 50
    pool_size: int = 200


def methods_for(pool_size: int) -> dict[str, Method]:
    walsh = W2P(min_threshold=SIZES[pool_size][0]), W1P(), MarginDistance(reference="walsh")
    return {method.name: method for method in (*walsh, ReduceError(), BoostingOrder(), Unpruned())}


def trained(
    dataset: ExperimentData, setting: Setting, repeat: int, seed: int
) -> tuple[TrainedPool, Ints, Ints]:
    """Return the pool, the rows that trained it, and the others in a random order."""
    rng = dataset.generator(seed, repeat)
    n_training = len(dataset.y) * setting.train_percent // 100
    training, testing = np.split(rng.permutation(len(dataset.y)), [n_training])
    n_members, pool_seed = setting.pool_size, int(rng.integers(2**31))
    pool = TrainedPool(dataset, training, "mlp", n_members, pool_seed, hidden_nodes=setting.nodes)
    return pool, training, testing


def gap_to_w2p(runs: pd.DataFrame, method: str) -> str:
    """Describe the mean paired difference, with its standard error over repeats."""
    by_repeat = 100 * runs.pivot_table("error", "repeat", "method")
    gaps = by_repeat[method] - by_repeat["w2p"]
    return f"{gaps.mean():+.2f}" + (f" +- {gaps.sem():.2f}" if len(gaps) > 1 else "") + " points"
