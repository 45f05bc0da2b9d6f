"""What `thinwood.compare` returns."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from thinwood import analysis
from thinwood._data.goal import check_size
from thinwood._experiments import figures, ranking
from thinwood._experiments.folder import Folder, Outcome
from thinwood._utils.errors import InputError, listing
from thinwood.analysis._significance import RankTest


class CompareResult:
    """The scores of `thinwood.compare`, with tables, tests and figures of them.

    Each method that takes a `size` wants one of those that were run, as a count or a fraction.
    Ranks and tests cover the methods that were asked for, and ``unp``.

    Attributes
    ----------
    results : DataFrame
        A row for each data set, run, method and size, as in ``results.csv``.
    metric : str
        The column of `results` that holds the scores. By default it is "error", a fraction, which
        tables and figures give in percent.
    size : int
        The count of members at which methods are compared, unless another is given.
    """

    _outcome: Outcome

    def __init__(
        self,
        results: pd.DataFrame,
        metric: str,
        size: int,
        higher_is_better: bool,
        ranked: Sequence[str],
        title: str,
        members: str,
    ) -> None:
        self._members = members  # what they are called
        self.results, self.metric, self.size = results, metric, size
        self._sign, self._ranked, self._title = -1 if higher_is_better else 1, list(ranked), title
        self._methods = list(dict.fromkeys([*ranked, "fair"]))
        self._scale = 100 if metric == "error" else 1
        self._n_datasets = results["dataset"].nunique()

    def table(self, size: float | None = None) -> pd.DataFrame:
        """Mean test scores, with a row for each data set and a column for each method.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        DataFrame
        """
        rows = self.results[self.results["size"] == self._count(size)]
        means = rows.groupby(["dataset", "method"])[self.metric].mean().unstack("method")
        return self._scale * means.loc[rows["dataset"].unique(), self._methods].rename_axis(
            columns=None
        )

    def ranks(self, size: float | None = None) -> pd.DataFrame:
        """By method, best first: its mean rank, and its wins and losses against all the others.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        DataFrame
        """
        tests, ranks = self.tests(size), ranking.mean_ranks(self._losses(size))
        mirrored = tests.assign(method=tests["against"], wins=tests["losses"], losses=tests["wins"])
        totals = pd.concat([tests, mirrored]).groupby("method")[["wins", "losses", "ties"]].sum()
        return ranks.rename_axis("method").to_frame("mean_rank").join(totals)

    def tests(self, size: float | None = None) -> pd.DataFrame:
        """By pair: data sets won, lost and tied, Wilcoxon's `p`, and its correction `holm_p`.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        DataFrame
        """
        return ranking.pairwise_tests(self._losses(size))

    def friedman(self, size: float | None = None) -> RankTest:
        """See `thinwood.analysis.friedman`. Its `mean_ranks` are in the order of `table`.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        statistic, p_value, mean_ranks
        """
        return analysis.friedman(self._losses(size))

    def plot(self) -> Figure:
        """Score against size on each data set, in bands of one standard error over the runs."""
        rows = self._in_order()
        by_dataset = rows.groupby("dataset", sort=False)
        panels = [figures.score_panel(str(name), own, self.metric) for name, own in by_dataset]
        return figures.draw(
            self._title, panels, 3 if len(panels) in (3, 5, 6, 9) else 4, self._members
        )

    def critical_difference(self, size: float | None = None) -> Figure:
        """Mean ranks, with bars that join the methods that `tests` does not separate.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        losses = self._losses(size)
        if len(losses.columns) < 2:
            raise InputError("A diagram of ranks needs a method besides unp.")
        at = f"{self._count(size)} {self._members}"
        title = f"Mean rank by {self.metric} at {at}; data sets: {len(losses)}"
        return ranking.critical_difference(losses, title)

    def to_latex(self, size: float | None = None) -> str:
        """`table` and the mean ranks as a ``tabular``, with the best of each row in bold.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        str
        """
        scores = self.metric + " in percent" * (self._scale > 1)
        about = f"Mean test {scores} at {self._count(size)} {self._members}: {self._title}"
        about += ". fair is not ranked." * ("fair" not in self._ranked)
        return to_latex(self._with_ranks(size), self._best(size), about)

    def to_markdown(self, size: float | None = None) -> str:
        """`table` and the mean ranks, with the best of each row in bold.

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        str
        """
        return to_markdown(self._with_ranks(size), self._best(size))

    def __str__(self) -> str:
        return "\n".join([str(self._outcome), *self._outcome.remarks])

    def __repr__(self) -> str:
        return f"<CompareResult: {self._title}>"

    def _finish(self, folder: Folder, cautions: list[str], is_kept: bool) -> None:
        """Write the tables and figures if the folder is kept, and draw up the summary."""
        if is_kept:
            self._write(folder)
        is_error, is_single = self.metric == "error", self._n_datasets == 1
        scored = "error of the majority vote, in percent" if is_error else self.metric
        where = f"by {self._members} kept" if is_single else f"at {self.size} {self._members}"
        self._outcome = folder.outcome(
            f"Test {scored}, {where}: {self._title}",
            self._by_size() if is_single else self.table(),
            [*self._findings(), *cautions],
        )._replace(digits=2 if is_error else 4)

    def _write(self, folder: Folder) -> None:
        folder.write_results(self.results)
        by_size, is_error = self._by_size(), self.metric == "error"
        tables = {"table": (by_size.round(3) if is_error else by_size).reset_index()}
        folder.draw("error" if is_error else "scores", self.plot())
        if self._n_datasets > 1:
            tables["datasets"] = self._with_ranks(None)
            if len(tests := self.tests()):
                tables |= {"ranks": self.ranks().reset_index(), "tests": tests}
                folder.draw("critical-difference", self.critical_difference())
        for stem, table in tables.items():
            folder.write(f"{stem}.csv", table)
            is_main = stem == "datasets"
            folder.write_text(f"{stem}.md", self.to_markdown() if is_main else to_markdown(table))
            folder.write_text(f"{stem}.tex", self.to_latex() if is_main else to_latex(table))
        folder.remove_stale(
            ["error", "scores", "datasets", "ranks", "tests", "critical-difference"]
        )

    def _by_size(self) -> pd.DataFrame:
        means = figures.by_size(self._in_order(), "method", self.metric)
        return self._scale * means.T.rename(columns=str)

    def _findings(self) -> list[str]:
        lines = [
            f"{self._members.capitalize()} are trained on one third of the rows, chosen on another "
            "and tested on the last.",
            f"Baselines: unp is the first {self._members}, unchosen. "
            "fair is the same, trained on two thirds.",
        ]
        if self._n_datasets == 1:
            return [*lines, *self._against_first_members()]
        ranks, (n_datasets, n_methods) = self.ranks(), self._losses(None).shape
        lines.append(f"At {self.size} {self._members}, mean ranks over {n_datasets} data sets:")
        lines += [f"  {name} {rank:.2f}" for name, rank in ranks["mean_rank"].items()]
        if n_methods > 2:
            lines.append(f"Friedman's test: p = {self.friedman().p_value:.2g}")
        found = self.tests().query(f"holm_p < {ranking.LEVEL}")
        lines.append(f"Pairs that Wilcoxon's test separates, with Holm's correction: {len(found)}")
        return lines + [
            f"  {own.method} against {own.against}: won {own.wins}, lost {own.losses}, "
            f"p = {own.holm_p:.2g}"
            for own in found.itertuples()
        ]

    def _against_first_members(self) -> list[str]:
        rows = self.results[self.results["size"] == self.size]
        runs = self._scale * rows.pivot_table(self.metric, ["repeat", "assignment"], "method")
        gaps, form = (
            runs.drop(columns="unp").sub(runs["unp"], axis=0),
            ".2f" if self._scale > 1 else ".2g",
        )
        return [
            f"Against unp at {self.size}, with standard errors (too small, as the runs share "
            "rows):",
            *(
                f"  {name} {gap:+{form}} +- {gaps[name].sem():{form}}"
                for name, gap in gaps.mean().sort_values(ascending=self._sign > 0).items()
            ),
        ]

    def _with_ranks(self, size: float | None) -> pd.DataFrame:
        ranks = ranking.mean_ranks(self._losses(size)).to_frame("mean rank").T
        return pd.concat([self.table(size), ranks]).rename_axis("dataset").reset_index()

    def _best(self, size: float | None) -> set[tuple[int, str]]:
        losses = self._losses(size)
        rows = [*losses.to_numpy(), ranking.mean_ranks(losses)[losses.columns].to_numpy()]
        return {
            (at, name)
            for at, row in enumerate(rows)
            for name in losses.columns[np.isclose(row, row.min(), rtol=1e-12, atol=0)]
        }

    def _in_order(self) -> pd.DataFrame:
        place = self._methods.index
        return self.results.sort_values("method", key=lambda own: own.map(place), kind="stable")

    def _losses(self, size: float | None) -> pd.DataFrame:
        table = self.table(size)[self._ranked]
        if len(undefined := table.index[table.isna().any(axis=1)]):
            raise InputError(
                f"{self.metric} is undefined on {listing(undefined)}. Leave those out."
            )
        return self._sign * table

    def _count(self, size: Any) -> int:
        sizes = sorted(self.results["size"].unique())
        if (count := self.size if size is None else check_size(size, sizes[-1])) not in sizes:
            raise InputError(f"The size {count} was not run. Pass one of {listing(sizes, 20)}.")
        return count


