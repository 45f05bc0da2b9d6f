"""What the lower layers find out, as data. Only `_report.findings` puts it into words."""

from typing import Any


class Finding:
    """A code, and the figures that its sentence needs. A figure may be another finding.

    An error whose message needs a finding takes one as its argument, as in
    ``InputError(Finding(...))``. The public calls put it into words before a user sees it.
    """

    def __init__(self, code: str, /, **figures: Any) -> None:
        self.code, self.figures = code, figures

    def __repr__(self) -> str:
        return f"Finding({self.code!r}, **{self.figures!r})"
