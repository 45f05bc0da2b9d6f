"""Writing a model in another language, and running the result against the user's model."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._export import single_precision
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.columns import with_categories
from thinwood._models.lowered import Lowered
from thinwood._models.registry import parse
from thinwood._program import probes
from thinwood._program.agreement import (
    SINGLE_PRECISION,
    Answers,
    Reference,
    disagreement,
    require_steady,
)
from thinwood._program.folding import fold, moved_by_float32
from thinwood._program.program import Program, with_needed_categories
from thinwood._runtime.predictor import head_inputs
from thinwood._runtime.rows import RowReader, dense_columns, from_polars, is_polars
from thinwood._trees.ensemble import InputRules
from thinwood._utils.arrays import Array, Bools, Floats, usual_errors
from thinwood._utils.errors import InputError, InputTypeError, listing
from thinwood._utils.rows import check_table, count_rows, spread, take_rows

_PROBE_ROWS = 2048
_SHARE_UNAMPLIFIED = 0.9  # the least share of rows where a head does not magnify rounding
_MOST_REAL_ROWS, _MOST_REAL_CELLS = 20_000, 20_000_000

Files = dict[str, bytes]  # by their endings, the first of which is the one asked for


class Language(ABC):
    """A language holds what is particular to one kind of export."""

    name: str
    leaf_bits: int | None = None
    is_exact = True  # whether its arithmetic is the model's to the last digit, so that ties hold
    why_not_run: str | None = None  # if `run` can only check the tables

    @property
    def sized(self) -> str:
        """The name of what `size` measures."""
        return self.name

    def prefers_float32(self, program: Program) -> bool:
        """Return whether the export should take float32 numbers, if they are precise enough."""
        return False

    @abstractmethod
    def write(self, program: Program) -> Files: ...

    @abstractmethod
    def run(self, program: Program, files: Files, table: pd.DataFrame) -> Answers:
        """Call the files as their user would. The table has raw cells, in numbered columns."""

    @abstractmethod
    def size(self, program: Program) -> int:
        """Return the number of bytes that will be shipped."""

    def exact(self) -> "Language":
        """Return the same language without any rounding of leaves."""
        return self

    def walk(self, program: Program, table: pd.DataFrame) -> Answers:
        """Return what `run` must give once leaves are rounded, found by other means."""
        raise NotImplementedError

    def expressible(self, program: Program, rows: Floats) -> Floats:
        """Return the nearest probe rows that the export can be given."""
        return rows

    def most_rows(self, program: Program) -> int:
        """Return how many rows the export can run in a second or two."""
        return min(_MOST_REAL_ROWS, _most_rows(program))

    def sums_in_float32(self, program: Program) -> bool:
        return program.dtype is np.float32

    def check_supported(self, program: Program) -> None:
        name, classes = program.source.name, program.source.task.classes
        program.operations()  # which refuses a head that cannot be traced
        if classes is not None and not _are_plain(classes):
            raise self.refusal(f"This {name} has labels of the type {classes.dtype}")

    def refusal(self, what: str) -> InputTypeError:
        return InputTypeError(
            f"{what}, which cannot be written exactly in {self.name}. Save it with joblib."
        )


class Export(NamedTuple):
    files: Files
    output: str  # what it gives: a "probability", a "score" or a "value"
    n_nodes: int
    n_bytes: int
    n_rows: int  # of the user's, on which it was checked
    dtype: str  # of the numbers that it takes
    changed: float | None  # by rounding leaves, on those rows or else on synthetic ones
    largest_shift: float | None
    cautions: list[str]


class Prepared(NamedTuple):
    folded: Program  # which knows all that the model takes
    shipped: Program
    X: Any  # some of the caller's rows, as the model takes them; or None


@usual_errors()
def prepare(language: Language, model: Any, X: Any, decision: Decision = MOST_PROBABLE) -> Prepared:
    """Return what will be written. `X` shows the types of the columns, and their precision."""
    frame = from_polars(X) if is_polars(X) else X
    folded = _folded(_deciding(parse(with_categories(model, frame)).lower(), decision), frame)
    language.check_supported(folded)
    if X is not None:
        X = check_table(_reader(folded).as_trained(X))
        X = take_rows(X, spread(count_rows(X), min(_MOST_REAL_ROWS, _most_rows(folded))))
    shipped = with_needed_categories(folded)
    if language.prefers_float32(shipped):
        rows = None if X is None else partial(_numbers, folded, X)
        shipped = single_precision.suited_to(shipped, rows)
    return Prepared(folded, shipped, X)


@usual_errors()
def checked_export(language: Language, model: Any, X: Any, decision: Decision) -> Export:
    """Return the files, once they agree with the model on probe rows and on any `X`."""
    folded, shipped, X = prepare(language, model, X, decision)
    source, most = folded.source, language.most_rows(folded)
    require_steady(source)
    if X is None and (moved := moved_by_float32(folded)):
        raise InputError(
            f"The steps of this pipeline round float32 and float64 differently, which moves splits "
            f"on {listing((folded.names or range(len(folded.columns)))[at] for at in moved)}. Pass "
            "some rows as X (--data on the command line), in the types that you predict on."
        )
    rows = probes.on_thresholds(folded, min(_PROBE_ROWS, most), most)
    rows = single_precision.expressible(folded, shipped, language.expressible(folded, rows))
    width_matters = (X is not None and folded.computes) or single_precision.favours_doubles(shipped)
    parts = probes.as_inputs(folded, rows, both_widths=not width_matters)
    if X is not None:
        parts.append(X := take_rows(X, spread(count_rows(X), most)))
        _numbers(folded, X)  # which names any column that the export cannot take
    tables = [as_table(folded, part) for part in parts]
    table, starts = pd.concat(tables, ignore_index=True), np.cumsum([0, *map(len, tables)])

    with np.errstate(over="ignore"):  # a value beyond float32 fails the check, which says so
        answers = language.exact().run(shipped, files := language.exact().write(shipped), table)
    what, is_single = f"The {language.name} export", language.sums_in_float32(shipped)
    reference = Reference(model, source, head_inputs, decision, what, is_single)
    for part, start, end in zip(parts, starts, starts[1:], strict=False):
        advise = partial(_advice, folded, table[start:end], part is X, is_single)
        reference.require(part, answers.of(slice(start, end)), part is not X, advise)

    changes: tuple[Any, Any] = None, None
    if language.leaf_bits:
        rounded = language.run(shipped, files := language.write(shipped), table)
        _check_rounded(source, rounded, language.walk(shipped, tables[0]), what)
        measured = slice(0 if X is None else starts[-2], None)
        changes = _changes(rounded.of(measured), answers.of(measured))
    cautions = list(filter(None, [language.why_not_run]))
    if sparse.issparse(X) and (rules := _sparse_rules(source)).absent_is_missing:
        cautions.append(
            f"{rules.library} reads an absent sparse cell as missing. Give the file NaN there, "
            "not 0."
        )
    output = "probability" if source.task.has_probabilities else "score"
    return Export(
        files,
        output if source.task.has_classes else "value",
        folded.n_nodes,
        language.size(shipped),
        0 if X is None else count_rows(X),
        np.dtype(shipped.dtype).name,
        *changes,
        cautions,
    )


def as_table(program: Program, X: Any) -> pd.DataFrame:
    """Return the raw cells of `X` in the model's order. Columns that are not read hold 0."""
    width = len(program.columns)
    if sparse.issparse(X):
        X = dense_columns(X, np.arange(X.shape[1]), _sparse_rules(program.source))
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(np.asarray(X, getattr(X, "dtype", object)))
        places = _reader(replace(program, names=None)).places(X)
    else:
        places = _reader(program).places(X)
    needed = [at for at, column in enumerate(program.columns) if column.is_needed]
    table = pd.DataFrame(X.iloc[:, places].to_numpy(object), columns=needed, dtype=object)
    return table.reindex(columns=range(width), fill_value=0)


