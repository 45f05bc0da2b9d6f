"""What `thinwood.compare` returns: its tables, ranks and tests, and their Markdown and LaTeX."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from thinwood import analysis
from thinwood._data.settings import check_size
from thinwood._experiments import figures
from thinwood._experiments.folder import Folder, Outcome
from thinwood._utils.arrays import Floats
from thinwood._utils.docstrings import Documented
from thinwood._utils.errors import InputError, listing
from thinwood.analysis._significance import RankTest

_OPTIONAL_OUTPUTS = "error", "scores", "datasets", "ranks", "tests", "critical-difference"
_LEVEL = 0.05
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
_MARKDOWN = {sign: f"\\{sign}" for sign in "\\`*_|<>[]&$~"}
Cells = Collection[tuple[int, str]]  # by the position of a row, and the name of a column

_SIZE = """

        Parameters
        ----------
        size : int or float, optional
            A count or fraction of members that was run; by default the attribute `size`.

        Returns
        -------
        """


def _at_a_size(returns: str) -> Callable[[Documented], Documented]:
    """Add the parameter `size` and the type returned to a method's docstring."""

    def add(method: Documented) -> Documented:
        method.__doc__ = f"{method.__doc__}{_SIZE}{returns}"
        return method

    return add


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

    @_at_a_size("DataFrame")
    def table(self, size: float | None = None) -> pd.DataFrame:
        """Return mean test scores, with a row for each data set and a column for each method."""
        rows = self.results[self.results["size"] == self._count(size)]
        means = rows.groupby(["dataset", "method"])[self.metric].mean().unstack("method")
        ordered = means.loc[rows["dataset"].unique(), self._methods]
        return self._scale * ordered.rename_axis(columns=None)

    @_at_a_size("DataFrame")
    def ranks(self, size: float | None = None) -> pd.DataFrame:
        """Return each method's mean rank, best first, with its wins and losses against all."""
        tests, ranks = self.tests(size), mean_ranks(self._losses(size))
        mirrored = tests.assign(method=tests["against"], wins=tests["losses"], losses=tests["wins"])
        totals = pd.concat([tests, mirrored]).groupby("method")[["wins", "losses", "ties"]].sum()
        return ranks.rename_axis("method").to_frame("mean_rank").join(totals)

    @_at_a_size("DataFrame")
    def tests(self, size: float | None = None) -> pd.DataFrame:
        """Return each pair's wins, losses and ties, Wilcoxon's `p`, and Holm's `holm_p`."""
        return pairwise_tests(self._losses(size))

    @_at_a_size("statistic, p_value, mean_ranks")
    def friedman(self, size: float | None = None) -> RankTest:
        """Return `thinwood.analysis.friedman`, with `mean_ranks` in the order of `table`."""
        return analysis.friedman(self._losses(size))

    def plot(self) -> Figure:
        """Plot score against size on each data set, in bands of one standard error."""
        by_dataset = self._in_order().groupby("dataset", sort=False)
        panels = [figures.score_panel(str(name), rows, self.metric) for name, rows in by_dataset]
        n_columns = 3 if len(panels) in (3, 5, 6, 9) else 4
        return figures.draw(self._title, panels, n_columns, self._members)

    @_at_a_size("matplotlib.figure.Figure")
    def critical_difference(self, size: float | None = None) -> Figure:
        """Draw mean ranks, with bars that join the methods that `tests` does not separate."""
        losses = self._losses(size)
        if len(losses.columns) < 2:
            raise InputError("A diagram of ranks needs a method besides unp.")
        at = f"{self._count(size)} {self._members}"
        title = f"Mean rank by {self.metric} at {at}; data sets: {len(losses)}"
        return _rank_diagram(losses, title)

    @_at_a_size("str")
    def to_latex(self, size: float | None = None) -> str:
        """Return `table` and the mean ranks as a ``tabular``, with each row's best in bold."""
        scores = f"{self.metric} in percent" if self._scale > 1 else self.metric
        about = f"Mean test {scores} at {self._count(size)} {self._members}: {self._title}"
        if "fair" not in self._ranked:
            about += ". fair is not ranked."
        return to_latex(self._with_ranks(size), self._best(size), about)

    @_at_a_size("str")
    def to_markdown(self, size: float | None = None) -> str:
        """Return `table` and the mean ranks in Markdown, with each row's best in bold."""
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
            bold = self._best(None) if stem == "datasets" else ()
            folder.write_text(f"{stem}.md", to_markdown(table, bold))
            folder.write_text(f"{stem}.tex", self.to_latex() if bold else to_latex(table))
        folder.remove_stale(_OPTIONAL_OUTPUTS)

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
        pairs = self.tests().query(f"holm_p < {_LEVEL}")
        lines.append(f"Pairs that Wilcoxon's test separates, with Holm's correction: {len(pairs)}")
        return lines + [
            f"  {pair.method} against {pair.against}: won {pair.wins}, lost {pair.losses}, "
            f"p = {pair.holm_p:.2g}"
            for pair in pairs.itertuples()
        ]

    def _against_first_members(self) -> list[str]:
        rows = self.results[self.results["size"] == self.size]
        runs = self._scale * rows.pivot_table(self.metric, ["repeat", "assignment"], "method")
        gaps = runs.drop(columns="unp").sub(runs["unp"], axis=0)
        form = ".2f" if self._scale > 1 else ".2g"
        means, sem = gaps.mean().sort_values(ascending=self._sign > 0), gaps.sem()
        caveat = "with standard errors (too small, as the runs share rows)"
        lines = [f"  {name} {gap:+{form}} +- {sem[name]:{form}}" for name, gap in means.items()]
        return [f"Against unp at {self.size}, {caveat}:", *lines]

    def _with_ranks(self, size: float | None) -> pd.DataFrame:
        ranks = mean_ranks(self._losses(size)).to_frame("mean rank").T
        return pd.concat([self.table(size), ranks]).rename_axis("dataset").reset_index()

    def _best(self, size: float | None) -> set[tuple[int, str]]:
        """Return the cells of `_with_ranks` that are the best of their row."""
        losses = self._losses(size)
        rows = np.vstack([losses, mean_ranks(losses)[losses.columns]])
        is_best = np.isclose(rows, rows.min(axis=1, keepdims=True), rtol=1e-12, atol=0)
        return {(row, losses.columns[column]) for row, column in np.argwhere(is_best)}

    def _in_order(self) -> pd.DataFrame:
        place = self._methods.index
        return self.results.sort_values("method", key=lambda names: names.map(place), kind="stable")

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


