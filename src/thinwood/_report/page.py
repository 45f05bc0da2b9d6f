"""A summary as HTML: a whole page, and a card for notebooks. Templates escape all text."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2

from thinwood._report import text
from thinwood._report.diagnostics import Diagnostics
from thinwood._report.summary import Summary
from thinwood._search.curve import Curve
from thinwood._utils.errors import byte_size, duration

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("thinwood._report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["text"] = text
TEMPLATES.filters["score"] = text.score


def render_page(
    summary: Summary,
    curves: Mapping[str, Curve],
    diagnostics: Diagnostics,
    by_columns: Mapping[int, Curve],
) -> str:
    from matplotlib.figure import Figure

    from thinwood._report.chart import draw_calibration, draw_columns, draw_curves

    images = {"curves": as_image(draw_curves(Figure(), summary, curves))}
    if calibration := diagnostics.calibration:
        has_labels = any(change.rows for change in diagnostics.by_class)
        images["calibration"] = as_image(
            draw_calibration(calibration, text.sides(summary), has_labels)
        )
    if by_columns:
        images["columns"] = as_image(draw_columns(summary, by_columns))
    page, costs = TEMPLATES.get_template("page.html"), _costs(summary, diagnostics.times)
    return page.render(summary=summary, diagnostics=diagnostics, costs=costs, images=images)


def as_image(figure: Any) -> str:
    """Return the figure as base64 SVG. As an image, nothing in it can act on the page."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return base64.b64encode(drawing.getvalue()).decode()


def render_card(summary: Summary, times: text.Times) -> str:
    parts = text.verdict(summary), text.tables(summary, times), text.footer(summary)
    return card(*parts)


def card(verdict: str, tables: list[text.Cells], footer: list[str]) -> str:
    return TEMPLATES.get_template("card.html").render(verdict=verdict, tables=tables, footer=footer)


def _costs(summary: Summary, times: list[dict[str, float]]) -> list[tuple[str, str, str, str]]:
    """Return rows of a label, the cost before and after, and their ratio."""
    before, after, count = summary.before, summary.after, "{:,}".format
    n_before = None if summary.words.is_black_box else before.members
    lines: list[tuple[str, Any, Any, Any]] = [
        (f"{summary.words.member.capitalize()}s", n_before, after.members, count),
        ("Nodes", before.nodes, after.nodes, count),
        ("Weights", None, after.weights, count),
        ("Comparisons a row", before.comparisons, after.comparisons, count),
        ("Columns read", before.columns, after.columns, count),
        (f"Size as {summary.words.size_of}", before.bytes, after.bytes, byte_size),
    ]
    if times:
        slow, fast = times
        lines += [(action, slow.get(action), fast[action], duration) for action in fast]
    return [
        (label, show(a) if a else "", show(b), f"{a / b:.1f}x" if a else "")
        for label, a, b, show in lines
        if b
    ]
