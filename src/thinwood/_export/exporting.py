"""Writing a model in another language, and running the result against the user's model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._export import single_precision
from thinwood._export.fixed_point import ERROR, FixedPoint, fixed_point
from thinwood._export.grids import INPUT_TYPES
from thinwood._export.knots import ONE
from thinwood._export.result import ExportResult
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.columns import with_categories
from thinwood._models.lowered import Lowered
from thinwood._models.registry import parse
from thinwood._program import agreement, operations, probes
from thinwood._program.agreement import SINGLE_PRECISION, Answers, Reference, require_steady
from thinwood._program.explanation import require_sum_of_trees
from thinwood._program.folding import fold, moved_by_float32
from thinwood._program.narrowing import narrowed, taken_by
from thinwood._program.program import Deriver, Program, with_needed_categories
from thinwood._program.tables import raw_prediction, tables_of
from thinwood._runtime.contributions import Explainer, require_sums
from thinwood._runtime.predictor import head_inputs
from thinwood._runtime.tables import as_numbers, as_table, folded_for, lenient_reader, sparse_rules
from thinwood._trees.network import Network
from thinwood._utils.arrays import Array, Bools, Floats, Ints, usual_errors
from thinwood._utils.errors import (
    InputError,
    InputTypeError,
    VerificationError,
    explaining_refusals,
    listing,
)
from thinwood._utils.rows import check_table, count_rows, from_polars, is_polars, spread, take_rows

_PROBE_ROWS = 2048
_ROWS_EXPLAINED, _NODES_EXPLAINED = 100, 300_000
_BITS_WITH_INTEGERS, _NETWORK_ERROR, _MANY_CHANGES = 16, 0.02, 0.1
_SHARE_UNAMPLIFIED = 0.9  # the least share of rows where a head does not magnify rounding
_MOST_REAL_ROWS, _MOST_REAL_CELLS = 20_000, 20_000_000

Files = dict[str, bytes]  # by their endings, the first of which is the one asked for


@dataclass(frozen=True)
class Language(ABC):
    """A language holds what is particular to one kind of export."""

    stem: str = "model"  # of the file's name
    leaf_bits: int | None = None
    package: str | None = None
    table: str | None = None
    dialect: str | None = None
    cpu: str | None = None
    input_type: str | None = None
    layout: str | None = None
    explain: bool = False
    max_bytes: int | None = None

    name: ClassVar[str]
    runtime: ClassVar[str]  # which runs it here
    options: ClassVar[
        tuple[str, ...]
    ] = ()  # the fields, from `package` to `explain`, that it takes
    name_allowance: ClassVar[int] = 0  # the bytes that a budget leaves for longer names
    is_exact = True  # whether its arithmetic is the model's to the last digit, so that ties hold
    sums_in_float32 = False  # even where it takes doubles

    def __post_init__(self) -> None:  # noqa: B027
        """Refuse a wrong value of an option."""

    @classmethod
    def key(cls) -> str:
        """Return the name of the format, which is also that of its folder."""
        return cls.name.lower().replace("#", "sharp")

    @property
    def can_run(self) -> bool:
        """Whether it can be run here. If not, only its tables are checked."""
        return True

    def endings(self, ending: str) -> list[str]:
        """Return the endings of its files, given that of the first."""
        return [ending]

    def variants(self) -> list["Language"]:
        """Return each language that the caller may yet mean, all of which a budget must hold."""
        return [self]

    def seconds(self, program: Program, table: pd.DataFrame, patience: float) -> float | None:
        """Return the mean time that source code takes for the table's one row, if that is quick."""
        return None

    def suited_to(self, program: Program, X: Any) -> Program:
        """Return the program with whatever else the export must know of the caller's rows."""
        return program

    def check_size(self, program: Program) -> None:  # noqa: B027
        """Refuse what is too large to export, though it may be measured before it is shrunk."""

    def settled(self, program: Program) -> "Language":
        """Return the language with any choice that depends on the program and the budget."""
        return self

    def figures(self, program: Program) -> dict[str, Any]:
        """Return those fields of an `ExportResult` that only this language has."""
        return {}

    def fixed_point(self, program: Program) -> FixedPoint:
        """Return the program in integers, for a language with an `input_type`."""
        return fixed_point(program, INPUT_TYPES[self.input_type or ""], self.rounding_bits or 0)

    @property
    def most_bytes(self) -> int | None:
        """The room that its processor has, if it names one."""
        return None

    @property
    def rounding_bits(self) -> int | None:
        return self.leaf_bits or (_BITS_WITH_INTEGERS if self.input_type else None)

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

    def explained(self, program: Program, files: Files, table: pd.DataFrame) -> Floats:
        """Return the contributions that the files give for each row, end to end."""
        raise NotImplementedError

    def size(self, program: Program) -> int:
        """Return the number of bytes that will be shipped."""
        return sum(map(len, self.write(program).values()))

    def expressible(self, program: Program, rows: Floats) -> Floats:
        """Return the nearest probe rows that the export can be given."""
        return rows

    def most_rows(self, program: Program) -> int:
        """Return how many rows the export can run in a second or two."""
        return _most_rows(program)

    def check_supported(self, program: Program) -> None:
        name, classes = program.source.name, program.source.task.classes
        if self.explain:
            require_sum_of_trees(program.source)
        program.operations()  # which refuses a head that cannot be traced
        if classes is not None and not _are_plain(classes):
            raise self.refusal(f"This {name} has labels of the type {classes.dtype}")

    def refusal(self, what: str) -> InputTypeError:
        return InputTypeError(
            f"{what}, which cannot be written exactly in {self.name}. Save it with joblib."
        )


