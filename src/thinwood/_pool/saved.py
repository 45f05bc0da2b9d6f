"""Members' saved predictions: checking them, telling what kind they are, and reading them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from thinwood._pool.sample import Outputs, target_outputs
from thinwood._utils import checks
from thinwood._utils.arrays import Array, Bools, Codes, Floats, Ints
from thinwood._utils.checks import as_column, as_numbers, as_target, distinct, encode
from thinwood._utils.errors import InputError, InputTypeError, listing, reason, unknown_name
from thinwood._utils.rows import is_dask, refuse_to_gather
from thinwood._utils.splits import MOST_FOLDS

Line = tuple[float, float]  # the slope and level of `SavedScores`

_KINDS = ("auto", "labels", "probabilities", "logits", "scores", "values")
_MOST_FRACTIONAL_LABELS = 20
_CELLS_AT_ONCE = 2**17
_ROWS_GLANCED_AT = 64
_FEWEST_ROWS_TO_TELL = 10  # fewer rows of logits may look like probabilities by chance
_NAME_OF_FOLDS = re.compile(r"(?i)(k|cv|val|test)?[\W_]?folds?[\W_]?(id|idx|no|num|number|index)?")
_ROUNDING = 1e-6
_SUM_TOLERANCE = 0.011  # probabilities saved with two or three decimals still pass
IF_LOGITS = "If they are logits, pass kind='logits'."


class SavedLabels(Outputs):
    stored_labels: Codes

    def __init__(self, labels: Codes, classes: Array) -> None:
        self.stored_labels, self.classes, self.n_members = labels, classes, labels.shape[1]

    def read(self, rows: slice | Ints) -> Floats:
        return np.eye(self.n_outputs).take(self.stored_labels[rows].T, axis=0)

    def as_given(self, blended: Floats) -> Array:
        return np.asarray(self.class_labels[blended.argmax(axis=1)])


class SavedProbabilities(Outputs):
    """Probabilities as (rows, members, classes), or (rows, members) for the second of two."""

    def __init__(self, probabilities: Array, classes: Array) -> None:
        self._probabilities, self.classes = probabilities, classes
        self.n_members = probabilities.shape[1]

    def read(self, rows: slice | Ints) -> Floats:
        table = self._probabilities[rows]
        block = np.empty((self.n_members, len(table), self.n_outputs))
        if table.ndim == 2:
            block[..., 1] = table.T
            np.subtract(1, block[..., 1], out=block[..., 0])
        else:
            # A row's classes move as one item, which is much faster than a loop over a few.
            item = np.dtype((np.void, block.strides[1]))
            cells = np.ascontiguousarray(table, np.float64).view(item)
            block.view(item)[..., 0] = cells[..., 0].T
        return block

    def as_given(self, blended: Floats) -> Array:
        return blended if self._probabilities.ndim == 3 else blended[:, 1]


class SavedLogits(SavedProbabilities):
    """Logits in the same shapes. They become probabilities a block at a time, to spare memory."""

    def read(self, rows: slice | Ints) -> Floats:
        block = super().read(rows)
        if self._probabilities.ndim == 2:
            block[..., 0] = 0  # a sigmoid is the softmax of 0 and the logit
        return np.asarray(softmax(block, axis=-1))


class SavedScores(SavedProbabilities):
    """Scores only rank the rows. A rising `line` maps them roughly onto probabilities."""

    def __init__(self, scores: Array, classes: Array, line: Line) -> None:
        self.line = line
        super().__init__(line[0] * scores + line[1], classes)

    def as_given(self, blended: Floats) -> Array:
        return np.asarray((super().as_given(blended) - self.line[1]) / self.line[0])


class SavedValues(Outputs):
    """Predictions of a number, of shape (rows, members)."""

    classes = None

    def __init__(self, values: Floats) -> None:
        self._values, self.n_members = values, values.shape[1]

    def read(self, rows: slice | Ints) -> Floats:
        return np.ascontiguousarray(self._values[rows].T)[..., None]

    def as_given(self, blended: Floats) -> Array:
        return blended[:, 0]


# Their `as_given` returns a (rows, outputs) blend in the form that the predictions came in.
Saved = SavedLabels | SavedProbabilities | SavedValues


def read_saved(
    predictions: Any,
    y: Any,
    kind: str = "auto",
    classes: Any = None,
    n_rows: int | None = None,
    n_threads: int = 1,
) -> tuple[Outputs, Array]:
    """Return the members' outputs, and `y` as class codes or as numbers.

    With `n_rows`, the predictions are only a sample of the rows of `y`.
    """
    if kind not in _KINDS:
        raise unknown_name("kind", kind, _KINDS)
    table = as_table(predictions)
    if np.shape(y)[:1] == table.shape[1:2] != table.shape[:1]:
        raise InputError(
            f"predictions has shape {table.shape} and y has {table.shape[1]:,} values. "
            "Rows come first: swap the first two axes of predictions."
        )
    labels = as_column(y, "y", n_rows or len(table))
    checks.check_members(table.shape[1])
    names = _member_names(predictions) or ()
    if _by_member_and_class(predictions):
        classes = predictions.columns.unique(level=1)
    if kind == "values":
        return as_outputs(table, kind, None), as_numbers(labels, "y")
    known = distinct(labels, "y") if classes is None else _checked_classes(classes)
    if kind == "scores":
        target = as_target(labels, known, "y", len(labels))
        outputs = as_outputs(table, kind, known, _line(table, target if n_rows is None else None))
    elif kind == "logits":
        outputs = as_outputs(table, kind, known, names=names)
        if table.shape[2:] in ((), (1,)):  # not asked of new rows, which may all be alike
            _refuse_probabilities(_stay_within_one(table.reshape(len(table), -1)), names)
    elif table.ndim == 3 or kind == "probabilities":
        kind = "labels" if kind == "labels" else "probabilities"
        outputs = as_outputs(table, kind, known, names=names)
    elif kind == "auto" and classes is None and _are_measurements(table, known):
        outputs = as_outputs(table, "values", None)
    elif kind == "auto" and _starts_with_fraction(table, known):
        outputs = as_outputs(table, "probabilities", known, names=names)
    else:
        checks.check_classes(len(known))
        try:
            outputs = SavedLabels(encode(table, known, "predictions", n_threads), known)
        except InputError:
            outputs = _beyond_known_labels(table, known, kind, may_add=classes is None)
    return outputs, as_target(labels, outputs.classes, "y", len(labels))


def fold_column(table: pd.DataFrame) -> Any:
    """Find the column of each row's fold, by its name and its few values, or return None."""
    for name in table.columns if table.columns.nlevels == 1 else ():
        if _NAME_OF_FOLDS.fullmatch(str(name)) and isinstance(column := table[name], pd.Series):
            is_whole = column.dtype.kind != "f" or not (column % 1).any()
            if is_whole and column.nunique() <= MOST_FOLDS:
                return name
    return None


