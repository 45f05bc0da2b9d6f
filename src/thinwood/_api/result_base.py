"""What all results share: the summary, the curve and the report."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from thinwood._data.model_dataset import ModelDataset
from thinwood._files.output import check_outputs, replacing
from thinwood._report import text
from thinwood._report.changes import changes_table
from thinwood._report.diagnostics import curve_table, diagnose, with_models
from thinwood._report.layout import paragraph
from thinwood._report.summarise import measured_on, summarise
from thinwood._report.summary import Diagnostics, Summary
from thinwood._report.wording import verdict
from thinwood._search.comparison import CHANGED
from thinwood._search.evaluator import Measured
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import usual_errors
from thinwood._utils.execution import median_seconds, showing_progress
from thinwood._utils.rows import take_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PATIENCE = 0.05  # seconds


class Result:
    """Scores are computed when first asked for, from the rows given, which are not copied."""

    def __init__(self, found: SearchResult) -> None:
        self._found, self._evaluator = found, found.evaluator
        self.row_kind = found.evaluator.data.overlap.kind
        self._evaluator.release()

    @cached_property
    @usual_errors()
    def curve(self) -> pd.DataFrame:
        """Score against size, beside the original (``whole``) and a random choice (``arbitrary``).

        ``loss`` is how much worse ``score`` is than ``whole``, and ``loss_low`` and
        ``loss_high`` bound it at 95%, or are NaN without an estimate. ``measured_on`` names the
        rows behind the scores, and ``changed`` is how far each size departs from the original.
        """
        measured = self._measure(self._sizes())
        scores = {name: curve.kept[:, 0] for name, curve in measured.curves.items()}
        table = curve_table(measured.leading).assign(
            **scores, measured_on=measured_on(self._evaluator)
        )
        if self._evaluator.data.has_original:
            table[CHANGED] = measured.comparison.changed().loss
        return table

    @property
    def verdict(self) -> str:
        """The first paragraph of the summary: how much smaller the model is, and what it lost."""
        with showing_progress():
            return paragraph(verdict(self._summary))

    def to_dict(self) -> dict[str, Any]:
        """The figures of the summary, as ``--json`` prints them. :doc:`/results` has the keys."""
        summary = self._summary
        figures = asdict(summary, dict_factory=_public_figures)
        return {**figures, "is_estimate": summary.is_estimate, "verdict": verdict(summary)}

    @usual_errors()
    def report(self, path: str | PathLike[str] | None = None) -> str | Path:
        """One self-contained HTML page: written to `path`, which is returned, or else as text.

        This times the models, and trains a small one for comparison if it has the training rows.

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
        tables = self._curve_tables()  # first, since the summary can be read from them
        with self._measuring():
            page = render_page(self._summary, tables, self._diagnose())
        if path is None:
            return page
        with replacing(Path(path)) as scratch:
            scratch.write_text(page, "utf-8")
        return Path(path)

    @usual_errors()
    def plot(self) -> "Figure":
        """A matplotlib figure of score against size, with its band and the baselines."""
        from matplotlib import pyplot

        from thinwood._report.chart import draw_curves

        tables = self._curve_tables()
        return draw_curves(pyplot.figure(), self._summary, tables)

    def _repr_html_(self) -> str:
        from thinwood._report.page import render_card

        with showing_progress():
            return render_card(self._summary, self._latency)

    def __str__(self) -> str:
        with showing_progress():  # the summary may take long, and someone is waiting for it
            return text.render_text(self._summary, self._latency)

    @cached_property
    def _latency(self) -> tuple[float, float] | None:
        return None

    @cached_property
    def _summary(self) -> Summary:
        with self._measuring():
            return self._summarise()

    def _summarise(self) -> Summary:
        return summarise(self._found, None, None)

    def _diagnose(self) -> Diagnostics:
        return diagnose(self._found)

    def _sizes(self) -> list[int]:
        return sorted({*self._evaluator.reducer.sizes(), self._found.size})

    def _curve_tables(self) -> dict[str, pd.DataFrame]:
        curves = self._measure(self._sizes()).curves
        return {name: curve_table(curve) for name, curve in curves.items()}

    def _measure(self, sizes: list[int]) -> Measured:
        with self._measuring():
            return self._evaluator.measure(sizes)

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        try:
            with usual_errors():
                yield
        finally:
            self._evaluator.release()


def _public_figures(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """An interval that does not exist is None, with which no comparison can quietly succeed."""
    ends = "low", "high", "loss_low", "loss_high"
    return {
        name: None if name in ends and math.isnan(value) else value
        for name, value in fields
        if name != "words"
    }


class ModelResult(Result):
    """Its `model` has been checked against what the candidate predicts."""

    def __init__(self, found: SearchResult, data: ModelDataset, what: str) -> None:
        super().__init__(found)
        self._data, self.model = data, data.model.with_ensemble(found.candidate.build())
        self._verify(self.model, what)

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

    @cached_property
    @usual_errors()
    def _latency(self) -> tuple[float, float] | None:
        """Seconds for one row, before and after."""
        if not self._data.file_format.runs_here or self._found.candidate.is_whole:
            return None
        row, timed_call = (
            take_rows(self._data.verifier.X, slice(1)),
            self._data.file_format.timed_call,
        )
        before, after = (
            timed_call(model, row) for model in (self._data.model.snapshot(), self.model)
        )
        return median_seconds(before, _PATIENCE), median_seconds(after, _PATIENCE)

    def _verify(self, model: Any, what: str = "the saved file") -> None:
        verifier = self._data.verifier
        verifier.check(model, self._found.candidate.predict(verifier.rows), what)

    def _summarise(self) -> Summary:
        return summarise(self._found, self._data.model, self.model)

    def _diagnose(self) -> Diagnostics:
        return with_models(diagnose(self._found), self._found, self._data, self.model)
