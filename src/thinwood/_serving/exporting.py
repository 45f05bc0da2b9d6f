"""Writing a model in another language, and running the result against the model."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._metrics.decision import MOST_PROBABLE, Decision
from thinwood._models.categories import with_categories
from thinwood._models.inputs import check_features
from thinwood._models.tree_model import Threshold, TreeModel, as_tree_model
from thinwood._serving import single_precision, verify
from thinwood._serving.pipelines import checking
from thinwood._serving.pipelines.folded import FoldedModel
from thinwood._serving.pipelines.folding import fold
from thinwood._serving.pipelines.records import ColumnReader, are_records, from_polars, is_polars
from thinwood._serving.rows import as_matrix, dense_columns
from thinwood._serving.tracing import traced
from thinwood._trees.ensemble import rounded_down
from thinwood._utils.arrays import Array, Floats, usual_errors
from thinwood._utils.errors import InputTypeError
from thinwood._utils.rows import count_rows, spread, take_rows

_HARD_ROWS = 2048
_OFF_STEEP_PARTS = 0.9  # the least share of rows where a head does not magnify rounding
_MOST_GIVEN_ROWS, _MOST_GIVEN_CELLS = 20_000, 20_000_000

Files = dict[str, bytes]  # by their endings, the first of which is the one asked for


class Answers(NamedTuple):
    y_pred: Floats  # (rows, outputs)
    labels: Array | None


class Language(ABC):
    """What is particular to one kind of export."""

    name: str
    leaf_bits: int | None = None
    why_not_run: str | None = None  # if `run` can only check the tables

    @property
    def sized(self) -> str:
        """What `size` measures."""
        return self.name

    @abstractmethod
    def dtype(self, model: FoldedModel) -> Any:
        """That of the numbers that the export takes."""

    @abstractmethod
    def write(self, model: FoldedModel) -> Files: ...

    @abstractmethod
    def run(self, model: FoldedModel, files: Files, rows: Floats) -> Answers: ...

    @abstractmethod
    def size(self, model: FoldedModel) -> int:
        """The bytes that will be shipped."""

    def exact(self) -> "Language":
        """The same without any rounding of leaves."""
        return self

    def expected(self, model: FoldedModel, rows: Floats) -> Answers | None:
        """What `run` must give, by other means, where that is not the source model's answer."""
        return None

    def expressible(self, model: FoldedModel, rows: Floats) -> Floats:
        """The nearest rows that it can be given."""
        is_single = self.dtype(model) is np.float32
        return single_precision.nearest(rows).astype(np.float64) if is_single else rows

    def most_rows(self, model: FoldedModel) -> int:
        """That it can run in a few seconds."""
        return _MOST_GIVEN_ROWS

    def tolerance(self, model: FoldedModel) -> float:
        return verify.SINGLE_PRECISION

    def check_supported(self, model: FoldedModel) -> None:
        source, is_single = model.source, self.dtype(model) is np.float32
        traced(source)
        if source.classes is not None and not _are_plain(source.classes):
            raise self.refusal(f"This {source.name} has labels of the type {source.classes.dtype}")
        listed = [own for one in model.ensembles for own in one.nodes.goes_left.values()]
        keys = [
            np.array(own.categories) for own in model.columns if own.is_number and own.categories
        ]
        codes = np.concatenate([[], *{id(own): own for own in listed}.values(), *keys])
        if is_single and (codes != single_precision.nearest(codes)).any():
            raise self.refusal(f"This {source.name} has categories that are not float32 numbers")
        for own in model.adjusted if is_single else ():
            if own.low <= own.high and float(rounded_down(np.array(own.high))) < own.low:
                raise self.refusal(f"The marker {own.low} of missing values is no float32 number")

    def refusal(self, what: str) -> InputTypeError:
        return InputTypeError(
            f"{what}, which cannot be written exactly in {self.name}. Save it with joblib."
        )


class Export(NamedTuple):
    files: Files
    output: str  # what it gives: a "probability", a "score" or a "value"
    n_nodes: int
    n_bytes: int
    n_rows: int  # given, on which it was checked
    changed: float | None  # by rounding leaves, on those rows or else on made-up ones
    largest_shift: float | None
    cautions: list[str]


@usual_errors()
def folded_for(
    language: Language, model: Any, X: Any = None, decision: Decision = MOST_PROBABLE
) -> FoldedModel:
    """A step's rounding depends on the types of its columns, which `X` shows."""
    folded = fold(source := _deciding(as_tree_model(model), decision))
    dtypes = []
    if isinstance(X, pd.DataFrame) and X.columns.is_unique:
        dtypes = (X.dtypes.reindex(folded.names) if folded.names else X.dtypes).tolist()
    elif isinstance(X, np.ndarray):
        dtypes = [X.dtype] * len(folded.columns)
    narrow = {
        at: own.type
        for at, own in enumerate(dtypes)
        if isinstance(own, np.dtype) and np.can_cast(own, np.float32)
    }
    if folded.computes and np.float32 in narrow.values():
        folded = fold(source, narrow)
    language.check_supported(folded)
    return folded


