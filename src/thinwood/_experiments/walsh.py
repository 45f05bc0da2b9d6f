"""The experiment of Windeatt & Zor (2013), section IV."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict

from thinwood import analysis
from thinwood._experiments import walsh_tables
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.folder import Folder, generator_for
from thinwood._experiments.measuring import TrainedPool, vote_errors
from thinwood._experiments.outcome import Outcome
from thinwood._experiments.pools import new_pool
from thinwood._experiments.running import Run
from thinwood._experiments.walsh_data import load_problems
from thinwood._io.output import check_folder
from thinwood._pool.pool import Pool
from thinwood._utils.arrays import Array, Ints, mean_defined
from thinwood.methods import W1P, W2P, BoostingOrder, MarginDistance, ReduceError, Unpruned

SIZES = {200: range(60, 151, 10), 100: range(25, 71, 5)}  # by pool size
_BAYES_REPEATS, _STAND_IN_REPEATS = 100, 5


class Setting(NamedTuple):
    nodes: int = 2
    train_percent: int = 50
    pool_size: int = 200


def reproduce_walsh(
    out: Path,
    data_dir: Path | None,
    names: list[str] | None,
    repeats: int,
    settings: Sequence[Setting],
    fresh_bayes: bool,
    seed: int,
    n_jobs: int | None,
    notify: Callable[[str], None],
) -> Outcome:
    check_folder(out)
    datasets = load_problems(names, data_dir, notify)
    folder = Folder(out, {"experiment": "walsh", "seed": seed}, datasets)
    jobs = [Run(data.name, "stand-in", partial(_stand_in_labels, data, seed)) for data in datasets]
    stand_ins = folder.complete(jobs, "Stand-in Bayes labels", n_jobs).groupby("dataset")["label"]
    runs, every_setting = [], dict.fromkeys([Setting(), *settings])
    for setting, repeat, data in product(every_setting, range(repeats), datasets):
        key = "nodes{}-train{}-pool{}-repeat{}".format(*setting, repeat)
        labels = stand_ins.get_group(data.name).to_numpy()
        runs.append(Run(data.name, key, partial(_run, data, labels, setting, repeat, seed)))
    results = folder.complete(runs, "Runs", n_jobs)
    folder.write("results.csv", results)

    bayes = None
    if fresh_bayes:
        jobs = [Run(data.name, "bayes", partial(_bayes_error, data, seed)) for data in datasets]
        bayes = 100 * folder.complete(jobs, "Bayes estimates", n_jobs).set_index("dataset")["error"]
    table = walsh_tables.table_2(results, datasets, bayes)
    walsh_tables.write_all(folder, results, table, bayes, seed)
    title = f"Table II: test error in percent at 80 of 200 networks, 2 nodes; repeats: {repeats}"
    return folder.outcome(title, table, walsh_tables.findings(results))


def _run(
    dataset: ExperimentData, bayes: Ints, setting: Setting, repeat: int, seed: int
) -> pd.DataFrame:
    rng = generator_for(seed, dataset.name, repeat)
    n_training = len(dataset.y) * setting.train_percent // 100
    training, testing = np.split(rng.permutation(len(dataset.y)), [n_training])
    model = new_pool(
        "mlp", setting.pool_size, [], int(rng.integers(2**31)), hidden_nodes=setting.nodes
    )
    pool = TrainedPool(model, dataset, training)
    pruning_pool, test = (
        Pool(pool.on(training)),
        pool.on(testing),
    )  # the paper prunes on training rows
    labels, y, sizes = test.labels, test.target, SIZES[setting.pool_size]
    # A member that is right on every row has no correlation with another, and is left out.
    correlations = analysis.diversity(labels, y, "correlation")
    np.fill_diagonal(correlations, np.nan)

    methods = W2P(min_threshold=sizes[0]), W1P(), MarginDistance(reference="walsh")
    records, w2p_votes = [], dict[int, Array]()
    for method in (*methods, ReduceError(), BoostingOrder(), Unpruned()):
        choices = method.choose(pruning_pool, sizes)
        for size, choice, error in zip(sizes, choices, vote_errors(test, choices), strict=True):
            kept = labels[:, choice.members]
            vote = (2 * kept.sum(axis=1) > size).astype(int)
            parts = analysis.bias_variance(kept, y, bayes[testing])
            figures = {
                "threshold": choice.details.get("threshold"),
                "auc": analysis.auc(kept, y) if method.name in ("w2p", "mdp") else None,
                "correlation": mean_defined(correlations[np.ix_(choice.members, choice.members)]),
                "bias": parts.bias,
                "variance": parts.variance,
                "mcnemar_p": analysis.mcnemar(w2p_votes.setdefault(size, vote), vote, y).p_value,
            }
            labelled = {"repeat": repeat, "method": method.name, "size": size, "error": error}
            records.append({**labelled, **figures, **setting._asdict()})
    return pd.DataFrame(records)


def _stand_in_labels(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    """Each row's label from the best polynomial SVC, trained on a 90% that leaves the row out."""
    best = analysis.bayes_estimate(dataset.X, dataset.y, _STAND_IN_REPEATS, seed).estimator
    folds = KFold(10, shuffle=True, random_state=seed)
    return pd.DataFrame({"label": cross_val_predict(best, dataset.X, dataset.y, cv=folds)})


def _bayes_error(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    estimate = analysis.bayes_estimate(dataset.X, dataset.y, _BAYES_REPEATS, seed)
    return pd.DataFrame([{"error": estimate.error, "degree": estimate.degree, "C": estimate.C}])
