"""How often two sums of trees give the same reasons, and which columns matter to each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from thinwood._metrics.task import Task
from thinwood._models.columns import with_categories
from thinwood._models.registry import count_nodes, parse
from thinwood._program.explanation import require_sum_of_trees
from thinwood._report.summary import Agreement, Reasons
from thinwood._runtime.compiled import compiled
from thinwood._runtime.reasons import names_of, top_reasons, toward
from thinwood._tables.cells import positions_among
from thinwood._tables.table import match_features
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.errors import ThinwoodError
from thinwood._utils.rows import count_rows, spread, take_rows

_ROWS_DECIDED, _MOST_ROWS, _FEWEST_ROWS = 20_000, 1000, 40
_WORK = 4e7  # rows times nodes, which take about a second
_MOST_NODES = 3_000_000
_FEWEST_OF_A_CLASS = 10


def compared_reasons(models: Sequence[Any], tables: Sequence[Any], task: Task) -> Reasons | None:
    """Return the comparison on some of the rows, or None unless both are sums of trees."""
    n_nodes = sum(count_nodes(model) or 0 for model in models)
    if not 0 < n_nodes <= _MOST_NODES:
        return None
    positions = spread(count_rows(tables[0]), _ROWS_DECIDED)
    tables = [take_rows(table, positions) for table in tables]
    try:
        for model in models:
            require_sum_of_trees(parse(model).lower())
        fast = [_compiled(*pair) for pair in zip(models, tables, strict=True)]
        return _compared(
            fast, tables, task, int(np.clip(_WORK / n_nodes, _FEWEST_ROWS, _MOST_ROWS))
        )
    except ThinwoodError:  # such as a step that cannot be folded
        return None


def _compiled(model: Any, rows: Any) -> Any:
    return compiled(with_categories(model, rows), None, 1, lambda source: source)


def _compared(models: list[Any], tables: list[Any], task: Task, n_rows: int) -> Reasons | None:
    classes, is_alike = task.classes, np.ones(count_rows(tables[0]), bool)
    codes = np.zeros(len(is_alike), np.int64)
    if classes is not None:
        codes, others = (_decided(*pair, task) for pair in zip(models, tables, strict=True))
        is_alike = codes == others
    counts = np.bincount(codes[is_alike])
    groups: dict[str | None, Ints] = {None: np.flatnonzero(is_alike)}
    if classes is not None and (counts >= _FEWEST_OF_A_CLASS).sum() > 1:  # as refusals are, mostly
        rarest = np.where(counts < _FEWEST_OF_A_CLASS, np.inf, counts).argmin()
        groups[str(classes[rarest])] = np.flatnonzero(is_alike & (codes == rarest))
    if not len(counts):
        return None
    groups = {label: rows[spread(len(rows), n_rows)] for label, rows in groups.items()}
    rows = np.unique(np.concatenate(list(groups.values())))
    frames = [
        _toward(model, take_rows(table, rows), codes[rows], task)
        for model, table in zip(models, tables, strict=True)
    ]
    before, after = (frame.set_axis(rows) for frame in _aligned(frames, models))
    agreement = [
        _agreement(label, before.loc[part].to_numpy(), after.loc[part].to_numpy(), task)
        for label, part in groups.items()
    ]
    means = pd.concat([one.loc[groups[None]].abs().mean() for one in (before, after)], axis=1)
    return Reasons(agreement, (means / means.sum()).fillna(0).T.to_dict("list"))


def _order(model: Any, task: Task) -> Ints:
    """Return the place among the model's classes of each of the task's."""
    known = getattr(model, "classes_", np.array([-1, 1])).tolist()
    return np.array(positions_among(list(map(str, np.asarray(task.classes))), known))


def _decided(model: Any, rows: Any, task: Task) -> Ints:
    if task.decision.threshold is not None and task.has_probabilities:
        return task.decision(model.predict_proba(rows)[:, _order(model, task)])
    known = pd.Index(getattr(model, "classes_", [-1, 1]))
    return np.asarray(_order(model, task).argsort()[known.get_indexer(model.predict(rows))])


def _toward(model: Any, rows: Any, codes: Ints, task: Task) -> pd.DataFrame:
    places = _order(model, task)[codes] if task.has_classes else None
    return pd.DataFrame(toward(model.contributions(rows), places), columns=names_of(model))


def _aligned(frames: list[pd.DataFrame], models: list[Any]) -> list[pd.DataFrame]:
    """Return the frames with the same columns. A column that a model lacks adds nothing."""
    is_named = [hasattr(model, "feature_names_in_") for model in models]
    if not all(is_named) and frames[0].shape == frames[1].shape:
        return [frame.set_axis(frames[is_named[1]].columns, axis=1) for frame in frames]
    first, second = frames
    second = second.rename(columns=match_features(list(first), list(second)))
    names = list(dict.fromkeys([*first, *second]))
    return [frame.reindex(columns=names, fill_value=0.0) for frame in (first, second)]


def _agreement(label: str | None, before: Floats, after: Floats, task: Task) -> Agreement:
    first, second = (top_reasons(values, 3, task.has_classes) for values in (before, after))
    is_same = (np.sort(first) == np.sort(second)).all(axis=1)
    shared = ((first[:, :, None] == second[:, None]).any(axis=2) & (first >= 0)).sum(axis=1)
    means = np.mean(first[:, 0] == second[:, 0]), is_same.mean(), shared.mean()
    return Agreement(label, len(first), *map(float, means))
