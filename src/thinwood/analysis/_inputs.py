"""Reading the input of the analyses. Unlike in selection, `y` need not hold every class."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._pool.sample import Sample
from thinwood._pool.saved import SavedLabels, as_table, read_saved
from thinwood._utils import checks
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.checks import as_column, distinct, encode
from thinwood._utils.docstrings import sharing
from thinwood._utils.errors import InputError, listing, reason
from thinwood._votes.pairs import rarer_class
from thinwood._votes.votes import Votes

_PARAMETERS = """\
predictions : array of shape (rows, members)
    Labels, or probabilities as `thinwood.select` takes them.
y : array of shape (rows,)
    The true labels.
negative_class : label, optional
    Which of the two classes is coded -1; by default the rarer.
"""
_RAISES = "Raises\n------\nInputError\n    If the predictions do not match `y`"
with_shared_entries = sharing(
    _PARAMETERS,
    raises_on_mismatch=f"{_RAISES}.\n",
    raises_unless_two_classes=f"{_RAISES}, or there are more than two classes.\n",
)


def read_sample(predictions: Any, y: Any, n_threads: int = 1) -> Sample:
    table = as_table(predictions)
    labels = as_column(y, "y", len(table))
    checks.check_members(table.shape[1])
    if table.dtype == object and pd.api.types.infer_dtype(table.ravel(), False) == "floating":
        table = table.astype(np.float64)  # pandas' nullable floats arrive as objects
    known = distinct(labels, "y")
    if not _are_probabilities(table, known):
        # Members usually name only classes of y, and then the table need be read only once.
        if (codes := checks.encode_integers(table, known, n_threads)) is not None:
            checks.check_classes(len(known))
            return Sample(SavedLabels(codes, known.astype(object)), encode(labels, known, "y"))
        classes = joint_classes(known, table, "predictions")
        return Sample(*read_saved(table, labels, "labels", classes))
    width = table.shape[2] if table.ndim == 3 else 2
    if width != len(known):
        raise InputError(
            f"predictions of shape {table.shape} are probabilities of {width} classes, but y "
            f"has {listing(known)}, so the columns cannot be matched to classes. Pass one column "
            "for each class of y, or pass predicted labels."
        )
    return Sample(*read_saved(table, labels, "probabilities"))


def votes_of(sample: Sample, n_threads: int = 1) -> Votes:
    # Where only one class occurs, an unseen second lets the two-class formulas apply.
    n_classes = max(sample.outputs.n_outputs, 2)
    return Votes(sample.labels, sample.target, n_classes, _n_threads=n_threads)


def read_votes(predictions: Any, y: Any) -> Votes:
    return votes_of(read_sample(predictions, y))


def two_class_votes(
    predictions: Any, y: Any, negative_class: Any, what: str, n_threads: int = 1
) -> tuple[Votes, int]:
    """Return the votes, and the code of the class that counts as -1."""
    sample = read_sample(predictions, y, n_threads)
    classes = sample.outputs.class_labels
    if len(classes) > 2:
        raise InputError(
            f"{what} need two classes, but y and predictions have {listing(classes)}. "
            "Relabel both as one class against the rest."
        )
    votes = votes_of(sample, n_threads)
    if negative_class is None:
        return votes, rarer_class(votes)
    if np.ndim(negative_class):
        raise InputError(f"negative_class is {negative_class!r}. Pass a single label.")
    if len(classes) == 1:
        return votes, int(classes[0] != negative_class)
    return votes, int(encode(np.array([negative_class], object), classes, "negative_class")[0])


def joint_classes(known: Array, labels: Array, name: str) -> Array:
    """Return the sorted classes of both, unless the two look like different codings."""
    in_y, voted = set(known.tolist()), distinct(labels, name).tolist()
    joint = in_y.union(voted)
    # With one class on each side, every label may simply be wrong.
    if len(joint) == 2 or not in_y.isdisjoint(voted):
        try:
            return np.array(sorted(joint), object)
        except TypeError:
            pass
    raise InputError(
        f"{name} holds {listing(voted)}, but the classes are {listing(known)}. Use the same "
        "labels as in y, of the same type."
    )


def read_numbers(values: Any, name: str, axes: tuple[str, ...], allow_nan: bool = False) -> Floats:
    shape = f"({', '.join(axes)})"
    if sparse.issparse(values):
        raise InputError(f"{name} is sparse, but a dense array is needed. Pass {name}.toarray().")
    try:
        cells = np.asarray(values)
        if cells.dtype == object:
            cells = np.where(pd.isna(cells), np.nan, cells)
        numbers = cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not an array of numbers: {reason(error)}. Pass numbers of shape {shape}."
        ) from None
    if numbers.ndim != len(axes) or not numbers.size:
        raise InputError(f"{name} has shape {numbers.shape}. Pass numbers of shape {shape}.")
    unusable = np.argwhere(np.isinf(numbers) if allow_nan else ~np.isfinite(numbers))
    if len(unusable):
        raise InputError(
            f"{name} holds {numbers[tuple(unusable[0])]} at position {unusable[0].tolist()}, but "
            f"finite numbers are needed. Drop those {axes[0]} or fill them in."
        )
    return numbers


def _are_probabilities(table: Array, known: Array) -> bool:
    if table.ndim == 3 or table.dtype.kind != "f":
        return table.ndim == 3
    numbers = np.array([label for label in known.tolist() if isinstance(label, Real)], float)
    if np.isin(table, numbers).all():
        return False
    # Fully grown trees give probabilities of exactly 0 and 1, which are not further classes.
    if len(known) == 2 and table.min() >= 0 and table.max() <= 1:
        return True
    return bool((np.floor(table) < table).any() and not (np.floor(numbers) < numbers).any())
