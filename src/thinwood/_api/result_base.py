"""What all results share: the summary, the curve and the report."""

from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from thinwood._io.output import check_outputs, replacing
from thinwood._leakage.overlap import TrainOverlap
from thinwood._report import diagnostics, text
from thinwood._report.cautions import cautions
from thinwood._report.summary import Diagnostics, Footprint, RowsSummary, Score, Summary
from thinwood._search.curve import Curve
from thinwood._search.evaluator import Evaluator
from thinwood._search.search import SearchResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """Scores are computed when first asked for, from the rows given, which are not copied."""

    def __init__(self, study: Evaluator, decision: SearchResult, provenance: TrainOverlap) -> None:
        self._study, self._decision, self._provenance = study, decision, provenance
        self.row_kind = provenance.kind
        study.release()

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Score against size, beside the whole ensemble and arbitrary subsets.

        ``loss`` is how much worse ``score`` is than ``whole``, and ``loss_low`` and
        ``loss_high`` bound it at 95%. ``measured_on`` names the rows behind the scores.
        """
        curves = self._curves(sorted({*self._study.grid, self._decision.size}))
        table = diagnostics.curve_table(curves[self._study.metrics[0].name])
        scores = {name: curve.kept[:, 0] for name, curve in curves.items()}
        return table.assign(**scores, measured_on=self._study.basis)

    def to_dict(self) -> dict[str, Any]:
        """The figures of the summary, as ``--json`` prints them."""
        return {**asdict(self._account), "is_estimate": self._account.is_estimate}

    def report(self, path: str | PathLike[str] | None = None) -> str | Path:
        """One self-contained HTML page: written to `path`, which is returned, or else as text.

        This times the models, and trains a small one for comparison if it has the training rows.
        """
        from thinwood._report.page import render_page

        check_outputs([None if path is None else Path(path)])
        tables = self._curve_tables()
        try:
            page = render_page(self._account, tables, self._evidence())
        finally:
            self._study.release()
        if path is None:
            return page
        with replacing(Path(path)) as scratch:
            scratch.write_text(page, "utf-8")
        return Path(path)

    def plot(self) -> "Figure":
        """A matplotlib figure of score against size, with its band and the baselines."""
        from matplotlib import pyplot

        from thinwood._report.chart import draw_curves

        tables = self._curve_tables()
        return draw_curves(pyplot.figure(), self._account, tables)

    def _repr_html_(self) -> str:
        from thinwood._report.page import render_card

        return render_card(self._account)

    def __str__(self) -> str:
        return text.render_text(self._account)

    @cached_property
    def _account(self) -> Summary:
        study, decision, provenance = self._study, self._decision, self._provenance
        scores = {name: self._score(curve) for name, curve in self._curves([decision.size]).items()}
        goal = decision.goal
        account = Summary(
            model=None,
            method=study.method.name,
            size=decision.size,
            unit="members",
            members=[],
            names=None,
            weights=[],
            details={},
            before=Footprint(study.sample.n_members),
            after=Footprint(len(decision.choice.members)),
            rows=RowsSummary(
                study.sample.n_rows, provenance.kind, provenance.assumed, provenance.reason
            ),
            metric=study.metrics[0].name,
            scores=scores,
            measured_on=study.basis,
            rows_measured=int(study.scored_rows.sum()),
            tolerance=goal.tolerance,
            confidence=goal.confidence,
            rows_needed=decision.rows_needed,
            max_nodes=goal.max_nodes,
            max_bytes=goal.max_bytes,
            max_latency=goal.max_latency,
            notes=[*decision.notes, *cautions(study, goal, scores)],
        )
        return self._completed(account)

    def _score(self, curve: Curve) -> Score:
        (low,), (high,) = curve.interval()
        figures = curve.whole[0], curve.kept[0, 0], curve.arbitrary[0, 0], curve.loss[0], low, high
        whole, kept, arbitrary, loss, low, high = map(float, figures)
        score = Score(
            whole,
            kept,
            arbitrary,
            loss,
            low,
            high,
            curve.best_member,
            curve.metric.higher_is_better,
        )
        if self._study.combiner.is_whole(self._decision.choice):  # also where steps were not enough
            return replace(score, kept=whole, loss=0.0, loss_low=0.0, loss_high=0.0)
        return score

    def _completed(self, account: Summary) -> Summary:
        """The account with what only a kind of result knows."""
        return account

    def _evidence(self) -> Diagnostics:
        is_regression = self._study.sample.outputs.classes is None
        return Diagnostics(is_regression, diagnostics.class_recalls(self._study, self._decision))

    def _curve_tables(self) -> dict[str, pd.DataFrame]:
        return {
            name: diagnostics.curve_table(curve) for name, curve in self._drawn_curves().items()
        }

    def _drawn_curves(self) -> dict[str, Curve]:
        return self._curves(sorted({*self._study.grid, self._decision.size}))

    def _curves(self, sizes: list[int]) -> dict[str, Curve]:
        try:
            return self._study.curves(sizes)
        finally:
            self._study.release()
