"""The README and the tutorials show real output. Run this file to write theirs again."""

import contextlib
import doctest
import io
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs" / "tutorials").glob("*.md"))]
WRITTEN_WITH = "1.9."  # of scikit-learn, whose other versions grow other trees

_TIME, _NUMBER = r"[\d.,]+ (?:ns|µs|us|ms|s)\b", r"-?\d[\d,]*\.?\d*(?:e-?\d+)?"


def outputs_of(page):
    """Each example, and what it prints."""
    names = {"__name__": "__main__"}
    for example in doctest.DocTestParser().get_examples(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example.source, page.name, "single"), names)
        yield example, printed.getvalue()


def is_as_shown(printed, shown):
    """But for times, and for the last digits of figures, which another processor can move."""
    texts = [re.sub(_TIME, "", text.replace("<BLANKLINE>", "")) for text in (printed, shown)]
    words = [re.sub(_NUMBER, "#", text).split() for text in texts]
    numbers = [[float(n.replace(",", "")) for n in re.findall(_NUMBER, text)] for text in texts]
    return words[0] == words[1] and all(
        math.isclose(*pair, rel_tol=0.05, abs_tol=0.01) for pair in zip(*numbers, strict=True)
    )


def _write_again(page):
    lines = page.read_text("utf-8").splitlines()
    for example, printed in reversed(list(outputs_of(page))):
        start = example.lineno + example.source.count("\n")
        shown = printed.rstrip().splitlines()
        lines[start : start + example.want.count("\n")] = [line or "<BLANKLINE>" for line in shown]
    page.write_text("\n".join(lines) + "\n", "utf-8")
    for report in Path().glob("*.html"):
        options = "--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1000,1215"
        picture = f"--screenshot={report.stem}.png"
        subprocess.run(["chromium", *options, picture, report.resolve().as_uri()], check=True)
    for picture in Path().glob("*.png"):
        shutil.copy(picture, page.parent)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            _write_again(page)
