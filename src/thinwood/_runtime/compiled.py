"""The model that `thinwood.compile` returns, and its check."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from thinwood._models.lowered import Lowered
from thinwood._models.registry import every_part, library_for, parse, snapshot
from thinwood._program import probes
from thinwood._program.agreement import (
    Answers,
    Reference,
    require_steady,
)
from thinwood._program.explanation import require_sum_of_trees
from thinwood._program.folding import fold
from thinwood._program.program import Program, unfolded
from thinwood._runtime.contributions import Explainer, require_sums
from thinwood._runtime.predictor import EarlyExitEnsemble, Predictor, head_inputs
from thinwood._runtime.rows import FLOATS, RowReader, UnusualRows
from thinwood._runtime.tables import as_numbers, folded_for
from thinwood._utils.arrays import Array, Floats, Ints, usual_errors
from thinwood._utils.errors import InputError
from thinwood._utils.rows import as_indexable

_WIDEST_FOLDED = 2000  # wider rows are mostly sparse, and would need the steps anyway
_MOST_PROBES, _PROBE_RECORDS = 4096, 32
_COLUMNS = (list, tuple, np.ndarray, pd.Series)

Again = Callable[[Any], Any]  # compiles the source model with the same settings


@dataclass(frozen=True)
class Polling:
    """What early stopping did on some rows.

    Attributes
    ----------
    members : int
        The trees that could have been asked.
    polled : array of int
        For each row, how many were.
    disagreement : float
        The share of rows whose label differs from that of the whole vote.
    """

    members: int
    polled: Ints
    disagreement: float

    @property
    def mean_polled(self) -> float:
        return float(self.polled.mean())

    def __str__(self) -> str:
        return (
            f"Polled {self.mean_polled:.1f} of {self.members:,} trees on average. The label "
            f"differs from the full vote on {self.disagreement:.2%} of {len(self.polled):,} rows."
        )


class CompiledModel:
    """A fast predictor, from `thinwood.compile`. Threads may share it.

    Attributes
    ----------
    n_features_in_, feature_names_in_, classes_
        As in the source model, where it has them.
    runs_steps : bool
        Whether a pipeline's steps could not be folded, and so run at their own speed.

    Notes
    -----
    Which other methods it has depends on the model. Each takes rows as `predict` does.

    ``predict_proba(X)``
        Of a classifier: an array of shape (rows, classes), always from every tree.
    ``polling(X)``
        Of a classifier: what stopping early does on these rows. The result has ``members``, the
        trees that could be asked; ``polled``, how many were for each row; ``mean_polled``; and
        ``disagreement``, the share of labels that differ from the full vote's.
    ``decision_function(X)``, ``score_samples(X)``
        Of an isolation forest, as in scikit-learn.
    """

    def __init__(
        self,
        source: Any,
        model: Lowered,
        confidence: float | None,
        n_threads: int,
        again: Again | None,
    ) -> None:
        """Without `again` it is only timed, so it is neither checked nor warmed up."""
        self._source, self._again = source if again is None else snapshot(source), again
        self._settings = confidence, n_threads
        self._explainers: dict[tuple[Any, ...], Explainer] = {}  # by the types of the rows
        self._title = f"{model.name} of {model.size}"
        self._n_trees = sum(ensemble.n_trees for ensemble in model.ensembles)
        first = model.steps[0] if model.steps else None
        # Arrays of this shape and a float type need no more checks.
        is_plain = not model.steps and not any(part.rules.labels for part in model.ensembles)
        is_plain &= not model.asks_for_few_columns
        self._plain_shape = (model.n_features,) if is_plain else None
        names = getattr(first, "feature_names_in_", None) if model.steps else model.names
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
        if width := getattr(first, "n_features_in_", 0) if model.steps else model.n_features:
            self.n_features_in_ = width
        if model.offset is not None:
            self.offset_ = model.offset
        elif model.task.classes is not None:
            self.classes_ = model.task.classes.copy()
        has_statistics = any(ensemble.statistics for ensemble in model.ensembles)
        if model.asks_for_few_columns or (
            model.steps and width <= _WIDEST_FOLDED and not has_statistics
        ):
            with suppress(ValueError, TypeError):  # the steps can always run as they are
                self._serve(source, fold(model))
                return
        self._serve(source, unfolded(model))

    def predict(self, X: Any) -> Array:
        """Return what the source model's ``predict`` gives.

        Parameters
        ----------
        X : rows
            An array, a sparse matrix, a pandas or polars frame, a dict for one row, or a list of
            dicts.

        Returns
        -------
        array of shape (rows,)
        """
        predictor, matrices = self._read(X)
        return predictor.outputs(matrices)[:, 0]

    @usual_errors()
    def contributions(self, X: Any) -> Floats:
        """Return how much each input column adds to the raw score: exact tree SHAP values.

        The raw score is the sum of the trees, before any link, calibrator or transform. The
        features that a pipeline makes of one column are summed.

        Parameters
        ----------
        X : rows
            As for `predict`.

        Returns
        -------
        array of shape (rows, columns + 1), or (rows, classes, columns + 1)
            The base value is last. Two classes have one score, which is that of the second.

        Raises
        ------
        InputTypeError
            If the model is not one sum of trees, or has a step that cannot be folded.
        """
        require_sum_of_trees(model := self._lowered)
        if isinstance(X, pd.Series) and hasattr(self, "feature_names_in_"):
            X = X.to_dict()
        X = _of_mapping(X) if isinstance(X, Mapping) else X
        predictor, matrices = self._read(X)  # which refuses what the model does
        rows = as_indexable(self._reader.as_trained(X))
        types = str(getattr(rows, "dtypes", pd.Series([])).tolist()), getattr(rows, "dtype", None)
        if (key := (*types, type(rows))) not in self._explainers:
            self._explainers[key] = Explainer(folded_for(model, rows), None, self._settings[1])
        explainer = self._explainers[key]
        contributions = explainer(as_numbers(explainer.program, rows))
        require_sums(model, explainer.outputs_from(contributions), predictor.outputs(matrices))
        return contributions[:, 0] if contributions.shape[1] == 1 else contributions

    def __repr__(self) -> str:
        return f"<compiled {self._title}>"

    def __reduce__(self) -> tuple[Any, tuple[Any]]:
        """A pickle holds the source model, which is compiled and verified again on loading."""
        return self._again, (self._source,)

    def _serve(self, source: Any, program: Program) -> None:
        """Compile the program, and check it on raw rows through the methods that a caller uses."""
        self.runs_steps = bool(program.source.steps) and not program.is_folded
        self._reader, self._predictor = RowReader(program), self._compile(program)
        if not program.is_folded:
            self._stepwise = self._predictor
        if self._again is None:
            return
        tables = _raw_probes(source, program)
        reference = Reference(source, program.source, head_inputs)
        for rows in tables:
            reference.require(rows, self._answers(rows))
        if tables and self._reader.reads_records:
            rows = tables[0][:_PROBE_RECORDS]
            reference.require(rows, self._answers(rows.to_dict("records")))

    def _compile(self, program: Program) -> Predictor:
        """Compile the trees. Behind steps that run, they are checked on what those steps give."""
        model, predictor = program.source, Predictor(program, *self._settings)
        if self._again is None:
            return predictor
        predictor.warm_up([np.float64] if program.is_folded else FLOATS)
        if model.steps and not program.is_folded:
            trees, rows = replace(model, steps=[]), probes.for_the_trees(model)
            y_pred = predictor.outputs(RowReader(unfolded(trees)).through_steps(rows))
            classes = model.task.classes
            labels = None if classes is None else classes[predictor.winners(y_pred)]
            Reference(model.core, trees, head_inputs).require(rows, Answers(y_pred, labels))
        return predictor

    def _answers(self, X: Any) -> Answers:
        return Answers(self.predict(X)[:, None], None)

    @cached_property
    def _lowered(self) -> Lowered:
        return parse(self._source).lower()

    @cached_property
    @usual_errors()
    def _stepwise(self) -> Predictor:
        """The unfolded trees. Beside folded ones, they are compiled once some rows need them."""
        return self._compile(unfolded(parse(self._source).lower()))

    def _read(self, X: Any) -> tuple[Predictor, list[Any]]:
        """Return the predictor that suits these rows, and a matrix for each of its parts."""
        if type(X) is np.ndarray and X.shape[1:] == self._plain_shape and X.dtype in FLOATS:
            matrix = X if X.flags.carray else np.array(X, order="C")
            return self._predictor, [matrix] * len(self._predictor.parts)
        if isinstance(X, pd.Series) and not self.runs_steps:
            X = X.to_dict() if hasattr(self, "feature_names_in_") else X
        if isinstance(X, Mapping) and (hasattr(self, "feature_names_in_") or not self.runs_steps):
            X = _of_mapping(X)
        try:
            return self._predictor, self._reader.read(X)
        except UnusualRows:
            # The steps mostly raise, so they come before anything more is compiled.
            matrices = self._reader.through_steps(X)
            return self._stepwise, matrices


class CompiledClassifier(CompiledModel):
    def predict(self, X: Any) -> Array:
        """Return the labels. With a `confidence`, each row asks only as many trees as it needs."""
        predictor, matrices = self._read(X)
        if isinstance(predictor.first, EarlyExitEnsemble):
            codes = predictor.first.poll(matrices[0])[0]
        else:
            codes = predictor.winners(predictor.outputs(matrices))
        labels: Array = self.classes_.take(codes)
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities as (rows, classes), always from every tree."""
        predictor, matrices = self._read(X)
        return predictor.outputs(matrices)

    def polling(self, X: Any) -> Polling:
        """Measure early stopping on some rows, against the vote of every tree."""
        predictor, matrices = self._read(X)
        whole = predictor.winners(predictor.outputs(matrices))
        if not len(whole):
            raise InputError("X has no rows. Pass some rows to measure on.")
        if not isinstance(predictor.first, EarlyExitEnsemble):
            return Polling(self._n_trees, np.full(len(whole), self._n_trees), 0.0)
        winners, polled = predictor.first.poll(matrices[0])
        return Polling(self._n_trees, polled, float(np.mean(winners != whole)))

    def _answers(self, X: Any) -> Answers:
        shares = self.predict_proba(X)
        if self._settings[0] in (None, 1):
            return Answers(shares, self.predict(X))
        return Answers(shares, self.classes_[self._predictor.winners(shares)])  # it may stop early


