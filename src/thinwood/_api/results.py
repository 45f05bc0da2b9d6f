"""What `prune`, `select` and `compress` return."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from thinwood._files.output import check_outputs, replacing
from thinwood._models.editing import ASKS_FOR_FEW_COLUMNS
from thinwood._models.registry import count_nodes
from thinwood._pool.combiner import BlendCombiner
from thinwood._pool.saved import SavedFormat, SavedProbabilities, SavedScores
from thinwood._report import text
from thinwood._report.changes import changes_table
from thinwood._report.diagnostics import curve_table, diagnose
from thinwood._report.findings import worded_errors
from thinwood._report.summarise import (
    alternative,
    features_of,
    kept_members,
    summarise,
)
from thinwood._report.summary import Summary
from thinwood._search.comparison import CHANGED
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Measured
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Array, Floats, usual_errors
from thinwood._utils.execution import one_blas_thread
from thinwood._utils.progress import showing_progress, step, wish_for_progress
from thinwood._utils.rows import is_dask, refuse_to_gather

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """What all results share. Scores are computed on request, from the caller's uncopied rows."""

    _smaller: Any = None  # the model that was built, if there is one

    def __init__(self, search: SearchResult) -> None:
        self._search, self._data, self.row_kind = search, search.data, search.data.overlap.kind
        self._verbose = wish_for_progress()  # which also holds for what is measured later
        search.reducer.release()

    @cached_property
    @usual_errors()
    def curve(self) -> pd.DataFrame:
        """Score against size, beside the original (``whole``) and a random choice (``arbitrary``).

        ``loss`` is how much worse ``score`` is than ``whole``, and ``loss_low`` and
        ``loss_high`` bound it at 95%, or are NaN without an estimate. ``measured_on`` names the
        rows behind the scores, and ``changed`` is how far each size departs from the original.
        """
        measured = self._measure_all_sizes()
        scores = {name: curve.kept[:, 0] for name, curve in measured.curves.items()}
        table = curve_table(measured.leading).assign(**scores, measured_on=self._search.measured_on)
        if self._data.original:
            table[CHANGED] = measured.comparison.changed().loss
        return table

    @property
    def verdict(self) -> str:
        """The first paragraph of the summary: how much smaller the model is, and what it lost."""
        return text.paragraph(text.verdict(self._summary))

    def to_dict(self) -> dict[str, Any]:
        """The figures of the summary, as ``--json`` prints them. See :doc:`/command-line`."""
        summary = self._summary
        figures = asdict(summary, dict_factory=public_figures)
        sentences = {"about": text.about(summary), "verdict": text.verdict(summary)}
        return {**figures, "is_estimate": summary.is_estimate, **sentences}

    @usual_errors()
    def report(self, path: str | PathLike[str] | None = None) -> str | Path:
        """One self-contained HTML page: written to `path`, which is returned, or else as text.

        This times the models, and trains a small one for comparison.

        Parameters
        ----------
        path : path, optional
            Where to write the page.

        Returns
        -------
        Path or str
        """
        from thinwood._report.page import render_page

        check_outputs([None if path is None else Path(path)])
        curves = self._measure_all_sizes().curves  # first, since the summary can be read from them
        with self._measuring():
            summary = replace(self._summary, rival=alternative(self._rival, "retrained"))
            times = self._times if summary.words.is_black_box else {}
            seconds = next(iter(times.values()), (None,))[0]
            diagnostics = diagnose(self._search, self._smaller, seconds)
            page = render_page(summary, curves, diagnostics, self._by_columns)
        return written(page, path)

    @usual_errors()
    def plot(self) -> "Figure":
        """A matplotlib figure of score against size, with its band and the baselines."""
        from matplotlib import pyplot

        from thinwood._report.chart import draw_curves

        curves = self._measure_all_sizes().curves
        return draw_curves(pyplot.figure(), self._summary, curves)

    def _repr_html_(self) -> str:
        from thinwood._report.page import render_card

        with self._measuring():
            return render_card(self._summary, self._times)

    def __str__(self) -> str:
        with self._measuring():
            return text.render_text(self._summary, self._times)

    @cached_property
    def _times(self) -> text.Times:
        if self._smaller is None or self._search.candidate.is_whole:
            return {}
        from thinwood._report.timing import times_for_one_row

        with step("Timing"):
            return times_for_one_row(self._data, self._smaller)

    @cached_property
    def _summary(self) -> Summary:
        with self._measuring():
            return summarise(
                self._search, self._smaller, self._rival if self._data.settings.rival else None
            )

    @cached_property
    def _rival(self) -> SearchResult | None:
        if not self._search.goal.distils:
            return None
        from thinwood._distill.rival import retrained  # so that `prune` starts without it

        with step("Retraining a booster to compare", 0.5):
            return retrained(self._search, self._smaller)

    @cached_property
    def _by_columns(self) -> dict[int, Curve]:
        if self._search.goal.max_features is None:
            return {}
        from thinwood._distill.choosing import by_columns

        return by_columns(self._search)

    def _measure_all_sizes(self) -> Measured:
        with self._measuring():
            return self._search.measure_all_sizes()

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        try:
            with (
                usual_errors(),
                worded_errors(),
                one_blas_thread(),
                showing_progress(self._verbose),
                step("Measuring", 0.9),
            ):
                yield
        finally:
            self._search.reducer.release()