class Prepared(NamedTuple):
    folded: Program  # which knows all that the model takes
    shipped: Program
    X: Any  # some of the caller's rows, as the model takes them; or None


@usual_errors()
def prepare(language: Language, model: Any, X: Any, decision: Decision = MOST_PROBABLE) -> Prepared:
    """Return what will be written. `X` shows the types of the columns, and their precision."""
    frame = from_polars(X) if is_polars(X) else X
    source = _deciding(parse(with_categories(model, frame)).lower(), decision)
    if source.asks_for_few_columns:  # which may be all that X has
        frame = X = lenient_reader(fold(source)).as_trained(X)
    folded = folded_for(source, frame)
    language.check_supported(folded)
    if X is not None:
        X = check_table(lenient_reader(folded).as_trained(X))
        X = take_rows(X, spread(count_rows(X), _most_rows(folded)))
    shipped = language.suited_to(with_needed_categories(folded), X)
    if language.prefers_float32(shipped):
        rows = None if X is None else partial(as_numbers, folded, X)
        shipped = single_precision.suited_to(shipped, rows)
    if language.input_type and X is not None:
        if sparse.issparse(X):
            raise InputError("input_type is for dense rows, and X is sparse. Pass X.toarray().")
        sample = as_numbers(shipped, X)
        parts = [net.centred_on(sample) for net in shipped.networks] or shipped.parts
        shipped = replace(shipped, sample=sample, parts=list(parts))
    return Prepared(folded, narrowed(shipped), X)


def in_integers(language: Language, program: Program, folded: Program) -> Callable[[Any], Floats]:
    """Return the function that gives the outputs of an export in integers for raw rows."""
    model, has_shares = language.fixed_point(program), program.source.task.has_probabilities

    def outputs(X: Any) -> Floats:
        table = taken_by(program, as_table(folded, X)).to_numpy(object)
        y_pred = model.answers(model.grids.cells(lenient_reader(program).table(table)))[0]
        # Zero stands for less than a step, and would make any log-loss infinite.
        return y_pred.clip(0.5 / ONE) if has_shares and y_pred.shape[1] > 1 else y_pred

    return outputs


