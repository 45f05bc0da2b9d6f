"""A short mark of methods and a metric, so that runs are reused only while those are the same."""

import hashlib
import inspect
import pickle
import uuid
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from thinwood.methods import Method

_PLAIN = bool, int, float, str, tuple, list, dict, np.ndarray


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
        is_named = (
            name.lower() == kind.name if is_ours(kind) else name.endswith(f":{kind.__name__}")
        )
        if not is_ours(kind):
            yield from [_file_of(kind)] if is_named else _of_class(kind)
        if not is_named or changed_settings(method):
            yield f"{kind.__name__} {joblib.hash(vars(method))}".encode()
    if callable(metric):
        function = getattr(metric, "_score_func", getattr(metric, "func", metric))
        yield from (
            _of_value(function) if inspect.isfunction(function) else _of_class(type(function))
        )
    if metric is not None:
        yield joblib.hash(metric).encode()


def _of_class(kind: type) -> Iterator[bytes]:
    """As it is loaded, too: a factory or a file that was edited since can make it differ."""
    for own in kind.__mro__:
        if not is_ours(own) and own not in (ABC, object):
            yield _file_of(own)
            for name, value in vars(own).items():
                if inspect.isfunction(value) or not name.startswith(("__", "_abc_")):
                    yield from _of_value(value)


def _of_value(value: Any, scope: Mapping[str, Any] | None = None) -> Iterator[bytes]:
    if inspect.iscode(value) and scope is not None:
        yield value.co_code + repr(value.co_names).encode()
        yield from (part for own in value.co_consts for part in _of_value(own, scope))
        for used in (scope[name] for name in value.co_names if name in scope):
            if isinstance(used, _PLAIN):
                yield joblib.hash(used).encode()
            elif getattr(inspect.getmodule(used), "__file__", None):
                yield _file_of(used)
    elif inspect.isfunction(value):
        yield _file_of(value)
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        held = [cell.cell_contents for name, cell in cells.items() if name != "__class__"]
        yield from _of_value(value.__code__, value.__globals__)
        yield joblib.hash([held, value.__defaults__, value.__kwdefaults__]).encode()
    else:
        yield joblib.hash(value).encode()


def _file_of(thing: Any) -> bytes:
    return Path(inspect.getmodule(thing).__file__).read_bytes()  # type: ignore[union-attr, arg-type]
