"""The array types used throughout, named once."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]

# Positions in the sorted list of classes, in the narrowest unsigned type that holds them.
Codes: TypeAlias = NDArray[np.unsignedinteger[Any]]

# One bit a row along the last axis: row r is bit r % 64 of word r // 64. Padding bits are zero.
Bits: TypeAlias = NDArray[np.uint64]


def code_type(n_classes: int) -> np.dtype[Any]:
    return np.min_scalar_type(max(n_classes - 1, 0))


def read_only(array: Array) -> Array:
    """Return a view for sharing between methods, one of which may be a user's."""
    view = array.view()
    view.flags.writeable = False
    return view


def mean_defined(values: Floats) -> float:
    """Average the values that are not NaN. With none, return NaN without a warning."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


def usual_errors() -> np.errstate:
    """Restore NumPy's default handling of errors, which importing some libraries changes."""
    return np.errstate(divide="warn", over="warn", under="ignore", invalid="warn")
