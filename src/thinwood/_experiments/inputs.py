"""Checking the data sets and methods that `compare` is given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.digest import changed_settings, is_ours
from thinwood._experiments.pools import check_table
from thinwood._utils.errors import InputError, InputTypeError, listing, reason, unknown_name
from thinwood._utils.labels import as_column, as_numbers, check_paired, distinct
from thinwood._utils.splits import check_groups
from thinwood.methods import Method, Unpruned
from thinwood.methods._registry import resolve

_TASKS = "auto", "classification", "regression"


def named_methods(wanted: Any) -> tuple[dict[str, Method], list[str]]:
    """Those that choose members; and the names of all to rank, with the baselines last."""
    if isinstance(wanted, Mapping):
        pairs = [(str(name), method) for name, method in wanted.items()]
    else:
        listed = [wanted] if isinstance(wanted, str | Method | type) else wanted
        pairs = [(own if isinstance(own, str) else _name_of(resolve(own)), own) for own in listed]
    methods: dict[str, Method] = {}
    for name, own in pairs:
        if name == own == "fair":
            continue
        method = resolve(own)
        is_baseline = name == "unp" and type(method) is Unpruned
        if name in methods or (name in ("unp", "fair", "dataset", "") and not is_baseline):
            raise InputError(f"The name {name!r} is taken. Pass a dict of names and methods.")
        methods[name] = method
    baselines = ["unp", "fair"] if "fair" in dict(pairs) else ["unp"]
    return methods, [*(name for name in methods if name != "unp"), *baselines]


def read_datasets(tables: Any, task: str) -> list[ExperimentData]:
    if task not in _TASKS:
        raise unknown_name("task", task, _TASKS)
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
    numbers = [own.name for own in datasets if own.is_regression]
    if 0 < len(numbers) < len(datasets):
        raise InputError(
            f"The targets of {listing(numbers)} are numbers, and the others are classes. "
            "Compare each kind apart, or name the task."
        )
    return datasets


def _name_of(method: Method) -> str:
    kind = type(method)
    name = kind.name if is_ours(kind) or "name" in vars(kind) else kind.__name__
    settings = ", ".join(f"{key}={value!r}" for key, value in changed_settings(method).items())
    return f"{name}({settings})" if settings else name


def _read(name: str, task: str, X: Any, y: Any, groups: Any = None) -> ExperimentData:
    check_paired(X, y, "X")
    table = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects()
    table, y = table.set_axis(range(table.shape[1]), axis=1), as_column(y, "y", len(table))
    has_fractions = y.dtype.kind == "f" and bool((y % 1 > 0).any())
    if is_regression := task == "regression" or (task == "auto" and has_fractions):
        y = as_numbers(y, "y")
    else:
        distinct(y, "y")  # which refuses gaps
    dataset = ExperimentData.of(name, table, y, (), is_regression)
    check_table(table, y if is_regression else y.astype(object))
    if np.isinf(dataset.X).any():
        raise InputError("X holds infinite values. Replace them, say with NaN.")
    return replace(dataset, groups=check_groups(groups, "groups", len(y)))
