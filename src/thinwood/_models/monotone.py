"""The monotone constraints that a model of any class declares, by the columns of its table."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from thinwood._models.columns import column_names, trace
from thinwood._models.editing import estimators_within
from thinwood._models.model import Node
from thinwood._utils.arrays import Ints
from thinwood._utils.errors import InputTypeError

_PARAMETERS = "monotonic_cst", "monotone_constraints"


def declared_constraints(node: Node, n_columns: int) -> Ints:
    """Return by column 1 where every member may only rise, -1 where only fall, and else 0."""
    if not any(map(_declaration, estimators_within(node.estimator))):
        return np.zeros(n_columns, np.int64)
    names, flows = (
        column_names(node.estimator),
        {id(part): flow for part, flow in trace(node.estimator)},
    )
    by_member = []
    for member in _leaves(node):
        directions = np.zeros(n_columns, np.int64)
        origins = flows[id(member)].origins if flows[id(member)].in_order else []
        declared = next(filter(None, map(_declaration, estimators_within(member))), {})
        read = [str(name) for name in getattr(member, "feature_names_in_", ())]
        for key, sign in declared.items():
            at = read.index(key) if key in read else key
            if not (isinstance(at, int) and at < len(origins) and origins[at] in names):
                raise InputTypeError(
                    f"This {node.name} has monotone constraints behind a step that thinwood cannot "
                    "follow, so a student would lose them. Do that step before the model, or pass "
                    "a function that calls the model to give them up."
                )
            directions[names.index(str(origins[at]))] = sign
        by_member.append(directions)
    return np.where(np.ptp(by_member, axis=0), 0, by_member[0])


def _leaves(node: Node) -> list[Any]:
    core = node.nested()[-1]
    return [leaf for member in core.members for leaf in _leaves(member)] or [core.estimator]


def _declaration(estimator: Any) -> dict[Any, int]:
    """Return the constraints among an estimator's parameters, by a column's position or name."""
    state = vars(estimator).get("_init_params", vars(estimator))
    declared = next((state[name] for name in _PARAMETERS if state.get(name) is not None), ())
    declared = re.findall(r"-?\d", declared) if isinstance(declared, str) else declared
    pairs = declared.items() if isinstance(declared, Mapping) else enumerate(declared)
    return {key: int(sign) for key, sign in pairs if int(sign)}