def _starts_with_fraction(table: Array, known: Array) -> bool:
    """Return whether the first rows rule out labels, which is quicker than trying all rows."""
    if table.dtype.kind != "f":
        return False
    first = table[:_ROWS_GLANCED_AT]
    return not set(first[_fractional(first)].tolist()) <= set(known.tolist())


def _fractional(numbers: Array) -> Bools:
    """Mark the numbers that have a fraction, which infinity and NaN do not."""
    return np.asarray(np.floor(numbers) < numbers)


def _are_measurements(table: Array, known: Array) -> bool:
    """Return whether `y` is a number to be predicted: it or its predictions have fractions."""
    if known.dtype.kind not in "iuf" or table.dtype.kind not in "iuf" or len(known) <= 2:
        return False
    if known.dtype.kind == "f" and _fractional(known).any():
        return len(known) > _MOST_FRACTIONAL_LABELS or not np.isin(table, known).all()
    if table.dtype.kind != "f" or not _fractional(table).any():
        return False
    if np.nanmin(table) >= 0 and np.nanmax(table) <= 1:
        raise InputError(
            f"y has {len(known):,} whole values and the predictions lie between 0 and 1. For "
            "classes, pass (rows, members, classes) probabilities; for numbers, kind='values'."
        )
    # About half of all logits are negative, and so lie below any numbered class.
    if table.shape[1] % len(known) == 0 and np.mean(table < known.min()) > 1 / 3:
        raise InputError(
            f"y has {len(known):,} whole values, and many predictions lie below all of them. For "
            "classes, pass (rows, members, classes) logits with kind='logits'; for numbers, "
            "kind='values'."
        )
    return True


def _by_member_and_class(predictions: Any) -> bool:
    return isinstance(predictions, pd.DataFrame) and predictions.columns.nlevels == 2


def as_table(predictions: Any) -> Array:
    if is_dask(predictions):
        refuse_to_gather("This work", "Only prune and select take Dask's tables.")
    if sparse.issparse(predictions):
        raise InputTypeError("predictions is a sparse matrix. Pass predictions.toarray().")
    if _by_member_and_class(predictions):
        members, classes = (predictions.columns.unique(level=level) for level in (0, 1))
        grid = pd.MultiIndex.from_product([members, classes])
        if len(grid) != predictions.shape[1] or predictions.columns.has_duplicates:
            raise InputError("Each member needs exactly one column of predictions for each class.")
        return np.asarray(predictions[grid]).reshape(-1, len(members), len(classes))
    shapes = "(rows, members) or (rows, members, classes)"
    try:
        table = np.asarray(predictions)
    except ValueError as error:
        why = reason(error)
        raise InputError(f"predictions is not an array of shape {shapes}: {why}.") from None
    if table.ndim not in (2, 3) or not table.size:
        raise InputError(
            f"predictions has shape {table.shape}, but {shapes} is needed. "
            "Give each member one column, as np.column_stack does."
        )
    return table


