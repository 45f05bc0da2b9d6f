"""`thinwood.compare`: any methods on any data sets, under the protocol of thirds."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._data.settings import check_size
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.digest import changed_settings, is_built_in
from thinwood._experiments.figures import check_formats
from thinwood._experiments.folder import Folder
from thinwood._experiments.pools import POOLS, check_pool, check_table
from thinwood._experiments.result import CompareResult
from thinwood._experiments.thirds import Thirds
from thinwood._metrics.registry import task_for
from thinwood._tables.table_reader import check_task
from thinwood._utils import checks
from thinwood._utils.errors import InputError, InputTypeError, listing, reason
from thinwood._utils.splits import check_groups
from thinwood.methods import Method, Unpruned
from thinwood.methods._registry import resolve

_SHARES_OF_THE_POOL = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
_USUAL_SHARE = 0.15
_MANY_REPEATED, _FEW_CLASSES = 0.05, 12


def compare(
    datasets: Mapping[str, tuple[Any, ...]],
    methods: Sequence[Any] | Mapping[str, Any] = ("auto", "epic", "w2p"),
    *,
    metric: Any = None,
    task: str = "auto",
    pool: str = "forest",
    pool_size: int = 200,
    sizes: Sequence[float] | None = None,
    size: float | None = None,
    repeats: int = 3,
    out: str | PathLike[str] | None = None,
    figures: Sequence[str] = (),
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> CompareResult:
    """Compare pruning methods over data sets, with training, selection and test rows kept apart.

    Each repeat splits a data set into stratified thirds, and uses all six ways to train a pool on
    one, choose members on another and test them on the last. Two baselines always run. ``unp``
    keeps the first members. ``fair`` does too, but trains them on both of the first thirds.

    Parameters
    ----------
    datasets : dict
        By name, ``(X, y)``, or ``(X, y, groups)`` to keep each group in one third. Text columns
        are categories.
    methods : list or dict
        Names or configured `thinwood.methods.Method` objects. A dict gives each a name to show.
    metric : str or callable, optional
        As in `thinwood.prune`, of the mean of the members' probabilities or values. By default it
        is the error of their majority vote, or for regression the RMSE.
    task : {"auto", "classification", "regression"}
        "auto" is regression if `metric` is one for numbers, or if ``y`` has fractions.
    pool : {"forest", "c45", "mlp"}
        A random forest, bagged C4.5 trees, or the Walsh paper's bagged networks.
    pool_size : int, default 200
        The number of members in each pool.
    sizes : list of int or float, optional
        Counts or fractions of the pool to keep; by default seven, from 2.5% to 50%.
    size : int or float, optional
        The one at which methods are ranked and tested; by default that nearest to 15%.
    repeats : int, default 3
        Random splits of each data set. Each gives six runs.
    out : path, optional
        A folder for the runs, tables and figures. Name it again to resume, or to add repeats or
        data sets.
    figures : list of {"pdf", "svg"}
        Formats to write there besides PNG.
    random_state : int, default 0
        Seeds the splits, the pools and the methods.
    n_jobs : int or None
        Processes, unless a Dask client is connected, whose cluster then makes the runs.

    Returns
    -------
    CompareResult
        Print it for a summary.

    Raises
    ------
    InputError
        If a data set is too small, or `out` holds another experiment.

    See Also
    --------
    thinwood.methods.Ordering : The base of a method that ranks members.
    thinwood.analysis.wilcoxon : The test that is made of each pair.

    References
    ----------
    Demšar (2006), "Statistical comparisons of classifiers over multiple data sets".

    Examples
    --------
    >>> from sklearn.datasets import load_iris, load_wine
    >>> datasets = {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}
    >>> result = compare(datasets, ["epic", "w2p"], pool_size=20, repeats=1, n_jobs=1)
    >>> result.table(size=3).columns.tolist()
    ['epic', 'w2p', 'unp', 'fair']
    """
    checks.check_members(n_members := checks.check_count(pool_size, "pool_size"))
    repeats, seed = checks.check_count(repeats, "repeats"), checks.check_seed(random_state)
    formats, n_jobs = check_formats(figures), checks.check_jobs(n_jobs)
    named, ranked = _named_methods(methods)
    tables = _read_datasets(datasets, task_for(task, metric))
    check_pool(pool, is_regression := tables[0].is_regression)
    usual_sizes = [max(round(share * n_members), 1) for share in _SHARES_OF_THE_POOL]
    asked = [] if sizes is None else np.array(sizes, object).ravel().tolist()
    counts = [check_size(wanted, n_members) for wanted in asked] or usual_sizes
    usual = min(sorted(counts), key=lambda count: abs(count - _USUAL_SHARE * n_members))
    count = usual if size is None else check_size(size, n_members)
    metric = "rmse" if metric is None and is_regression else metric
    counts = sorted({*counts, count, n_members})
    protocol = Thirds(pool, n_members, named, counts, seed, stratified=True, metric=metric)
    scorer, *_ = map(protocol.metric_for, tables)  # which must suit them all
    runs, is_gain = protocol.runs(tables, repeats), scorer is not None and scorer.higher_is_better
    column, settings = protocol.column(tables[0]), {"experiment": "compare", **protocol.settings()}
    data = tables[0].name if len(tables) == 1 else f"{len(tables)} data sets"
    title = f"{data}, a pool of {n_members} ({pool}), {6 * repeats} runs"

    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as path:
        folder = Folder(Path(path), settings, tables, formats)
        results = folder.complete(runs, "Runs", n_jobs)
        result = CompareResult(results, column, count, is_gain, ranked, title, POOLS[pool])
        result._finish(folder, _cautions(tables), is_kept=out is not None)
    return result


def _cautions(datasets: list[ExperimentData]) -> list[str]:
    cautions = []
    for data in datasets:
        labels = pd.Series(data.classes if data.n_classes > _FEW_CLASSES else None, dtype=object)
        if len(labels) and pd.to_numeric(labels, errors="coerce").notna().all():
            cautions.append(
                f"Caution: the {len(labels)} numbers in the target of {data.name} were taken for "
                "classes. If they are amounts, set the task to regression."
            )
        repeated = pd.DataFrame(data.X).duplicated().mean()
        if repeated > _MANY_REPEATED and data.groups is None:
            of = f" in {data.name}" if len(datasets) > 1 else ""
            cautions.append(
                f"{repeated:.0%} of rows repeat{of}. If they are copies, pass --groups."
            )
    return cautions


def _named_methods(wanted: Any) -> tuple[dict[str, Method], list[str]]:
    """Return the methods that choose members, and the names to rank with the baselines last."""
    if isinstance(wanted, Mapping):
        pairs = [(str(name), method) for name, method in wanted.items()]
    else:
        listed = [wanted] if isinstance(wanted, str | Method | type) else wanted
        pairs = [(_name_of(method), method) for method in listed]
    methods: dict[str, Method] = {}
    for name, spec in pairs:
        if name == spec == "fair":
            continue
        method = resolve(spec)
        is_baseline = name == "unp" and type(method) is Unpruned
        if name in methods or (name in ("unp", "fair", "dataset", "") and not is_baseline):
            raise InputError(f"The name {name!r} is taken. Pass a dict of names and methods.")
        methods[name] = method
    baselines = ["unp", "fair"] if "fair" in dict(pairs) else ["unp"]
    return methods, [*(name for name in methods if name != "unp"), *baselines]


def _read_datasets(tables: Any, task: str) -> list[ExperimentData]:
    check_task(task)
    if not isinstance(tables, Mapping) or not tables:
        raise InputTypeError('datasets must be a dict such as {"iris": (X, y)}.')
    datasets = []
    for name, parts in tables.items():
        if not isinstance(name, str) or not name.strip("."):
            raise InputError(f"A data set is named {name!r}. Give each a name of text.")
        if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
            raise InputTypeError(f"The data set {name} must be (X, y), or (X, y, groups).")
        try:
            datasets.append(_read(name, task, *parts))
        except (ValueError, TypeError) as error:
            raise InputError(f"In the data set {name}: {reason(error)}.") from error
    numbers = [dataset.name for dataset in datasets if dataset.is_regression]
    if 0 < len(numbers) < len(datasets):
        raise InputError(
            f"The targets of {listing(numbers)} are numbers, and the others are classes. "
            "Compare each kind apart, or name the task."
        )
    return datasets


def _name_of(wanted: Any) -> str:
    if isinstance(wanted, str):
        return wanted
    kind = type(method := resolve(wanted))
    name = kind.name if is_built_in(kind) or "name" in vars(kind) else kind.__name__
    settings = ", ".join(f"{key}={value!r}" for key, value in changed_settings(method).items())
    return f"{name}({settings})" if settings else name


def _read(name: str, task: str, X: Any, y: Any, groups: Any = None) -> ExperimentData:
    checks.check_paired(X, y, "X")
    table = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects()
    table, y = table.set_axis(range(table.shape[1]), axis=1), checks.as_column(y, "y", len(table))
    has_fractions = y.dtype.kind == "f" and bool((y % 1 > 0).any())
    if is_regression := task == "regression" or (task == "auto" and has_fractions):
        y = checks.as_numbers(y, "y")
    else:
        checks.distinct(y, "y")  # which refuses gaps
    dataset = ExperimentData.of(name, table, y, (), is_regression)
    check_table(table, y if is_regression else y.astype(object))
    if np.isinf(dataset.X).any():
        raise InputError("X holds infinite values. Replace them, say with NaN.")
    return replace(dataset, groups=check_groups(groups, "groups", len(y)))
