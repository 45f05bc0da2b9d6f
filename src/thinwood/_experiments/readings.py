"""The Walsh paper's comparison under each reading of what it leaves open.

It gives no rule for REP's ties, describes MDP's reference in one line, and only mentions pruning on
a validation set. For that, each half of the test rows prunes in turn, and the other half is scored.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from thinwood._experiments import measuring
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.folder import Folder, Run
from thinwood._experiments.walsh_protocol import Setting, gap_to_w2p, methods_for, trained
from thinwood.methods import MarginDistance, Method, ReduceError

_SIZE = {200: 80, 100: 35}  # by pool size, at which the paper compares
_REFERENCES = "walsh_200", "fixed", "moving"


def complete_readings(
    folder: Folder, datasets: Sequence[ExperimentData], repeats: int, seed: int, n_jobs: int | None
) -> list[str]:
    """Make the runs, write their errors, and return each method's gap to W2P."""
    runs = [
        Run(
            data.name,
            f"readings-pool{pool}-repeat{repeat}",
            partial(_run, data, pool, repeat, seed),
            2 * len(_methods(pool)),
        )
        for pool, repeat, data in product(_SIZE, range(repeats), datasets)
    ]
    folder.write("readings.csv", results := folder.complete(runs, "Readings", n_jobs))
    lines = []
    for (pool, rows), part in results.groupby(["pool_size", "pruned_on"], sort=False):
        error = 100 * part.query("method == 'w2p'")["error"].mean()
        lines.append(f"at {_SIZE[pool]} of {pool}, pruned on {rows} rows, w2p has {error:.2f}:")
        lines += [f"  {name} minus w2p: {gap_to_w2p(part, name)}" for name in [*_methods(pool)][1:]]
    return lines


def _methods(pool_size: int) -> dict[str, Method]:
    readings: dict[str, Method] = {"rep(ties='index')": ReduceError(ties="index")}
    readings |= {f"mdp(reference={name!r})": MarginDistance(reference=name) for name in _REFERENCES}
    return methods_for(pool_size) | readings


def _run(dataset: ExperimentData, pool_size: int, repeat: int, seed: int) -> pd.DataFrame:
    pool, training, testing = trained(dataset, Setting(pool_size=pool_size), repeat, seed)
    halves, records = np.array_split(testing, 2), []
    for pruned_on, splits in (
        ("training", [(training, testing)]),
        ("validation", [halves, halves[::-1]]),
    ):
        pairs = [
            (measuring.pool_for(pool.on(first), None, seed), pool.on(second))
            for first, second in splits
        ]
        for name, method in _methods(pool_size).items():
            errors = [
                measuring.scores_of(
                    test, measuring.choices_of(method, pruning, [_SIZE[pool_size]]), None
                )[0]
                for pruning, test in pairs
            ]
            error = np.average(errors, weights=[test.n_rows for _, test in pairs])
            records.append((repeat, pool_size, pruned_on, name, error))
    return pd.DataFrame(records, columns=["repeat", "pool_size", "pruned_on", "method", "error"])
