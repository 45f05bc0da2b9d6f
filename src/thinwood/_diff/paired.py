"""Both models' answers on the same rows, as the comparison that judges a smaller model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._data.dataset import RawRows
from thinwood._data.segments import check_segments
from thinwood._data.settings import Settings
from thinwood._data.synthetic import can_be_mixed, near, near_alike
from thinwood._diff.answers import Answers, codes_of, matched
from thinwood._diff.overlap import check_claim, overlap_of
from thinwood._diff.regions import Region, regions_in
from thinwood._diff.sides import Side
from thinwood._leakage.dependence import DistinctRows, are_in_time_order
from thinwood._metrics.base import Metric
from thinwood._metrics.losses import SQUARED_ERROR
from thinwood._metrics.registry import metrics_for, metrics_for_ranker
from thinwood._metrics.task import MOST_PROBABLE, check_decision
from thinwood._models.registry import read
from thinwood._report.changes import shifts_in
from thinwood._search.comparison import SYNTHETIC, ComparedRows, Comparison
from thinwood._search.curve import Curve
from thinwood._search.resampling import buckets_of
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.checks import as_column, as_numbers, check_seed, check_weights
from thinwood._utils.errors import InputError
from thinwood._utils.rows import MOST_FETCHED_ROWS, as_frame, count_rows, take_rows
from thinwood._utils.splits import check_groups, thinned

_SYNTHETIC_ROWS, _FEWEST_SOURCES = 12_000, 12
_LARGE_SHIFTS = 0.95  # the quantile from which a value's change is as rare as a decision's
_MOST_COLUMNS = 500  # of a sparse table, that are shown or searched


class Paired:
    """`decided` holds decisions as certain votes, or values. `shares` holds any probabilities."""

    def __init__(
        self,
        sides: Sequence[Side],
        raw: RawRows,
        settings: Settings,
        each_segment: bool,
        sources: Sequence[Any],
    ) -> None:
        """`sources` are the rows as each model reads them from a file. By default they are `X`."""
        self.sides, self.X, self.settings = sides, raw.X, settings
        self.sources, self.seed = sources or [raw.X, raw.X], check_seed(settings.random_state)
        check_claim(settings.rows)
        raw.check_paired(are_predictions=False)
        self.n_rows = n_rows = count_rows(raw.X)
        y = None if raw.y is None else as_column(raw.y, "y", n_rows)
        weight = check_weights(raw.weight, "sample_weight", n_rows)
        self._is_weighted, self._groups = (
            weight is not None,
            check_groups(raw.groups, "groups", n_rows),
        )
        self.segments = (
            {}
            if settings.segments is None
            else check_segments(settings.segments, raw.X, "X", may_merge=not each_segment)
        )
        self.tables = self._for_sides(self.sources)
        asked = [side.ask(table) for side, table in zip(sides, self.tables, strict=True)]
        self.seconds = [one.seconds for one in asked]
        answers = matched(sides, asked, y)
        del asked
        classes, target = answers.task.classes, None
        if y is not None:
            target = as_numbers(y, "y") if classes is None else codes_of(y, classes, "y")
        known: Array = answers.predicted[0] if target is None else target
        labels = [known if target is not None else one for one in answers.predicted]
        labels = labels if classes is None else [classes[one] for one in labels]
        self.overlap, self.trained = overlap_of(
            sides, self.tables, labels, y is not None, settings.rows
        )
        decision = check_decision(
            settings.threshold, settings.pos_label, classes, known, MOST_PROBABLE
        )
        answers = answers.under(decision, sides)
        self.task, self.is_rounding = answers.task, answers.is_rounding

        in_order = self._groups is None and are_in_time_order(DistinctRows.of(self._read(), known))
        source, buckets = np.arange(n_rows), buckets_of(n_rows, self._groups, in_order, self.seed)
        weight, unit = (
            np.ones(n_rows) if weight is None else weight,
            source if self._groups is None else self._groups,
        )
        rows = ComparedRows(source, weight, buckets, unit, target)
        measured_on = "unseen" if self.overlap.kind == "unseen" else "training"
        self.decided, self.shares = _compared(answers, rows, measured_on, in_order)
        self.metrics = [] if target is None else self._metrics(target)

    @property
    def labels(self) -> list[str]:
        return [] if self.task.classes is None else list(map(str, self.task.classes))

    @property
    def is_estimate(self) -> bool:
        return self.overlap.kind == "unseen"

    @cached_property
    def shifts(self) -> Floats:
        return shifts_in(self.shares or self.decided)

    @cached_property
    def is_changed(self) -> Any:
        if self.decided.is_regression:
            return self.shifts > 0
        return self.decided.answers != self.decided.y_pred[0].argmax(axis=1)

    def scored(self, metric: Metric, rows: Ints | None = None) -> Curve:
        comparison = self.decided if self.shares is None or metric.reads_labels else self.shares
        return (comparison if rows is None else comparison.where(rows)).scored(metric)

    @cached_property
    def on_synthetic_rows(self) -> float | None:
        """The share that changes near the rows, if they trained a model and so may hide changes."""
        if self.is_estimate or self.is_rounding or self.n_rows < _FEWEST_SOURCES:
            return None
        rng = np.random.default_rng(self.seed)
        real = np.sort(rng.permutation(self.n_rows)[:_SYNTHETIC_ROWS])
        tables, source = (
            [take_rows(table, real) for table in self.sources],
            np.arange(_SYNTHETIC_ROWS) % len(real),
        )
        if self.sources[0] is self.sources[1] and can_be_mixed(tables[0]):
            tables = [near(tables[0], source, rng)] * 2
        elif all(isinstance(table, pd.DataFrame) for table in tables):
            tables = near_alike(tables, source, self.seed)
        else:
            return None
        try:
            asked = list(map(Side.ask, self.sides, self._for_sides(tables)))
            answers = matched(self.sides, asked, self.task.classes).under(
                self.task.decision, self.sides
            )
        except InputError:  # a model may refuse cells that do not go together
            return None
        rows = self.decided.rows.where(real[source])
        return float(_compared(answers, rows, SYNTHETIC, False)[0].changed().loss[0])

    def regions(self) -> list[Region]:
        """Search a sample of the rows, in which the changed ones are spared."""
        changes = self.shifts**2 if self.decided.is_regression else self.is_changed.astype(float)
        if not changes.any() or self._is_too_wide:
            return []
        is_rare = changes > (
            np.quantile(changes, _LARGE_SHIFTS) if self.decided.is_regression else 0
        )
        rows, factor = thinned(
            is_rare.astype(np.uint8), MOST_FETCHED_ROWS, np.random.default_rng(self.seed)
        )
        some = self.decided.where(rows)
        some = replace(some, rows=some.rows._replace(weight=some.rows.weight * factor))
        return regions_in(as_frame(take_rows(self._read(), rows)), some, changes[rows])

    def most_changed(self, count: int) -> pd.DataFrame:
        """Return changed decisions first, and then the largest shifts."""
        strength = self.shifts + 2 * self.is_changed * self.task.has_classes
        rows = np.flatnonzero(strength)
        rows = rows[np.argsort(-strength[rows], kind="stable")[:count]]
        both, classes = self.decided.where(rows).both, self.task.classes
        answers = both[..., 0] if classes is None else classes[both.argmax(axis=2)]
        columns = {"row": rows, "approved": answers[0], "candidate": answers[1]}
        columns |= {} if classes is None else {"changed": self.is_changed[rows]}
        if (target := self.decided.rows.target) is not None:
            columns["actual"] = target[rows] if classes is None else classes[target[rows]]
        if self.shares is not None:
            shares = self.shares.where(rows).both[:, np.arange(len(rows)), both[0].argmax(axis=1)]
            columns |= {"probability_before": shares[0], "probability_after": shares[1]}
        if classes is None or self.shares is not None:
            columns["shift"] = answers[1] - answers[0] if classes is None else self.shifts[rows]
        if self._is_too_wide:
            return pd.DataFrame(columns)
        cells = as_frame(take_rows(self.X, rows if len(rows) else [0]))[: len(rows)]
        cells = cells.rename(columns=lambda name: f"x{name}" if isinstance(name, int) else name)
        table = pd.DataFrame(columns, cells.index if hasattr(self.X, "columns") else None)
        inputs = cells.rename(columns={name: f"{name} (input)" for name in columns})
        return pd.concat([table, inputs.set_axis(table.index)], axis=1)

    @property
    def _is_too_wide(self) -> bool:
        is_sparse = sparse.issparse(self.X) and self.X.shape[1] > _MOST_COLUMNS
        return is_sparse or len(getattr(self.X, "shape", ())) != 2

    def _for_sides(self, sources: Sequence[Any]) -> list[Any]:
        return list(map(Side.rows, self.sides, sources, self.sides[::-1]))

    def _read(self) -> Any:
        """Return the table without any columns that neither model takes, such as ids."""
        names = [name for table in self.tables for name in getattr(table, "columns", [None])]
        if not hasattr(self.X, "columns"):
            return max(
                self.tables,
                key=lambda table: hasattr(table, "columns") and table.shape[1] == self.X.shape[1],
            )
        kept = [name for name in self.X.columns if name in set(names)]
        if len(kept) < len(set(names)) or len(kept) == self.X.shape[1]:
            return self.X
        return self.X[kept] if isinstance(self.X, pd.DataFrame) else self.X.mapped(itemgetter(kept))

    def _metrics(self, target: Any) -> list[Metric]:
        asked, task, decision = self.settings.metric, self.task, self.decided.decision
        if task.is_ranker:
            if self._groups is None:
                raise InputError("A ranker's scores need its queries. Pass groups, or leave y out.")
            return metrics_for_ranker(asked, target)
        stock = next((side for side in self.sides if side.task), None)
        objective = (
            read(stock.model).objective() if stock and not task.has_classes else SQUARED_ERROR
        )
        metrics = metrics_for(asked, task.classes, target, self._is_weighted, decision, objective)
        if not task.has_classes or task.has_probabilities:
            return metrics
        if not metrics[0].reads_labels:
            raise InputError(
                f"{metrics[0].name} needs probabilities from both models. Use accuracy."
            )
        return [metric for metric in metrics if metric.reads_labels]


def _compared(
    answers: Answers, rows: ComparedRows, measured_on: str, is_in_time_order: bool
) -> tuple[Comparison, Comparison | None]:
    """Return the comparison of the decisions or values, and that of any probabilities."""
    task, predicted, shares, _ = answers
    plain = replace(task.decision, threshold=None)
    of = partial(Comparison.of_two, measured_on, is_in_time_order, rows, plain)
    votes = np.eye(task.n_outputs).take(predicted, 0) if task.has_classes else predicted[..., None]
    return of(votes), None if shares is None else of(shares)
