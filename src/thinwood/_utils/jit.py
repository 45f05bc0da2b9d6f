"""Compiler options, in one place, and the bit and atomic instructions that numba lacks."""

import functools
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

from thinwood._utils.progress import compiling

Function = TypeVar("Function", bound=Callable[..., Any])


index = np.uint64  # unsigned, so that numba does not test a subscript for being negative

# There is no fastmath: trees branch on NaN, and ties must be exact.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the code on disk."""
    return _cached(function, {**_OPTIONS, "nogil": True})


def borrowing_kernel(function: Function) -> Function:
    """Do as `kernel` does, for a function that makes no array.

    It counts no references, over which threads would contend, and it compiles much sooner.
    """
    return _cached(function, {**_OPTIONS, "nogil": True, "_nrt": False})


def subroutine(function: Function) -> Function:
    """Compile a function that makes no array as a part of the kernels that call it."""
    return cast(Function, register_jitable(**_OPTIONS, _nrt=False)(function))


def _cached(function: Function, options: dict[str, Any]) -> Function:
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable, so compile in each process
        return cast(Function, numba.njit(**options)(function))
    compiled.compile = compiling()(compiled.compile)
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
    shared = [Path(__file__).with_name(f"{name}.py") for name in ("jit", "lanes", "vectors")]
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


def _atomic_max(context: Any, counters: Any, at: Any, least: Any) -> Any:
    return numba.int64(counters, numba.int64, numba.int64), _atomically("max")


def _atomic_add(context: Any, counters: Any, at: Any, step: Any) -> Any:
    return numba.int64(counters, numba.int64, numba.int64), _atomically("add")


def _atomic_read(context: Any, counters: Any, at: Any) -> Any:
    return numba.int64(counters, numba.int64), _atomically(None)


def _atomically(operation: str | None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        counter = builder.gep(start, [arguments[1]])
        if operation is None:
            return builder.load_atomic(counter, "acquire", 8)
        return builder.atomic_rmw(operation, counter, arguments[2], "acq_rel")

    return generate


# Each returns what the counter at a place in an array of int64 held before.
atomic_max: Callable[[Any, int, int], int] = intrinsic(_atomic_max)
atomic_add: Callable[[Any, int, int], int] = intrinsic(_atomic_add)
atomic_read: Callable[[Any, int], int] = intrinsic(_atomic_read)
popcount: Callable[[Any], int] = intrinsic(_popcount)
lowest_bit: Callable[[Any], int] = intrinsic(_lowest_bit)  # undefined for a zero word