@usual_errors()
def checked_export(
    language: Language, model: Any, X: Any, decision: Decision, paths: list[Path]
) -> tuple[Files, ExportResult]:
    """Return the files, once they agree with the model on probe rows and on any `X`."""
    folded, shipped, X = prepare(language, model, X, decision)
    source, most = folded.source, language.most_rows(folded)
    require_steady(source)
    if language.input_type and X is None:
        raise InputError(
            "input_type needs real rows, which set the scale of each column. Pass them as X "
            "(--data on the command line)."
        )
    language = language.settled(shipped)
    language.check_size(shipped)
    with np.errstate(over="ignore"):  # a value beyond float32 fails the check, which says so
        n_bytes = language.size(shipped)
    if n_bytes > (language.max_bytes or np.inf):
        raise InputError(
            f"max_bytes is {language.max_bytes:,}, but the export needs {n_bytes:,} bytes. Raise "
            "it, or use thinwood.compress with the same max_bytes."
        )
    if X is None and (moved := moved_by_float32(folded)):
        raise InputError(
            "The steps of this pipeline round float32 and float64 differently, which moves splits "
            f"on {listing((folded.names or range(len(folded.columns)))[at] for at in moved)}. Pass "
            "some rows as X (--data on the command line), in the types that you predict on."
        )
    rows = probes.on_thresholds(folded, min(_PROBE_ROWS, most), most)
    rows = single_precision.expressible(folded, shipped, language.expressible(folded, rows))
    places = shipped.places or range(len(shipped.columns))
    for at in (at for at, column in zip(places, shipped.columns, strict=True) if column.is_boolean):
        last = 1 if (column := folded.columns[at]).is_number else len(column.categories or ()) - 1
        rows[:, at] = rows[:, at].round().clip(0, last)
    width_matters = (X is not None and folded.computes) or single_precision.favours_doubles(shipped)
    parts = probes.as_inputs(folded, rows, both_widths=not (width_matters or folded.networks))
    if X is not None:
        parts.append(X := take_rows(X, spread(count_rows(X), most)))
        as_numbers(folded, X)  # which names any column that the export cannot take
    tables = [as_table(folded, part) for part in parts]
    table, starts = pd.concat(tables, ignore_index=True), np.cumsum([0, *map(len, tables)])

    what = f"The {language.name} export"
    is_single = language.sums_in_float32 or shipped.dtype is np.float32
    reference = Reference(model, source, head_inputs, decision, what, is_single)
    try:
        with np.errstate(over="ignore"):
            exact = replace(language, leaf_bits=None, input_type=None)
            files, answers = _tried(exact, shipped, table)
    except VerificationError:
        if X is not None:  # a script rightly stops at a row that the model refuses too
            with explaining_refusals(source.name):
                reference.answers(X)
        raise
    for part, start, end in zip(parts, starts, starts[1:], strict=False):
        advise = partial(_advice, folded, table[start:end], part is X, is_single)
        reference.require(part, answers.of(slice(start, end)), part is not X, advise)

    changed = largest_shift = None
    figures = language.figures(shipped) | {"dtype": np.dtype(shipped.dtype).name}
    if language.rounding_bits:
        files, rounded = _tried(language, shipped, table)
        if language.input_type:
            figures |= _check_integers(language, shipped, rounded, table, what)
        else:
            _check_rounded(source, rounded, _walked(language, shipped, tables[0]), what)
        measured = slice(0 if X is None else starts[-2], None)
        changed, largest_shift = _changes(rounded.of(measured), answers.of(measured))
    cautions, was_run = [], language.can_run
    if language.explain:
        _check_contributions(
            language, shipped, files, table, rounded if language.leaf_bits else answers
        )
    if language.input_type and (changed or 0) > _MANY_CHANGES:
        remedy = "Try int16" if language.input_type == "int8" else "Leave input_type out"
        cautions.append(f"Rounding changes the model much. {remedy}, or let compress allow for it.")
    if not was_run:
        cautions.append(
            f"No {language.runtime} was found, so the {language.name} source itself was not run. "
            "Its tables were checked in Python."
        )
    if sparse.issparse(X) and (rules := sparse_rules(source)).absent_is_missing:
        advice = "Give the file NaN there, not 0."
        cautions.append(f"{rules.library} reads an absent sparse cell as missing. {advice}")
    output = "probability" if source.task.has_probabilities else "score"
    return files, ExportResult(
        paths=paths,
        format=language.key(),
        bytes=n_bytes,
        nodes=sum(len(trees.nodes.left) for trees in source.ensembles),
        weights=sum(network.n_weights for network in folded.networks),
        was_run=was_run,
        ran_on=language.runtime if was_run else None,
        rows=0 if X is None else count_rows(X),
        leaf_bits=language.rounding_bits,
        changed=changed,
        largest_shift=largest_shift,
        cautions=cautions,
        comparisons=source.n_comparisons,
        _output=output if source.task.has_classes else "value",
        **figures,
    )


