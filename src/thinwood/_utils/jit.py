"""Compiler options, in one place, and the bit instructions that numba does not expose."""

import functools
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


index = np.uint64  # unsigned, so that numba does not test a subscript for being negative


def kernel(function: Function) -> Function:
    """Compile on first call. There is no fastmath: trees branch on NaN, and ties must be exact."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable, so compile in each process
        return cast(Function, numba.njit(**options)(function))
    if cache := getattr(compiled, "_cache", None):
        # A disk that fills up later, or a torn cache file, costs only the time to compile.
        cache.save_overload = _forgiving(cache.save_overload)
        cache.load_overload = _forgiving(cache.load_overload)
        if files := getattr(cache, "_cache_file", None):
            folder = Path(function.__code__.co_filename).parent
            files._source_stamp = getattr(files, "_source_stamp", None), _stamp(folder)
    return cast(Function, compiled)


@functools.cache
def _stamp(folder: Path) -> bytes:
    """numba judges a cached kernel by its own file alone, though it embeds those that it calls."""
    shared = Path(__file__), Path(__file__).with_name("vectors.py")
    sources = [*shared, *sorted(folder.glob("*.py"))]
    return sha256(b"".join(path.read_bytes() for path in sources if path.is_file())).digest()


def _forgiving(action: Callable[..., Any]) -> Callable[..., Any]:
    def attempt(*arguments: Any) -> Any:
        with suppress(OSError, EOFError, UnpicklingError):
            return action(*arguments)

    return attempt


def _popcount(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), generate


def _lowest_bit(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, True))

    return numba.int64(numba.uint64), generate


popcount: Callable[[Any], int] = intrinsic(_popcount)
lowest_bit: Callable[[Any], int] = intrinsic(_lowest_bit)  # undefined for a zero word
