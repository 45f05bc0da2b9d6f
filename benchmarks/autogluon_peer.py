"""Time AutoGluon's EnsembleSelection on saved arrays. Run by the interpreter that has it.

Arguments: a .npz of `predictions` (rows first) and `y`, the metric, the steps and the repeats.
It prints the least time and the members' weights as JSON.
"""

import json
import sys
import time

import numpy as np
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection

ENOUGH_SECONDS = 15  # a run this long varies little, so it is not repeated


def main(path: str, metric: str, n_steps: str, repeats: str) -> None:
    with np.load(path) as saved:
        predictions, y = saved["predictions"], saved["y"]
    problem = "multiclass" if predictions.ndim == 3 else "binary"
    problem = "regression" if metric == "rmse" else problem
    members = list(np.ascontiguousarray(predictions.swapaxes(0, 1)))  # its own layout, not timed
    seconds = []
    for _ in range(int(repeats)):
        selection = EnsembleSelection(int(n_steps), problem, get_metric(metric, problem))
        start = time.process_time()
        selection.fit(members, y)
        seconds.append(time.process_time() - start)
        if sum(seconds) > ENOUGH_SECONDS:
            break
    print(json.dumps({"seconds": min(seconds), "weights": selection.weights_.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