def read(program: Program, table: pd.DataFrame) -> Floats:
    """Return one number for each cell of a table from `as_table`."""
    return _reader(program).table(table.to_numpy(object))


def _numbers(program: Program, X: Any) -> Floats:
    is_plain = isinstance(X, pd.DataFrame) or type(X) is np.ndarray
    return _reader(program).table(X) if is_plain else read(program, as_table(program, X))


def _folded(source: Lowered, X: Any) -> Program:
    """Return the program for the types and the storage of `X`, on which rounding depends."""
    dtype = X.dtype if isinstance(X, np.ndarray) or sparse.issparse(X) else np.dtype(np.float64)
    kinds = {kind for ensemble in source.ensembles for kind in ensemble.rules.through_float32}
    if not source.steps and dtype.kind in kinds & set("iu") and np.abs(X).max() > 2**24:
        ensembles = list(source.ensembles)
        for at, ensemble in enumerate(ensembles):
            if ensemble.rules.through_float32:
                ensembles[at] = replace(ensemble, rules=replace(ensemble.rules, dtype=np.float32))
        source = replace(source, ensembles=ensembles)
        return fold(source, dict.fromkeys(range(source.n_features), np.float32))
    folded = fold(source, is_sparse=(is_sparse := sparse.issparse(X) and bool(source.steps)))
    dtypes = [dtype] * len(folded.columns)
    if isinstance(X, pd.DataFrame) and X.columns.is_unique:
        dtypes = (X.dtypes.reindex(folded.names) if folded.names else X.dtypes).tolist()
    narrow = {
        at: dtype.type
        for at, dtype in enumerate(dtypes)
        if isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float32)
    }
    is_narrow = folded.computes and np.float32 in narrow.values()
    return fold(source, narrow, is_sparse) if is_narrow else folded


