"""Categories that a booster does not record, and that its user must therefore supply."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.inputs import columns_of, members_of
from thinwood._models.model import as_estimator
from thinwood._models.registry import every_part, library_for
from thinwood._models.tree_model import snapshot
from thinwood._models.wrappers import steps_of, through, unwrap
from thinwood._utils.errors import InputError, explaining_refusals, listing


def with_categories(model: Any, X: Any) -> Any:
    """The model, or if it lacks any categories, a copy that has those of these rows."""
    is_table = isinstance(X, pd.DataFrame | np.ndarray)
    if not is_table or not any(library_for(own).wants_categories(own) for own in every_part(model)):
        return model
    model = snapshot(as_estimator(model))
    with explaining_refusals(type(model).__name__):
        for part, rows in _with_rows(model, X):
            if (library := library_for(part)).wants_categories(part) and (
                labels := _labels_in(pd.DataFrame(rows), library.hashed(part))
            ):
                library.supply_categories(part, labels)
    return model


def name_categories(model: Any, given: Mapping[str, pd.Index]) -> None:
    """Records them in the model's boosters, each of which names its columns or counts them."""
    unused = set(given)
    for part in every_part(model) if given else ():
        if (library := library_for(part)).file_starts:
            names, width = columns_of(part)
            names = names or [str(at) for at in range(width or 0)]
            spelled = dict(zip(library.rules.spelled(given), given, strict=True))
            if own := {at: spelled[name] for at, name in enumerate(names) if name in spelled}:
                library.supply_categories(part, {at: given[name] for at, name in own.items()})
                unused -= set(own.values())
    if unused:
        raise InputError(
            f"--categories names {listing(sorted(unused))}, a column of no booster here."
        )


def _with_rows(model: Any, X: Any) -> Iterator[tuple[Any, Any]]:
    """Each ensemble, and the rows as they reach it."""
    wrappers, core = unwrap(model)
    X = through(steps_of(wrappers), X)
    for member in members_of(core):
        yield from _with_rows(member, X)
    yield core, X


def _labels_in(table: pd.DataFrame, hashed: list[int]) -> dict[int, pd.Index]:
    found = {}
    for at, (_, column) in enumerate(table.items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            found[at] = column.cat.categories
        elif at in hashed:
            found[at] = pd.Index(column.dropna().unique().tolist())
    return found
