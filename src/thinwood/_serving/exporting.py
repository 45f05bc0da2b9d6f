"""Writing a model in another language, and running the result against the model."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._models.inputs import check_features
from thinwood._models.tree_model import TreeModel, as_tree_model
from thinwood._serving import single_precision, verify
from thinwood._serving.pipelines import checking
from thinwood._serving.pipelines.folded import FoldedModel
from thinwood._serving.pipelines.folding import fold
from thinwood._serving.pipelines.records import ColumnReader, are_records, from_polars, is_polars
from thinwood._serving.rows import as_matrix, dense_columns
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputTypeError
from thinwood._utils.rows import count_rows, spread, take_rows

_HARD_ROWS = 2048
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
        if source.classes is not None and not _are_plain(source.classes):
            raise self.refusal(f"This {source.name} has labels of the type {source.classes.dtype}")
        listed = [own for one in model.ensembles for own in one.nodes.goes_left.values()]
        keys = [
            np.array(own.categories) for own in model.columns if own.is_number and own.categories
        ]
        codes = np.concatenate([[], *{id(own): own for own in listed}.values(), *keys])
        if is_single and (codes != single_precision.nearest(codes)).any():
            raise self.refusal(f"This {source.name} has categories that are not float32 numbers")

    def refusal(self, what: str) -> InputTypeError:
        return InputTypeError(
            f"{what}, which cannot be written exactly in {self.name}. Save it with joblib."
        )


class Export(NamedTuple):
    files: Files
    classifies: bool
    n_nodes: int
    n_bytes: int
    n_rows: int  # given, on which it was checked
    changed: float | None  # by rounding leaves, on those rows or else on made-up ones
    largest_shift: float | None
    cautions: list[str]


def folded_for(language: Language, model: Any, X: Any = None) -> FoldedModel:
    """A step's rounding depends on the types of its columns, which `X` shows."""
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else None
    source = as_tree_model(model)
    folded = fold(source)
    if isinstance(X, np.ndarray) and X.dtype == np.float32 and folded.computes:
        folded = fold(source, dict.fromkeys(range(len(folded.columns)), np.float32))
    elif dtypes is not None and folded.computes and (dtypes == np.float32).any():
        by_place = dtypes.reindex(folded.names) if folded.names else dtypes
        folded = fold(source, dict.fromkeys(np.flatnonzero(by_place == np.float32), np.float32))
    language.check_supported(folded)
    return folded


def checked_export(language: Language, model: Any, X: Any) -> Export:
    """It is run on rows that lie on the thresholds, and on `X` if there is one."""
    X = None if X is None else from_polars(X) if is_polars(X) else X
    folded = folded_for(language, model, X)
    source, dtype, what = folded.source, language.dtype(folded), f"The {language.name} export"
    hard = checking.hard_rows(folded, min(_HARD_ROWS, language.most_rows(folded)), dtype)
    X, real = (None, hard[:0]) if X is None else _some_of(X, folded, language.most_rows(folded))
    rows = language.expressible(folded, np.vstack([hard, real]))
    given = checking.as_given(folded, rows)

    answers = language.exact().run(folded, files := language.exact().write(folded), rows)
    found = checking.gaps(folded, given, *answers)
    verify.require_agreement(source, found, language.tolerance(folded), what)

    final = single_precision.suited_to(folded, real) if dtype is np.float32 else folded
    exact, part = answers, slice(len(hard) * (X is not None), None)
    if final is not folded or language.leaf_bits:
        answers = language.run(final, files := language.write(final), rows)
        if (expected := language.expected(final, rows[: len(hard)])) is not None:
            found = np.abs(answers.y_pred[: len(hard)] - expected.y_pred).max(axis=1)
            found /= np.abs(expected.y_pred).max() or 1
            verify.require_agreement(source, found, verify.SINGLE_PRECISION, what)
    answers, changes = _part(answers, part), (None, None)
    cautions = [language.why_not_run] if language.why_not_run else []
    if language.leaf_bits:
        original = _part(exact, part) if X is None else Answers(*checking.answers(folded, X))
        changes = _changes(answers, original)  # type: ignore[assignment]
    elif X is not None:
        cautions += _where_rows_differ(source, checking.gaps(folded, X, *answers), dtype)
    if X is None and dtype is np.float32 and single_precision.splits_on_decimals(folded):
        cautions.append(
            f"This {source.name} splits on decimals that float32 cannot hold, so rows that were "
            "float64 may go the wrong way. Pass such rows as X, to have thresholds that suit them."
        )
    every_rules = (ensemble.rules for ensemble in source.ensembles)
    library = next((rules.library for rules in every_rules if rules.absent_is_missing), None)
    if sparse.issparse(X) and library:
        cautions.append(
            f"{library} reads an absent sparse cell as missing. Give the file NaN there, not 0."
        )
    figures = source.classes is not None, folded.n_nodes, language.size(final), len(real)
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


def _where_rows_differ(source: TreeModel, gaps: Floats, dtype: Any) -> list[str]:
    if not (n_moved := int((gaps > verify.SINGLE_PRECISION).sum())):
        return []
    scale = "times the largest prediction" if source.classes is None else "in probability"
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
