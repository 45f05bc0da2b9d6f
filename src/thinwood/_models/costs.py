"""What a model costs to store and to run, measured on the model itself."""

import io
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import joblib

from thinwood._models.boosters.bare import as_predictor, is_bare
from thinwood._models.boosters.counting import boosted_nodes
from thinwood._models.editing import estimators_within

_MOST_TIMINGS = 25


class Shipping(NamedTuple):
    """How a model is saved, and how one call on some rows is made. None is joblib and `predict`."""

    to_bytes: Callable[[Any], bytes] | None = None
    call: Callable[[Any, Any], Callable[[], object]] | None = None


_shipping: ContextVar[Shipping | None] = ContextVar("shipping", default=None)


class _ByteCounter(io.RawIOBase):
    written = 0

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self.written += size
        return size

    def tell(self) -> int:
        return self.written


@contextmanager
def shipped_as(shipping: Shipping) -> Iterator[None]:
    """Within the block, sizes and budgets are those of this format."""
    token = _shipping.set(shipping)
    try:
        yield
    finally:
        _shipping.reset(token)


def seconds_to_predict(model: Any, rows: Any) -> float:
    call = (_shipping.get() or Shipping()).call
    return median_seconds(call(model, rows) if call else partial(as_predictor(model).predict, rows))


def saved_bytes(model: Any) -> int | None:
    """The size of the model's uncompressed joblib file, or None if it cannot be pickled."""
    if to_bytes := (_shipping.get() or Shipping()).to_bytes:
        return len(to_bytes(model))
    counter = _ByteCounter()
    try:
        joblib.dump(model, counter)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return counter.written


def count_nodes(model: Any) -> int | None:
    """The splits and leaves of all stored trees, or None if there are no trees."""
    parts = list(estimators_within(model))
    # A balanced forest holds a second copy of each tree in its pipelines.
    copies = {id(p[-1]) for part in parts for p in vars(part).get("pipelines_", ())}
    copies -= {
        id(tree) for part in parts if "pipelines_" in vars(part) for tree in part.estimators_
    }
    trees = [vars(part).get("tree_") for part in parts if id(part) not in copies]
    boosted = sum(map(boosted_nodes, [model] if is_bare(model) else parts))
    return boosted + sum(getattr(tree, "node_count", 0) for tree in trees) or None


def median_seconds(action: Callable[[], object], patience: float = 0.3) -> float:
    """The median time of at least three runs, and of more within `patience` seconds."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < patience and len(times) < _MOST_TIMINGS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]
