"""The fixture through which tests run a command line."""

import json
import sys
from typing import NamedTuple

import pytest

from thinwood._cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, hasty):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # to which a command adds its folder

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return Outcome(stop.value.code, *capsys.readouterr())

    yield run
    for module in tmp_path.glob("*.py"):  # or the next test would import this one's
        sys.modules.pop(module.stem, None)
