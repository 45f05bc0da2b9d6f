"""`thinwood.diff`, and what it returns."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.results import public_figures, written
from thinwood._data.dataset import RawRows
from thinwood._data.settings import Goal, Settings, check_goal
from thinwood._diff import text as wording
from thinwood._diff.limits import check_limits, checks_of
from thinwood._diff.paired import Paired
from thinwood._diff.regions import Region
from thinwood._diff.sides import Side
from thinwood._diff.summary import Described, described, summarise
from thinwood._files.output import check_outputs
from thinwood._report import text
from thinwood._report.changes import changes_table
from thinwood._report.diagnostics import Calibration, calibration_of
from thinwood._report.findings import worded_errors
from thinwood._report.reasons import compared_reasons
from thinwood._report.summary import Reasons
from thinwood._utils.arrays import usual_errors
from thinwood._utils.checks import check_count
from thinwood._utils.progress import showing_progress, step
from thinwood._utils.rows import as_indexable, check_table, is_dask, is_polars, some_rows

ROLES = "approved model", "candidate"
_IMPORTANCES_PRINTED = 6


@with_shared_parameters
def diff(
    approved: Any,
    candidate: Any,
    X: Any,
    y: Any = None,
    *,
    max_changed: float | str | None = None,
    tolerance: float | str | None = None,
    confidence: float | None = None,
    metric: Any = None,
    threshold: float | None = None,
    pos_label: Any = None,
    segments: Any = None,
    each_segment: bool = False,
    rows: str = "auto",
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> "DiffResult":
    """Compare any two models on the same rows, and say whether the candidate is within limits.

    Columns and classes are matched by name.

    Parameters
    ----------
    approved, candidate : estimator, list of estimators, function or path
        Anything that `thinwood.compress` can learn from, any model file that thinwood reads, or
        one of its ONNX, Python, JavaScript or C exports. A pickle or a source file runs its code.
    X : rows
        An array, a sparse matrix, or a pandas, polars or Dask table, with the columns of both
        models. The rows should be new to both.
    y : array of shape (rows,), optional
        The labels or values. Without them, there are changes but no scores.
    max_changed : float or str, optional
        The share of decisions that may change, as 0.01 or "1%". For regression, it is the root
        mean square difference over the standard deviation of the approved model's predictions.
    tolerance : float or str, optional
        How much worse the candidate may score, in the metric's units. Text such as "2%" means two
        points of a share such as accuracy, or 2% of the approved model's RMSE or other loss.
    confidence : float, optional
        A level such as 0.95. A limit then holds only if the upper bound at that level is within
        it. Alone, it applies to the default limit of `thinwood.compress`.
    {metric}
    threshold : float, optional
        Both models decide for `pos_label` wherever its probability is at least this. By default
        each decides as its own ``predict`` does, and so does an export that has a threshold.
    {pos_label}
    segments : list of columns, array, DataFrame or dict of arrays, optional
        Parts of the rows for which changes are also shown: names or positions of columns of `X`,
        or a value for each row.
    each_segment : bool, default False
        Whether the limits must also hold in each segment. No values are then merged, so put
        numbers into bands first.
    rows : {"auto", "training", "unseen"}, default "auto"
        Whether `X` trained either model. "auto" finds out, where the models keep a record.
    sample_weight : array of shape (rows,), optional
        Weighs the rows in the changes and the scores.
    groups : array of shape (rows,), optional
        Rows of one group count as dependent in the intervals. For a ranker, each row's query.
    random_state : int, NumPy generator or None, default 0
        Seeds the intervals and the search for regions.
    verbose : bool, optional
        Whether to show progress. By default it is shown in a terminal or a notebook.

    Returns
    -------
    DiffResult

    Raises
    ------
    InputError
        If the models have different tasks or classes, or `X` lacks a column.
    NoEstimateError
        If the rows trained a model, and so cannot show that a limit holds.

    See Also
    --------
    compress : Makes a small candidate, and compares it with the original in the same way.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> old = RandomForestClassifier(50, random_state=0).fit(X[::2], y[::2])
    >>> new = RandomForestClassifier(50, random_state=1).fit(X[::2], y[::2])
    >>> diff(old, new, X[1::2], y[1::2], max_changed="5%").passed
    True
    """
    settings = Settings.of(locals())
    sides = [
        Side.of(*pair, warnings.warn) for pair in zip((approved, candidate), ROLES, strict=True)
    ]
    with showing_progress(verbose):
        return diff_with(sides, X, y, settings, each_segment)


@usual_errors()
@worded_errors()
@step("Comparing")
def diff_with(
    sides: list[Side],
    X: Any,
    y: Any,
    settings: Settings,
    each_segment: bool,
    sources: Sequence[Any] = (),
) -> "DiffResult":
    goal = check_goal(settings)
    check_limits(goal, y is not None, settings.segments is not None, each_segment)
    if is_polars(X) or (isinstance(X, list) and X and isinstance(X[0], list | tuple)):
        X = as_indexable(X)
    raw = RawRows.for_fitting(X if is_dask(X) else check_table(X), y, settings)
    return DiffResult(Paired(sides, raw, settings, each_segment, sources), goal, each_segment)


class DiffResult:
    """How a candidate differs from an approved model. Print it for a summary.

    Sizes, times, regions and reasons are measured when they are first asked for, from the caller's
    uncopied models and rows.

    Attributes
    ----------
    passed : bool or None
        Whether every limit holds, or None if there was none.
    row_kind : {"training", "shuffled", "unseen"}
        What the rows were found, or said, to be.
    """

    def __init__(self, paired: Paired, goal: Goal, each_segment: bool) -> None:
        self._paired = paired
        self._summary = summarise(paired, goal, checks_of(paired, goal, each_segment))
        self.passed, self.row_kind = self._summary.passed, paired.overlap.kind

    @property
    def verdict(self) -> str:
        """The first paragraph of the summary: what changed, and which limits fail."""
        return text.paragraph(wording.verdict(self._summary))

    @property
    def changes(self) -> pd.DataFrame:
        """A row for all rows and one for each segment, as in `CompressResult.changes`."""
        return changes_table(self._summary.changes)

    @property
    def regions(self) -> pd.DataFrame:
        """Up to three simple parts of the input where changes concentrate.

        ``where`` holds the conditions. The figures are from rows that did not find the region:
        their count, its ``share_of_rows``, the ``share`` that changes in it between ``low`` and
        ``high``, and its ``share_of_changes``.
        """
        return pd.DataFrame(map(vars, self._regions), columns=list(Region.__annotations__))

    @usual_errors()
    def most_changed(self, count: int = 100) -> pd.DataFrame:
        """The rows that changed most: changed decisions first, and then the largest shifts.

        Parameters
        ----------
        count : int, default 100
            The most rows to return. Rows that did not change are never among them.

        Returns
        -------
        DataFrame
            Each one's position in `X` from 0, both answers, whether the decision changed, any
            label, both probabilities of the approved model's decision, the shift, and its cells.
        """
        return self._paired.most_changed(check_count(count, "count"))

    def to_dict(self) -> dict[str, Any]:
        """The figures of the summary, as ``--json`` prints them. :doc:`/diff` has the keys."""

        def plain(record: Any) -> Any:
            return record and asdict(record, dict_factory=public_figures)

        summary, (before, after) = self._summary, map(plain, self._models)
        return plain(summary) | {  # type: ignore[no-any-return]
            "before": before,
            "after": after,
            "calibration_errors": self._calibration_errors or None,
            "regions": list(map(plain, self._regions)),
            "reasons": plain(self._reasons),
            "failures": wording.failures(summary),
            "about": self._about,
            "verdict": wording.verdict(summary),
        }

    @usual_errors()
    def report(self, path: str | PathLike[str] | None = None) -> str | Path:
        """One self-contained HTML page, which holds none of the rows.

        Parameters
        ----------
        path : path, optional
            Where to write the page.

        Returns
        -------
        Path or str
            The path, or without one the page.
        """
        from thinwood._report.chart import draw_calibration
        from thinwood._report.page import TEMPLATES, as_image

        check_outputs([None if path is None else Path(path)])
        summary, calibration = self._summary, self._calibration
        page = TEMPLATES.get_template("diff.html").render(
            summary=summary,
            verdict=wording.verdict(summary),
            tables={"models": self._of_models, "checks": wording.of_checks(summary)},
            calibration=calibration
            and as_image(draw_calibration(calibration, ROLES, bool(summary.scores))),
            regions=self._regions,
            reasons=self._reasons,
            footer=self._about,
        )
        return written(page, path)

    def __repr__(self) -> str:
        outcome = {True: "passed, ", False: "failed, ", None: ""}[self.passed]
        share = text.percent(self._summary.changes.share)
        return f"<DiffResult: {outcome}{share} changed; print it for more>"

    def __str__(self) -> str:
        return text.laid_out(*self._parts())

    def _repr_html_(self) -> str:
        from thinwood._report.page import card

        return card(*self._parts())

    def _parts(self) -> tuple[str, list[text.Cells], list[str]]:
        summary, changes = self._summary, self._summary.changes
        tables = [wording.of_checks(summary)] * bool(summary.checks) + [self._of_models]
        if changes.share or changes.max_shift:
            tables += [text.by_class(changes.by_class)] if changes.by_class else []
            tables += [text.by_segment(changes)]
            tables += [wording.of_regions(summary, self._regions)] * bool(self._regions)
        if reasons := self._reasons:
            tables += [
                text.by_reasons(reasons),
                text.by_importance(reasons, wording.SIDES, _IMPORTANCES_PRINTED),
            ]
        about_rows, *notes = self._about
        return wording.verdict(summary), tables, text.three_lines(notes, about_rows)

    @property
    def _about(self) -> list[str]:
        return wording.footer(self._summary, bool(self._regions))

    @property
    def _of_models(self) -> text.Cells:
        return wording.of_models(self._summary, self._models, self._calibration_errors)

    @property
    def _calibration_errors(self) -> list[float]:
        return self._calibration.errors if self._summary.scores and self._calibration else []

    @cached_property
    @usual_errors()
    def _calibration(self) -> Calibration | None:
        shares = self._paired.shares
        return None if shares is None else calibration_of(shares, self._paired.labels)

    @cached_property
    def _models(self) -> list[Described]:
        return [described(self._paired, at) for at in range(2)]

    @cached_property
    @usual_errors()
    def _regions(self) -> list[Region]:
        return self._paired.regions()

    @cached_property
    @usual_errors()
    def _reasons(self) -> Reasons | None:
        paired = self._paired
        if not all(side.task for side in paired.sides):
            return None
        models, tables = [side.model for side in paired.sides], list(map(some_rows, paired.tables))
        return compared_reasons(models, tables, paired.task)