@usual_errors()
def checked_export(language: Language, model: Any, X: Any, decision: Decision) -> Export:
    """It is run on rows that lie on the thresholds, and on `X` if there is one."""
    folded = folded_for(
        language,
        with_categories(model, X),
        frame := from_polars(X) if is_polars(X) else X,
        decision,
    )
    X = _reader(folded).with_known_gaps(frame) if is_polars(X) else X
    source, dtype, what = folded.source, language.dtype(folded), f"The {language.name} export"
    hard = checking.on_thresholds(folded, min(_HARD_ROWS, language.most_rows(folded)), dtype)
    X, real = (None, hard[:0]) if X is None else _some_of(X, folded, language.most_rows(folded))
    rows = language.expressible(folded, np.vstack([hard, real]))
    given = checking.as_input(folded, rows)

    answers = language.exact().run(folded, files := language.exact().write(folded), rows)
    found = checking.gaps(folded, given, *answers, decision)
    verify.require_agreement(source, found, language.tolerance(folded), what)

    final = single_precision.suited_to(folded, real) if dtype is np.float32 else folded
    if final is not folded:
        answers = language.exact().run(final, files := language.exact().write(final), rows)
    part, cautions = slice(len(hard) * (X is not None), None), []
    if X is not None:
        cautions = _where_rows_differ(folded, X, _part(answers, part), dtype, what, decision)
    elif dtype is np.float32 and single_precision.is_too_coarse(folded):
        cautions.append(
            f"This {source.name} splits on decimals or large numbers that float32 cannot hold, so "
            "many rows that were float64 may go the wrong way. Pass such rows as X, to have "
            "thresholds that suit them."
        )
    changes: tuple[Any, Any] = None, None
    if language.leaf_bits:
        rounded = language.run(final, files := language.write(final), rows)
        changes, answers = _changes(_part(rounded, part), _part(answers, part)), rounded
    is_altered = final is not folded or language.leaf_bits
    if is_altered and (expected := language.expected(final, rows[: len(hard)])) is not None:
        found = np.abs(answers.y_pred[: len(hard)] - expected.y_pred).max(axis=1)
        found /= np.abs(expected.y_pred).max() or 1
        if source.is_steep:  # the exact export was checked on every row
            found = np.sort(found)[: int(_OFF_STEEP_PARTS * len(found))]
        verify.require_agreement(source, found, verify.SINGLE_PRECISION, what)
    cautions += filter(None, [language.why_not_run])
    every_rules = (ensemble.rules for ensemble in source.ensembles)
    library = next((rules.library for rules in every_rules if rules.absent_is_missing), None)
    if sparse.issparse(X) and library:
        cautions.append(
            f"{library} reads an absent sparse cell as missing. Give the file NaN there, not 0."
        )
    output = (
        "value"
        if source.classes is None
        else "probability"
        if source.has_probabilities
        else "score"
    )
    figures = output, folded.n_nodes, language.size(final), len(real)
    return Export(files, *figures, *changes, cautions)


def as_columns(model: FoldedModel, X: Any) -> Floats:
    source = model.source
    if not source.steps and not isinstance(X, pd.DataFrame):
        matrix = as_matrix(X, source, rules := source.ensembles[0].rules)
        columns = np.arange(source.n_features)
        return np.asarray(
            dense_columns(matrix, columns, rules) if sparse.issparse(X) else matrix, float
        )
    is_table = isinstance(X, pd.DataFrame) or sparse.issparse(X)
    return _reader(model).table(X if is_table else np.asarray(X, getattr(X, "dtype", object)))


def _deciding(model: TreeModel, decision: Decision) -> TreeModel:
    if decision.threshold is None:
        return model
    if model.votes_hard or not model.has_probabilities:
        raise InputTypeError(
            f"This {model.name} gives no probabilities for a threshold to cut. Leave threshold out."
        )
    column = decision.thresholded
    return replace(model, threshold=Threshold(column, decision.threshold, column))


def _reader(model: FoldedModel) -> ColumnReader:
    return ColumnReader(model.names, model.columns, model.space_in_names, is_strict=False)


def _some_of(X: Any, model: FoldedModel, most: int) -> tuple[Any, Floats]:
    X = check_features(None, _reader(model).as_frame(X) if are_records(X) else X)
    width = max(len(model.columns), model.source.n_features)
    X = take_rows(X, spread(count_rows(X), min(most, _MOST_GIVEN_CELLS // width + 1)))
    return X, as_columns(model, X)


def _part(answers: Answers, rows: slice) -> Answers:
    return Answers(answers.y_pred[rows], None if answers.labels is None else answers.labels[rows])


def _changes(answers: Answers, original: Answers) -> tuple[float, float]:
    """The first is as `max_changed` has it."""
    shifts = np.abs(answers.y_pred - original.y_pred)
    if answers.labels is not None:
        return float(np.mean(answers.labels != original.labels)), float(shifts.max())
    spread_of_values = original.y_pred.std() or 1
    return float(np.sqrt(np.mean(shifts**2)) / spread_of_values), float(shifts.max())


def _where_rows_differ(
    model: FoldedModel, X: Any, answers: Answers, dtype: Any, what: str, decision: Decision
) -> list[str]:
    """Raises, unless the rows hold something that the export cannot be given."""
    source, gaps = model.source, checking.gaps(model, X, *answers, decision)
    if not (n_moved := int((gaps > verify.SINGLE_PRECISION).sum())):
        return []
    if dtype is not np.float32 and not pd.DataFrame(X).select_dtypes(exclude="number").isna().any(
        axis=None
    ):
        verify.require_agreement(source, gaps, verify.SINGLE_PRECISION, what)
    scale = "times the largest prediction" if source.n_outputs == 1 else "in probability"
    why = "This pipeline tells kinds of missing value apart that the export cannot"
    remedy = "write missing values as NaN"
    if dtype is np.float32:
        why = f"This {source.name} tells float64 numbers apart, and the file takes float32"
        remedy = "train the model on float32 rows"
    return [
        f"{why}. That changes the prediction for {n_moved:,} of {len(gaps):,} rows checked, by up "
        f"to {gaps.max():.2g} {scale}. To avoid it, {remedy}."
    ]


def _are_plain(classes: Array) -> bool:
    labels = classes.tolist()
    kinds = (str,) if isinstance(labels[0], str) else (int, float)
    return classes.dtype.kind not in "mM" and all(isinstance(label, kinds) for label in labels)