class CompiledDetector(CompiledModel):
    """A compiled isolation forest, which also has ``offset_``."""

    offset_: float

    def predict(self, X: Any) -> Array:
        """Return -1 for an outlier, and otherwise 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decision_function(self, X: Any) -> Floats:
        """Return a score that is negative for an outlier."""
        return super().predict(X)

    def score_samples(self, X: Any) -> Floats:
        """Return a score that is lower for more unusual rows."""
        return self.decision_function(X) + self.offset_

    def _answers(self, X: Any) -> Answers:
        return Answers(self.decision_function(X)[:, None], self.predict(X))


def compiled(source: Any, confidence: float | None, n_threads: int, again: Again) -> CompiledModel:
    """Compile a model and check it, or refuse a `confidence` that does not suit it."""
    require_steady(model := parse(source).lower())
    if confidence is not None and model.networks:
        raise InputError(
            f"This {model.name} has no vote of trees to stop early. Leave confidence out."
        )
    first, *others = model.parts
    has_threshold = model.task.decision.threshold is not None
    if confidence is not None and (model.head or has_threshold or first.n_outputs == 1):
        is_single = model.n_outputs == 1
        what = "predicts numbers or one class" if is_single else "decides by its probabilities"
        what = "is a vote of several models" if others else what
        raise InputError(
            f"This {model.name} {what}, so there is no vote of trees to stop early. "
            "Leave confidence out."
        )
    if confidence is not None and confidence < 1 and not model.ensembles[0].casts_equal_votes:
        raise InputError(
            f"The trees of this {model.name} do not cast equal votes, so the odds of stopping "
            "early are unknown. Pass confidence=1, which never changes a label."
        )
    for part in every_part(source) if model.steps else ():
        if part is not source and _has_numbering_step(part):
            compiled(part, None, 1, again)  # only for its check, which here starts from raw rows
    return _class_for(model)(source, model, confidence, n_threads, again)


def unchecked(source: Any) -> CompiledModel:
    """Compile a model only to time it. Its answers must reach nobody."""
    model = parse(source).lower()
    return _class_for(model)(source, model, None, 1, None)


def _class_for(model: Lowered) -> type[CompiledModel]:
    if model.offset is not None:
        return CompiledDetector
    return CompiledModel if model.task.classes is None else CompiledClassifier


def _has_numbering_step(model: Any) -> bool:
    """Return whether thinwood adds a step to number the categories that a model holds as hashes."""
    return bool(library_for(model).wants_categories(model) and library_for(model).hashed(model))


def _raw_probes(source: Any, program: Program) -> list[Any]:
    """Return tables of probe rows. There are none for a user's steps, which could take anything."""
    runs_steps = program.source.steps and not program.is_folded
    if runs_steps and not _has_numbering_step(source):
        return []
    most_rows = _MOST_PROBES if program.is_folded else probes.PROBE_ROWS
    matrix = probes.on_thresholds(program, probes.PROBE_ROWS, most_rows)
    # Float32 rows go through the user's steps, if those compute.
    tables = probes.as_inputs(program, matrix, both_widths=not program.computes)
    if runs_steps:  # the likeliest categories are then tried in each of their spellings
        width = program.source.steps[0].n_features_in_  # which may add columns
        tables = [table.iloc[:, :width] for table in tables]
        names, numbers = tables[0].select_dtypes("category").columns, np.arange(len(matrix)) % 16
        for cells in (numbers, numbers % 2 > 0, numbers.astype(str)):
            tables.append(tables[0].copy())
            tables[-1][names] = np.column_stack([np.roll(cells, at) for at in range(len(names))])
    return tables


def _of_mapping(X: Mapping[Any, Any]) -> Any:
    """Read a mapping as one record, or as a table by columns."""
    if not X or not all(isinstance(value, _COLUMNS) for value in X.values()):
        return [X]
    if any(hasattr(cells, "dtype") for cells in X.values()):
        return pd.DataFrame(X)
    return pd.DataFrame(X, dtype=object).to_dict("records")
