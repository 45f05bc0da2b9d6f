"""The experiment of Windeatt & Zor (2013), section IV."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict

from thinwood import analysis
from thinwood._experiments import equations, walsh_tables
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.digest import digest_of
from thinwood._experiments.folder import Folder, generator_for
from thinwood._experiments.measuring import (
    TrainedPool,
    choices_of,
    pool_for,
    vote_errors,
    vote_shares,
)
from thinwood._experiments.outcome import Outcome, Reproduction
from thinwood._experiments.pools import new_pool
from thinwood._experiments.running import Run
from thinwood._experiments.walsh_data import load_problems
from thinwood._files.output import check_folder
from thinwood._utils.arrays import Array, Ints, mean_defined
from thinwood.methods import W1P, W2P, BoostingOrder, MarginDistance, Method, ReduceError, Unpruned

SIZES = {200: range(60, 151, 10), 100: range(25, 71, 5)}  # by pool size
_BAYES_REPEATS, _STAND_IN_REPEATS = 100, 5


class Setting(NamedTuple):
    nodes: int = 2
    train_percent: int = 50
    pool_size: int = 200


def reproduce_walsh(
    request: Reproduction, settings: Sequence[Setting], fresh_bayes: bool
) -> Outcome:
    out, data_dir, names, repeats, added, formats, seed, n_jobs, notify = request
    check_folder(out)
    datasets = load_problems(names, data_dir, notify)
    folder = Folder(out, {"experiment": "walsh", "seed": seed}, datasets, formats)
    jobs = [Run(d.name, "stand-in", partial(_stand_in_labels, d, seed), len(d.y)) for d in datasets]
    stand_ins = folder.complete(jobs, "Stand-in Bayes labels", n_jobs).groupby("dataset")["label"]
    added = {name: method for name, method in added.items() if name not in _methods_for(200)}
    runs, mark = [], f"-{digest_of(added, [])}" * bool(added)
    for setting, repeat, data in product(
        dict.fromkeys([Setting(), *settings]), range(repeats), datasets
    ):
        key = "nodes{}-train{}-pool{}-repeat{}{}".format(*setting, repeat, mark)
        labels = stand_ins.get_group(data.name).to_numpy()
        methods = {**_methods_for(setting.pool_size), **added}
        work = partial(_run, data, labels, methods, setting, repeat, seed)
        runs.append(Run(data.name, key, work, len(methods) * len(SIZES[setting.pool_size])))
    results = folder.complete(runs, "Runs", n_jobs)
    folder.write_results(results.drop(columns=equations.COLUMNS, errors="ignore"))

    bayes = None
    if fresh_bayes:
        jobs = [Run(data.name, "bayes", partial(_bayes_error, data, seed), 1) for data in datasets]
        bayes = 100 * folder.complete(jobs, "Bayes estimates", n_jobs).set_index("dataset")["error"]
    table = walsh_tables.table_2(results, datasets, bayes)
    walsh_tables.write_all(folder, results, table, bayes, seed)
    title = f"Table II: test error in percent at 80 of 200 networks, 2 nodes; repeats: {repeats}"
    return folder.outcome(title, table, walsh_tables.findings(results))


def _methods_for(pool_size: int) -> dict[str, Method]:
    walsh = W2P(min_threshold=SIZES[pool_size][0]), W1P(), MarginDistance(reference="walsh")
    return {own.name: own for own in (*walsh, ReduceError(), BoostingOrder(), Unpruned())}


def _run(
    dataset: ExperimentData,
    bayes: Ints,
    methods: Mapping[str, Method],
    setting: Setting,
    repeat: int,
    seed: int,
) -> pd.DataFrame:
    rng = generator_for(seed, dataset.name, repeat)
    n_training = len(dataset.y) * setting.train_percent // 100
    training, testing = np.split(rng.permutation(len(dataset.y)), [n_training])
    model = new_pool(
        "mlp", setting.pool_size, [], int(rng.integers(2**31)), hidden_nodes=setting.nodes
    )
    pool = TrainedPool(model, dataset, training)
    pruning_pool = pool_for(pool.on(training), None, seed)  # the paper prunes on training rows
    test = pool.on(testing)
    labels, y, sizes = test.labels, test.target, SIZES[setting.pool_size]
    # A member that is right on every row has no correlation with another, and is left out.
    correlations = analysis.diversity(labels, y, "correlation")
    np.fill_diagonal(correlations, np.nan)

    records, w2p_votes = [], dict[int, Array]()
    for name, method in methods.items():
        choices = choices_of(method, pruning_pool, sizes)
        shares = vote_shares(test, choices).round(12)
        for size, choice, share, error in zip(
            sizes, choices, shares, vote_errors(shares, y), strict=True
        ):
            vote = share.argmax(axis=1)
            parts = analysis.bias_variance(labels[:, choice.members], y, bayes[testing])
            figures = {
                "threshold": choice.details.get("threshold"),
                "auc": analysis.auc(share[:, None], y),
                "correlation": mean_defined(correlations[np.ix_(choice.members, choice.members)]),
                "bias": parts.bias,
                "variance": parts.variance,
                "mcnemar_p": analysis.mcnemar(w2p_votes.setdefault(size, vote), vote, y).p_value,
            }
            labelled = {"repeat": repeat, "method": name, "size": size, "error": error}
            records.append({**labelled, **figures, **setting._asdict()})
    rarer = int(np.bincount(dataset.y).argmin())
    records[0] |= equations.measure(labels, y, bayes[testing], rarer)  # which are of the whole pool
    return pd.DataFrame(records)


def _stand_in_labels(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    """Each row's label from the best polynomial SVC, trained on a 90% that leaves the row out."""
    best = analysis.bayes_estimate(dataset.X, dataset.y, _STAND_IN_REPEATS, seed).estimator
    folds = KFold(10, shuffle=True, random_state=seed)
    return pd.DataFrame({"label": cross_val_predict(best, dataset.X, dataset.y, cv=folds)})


def _bayes_error(dataset: ExperimentData, seed: int) -> pd.DataFrame:
    estimate = analysis.bayes_estimate(dataset.X, dataset.y, _BAYES_REPEATS, seed)
    return pd.DataFrame([{"error": estimate.error, "degree": estimate.degree, "C": estimate.C}])