def as_answers(program: Program, y_pred: Floats, positions: Ints) -> Answers:
    """Return the outputs with the labels at these positions, if the model has classes."""
    classes = program.source.task.classes
    return Answers(y_pred, None if classes is None else classes[positions])


def _tried(language: Language, program: Program, table: pd.DataFrame) -> tuple[Files, Answers]:
    """Return the files and their answers, which are their tables' if they cannot be run here."""
    files = language.write(program)
    if not language.can_run:
        return files, _walked(language, program, table)
    return files, language.run(program, files, taken_by(program, table))


@usual_errors()
def _walked(language: Language, program: Program, table: pd.DataFrame) -> Answers:
    """Return what source code must give, found by walking its tables in NumPy."""
    matrix = lenient_reader(program).table(taken_by(program, table).to_numpy(object))
    if not language.input_type:
        return _in_floats(program, language.leaf_bits, matrix)
    model = language.fixed_point(program)
    return as_answers(program, *model.answers(model.grids.cells(matrix)))


def _in_floats(program: Program, leaf_bits: int | None, matrix: Floats) -> Answers:
    features = Deriver(program)(matrix.astype(program.dtype).astype(float))
    program = program.with_compact_votes(bool(leaf_bits))
    tables = tables_of(program, leaf_bits)
    for at, _ in program.statistics:
        features = np.hstack([features, raw_prediction(tables, tables.parts[at], features)])
    of_trees = (raw_prediction(tables, part, features) for part in tables.parts)
    of_layers = (layers.network().raw_prediction(features) for layers in tables.networks)
    sums = [
        list(next(of_layers if isinstance(p, Network) else of_trees).T) for p in program.predicting
    ]
    outputs, positions = operations.answers(program.source, program.predicting, sums, is_exact=True)
    return as_answers(program, np.column_stack(outputs), positions)


def _deciding(model: Lowered, decision: Decision) -> Lowered:
    if decision.threshold is None:
        return model
    if model.votes_hard or not model.task.has_probabilities:
        raise InputTypeError(
            f"This {model.name} gives no probabilities for a threshold to cut. Leave threshold out."
        )
    return replace(model, task=model.task.with_threshold(decision.threshold, decision.thresholded))