def as_outputs(
    table: Array, kind: str, classes: Array | None, line: Line = (1, 0), names: Sequence[Any] = ()
) -> Saved:
    """Check and wrap predictions whose kind and classes are settled."""
    if classes is not None:
        checks.check_classes(len(classes))
    if kind == "probabilities" and classes is not None:
        return SavedProbabilities(_checked_probabilities(table, classes, names), classes)
    if kind == "logits" and classes is not None:
        return SavedLogits(_checked_logits(table, classes, names), classes)
    if kind == "scores" and classes is not None:
        _check_width(table, classes, kind)
        return SavedScores(as_numbers(table, "predictions"), classes, line)
    if table.ndim != 2:
        raise InputError(f"predictions has shape {table.shape}, but {kind} are (rows, members).")
    if classes is None:
        return SavedValues(as_numbers(table, "predictions"))
    return SavedLabels(encode(table, classes, "predictions"), classes)


@dataclass(frozen=True)
class SavedFormat:
    """This describes the predictions that members were chosen on. Later ones must match."""

    kind: str
    classes: Array | None
    n_members: int
    names: list[str] | None
    line: Line
    layout: tuple[int, tuple[int, ...]] | None = None  # the table's width, and the members' places

    @classmethod
    def of(cls, predictions: Any, outputs: Outputs) -> "SavedFormat":
        kind = type(outputs).__name__.removeprefix("Saved").lower()
        line = outputs.line if isinstance(outputs, SavedScores) else (1, 0)
        return cls(kind, outputs.classes, outputs.n_members, _member_names(predictions), line)

    def read(self, predictions: Any, members: Ints) -> Saved:
        """Return the outputs of some members: found by name if both tables have names."""
        names = _member_names(predictions)
        if self.names is not None and names is not None:
            missing = [self.names[member] for member in members if self.names[member] not in names]
            if missing:
                raise InputError(f"The predictions lack the columns {listing(missing)}. Add them.")
            headings = predictions.columns.unique(level=0)
            kept = predictions[[headings[names.index(self.names[member])] for member in members]]
            table = as_table(kept)
            if _by_member_and_class(kept) and self.classes is not None:
                labels = np.asarray(kept.columns.unique(level=1))
                table = table[..., encode(labels, self.classes, "predictions").argsort()]
            return as_outputs(table, self.kind, self.classes, self.line, _member_names(kept) or ())
        table = as_table(predictions)
        if self.layout is not None and table.shape[1] == self.layout[0]:
            table = table[:, list(self.layout[1])]
        if table.shape[1] != self.n_members:
            raise InputError(
                f"The predictions have {table.shape[1]:,} members, but the choice was made among "
                f"{self.n_members:,}. Pass all of them, in the same order."
            )
        return as_outputs(table[:, members], self.kind, self.classes, self.line, members.tolist())


def _member_names(predictions: Any) -> list[str] | None:
    if not isinstance(predictions, pd.DataFrame):
        return None
    if _by_member_and_class(predictions):
        return [str(member) for member in predictions.columns.unique(level=0)]
    names = pd.Index([str(column) for column in predictions.columns])
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise InputError(f"predictions has several columns named {repeated}. Rename them.")
    return list(names)


def _beyond_known_labels(table: Array, known: Array, kind: str, may_add: bool) -> Saved:
    """Read predictions with values not in `y`: probabilities, or a class that `y` lacks."""
    may_be_probabilities = kind == "auto" and table.dtype.kind == "f"
    if may_be_probabilities and (_fractional(table) | ~np.isfinite(table)).any():
        return as_outputs(table, "probabilities", known)
    voted = distinct(table, "predictions")
    strangers = [label for label in voted.tolist() if label not in known.tolist()]
    if may_add and kind == "labels" and len(strangers) < len(voted):
        known = distinct(np.array(known.tolist() + strangers, object), "predictions")
        return as_outputs(table, "labels", np.array(known.tolist()))
    raise InputError(
        f"predictions holds {listing(strangers)}, but the classes are {listing(known)}. Use the "
        "same labels in both, list every class in classes= if y lacks some, or say what the "
        f"predictions are with kind=. {IF_LOGITS}"
    )


def _checked_classes(classes: Any) -> Array:
    column = as_column(classes, "classes", len(classes))
    if len(pd.unique(column)) < len(column):
        raise InputError(f"classes repeats a label ({listing(column)}). List each class once.")
    return column


