"""Parts of docstrings that are written once, and shown in full wherever they apply."""

import re
from collections.abc import Callable
from textwrap import indent
from typing import TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"(?m)^( *)\{([\w, -]+)\}\n")
# The papers that are cited in several places. Each stands for a whole section of references.
_PAPERS = {
    "Lu 2010": """\
Lu, Wu, Zhu and Bongard (2010), "Ensemble pruning via individual contribution ordering",
doi:10.1145/1835804.1835914.""",
    "Margineantu 1997": 'Margineantu and Dietterich (1997), "Pruning adaptive boosting".',
    "Martínez-Muñoz 2009": """\
Martínez-Muñoz, Hernández-Lobato and Suárez (2009), "An analysis of ensemble pruning techniques
based on ordered aggregation".""",
    "Windeatt 2013": """\
Windeatt and Zor (2013), "Ensemble pruning using spectral coefficients",
doi:10.1109/TNNLS.2013.2239659.""",
}


def sharing(parameters: str = "", **sections: str) -> Callable[[Documented], Documented]:
    """Return a decorator that writes out lines such as ``{metric, tolerance}`` or ``{Lu 2010}``.

    A name is that of one of the numpydoc entries in `parameters`, of a section or of a paper.
    """
    texts = {entry.split()[0]: entry for entry in re.findall(r"\w.*\n(?: .*\n)+", parameters)}
    texts |= {name: f"References\n----------\n{paper}\n" for name, paper in _PAPERS.items()}
    texts |= sections

    def written_out(line: re.Match[str]) -> str:
        return indent("".join(texts[name] for name in line[2].split(", ")), line[1])

    def fill(documented: Documented) -> Documented:
        documented.__doc__ = _PLACEHOLDER.sub(written_out, documented.__doc__ or "")
        return documented

    return fill
