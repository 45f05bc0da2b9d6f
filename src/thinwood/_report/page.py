"""A summary as HTML: a whole page, and a card for notebooks. Templates escape all text."""

import base64
import io
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import pandas as pd

from thinwood._report import text, wording
from thinwood._report.summary import Diagnostics, Summary
from thinwood._utils.errors import byte_size, duration


def render_page(
    summary: Summary, tables: Mapping[str, pd.DataFrame], diagnostics: Diagnostics
) -> str:
    from matplotlib.figure import Figure

    from thinwood._report.chart import draw_calibration, draw_curves

    calibration = diagnostics.calibration and draw_calibration(Figure(), summary, diagnostics)
    page = _templates().get_template("page.html")
    return page.render(
        summary=summary,
        diagnostics=diagnostics,
        chart=_image(draw_curves(Figure(), summary, tables)),
        calibration=_image(calibration) if calibration else None,
        costs=_costs(summary, diagnostics),
    )


def _image(figure: Any) -> str:
    """Returns the figure as base64 SVG. As an image, nothing in it can act on the page."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return base64.b64encode(drawing.getvalue()).decode()


def render_card(summary: Summary, latency: tuple[float, float] | None) -> str:
    card = _templates().get_template("card.html")
    tables = text.tables(summary, latency)
    return card.render(summary=summary, tables=tables, footer=text.footer(summary))


def _costs(summary: Summary, diagnostics: Diagnostics) -> list[tuple[str, str, str, str]]:
    """Returns rows of a label, the cost before and after, and their ratio."""
    before, after, count = summary.before, summary.after, "{:,}".format
    lines = [
        (f"{summary.words.member.capitalize()}s", before.members, after.members, count),
        ("Nodes", before.nodes, after.nodes, count),
        (f"Size as {summary.words.size_of}", before.bytes, after.bytes, byte_size),
    ]
    cells = [(label, show(a), show(b), f"{a / b:.1f}x") for label, a, b, show in lines if a and b]
    if diagnostics.timings is not None:
        slow, fast = diagnostics.timings
        times = [
            ("Load time", slow.load, fast.load),
            (f"Predict {slow.batch_rows:,} rows", slow.batch, fast.batch),
            ("Predict one row", slow.one_row, fast.one_row),
        ]
        cells += [(n, duration(a), duration(b), f"{a / b:.1f}x") for n, a, b in times if a and b]
    return cells


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thinwood._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"wording": wording, "text": text}
    environment.filters["score"] = wording.score
    return environment
