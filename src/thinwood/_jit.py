"""Compiler options, in one place, and the bit instructions that numba does not expose."""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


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
    return cast(Function, compiled)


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