def _sums_to_one(table: Array) -> bool:
    ones, step = np.ones(table.shape[2]), max(_CELLS_AT_ONCE // table[0].size, 1)
    parts = (table[at : at + step].reshape(-1, len(ones)) for at in range(0, len(table), step))
    return all(np.abs(part @ ones - 1).max() <= _SUM_TOLERANCE for part in parts)


def are_scores(predictions: Any, y: Any) -> bool:
    """Return whether each member has one column, about two classes, that only ranks the rows.

    Columns by class are never taken for scores, since a softmax changes how they rank the rows.
    """
    table, known = as_table(predictions), pd.unique(np.ravel(y))
    if table.ndim == 3 or table.dtype.kind not in "iuf" or not np.isfinite(table).all():
        return False
    is_outside = table.min() < -_ROUNDING or table.max() > 1 + _ROUNDING
    are_labels = set(table[:_ROWS_GLANCED_AT].flat) <= set(known)
    return bool(is_outside and len(known) == 2 and not are_labels)


def _line(scores: Array, target: Array | None) -> Line:
    """Fit a line from the members' mean score to the labels, by least squares if there are any."""
    means, n_outputs = as_numbers(scores, "predictions").mean(axis=1), (*scores.shape, 2)[2]
    slope, level = 0.25 / (means.std() or 1), 1 / n_outputs
    if target is not None and target.max() < n_outputs:
        y_true = target_outputs(target, n_outputs) if scores.ndim == 3 else target
        slope = max(np.mean((means - means.mean()) * y_true) / (means.var() or 1), slope / 100)
        level = y_true.mean()
    return float(slope), float(level - slope * means.mean())


def _check_width(table: Array, classes: Array, kind: str) -> None:
    n_outputs = table.shape[2] if table.ndim == 3 else 2
    if n_outputs != len(classes):
        raise InputError(
            f"predictions of shape {table.shape} are {kind} of {n_outputs} classes, but the "
            f"classes are {listing(classes)}. Pass (rows, members, classes) {kind}, and "
            "name their columns in classes= if y lacks some of them."
        )


def _checked_probabilities(table: Array, classes: Array, names: Sequence[Any]) -> Array:
    _check_width(table, classes, "probabilities")
    if table.dtype.kind not in "biuf":
        raise InputError(f"predictions has dtype {table.dtype}, but probabilities are numbers.")
    low, high = table.min(), table.max()
    if np.isnan(low):
        raise InputError("predictions has missing values. Drop those rows or fill them in.")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        by_member = np.moveaxis(table, 1, 0).reshape(table.shape[1], -1)
        is_outside = (by_member.min(axis=1) < -_ROUNDING) | (by_member.max(axis=1) > 1 + _ROUNDING)
        raise InputError(
            f"predictions runs from {low:.4g} to {high:.4g} in the columns "
            f"{listing(np.array(names or range(len(is_outside)))[is_outside])}, but probabilities "
            f"lie between 0 and 1. {IF_LOGITS} For scores that only rank the rows, set "
            "kind to 'scores'. Leave out any column that is not a member."
        )
    if table.ndim == 3 and not _sums_to_one(table):
        raise InputError(
            f"predictions of shape {table.shape} does not sum to 1 over its last axis. "
            f"The order of axes must be (rows, members, classes). {IF_LOGITS} For scores that "
            "only rank the rows, set kind to 'scores'."
        )
    return table


def _checked_logits(table: Array, classes: Array, names: Sequence[Any]) -> Array:
    table = table[..., 0] if table.shape[2:] == (1,) else table
    _check_width(table, classes, "logits")
    if table.ndim == 2 or table.dtype.kind != "f":
        table = as_numbers(table, "predictions")
    if table.ndim == 3:
        as_numbers(table.max(axis=2), "predictions")  # only -inf, which rules a class out, passes
        if len(table) >= _FEWEST_ROWS_TO_TELL:
            members = table.swapaxes(0, 1)[:, :, None]
            _refuse_probabilities([one.min() >= 0 and _sums_to_one(one) for one in members], names)
    return table


def _stay_within_one(table: Array) -> Bools:
    """Mark the columns that look like probabilities, or like those negated for the other class."""
    low, high = table.min(axis=0).astype(float), table.max(axis=0).astype(float)
    inside = ((low >= 0) & (high <= 1)) | ((low >= -1) & (high <= 0))
    # A weak member's logits may stay near one small value.
    return np.asarray(inside & (inside.all() | (high - low > 0.5)))


def _refuse_probabilities(are_probabilities: Any, names: Sequence[Any]) -> None:
    if len(found := np.flatnonzero(are_probabilities)):
        members = listing(np.array(names)[found] if names else found)
        raise InputError(
            f"The members {members} hold probabilities, not logits. Pass logits for every member. "
            "If all hold probabilities, set kind to 'probabilities'."
        )