def to_markdown(table: pd.DataFrame, bold: Cells = ()) -> str:
    rows = _cells(table, _MARKDOWN, bold, "**{}**")
    rows.insert(1, ["--:" if side == "r" else "---" for side in _sides(table)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame, bold: Cells = (), comment: str = "") -> str:
    """Return a ``tabular`` that needs no package, and in which names stay text."""
    rows = _cells(table, _LATEX, bold, r"\textbf{{{}}}")
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = rf"\begin{{tabular}}{{{_sides(table)}}}", r"\hline", head, r"\hline", *body, r"\hline"
    above = [f"% {' '.join(comment.split())}"] if comment else []
    return "\n".join([*above, *lines, r"\end{tabular}", ""])


def _sides(table: pd.DataFrame) -> str:
    return "".join("r" if kind.kind in "fiu" else "l" for kind in table.dtypes)


def _cells(table: pd.DataFrame, escapes: dict[str, str], bold: Cells, form: str) -> list[list[str]]:
    """Return each row's text. Numbers share decimals that give a typical one three digits."""
    sizes = table.select_dtypes("float").abs().replace(0, math.nan).min(axis=1).median()
    decimals = 2 if pd.isna(sizes) or sizes >= 1 else max(4, 2 - math.floor(math.log10(sizes)))

    def cell(value: object) -> str:
        if not isinstance(value, float):
            return " ".join(str(value).split()).translate(str.maketrans(escapes))
        return "" if pd.isna(value) else f"{value:.{decimals}f}"

    rows = [list(map(cell, row)) for row in (table.columns, *table.itertuples(index=False))]
    for row, name in bold:
        column = table.columns.get_loc(name)
        rows[row + 1][column] = form.format(rows[row + 1][column])
    return rows


def mean_ranks(losses: pd.DataFrame) -> pd.Series:
    """Rank the columns, best first. As in the tests, losses that agree to 12 digits tie."""
    scaled = losses.div(losses.abs().max(axis=1).replace(0, 1), axis=0)
    return scaled.round(12).rank(axis=1).mean().sort_values(kind="stable")


def pairwise_tests(losses: pd.DataFrame) -> pd.DataFrame:
    records = []
    for first, second in combinations(mean_ranks(losses).index, 2):
        test = analysis.wilcoxon(losses[first], losses[second])
        ties = len(losses) - test.wins - test.losses
        records.append((first, second, test.wins, test.losses, ties, test.p_value))
    table = pd.DataFrame(records, columns=["method", "against", "wins", "losses", "ties", "p"])
    return table.assign(holm_p=holm(table["p"].to_numpy(float)))


def holm(p_values: Floats) -> Floats:
    order = p_values.argsort()
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1)[order.argsort()])


