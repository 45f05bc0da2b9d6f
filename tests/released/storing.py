"""Stores what a model has learnt as plain data, and puts it into another fit of that model.

A fresh fit has every attribute that the installed library expects, but its trees depend on the
version and the processor. Overwriting what it learnt gives the same model everywhere.
"""

import base64
import json
import lzma
from pathlib import Path
from tempfile import TemporaryDirectory

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.isotonic import IsotonicRegression
from sklearn.tree._tree import Tree

BOOSTERS = xgboost.Booster, lightgbm.Booster, catboost.CatBoost


def store(model, path):
    learnt = {place: as_plain(holder[key]) for place, holder, key in learnt_parts([model], 0)}
    path.write_bytes(lzma.compress(json.dumps(learnt, separators=",:").encode()))


def read(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def restore(model, path):
    """Overwrites the model in place. An attribute that only one version has is left as it is."""
    learnt = read(path)
    for place, holder, key in learnt_parts([model], 0):
        if place in learnt:
            holder[key] = from_plain(learnt[place], holder[key])


def learnt_parts(holder, key, place=""):
    """Yields each tree, booster, array and fitted float in `holder[key]`, as its place in the
    model, its holder and its key."""
    part = holder[key]
    is_fitted_float = isinstance(part, float | np.floating) and str(key).endswith("_")
    if isinstance(part, (Tree, *BOOSTERS)) or is_numbers(part) or is_fitted_float:
        yield place, holder, key
    elif isinstance(part, dict):
        for name in part:
            yield from learnt_parts(part, name, f"{place}.{name}")
    elif isinstance(part, list | tuple | np.ndarray):
        for at in range(len(part)):
            yield from learnt_parts(part, at, f"{place}.{at}")
    elif type(part).__module__.startswith(("sklearn", "imblearn", "xgboost", "lightgbm")):
        yield from learnt_parts([getattr(part, "__dict__", {})], 0, place)
        if isinstance(part, IsotonicRegression):  # it builds its function from its knots
            part.__setstate__(part.__getstate__())


def is_numbers(part):
    if isinstance(part, tuple):  # whose arrays cannot be replaced one at a time
        return bool(part) and all(map(is_numbers, part))
    return isinstance(part, np.ndarray) and part.dtype.kind in "fiuV"


def as_plain(part):
    if isinstance(part, tuple):
        return list(map(as_plain, part))
    if isinstance(part, Tree):
        return {name: as_plain(value) for name, value in part.__getstate__().items()}
    if isinstance(part, xgboost.Booster):
        return part.save_raw("json").decode()
    if isinstance(part, lightgbm.Booster):
        return part.model_to_string()
    if isinstance(part, catboost.CatBoost):
        with TemporaryDirectory() as folder:
            part.save_model(str(path := Path(folder, "model.cbm")))
            return base64.b64encode(path.read_bytes()).decode()
    array = np.asarray(part)
    if array.dtype.names:
        return {name: array[name].tolist() for name in array.dtype.names}
    return array.tolist()


def from_plain(plain, fresh):
    """Returns the stored data in the type of the fresh part, which may be changed in place."""
    if isinstance(fresh, Tree):
        _, shape, state = fresh.__reduce__()
        stored = {name: from_plain(plain[name], state[name]) for name in state.keys() & plain}
        fresh = Tree(*shape)  # a tree that has nodes makes no room for more
        fresh.__setstate__(state | stored)
    elif isinstance(fresh, xgboost.Booster):
        fresh.load_model(bytearray(plain.encode()))
    elif isinstance(fresh, lightgbm.Booster):
        fresh.model_from_string(plain)
    elif isinstance(fresh, catboost.CatBoost):
        fresh.load_model(blob=base64.b64decode(plain))
    elif isinstance(fresh, tuple):
        return tuple(map(from_plain, plain, fresh))
    elif not isinstance(fresh, np.ndarray):
        return type(fresh)(plain)
    elif fresh.dtype.names:
        nodes = np.zeros(len(next(iter(plain.values()))), fresh.dtype)
        for name in plain.keys() & fresh.dtype.names:
            nodes[name] = plain[name]
        return nodes
    else:
        return np.array(plain, fresh.dtype) if plain != [] else fresh[:0]
    return fresh