def _deciding(model: Lowered, decision: Decision) -> Lowered:
    if decision.threshold is None:
        return model
    if model.votes_hard or not model.task.has_probabilities:
        raise InputTypeError(
            f"This {model.name} gives no probabilities for a threshold to cut. Leave threshold out."
        )
    return replace(model, task=model.task.with_threshold(decision.threshold, decision.thresholded))


def _reader(program: Program) -> RowReader:
    return RowReader(program, is_strict=False)


def _most_rows(program: Program) -> int:
    return _MOST_REAL_CELLS // max(len(program.columns), program.source.n_features) + 1


def _sparse_rules(model: Lowered) -> InputRules:
    """Return the rules that say what an absent cell means. To a step it is zero."""
    return InputRules() if model.steps else model.ensembles[0].rules


def _advice(
    program: Program,
    table: pd.DataFrame,
    are_real: bool,
    is_single: bool,
    gaps: Floats,
    is_wrong: Bools,
) -> str:
    """Name the likely cause of a failed check, from the rows that differ."""
    wrong = table[is_wrong]
    for at, cells in wrong.items() if are_real else ():
        kinds = [cell for cell in cells if cell is None or cell is pd.NA or cell == ""]
        if len(kinds) == len(cells):
            return (
                f"Column {(program.names or wrong.columns)[at]!r} of X holds {kinds[0]!r} there, "
                "which the model takes for a category and the export for a missing value. Write "
                "missing values as in training."
            )
    if is_single and not 100 * SINGLE_PRECISION < gaps.max() < np.inf:
        return "It adds its trees in float32, which is not enough here. Export to Python instead."
    rows = "rows of X" if are_real else "made-up rows"
    return f"The first of those {rows} is {listing(wrong.iloc[0], 20)}. Use the model as it is."


def _check_rounded(model: Lowered, answers: Answers, expected: Answers, what: str) -> None:
    gaps = np.abs(answers.y_pred[: len(expected.y_pred)] - expected.y_pred).max(axis=1)
    gaps /= np.abs(expected.y_pred).max() or 1
    if model.amplifies_rounding:  # the exact export was checked on every row
        gaps = np.sort(gaps)[: int(_SHARE_UNAMPLIFIED * len(gaps))]
    if not (gaps <= SINGLE_PRECISION).all():
        raise disagreement(what, model, gaps, SINGLE_PRECISION)


def _changes(answers: Answers, original: Answers) -> tuple[float, float]:
    """Return the change that `max_changed` limits, and the largest shift of any output."""
    shifts = np.abs(answers.y_pred - original.y_pred)
    if answers.labels is not None:
        return float(np.mean(answers.labels != original.labels)), float(shifts.max())
    spread_of_values = original.y_pred.std() or 1
    return float(np.sqrt(np.mean(shifts**2)) / spread_of_values), float(shifts.max())


def _are_plain(classes: Array) -> bool:
    labels = classes.tolist()
    kinds = (str,) if isinstance(labels[0], str) else (int, float)
    return classes.dtype.kind not in "mM" and all(isinstance(label, kinds) for label in labels)
