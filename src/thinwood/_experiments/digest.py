"""A short mark of methods and a metric, so that runs are reused only while those are the same."""

import hashlib
import inspect
import pickle
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib

from thinwood.methods import Method


def digest_of(methods: Mapping[str, Method], sizes: Sequence[int], metric: Any = None) -> str:
    """What a name already tells adds nothing, and so the marks in stored folders hold."""
    digest = hashlib.sha256(repr([list(methods), list(sizes)]).encode())
    try:
        for part in _parts(methods, metric):
            digest.update(part)
    except (OSError, TypeError, AttributeError, pickle.PicklingError):
        return uuid.uuid4().hex[:8]  # as in a notebook, where an edit would leave no trace
    return digest.hexdigest()[:8]


def changed_settings(method: Method) -> dict[str, Any]:
    parameters, state = inspect.signature(type(method)).parameters, vars(method)
    defaults = {name: repr(own.default) for name, own in parameters.items()}
    return {
        name: state[name]
        for name in defaults
        if name in state and repr(state[name]) != defaults[name]
    }


def is_ours(thing: Any) -> bool:
    return str(thing.__module__).startswith("thinwood.")


def _parts(methods: Mapping[str, Method], metric: Any) -> Iterator[bytes]:
    for name, method in methods.items():
        kind = type(method)
        if not is_ours(kind):
            yield _source(kind)
        is_named = (
            name.lower() == kind.name if is_ours(kind) else name.endswith(f":{kind.__name__}")
        )
        if not is_named or changed_settings(method):
            yield f"{kind.__name__} {joblib.hash(vars(method))}".encode()
    if callable(metric):
        function = getattr(metric, "_score_func", getattr(metric, "func", metric))
        yield _source(function if inspect.isfunction(function) else type(function))
    if metric is not None:
        yield joblib.hash(metric).encode()


def _source(thing: Any) -> bytes:
    return Path(inspect.getmodule(thing).__file__).read_bytes()  # type: ignore[union-attr, arg-type]
