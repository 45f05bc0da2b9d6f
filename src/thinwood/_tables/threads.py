"""How many threads read a table. pandas and Arrow each keep one number for the whole process."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pandas as pd

_arrow = sys.modules.get("pyarrow")  # pandas has imported it, if it is installed


@contextmanager
def limited_threads(n_threads: int) -> Iterator[None]:
    with ExitStack() as stack:
        if hasattr(pd.options.mode, "max_threads"):  # before 3.1, pandas reads on one thread
            stack.enter_context(pd.option_context("mode.max_threads", n_threads))
        if _arrow:
            stack.callback(_arrow.set_cpu_count, _arrow.cpu_count())
            _arrow.set_cpu_count(n_threads)
        yield


def threads_for_text() -> int:
    """Only work on Arrow's strings releases the GIL."""
    return int(_arrow.cpu_count()) if _arrow else 1
