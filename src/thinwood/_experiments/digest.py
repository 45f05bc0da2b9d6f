"""A short mark of methods and a metric, so that runs are reused only while those are the same."""

import ast
import hashlib
import inspect
import pickle
import re
import uuid
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from thinwood.methods import Method, ReduceError

_PLAIN = bool, int, float, str, tuple, list, dict, np.ndarray
_IMPORTERS = re.compile("import_module$|^__import__$")


def digest_of(methods: Mapping[str, Method], sizes: Sequence[int], metric: Any = None) -> str:
    """Return the digest. What a name already tells adds nothing, so stored digests hold."""
    digest = hashlib.sha256(repr([list(methods), list(sizes)]).encode())
    try:
        for part in _parts(methods, metric):
            digest.update(part)
    except (OSError, TypeError, AttributeError, SyntaxError, ValueError, pickle.PicklingError):
        return uuid.uuid4().hex[:8]  # as in a notebook, where an edit would leave no trace
    return digest.hexdigest()[:8]


def changed_settings(method: Method) -> dict[str, Any]:
    parameters, state = inspect.signature(type(method)).parameters, vars(method)
    stored = [name for name in parameters if name in state]
    return {key: state[key] for key in stored if repr(state[key]) != repr(parameters[key].default)}


def is_built_in(thing: Any) -> bool:
    return str(thing.__module__).startswith("thinwood.")


def _parts(methods: Mapping[str, Method], metric: Any) -> Iterator[bytes]:
    for name, method in methods.items():
        kind = type(method)
        if is_built_in(kind):
            is_named = name.lower() == kind.name
        else:
            is_named = name.endswith(f":{kind.__name__}")
            yield from [_file_of(kind)] if is_named else _of_class(kind)
        if not is_named or changed_settings(method):
            state = {} if method == ReduceError() else vars(method)  # as in format 1
            yield f"{kind.__name__} {joblib.hash(state)}".encode()
    if callable(metric):
        function = getattr(metric, "_score_func", getattr(metric, "func", metric))
        is_function = inspect.isfunction(function)
        yield from _of_value(function) if is_function else _of_class(type(function))
    if metric is not None:
        yield joblib.hash(metric).encode()


def _of_class(kind: type) -> Iterator[bytes]:
    """Yield a class's files and its loaded members, which a factory or an edit can set apart."""
    for base in kind.__mro__:
        if not is_built_in(base) and base not in (ABC, object):
            yield _file_of(base)
            for name, value in vars(base).items():
                if inspect.isfunction(value) or not name.startswith(("__", "_abc_")):
                    yield from _of_value(value)


def _of_value(value: Any, scope: Mapping[str, Any] | None = None) -> Iterator[bytes]:
    if inspect.iscode(value) and scope is not None:
        yield value.co_code + repr(value.co_names).encode()
        yield from (part for constant in value.co_consts for part in _of_value(constant, scope))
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
    """Return a thing's file, with all the user's modules that it imports, at any remove."""
    module: Any = inspect.getmodule(thing)
    files = [Path(module.__file__)]
    for file in files:
        if file.suffix == ".py" and _is_users(file):
            files += [path for path in dict.fromkeys(_imported_by(file)) if path not in files]
    return b"".join(file.read_bytes() for file in files)


def _is_users(file: Path) -> bool:
    libraries = (Path(inspect.__file__).parent, Path(__file__).parents[1])  # Python, thinwood
    is_installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return not is_installed and not any(map(file.is_relative_to, libraries))


def _imported_by(file: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (path for alias in node.names for path in _files_named(alias.name))
        elif isinstance(node, ast.ImportFrom):
            for name in (".".join(filter(None, [node.module, alias.name])) for alias in node.names):
                folder = file.parents[node.level - 1] if node.level else None
                yield from _files_named(name, folder)
        elif isinstance(node, ast.Call) and _IMPORTERS.search(ast.unparse(node.func)):
            if not (node.args and isinstance(node.args[0], ast.Constant)):
                raise TypeError("only running it would tell which module it imports")
            yield from _files_named(str(node.args[0].value).lstrip("."))


def _files_named(name: str, folder: Path | None = None) -> Iterator[Path]:
    """Yield the files of a dotted name and of its packages, without running any of them."""
    parts = name.split(".")
    places = [] if folder is None else [folder]
    if folder is None and parts[0] != "__main__" and (spec := find_spec(parts.pop(0))):
        places = list(map(Path, spec.submodule_search_locations or ()))
        if spec.has_location and spec.origin and _is_users(Path(spec.origin)):
            yield Path(spec.origin)
    for place, depth in product(places, range(len(parts) + 1)):
        stem = place.joinpath(*parts[:depth])
        files = (stem / "__init__.py", stem.with_suffix(".py"))
        yield from (file for file in files if file.is_file() and _is_users(file))