def not_separated(ranks: pd.Series, tests: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the first and last places of the longest runs of ranks in which no pair differs."""
    different = tests[tests["holm_p"] < _LEVEL]
    better, worse = (ranks.index.get_indexer(different[side]) for side in ("method", "against"))
    ends = [int(worse[better >= at].min(initial=len(ranks))) - 1 for at in range(len(ranks))]
    return [(at, end) for at, end in enumerate(ends) if end > max([at, *ends[:at]])]


def _rank_diagram(losses: pd.DataFrame, title: str) -> Figure:
    ranks, (n_datasets, n_methods) = mean_ranks(losses), losses.shape
    groups, half = not_separated(ranks, pairwise_tests(losses)), (n_methods + 1) // 2
    quantile = stats.studentized_range.ppf(1 - _LEVEL, n_methods, np.inf) / np.sqrt(2)
    nemenyi = quantile * np.sqrt(n_methods * (n_methods + 1) / (6 * n_datasets))
    first_name, margin = 0.5 * len(groups) + 1, 0.04 * (n_methods - 1)
    with figures.plain_text():
        figure = Figure(figsize=(9, 1.9 + 0.28 * (first_name + half)), layout="constrained")
        axes = figure.subplots()
        for place, (name, rank) in enumerate(ranks.items()):
            is_left = place < half
            y = first_name + (place if is_left else n_methods - 1 - place)
            x = 1 - margin if is_left else n_methods + margin
            axes.plot([rank, rank, x], [0, y, y], "0.25", lw=1, clip_on=False)
            side = "right" if is_left else "left"
            axes.text(x, y, f" {name} ({rank:.2f}) ", ha=side, va="center")
        for line, (start, end) in enumerate(groups, start=1):
            span = ranks.iloc[start] - margin / 4, ranks.iloc[end] + margin / 4
            axes.plot(span, [0.5 * line] * 2, "C0", lw=4, solid_capstyle="butt", clip_on=False)
        axes.set(xlim=(1, n_methods), ylim=(first_name + half - 0.5, 0), yticks=[])
        axes.set_xticks(range(1, n_methods + 1))
        axes.xaxis.tick_top()
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set_visible(True)
        figure.suptitle(title)
        figure.supxlabel(
            f"Bars join methods that Wilcoxon's tests with Holm's correction do not separate at "
            f"{_LEVEL}.\nNemenyi's critical difference is {nemenyi:.2f} ranks.",
            size="small",
        )
    return figure