def written(page: str, path: str | PathLike[str] | None) -> str | Path:
    """Return the path that the page was written to, or without one the page."""
    if path is None:
        return page
    with replacing(Path(path)) as scratch:
        scratch.write_text(page, "utf-8")
    return Path(path)


def public_figures(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A figure that does not exist is None, with which no comparison can quietly succeed."""
    ends = "low", "high", "loss_low", "loss_high", "arbitrary"
    return {
        name: None if name in ends and math.isnan(value) else value
        for name, value in fields
        if name != "words"
    }


class ModelResult(Result):
    """A result with a `model`, which has been checked against what the candidate predicts."""

    def __init__(self, search: SearchResult) -> None:
        super().__init__(search)
        self.model = self._smaller = search.data.model.with_ensemble(search.candidate.build())
        was_narrow = search.candidate.is_whole and hasattr(
            search.data.model.estimator, ASKS_FOR_FEW_COLUMNS
        )
        if (search.goal.max_features or was_narrow) and not self._is_the_teacher(self.model):
            setattr(self.model, ASKS_FOR_FEW_COLUMNS, True)
        self._verify(self.model, f"the {'compressed' if search.goal.distils else 'pruned'} model")

    @property
    def changes(self) -> pd.DataFrame:
        """How far the result departs from the original: a row for all rows, and one a segment.

        ``share`` is that of the decisions that differ, and ``low`` and ``high`` bound it at 95%.
        Those two are NaN on synthetic rows. In regression, the share is the root mean square
        difference over the original's standard deviation. The shifts are of a value, or of the
        probability that moves most in a row. Then come each class's predicted rate before and
        after, and the shares that go from one class to another.
        """
        assert self._summary.changes is not None
        return changes_table(self._summary.changes)

    @property
    def features(self) -> list[Any]:
        """The input columns that the model reads, in their order: names, or else positions.

        If its pipeline has a step that cannot be folded, that is every column.
        """
        return features_of(self._data, self.model)

    def _is_the_teacher(self, model: Any) -> bool:
        return self._search.plan.facts.is_black_box and model is self._data.model.estimator

    def _verify(self, model: Any, what: str = "the saved file") -> None:
        verifier = self._data.verifier
        if not self._is_the_teacher(model):
            verifier.check(model, self._search.candidate.predict(verifier.rows), what)


class MembersResult(Result):
    """A result that keeps some of the members as they are."""

    def __init__(self, search: SearchResult) -> None:
        super().__init__(search)
        self._kept = kept_members(search)
        self.members, self.weights, self.names, self.details, _ = self._kept

    def __repr__(self) -> str:
        kept = f"{len(self.members)} of {self._data.sample.n_members} {self._data.noun}s"
        return f"<{type(self).__name__}: {kept} by {self._search.reducer.name}; print it for more>"


class PruneResult(MembersResult, ModelResult):
    """A pruned model and the account of it. Print it for a summary.

    Attributes
    ----------
    model : estimator
        The pruned model. Save this, not the result, which refers to the original and the rows.
    members : array of int
        Positions among the original's fitted members, in the order chosen.
    weights : array of float
        Each kept member's share of the vote; in a booster, the factor of each round kept.
    names : list of str or None
        The kept members' names, in an ensemble that has any.
    row_kind : {"training", "shuffled", "unseen"}
        What the rows given were found, or said, to be.
    details : dict
        Figures of the method's own, such as W2P's ``threshold``.
    """


class CompressResult(ModelResult):
    """A compressed model and the account of it. Print it for a summary.

    In ``curve`` and ``to_dict()``, a size is a budget of nodes, or of a network's weights.
    Where trees come from a forest or a booster, "arbitrary" is its first trees within that budget.

    Attributes
    ----------
    model : estimator
        The small model. Save this, not the result, which refers to the original and the rows.
    row_kind : {"training", "shuffled", "unseen"}
        What the rows given were found, or said, to be.
    """

    def __repr__(self) -> str:
        candidate = self._search.candidate
        size = (
            f"{candidate.n_weights:,} weights"
            if candidate.n_weights
            else f"{count_nodes(self.model) or 0:,} nodes"
        )
        is_teacher = candidate.is_whole and self._search.plan.facts.is_black_box
        return f"<CompressResult: {'the original' if is_teacher else size}; print it for more>"


class SelectResult(MembersResult):
    """Members chosen from saved predictions, and the account of them. Print it for a summary.

    Attributes
    ----------
    members : array of int
        The positions of the columns kept, in the order chosen.
    weights : array of float
        The weight of each in the blend.
    row_kind : {"training", "unseen"}
        What the rows given were said, or assumed, to be.
    details : dict
        Figures of the method's own, such as W2P's ``threshold``.
    names : list of str or None
        The kept members' column names, if the predictions had any.
    intercept : array or None
        Of a linear blend, whose `weights` are signed: one, or one for each of many classes.
    """

    def __init__(self, search: SearchResult, saved: SavedFormat) -> None:
        super().__init__(search)
        self._saved, self.intercept = saved, self._kept.intercept

    @property
    def named_weights(self) -> pd.Series:
        """The weights, indexed by the kept members' names, or else by their positions."""
        return pd.Series(self.weights, self.names or self.members, name="weight")

    def combine(self, predictions: Any) -> Array:
        """Blend the kept members' predictions for new rows.

        Parameters
        ----------
        predictions : array or DataFrame
            In the form that the choice was made on. A DataFrame needs only the kept columns.

        Returns
        -------
        array
            Labels give the winning labels. Probabilities, values and scores give their weighted
            mean, or the linear blend. Logits, and a linear blend of scores, give probabilities.

        Raises
        ------
        InputError
            If a kept member is missing, or the form is another.
        """
        if is_dask(predictions):
            refuse_to_gather("combine", "Map it over the partitions.")
        candidate = self._search.candidate
        assert isinstance(candidate, Subset)
        source = self._saved.read(predictions, candidate.choice.members)
        combiner = BlendCombiner(np.ones(len(self.members)))
        choice = replace(candidate.choice, members=np.arange(len(self.members)))
        blended: Floats = combiner.predict([choice], source.read(slice(None)))[0]
        if isinstance(source, SavedScores) and self.intercept is not None:
            return SavedProbabilities.as_given(source, blended)
        return source.as_given(blended)
