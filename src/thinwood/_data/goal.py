"""What the caller asked for: a size, a limit on loss or change, a promise or a budget."""

import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from thinwood._data.settings import Settings
from thinwood._utils.checks import check_count
from thinwood._utils.errors import InputError, InputTypeError
from thinwood.methods._registry import resolve

_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_QUANTITY = re.compile(r"\s*([\d_]*\.?\d+(?:e[+-]?\d+)?)\s*(\D*?)\s*")


@dataclass(frozen=True)
class Goal:
    size: int | None = None
    tolerance: float | None = None
    confidence: float | None = None
    max_bytes: int | None = None
    max_latency: float | None = None
    max_nodes: int | None = None
    max_changed: float | None = None

    @property
    def has_budget(self) -> bool:
        return any((self.max_bytes is not None, self.max_latency, self.max_nodes))

    @property
    def is_open(self) -> bool:
        """Whether the size is to be read off the rows."""
        return self.limits_loss or (self.size is None and not self.has_budget)

    @property
    def limits_loss(self) -> bool:
        return any(one is not None for one in (self.tolerance, self.confidence, self.max_changed))

    @property
    def limits_only_changes(self) -> bool:
        return self.max_changed is not None and self.tolerance is None


def check_goal(settings: Settings, n_members: int, noun: str = "member") -> Goal:
    size, tolerance, confidence = settings.size, settings.tolerance, settings.confidence
    others = ("tolerance", "max_changed", "confidence", "max_bytes", "max_latency")
    given = [name for name in others if getattr(settings, name) is not None]
    if size is not None and given:
        raise InputError(f"size and {given[0]} would both set the size. Pass only one of them.")
    if tolerance is not None and not (_is_number(tolerance) and 0 <= tolerance < float("inf")):
        raise InputError(
            f"tolerance is {tolerance!r}. Pass a number from 0 up, in the metric's units: "
            "0.005 is half a point of accuracy."
        )
    if confidence is not None and not (_is_number(confidence) and 0.5 <= confidence < 1):
        raise InputError(
            f"confidence is {confidence!r}. Pass a share from 0.5 to below 1, such as 0.95."
        )
    changed = settings.max_changed
    if changed is not None and not (_is_number(changed) and 0 <= changed < 1):
        raise InputError(f"max_changed is {changed!r}. Pass a share from 0 to below 1: 0.01 is 1%.")
    byte_limit = _quantity(settings.max_bytes, "max_bytes", _BYTES, "500kB")
    largest = resolve(settings.method)._size_limits(n_members)[1]
    return Goal(
        None if size is None else check_size(size, n_members, largest, noun),
        None if tolerance is None else float(tolerance),
        None if confidence is None else float(confidence),
        None if byte_limit is None else int(byte_limit),
        _quantity(settings.max_latency, "max_latency", _SECONDS, "2ms"),
        None if settings.max_nodes is None else check_count(settings.max_nodes, "max_nodes"),
        None if changed is None else float(changed),
    )


def check_size(size: Any, n_members: int, largest: int | None = None, noun: str = "member") -> int:
    """A count, from a count or a fraction of the pool."""
    largest = largest or n_members
    needed = f"Pass a count from 1 to {largest:,}, or a fraction such as 0.15."
    if not _is_number(size):
        raise InputTypeError(f"size is {size!r}, but a number is needed. {needed}")
    if isinstance(size, Integral) and 1 <= int(size) <= largest:
        return int(size)
    if not isinstance(size, Integral) and 0 < size <= 1:
        return max(int(size * n_members + 0.5), 1)
    raise InputError(f"size is {size}, but there are {n_members:,} {noun}s. {needed}")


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