def _most_rows(program: Program) -> int:
    width = max(len(program.columns), program.source.n_features)
    return min(_MOST_REAL_ROWS, _MOST_REAL_CELLS // width + 1)


def _advice(
    program: Program, rows: Any, are_real: bool, is_single: bool, gaps: Floats, is_wrong: Bools
) -> str:
    """Name the likely cause of a failed check, from the rows that differ."""
    wrong = rows[is_wrong]
    for at, cells in wrong.items() if are_real else ():
        kinds = [cell for cell in cells if cell is None or cell is pd.NA or cell == ""]
        if len(kinds) == len(cells):
            return (
                f"Column {(program.names or wrong.columns)[at]!r} of X holds {kinds[0]!r} there, "
                "which the model takes for a category and the export for a missing value. Write "
                "missing values as in training."
            )
    if program.networks and not program.ensembles and gaps.max() < 100 * SINGLE_PRECISION:
        return "The model's float32 arithmetic is too coarse to be matched. Pass X as float64."
    if is_single and not 100 * SINGLE_PRECISION < gaps.max() < np.inf:
        return "It adds its trees in float32, which is not enough here. Export to Python instead."
    what = "rows of X" if are_real else "synthetic rows"
    return f"The first of those {what} is {listing(wrong.iloc[0], 20)}. Use the model as it is."


def _check_rounded(model: Lowered, answers: Answers, expected: Answers, what: str) -> None:
    gaps = np.abs(answers.y_pred[: len(expected.y_pred)] - expected.y_pred).max(axis=1)
    gaps /= np.abs(expected.y_pred).max() or 1
    if model.amplifies_rounding:  # the exact export was checked on every row
        gaps = np.sort(gaps)[: int(_SHARE_UNAMPLIFIED * len(gaps))]
    if not (gaps <= SINGLE_PRECISION).all():
        raise agreement.disagreement(what, model, gaps, SINGLE_PRECISION)


@usual_errors()
def _check_integers(
    language: Language, program: Program, answers: Answers, table: pd.DataFrame, what: str
) -> dict[str, Any]:
    """Hold integer arithmetic to the floating point of the same rounded rows, and describe it."""
    model, task = language.fixed_point(program), program.source.task
    grids, outputs = model.grids, model.outputs
    cells = grids.cells(lenient_reader(program).table(taken_by(program, table).to_numpy(object)))
    is_taken = ~model.is_refused(cells)
    expected = _in_floats(program, language.rounding_bits, grids.values(cells[is_taken]))
    answers, y_pred = answers.of(is_taken), expected.y_pred
    if outputs.kind == "line":  # which is level beyond its knots
        assert outputs.knots is not None
        ends = np.sort(outputs.knots[[0, -1], 1]) / outputs.scale + outputs.offset
        y_pred = y_pred.clip(*ends) if y_pred.shape[1] == 1 else y_pred
    gaps = np.abs(answers.y_pred - y_pred).max(axis=1)
    if task.classes is not None:
        gaps = np.maximum(gaps, agreement.leads(task, y_pred, answers.labels, expected.labels))
    size: Any = 1.0
    if (
        outputs.scale != ONE
    ):  # a synthetic row may lie far out, and must not widen the others' limit
        assert program.sample is not None
        real = _in_floats(program, None, program.sample).y_pred
        size = (np.ptp(real) or np.abs(real).max() or 1) + np.abs(y_pred - np.median(real)).max(
            axis=1
        )
    # The intercepts of several scores are rounded too.
    gaps = (gaps - (len(model.intercept) > 1) * len(model.intercept) / model.unit) / size
    tolerance = 3 * ERROR
    if program.networks:  # whose activations are rounded too
        n_held = _SHARE_UNAMPLIFIED * len(gaps) if program.source.amplifies_rounding else len(gaps)
        gaps, tolerance = np.sort(gaps)[: int(n_held)], _NETWORK_ERROR
    if not np.array_equal(
        answers.y_pred, model.answers(cells[is_taken])[0]
    ):  # which scores students
        gaps = np.full(len(gaps), np.inf)
    if not (gaps <= tolerance).all():
        raise agreement.disagreement(what, program.source, gaps, tolerance, "Leave input_type out.")
    return {
        "dtype": language.input_type,
        "scales": grids.scale.tolist(),
        "offsets": (grids.offset + 0.0).tolist(),
        "rounded_columns": list(compress(program.column_names, ~grids.is_exact)),
    }


def _check_contributions(
    language: Language, program: Program, files: Files, table: pd.DataFrame, answers: Answers
) -> None:
    """Require that they add up to the checked answers, and that the files give the same."""
    rows = spread(len(table), int(np.clip(_NODES_EXPLAINED // program.n_nodes, 2, _ROWS_EXPLAINED)))
    some, what = taken_by(program, table.iloc[rows]), f"The {language.name} export's explanation"
    explainer = Explainer(program, language.leaf_bits)
    expected = explainer(lenient_reader(program).table(some.to_numpy(object)))
    if not language.leaf_bits:  # with which a forest's shares are normalised again
        require_sums(program.source, explainer.outputs_from(expected), answers.y_pred[rows])
    if language.can_run:
        gaps = np.abs(language.explained(program, files, some) - expected.reshape(len(rows), -1))
        gaps = gaps.max(axis=1) / (np.abs(expected).max() or 1)
        if not (gaps <= SINGLE_PRECISION).all():
            raise agreement.disagreement(what, program.source, gaps, SINGLE_PRECISION)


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
