"""What the command line asks of an experiment, and what it gets."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from thinwood._report import layout
from thinwood.methods import Method


class Reproduction(NamedTuple):
    out: Path
    data_dir: Path | None
    datasets: list[str] | None
    repeats: int
    methods: Mapping[str, Method]  # besides the paper's
    figures: Sequence[str]  # formats besides PNG
    seed: int
    n_jobs: int | None
    notify: Callable[[str], None]


class Outcome(NamedTuple):
    title: str
    table: pd.DataFrame
    findings: list[str]
    files: list[str]
    remarks: list[str]
    digits: int = 2

    def __str__(self) -> str:
        table = layout.frame(self.table.reset_index(), self.digits)
        return "\n\n".join([self.title, table, "\n".join(self.findings)])


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    if len(table) < 2:
        return table
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis(table.index.name)
