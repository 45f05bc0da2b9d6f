"""How a library reads a row. Serving follows these rules, and never asks which library it is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from thinwood._utils.errors import InputError, listing

NEARLY_ZERO = float(np.float32(1e-35))  # where zero is missing, so is anything this close to it


@dataclass(frozen=True)
class InputRules:
    """The defaults are scikit-learn's."""

    library: str = "scikit-learn"  # for messages
    dtype: type[np.floating[Any]] = np.float32  # in which a value is compared with a threshold
    sum_precision: type[np.floating[Any]] = np.float64  # in which the trees are added up
    through_float32: str = ""  # the kinds of array that it casts so, whatever it compares in
    takes_missing: bool = True
    takes_sparse_missing: bool = False  # NaN that is stored in a sparse matrix
    takes_infinity: bool = False
    unread: frozenset[int] = frozenset()  # columns that no member is given, which may hold anything
    marker: float = np.nan  # a number that also means missing
    absent_is_missing: bool = False  # in a sparse matrix; or else it is zero
    space_in_names: str | None = None  # what it writes for one, if it turns names into text
    # By column, the categories whose positions the splits list.
    labels: Mapping[int, Any] = field(default_factory=dict)
    takes_labels: bool = True  # or else only positions, and pandas categories for their codes
    unknown_category: Literal["missing", "refused"] = "missing"
    takes_missing_category: bool = True
    # By column, the fewest categories that it can have had, where the model lists none. Only the
    # codes of pandas categories can then be read.
    unlisted: Mapping[int, int] = field(default_factory=dict)
    rounding: Literal["none", "down", "to zero"] = "none"  # of a category

    @property
    def absent(self) -> float:
        return np.nan if self.absent_is_missing else 0.0

    def spelled(self, columns: Iterable[Any]) -> list[Any]:
        """Column names as the library would record them."""
        if self.space_in_names is None:
            return list(columns)
        return [str(column).replace(" ", self.space_in_names) for column in columns]


def unlisted_error(names: Iterable[Any], why: str = "") -> InputError:
    return InputError(
        f"The model does not record the categories of {listing(names)}{why}. Give all of them, in "
        "their order in training: with --categories COLUMN=A,B,C on the command line, or in "
        "Python as the pandas categories of that column of X."
    )


def check_unlisted(column: pd.Series, fewest: int) -> None:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        raise unlisted_error([column.name])
    if (n_given := len(column.cat.categories)) < fewest:
        raise unlisted_error([column.name], f", and had more than the {n_given} given")
