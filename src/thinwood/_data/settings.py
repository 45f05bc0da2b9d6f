"""The keywords of `prune`, `compress` and `select`, and the goal that they state."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from thinwood._files.base import Format
from thinwood._files.registry import format_named
from thinwood._metrics.task import MOST_PROBABLE
from thinwood._models.registry import as_estimator, count_nodes
from thinwood._trees.tree import check_leaf_bits
from thinwood._utils.checks import check_count
from thinwood._utils.errors import InputError, InputTypeError
from thinwood.methods._registry import resolve

_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_QUANTITY = re.compile(r"\s*([\d_]*\.?\d+(?:e[+-]?\d+)?)\s*(\D*?)\s*")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords as the caller gave them. Each is checked by the part that reads it."""

    method: Any = "auto"
    size: Any = None
    metric: Any = None
    tolerance: Any = None
    confidence: Any = None
    max_changed: Any = None
    threshold: Any = None
    pos_label: Any = None
    segments: Any = None
    learn_from: Any = "auto"
    student: Any = "auto"
    container: Any = "auto"
    max_queries: Any = None
    rival: Any = False
    max_nodes: Any = None
    max_bytes: Any = None
    max_latency: Any = None
    batch_size: Any = 1
    kind: Any = "auto"
    classes: Any = None
    rows: Any = "auto"
    validation: Any = None
    sample_weight: Any = None
    groups: Any = None
    cv: Any = None
    random_state: Any = 0
    n_jobs: Any = None
    format: Any = "joblib"
    leaf_bits: Any = None
    cpu: Any = None
    input_type: Any = None
    layout: Any = None
    max_comparisons: Any = None
    max_features: Any = None

    @property
    def file_format(self) -> Format:
        """The format whose bytes and seconds are counted."""
        format = format_named(self.format).with_leaf_bits(check_leaf_bits(self.leaf_bits))
        format = format.with_options(cpu=self.cpu, input_type=self.input_type, layout=self.layout)
        return format.with_budget(check_bytes(self.max_bytes))

    def with_budgets_for(self, model: Any, X: Any) -> "Settings":
        """Return the settings in which a budget such as "5%" is that share of the model's size."""
        shares = {name: _as_share(getattr(self, name)) for name in ("max_nodes", "max_bytes")}
        budgets = {}
        for name, share in shares.items():
            if share is getattr(self, name):
                continue
            size = count_nodes(model := as_estimator(model))
            if name == "max_bytes" and (size or hasattr(model, "get_params")):
                format = replace(self, max_bytes=None, leaf_bits=None).file_format.for_rough_sizes()
                try:
                    size = format.for_task(MOST_PROBABLE, X).size(format.ready(model, X))
                except InputTypeError:  # only its student can be written in this format
                    size = None
            if not size or not 0 < share <= 1:
                why = (
                    "Pass a percentage from 0 to 100, or"
                    if size
                    else "The original's size is unknown in that unit, so pass"
                )
                example = "'16kB'" if name == "max_bytes" else 2000
                raise InputError(
                    f"{name} is {getattr(self, name)!r}. {why} a size such as {example}."
                )
            budgets[name] = max(int(share * size), 1)
        return replace(self, **budgets)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Settings":
        """Return the settings in a function's `locals()`, or in an estimator's parameters."""
        names = (field.name for field in fields(cls))
        return cls(**{name: arguments[name] for name in names if name in arguments})


@dataclass(frozen=True)
class Goal:
    """What the caller asked for: a size, a limit on loss or change, a promise or a budget."""

    size: int | None = None
    tolerance: float | None = None
    confidence: float | None = None
    max_bytes: int | None = None
    max_latency: float | None = None
    max_nodes: int | None = None
    max_comparisons: int | None = None
    max_features: int | None = None
    max_changed: float | None = None
    distils: bool = False  # whether new trees are made; or else members are chosen
    reweights: bool = False  # whether the method gives the members new weights
    or_original: bool = False  # whether the original will do where no default size can be judged
    follows_original: bool = False  # because the labels were too few to judge any size
    is_percentage: bool = False  # the tolerance, which for a loss is then a share of the original's

    @property
    def has_budget(self) -> bool:
        counts = self.max_nodes, self.max_comparisons, self.max_features
        return any((self.max_bytes is not None, self.max_latency, *counts))

    @property
    def is_open(self) -> bool:
        """Whether the size is to be read off the rows."""
        return self.limits_loss or (self.size is None and not self.has_budget)

    @property
    def limits_loss(self) -> bool:
        return (self.tolerance, self.confidence, self.max_changed) != (None, None, None)

    @property
    def limits_only_changes(self) -> bool:
        return self.max_changed is not None and self.tolerance is None