_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # which would be options of the line break before
}


Cells = Collection[tuple[int, str]]  # by the position of a row, and the name of a column


def to_markdown(table: pd.DataFrame, bold: Cells = ()) -> str:
    rows = _cells(
        table, lambda text: re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", text), bold, "**{}**"
    )
    rows.insert(1, ["--:" if side == "r" else "---" for side in _sides(table)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame, bold: Cells = (), comment: str = "") -> str:
    """It needs no package."""
    rows = _cells(table, lambda text: text.translate(str.maketrans(_LATEX)), bold, r"\textbf{{{}}}")
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = rf"\begin{{tabular}}{{{_sides(table)}}}", r"\hline", head, r"\hline", *body, r"\hline"
    above = [f"% {' '.join(comment.split())}"] * bool(comment)
    return "\n".join([*above, *lines, r"\end{tabular}", ""])


def _sides(table: pd.DataFrame) -> str:
    return "".join("r" if kind.kind in "fiu" else "l" for kind in table.dtypes)


def _cells(
    table: pd.DataFrame, escape: Callable[[str], str], bold: Cells, in_bold: str
) -> list[list[str]]:
    """Numbers share their decimals, which give a typical one three digits or more."""
    sizes = table.select_dtypes("float").abs().replace(0, math.nan).min(axis=1).median()
    decimals = 2 if pd.isna(sizes) or sizes >= 1 else max(4, 2 - math.floor(math.log10(sizes)))

    def cell(value: object) -> str:
        if not isinstance(value, float):
            return escape(" ".join(str(value).split()))
        return "" if pd.isna(value) else f"{value:.{decimals}f}"

    rows = [list(map(cell, row)) for row in (table.columns, *table.itertuples(index=False))]
    for row, name in bold:
        column = table.columns.get_loc(name)
        rows[row + 1][column] = in_bold.format(rows[row + 1][column])
    return rows
