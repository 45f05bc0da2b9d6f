"""The words for every `Finding`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thinwood._utils.errors import ThinwoodError, listing, reason
from thinwood._utils.findings import Finding

WORDING: dict[str, str] = {}


def words(finding: Finding) -> str:
    """The finding's sentence, or its clause if it is a reason that goes inside a sentence."""
    figures = {name: _worded(figure) for name, figure in finding.figures.items()}
    return WORDING[finding.code].format(**figures)


@contextmanager
def worded_errors() -> Iterator[None]:
    """Gives its message to any error that was raised with a finding."""
    try:
        yield
    except ThinwoodError as error:
        error.args = tuple(map(_worded, error.args))
        raise


def _worded(figure: Any) -> Any:
    if isinstance(figure, Finding):
        return words(figure)
    if isinstance(figure, Exception):
        return reason(Exception(*map(_worded, figure.args)))
    return listing(figure) if isinstance(figure, list) else figure