def check_selection_goal(
    settings: Settings, n_members: int, noun: str = "member", n_planned: int = 0
) -> Goal:
    """Return the goal of a choice among `n_members`. Boosting may stop short of `n_planned`."""
    goal, method, size = check_goal(settings), resolve(settings.method), settings.size
    if isinstance(size, int) and n_members < size <= n_planned:
        size = n_members
    if size is not None:
        size = check_size(size, n_members, method._size_limits(n_members)[1], noun)
    return replace(goal, size=size, reweights=method._reweights)


def check_goal(settings: Settings) -> Goal:
    """Return the limits and the budget, which every call takes."""
    size, tolerance, confidence = settings.size, settings.tolerance, settings.confidence
    is_percentage = isinstance(tolerance, str)
    tolerance, confidence, changed = map(_as_share, (tolerance, confidence, settings.max_changed))
    others = (
        "tolerance",
        "max_changed",
        "confidence",
        "max_bytes",
        "max_latency",
        "max_comparisons",
    )
    named = [name for name in others if getattr(settings, name) is not None]
    if size is not None and named:
        raise InputError(f"size and {named[0]} would both set the size. Pass only one of them.")
    if tolerance is not None and not (_is_number(tolerance) and 0 <= tolerance < float("inf")):
        raise InputError(
            f"tolerance is {settings.tolerance!r}. Pass a number from 0 up, in the metric's units, "
            "or text such as '2%'. Both 0.005 and '0.5%' are half a point of accuracy."
        )
    if confidence is not None and not (_is_number(confidence) and 0.5 <= confidence < 1):
        raise InputError(
            f"confidence is {settings.confidence!r}. Pass a share from 0.5 to below 1, "
            "such as 0.95."
        )
    if changed is not None and not (_is_number(changed) and 0 <= changed < 1):
        raise InputError(
            f"max_changed is {settings.max_changed!r}. Pass a share from 0 to below 1: 0.01 is 1%."
        )
    counts: dict[str, Any] = {
        name: check_count(getattr(settings, name), name)
        for name in ("max_nodes", "max_comparisons", "max_features")
        if getattr(settings, name) is not None
    }
    max_bytes = check_bytes(settings.max_bytes)
    return Goal(
        tolerance=None if tolerance is None else float(tolerance),
        confidence=None if confidence is None else float(confidence),
        max_bytes=max_bytes or (settings.file_format.most_bytes if counts else None),
        max_latency=_quantity(settings.max_latency, "max_latency", _SECONDS, "2ms"),
        max_changed=None if changed is None else float(changed),
        is_percentage=is_percentage,
        **counts,
    )


def check_bytes(max_bytes: Any) -> int | None:
    limit = _quantity(max_bytes, "max_bytes", _BYTES, "500kB")
    return None if limit is None else int(limit)


def check_size(size: Any, n_members: int, largest: int | None = None, noun: str = "member") -> int:
    """Return a count of members, from a count or a fraction of the pool."""
    largest = largest or n_members
    needed = f"Pass a count from 1 to {largest:,}, or a share such as 0.15 or '15%'."
    if not _is_number(size := _as_share(size)):
        raise InputTypeError(f"size is {size!r}, but a number is needed. {needed}")
    if isinstance(size, Integral) and 1 <= int(size) <= largest:
        return int(size)
    if not isinstance(size, Integral) and 0 < size <= 1:
        return max(int(size * n_members + 0.5), 1)
    raise InputError(f"size is {size}, but there are {n_members:,} {noun}s. {needed}")


def _as_share(value: Any) -> Any:
    match = _QUANTITY.fullmatch(value) if isinstance(value, str) else None
    if match and match[2] == "%":
        return float(f"{float(match[1].replace('_', '')) / 100:.12g}")
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _quantity(value: Any, name: str, units: dict[str, float], example: str) -> float | None:
    if value is None:
        return None
    amount = value if _is_number(value) else 0
    if isinstance(value, str) and (match := _QUANTITY.fullmatch(value.lower())):
        amount = float(match[1].replace("_", "")) * units.get(match[2], 0)
    if not 0 < amount < float("inf"):
        plain = "bytes" if units is _BYTES else "seconds"
        raise InputError(
            f"{name} is {value!r}. Pass a positive number of {plain}, or text such as {example!r}."
        )
    return float(amount)
