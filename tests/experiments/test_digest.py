"""An experiment's runs are reused only while all of the user's code for them is the same."""

import hashlib
import importlib
import sys

import pytest

from thinwood._experiments.digest import digest_of

METHOD = """import numpy, thinwood
{top}
class Mine(thinwood.methods.Ordering):
    def order(self, votes, size):
        {inside}
"""


@pytest.fixture
def digest(tmp_path, monkeypatch):
    """The digest of a method in the package `lab`, whose `helper` imports `deep`."""
    (lab := tmp_path / "lab").mkdir()
    for name, text in {
        "__init__": "",
        "helper": "from .deep import SIGN",
        "deep": "SIGN = 1",
    }.items():
        (lab / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def digest(top="", inside="pass"):
        (lab / "mine.py").write_text(METHOD.format(top=top, inside=inside))
        return digest_of({"lab.mine:Mine": importlib.import_module("lab.mine").Mine()}, [3])

    yield digest
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "imports",
    [
        {"top": "import lab.helper"},
        {"top": "from lab.helper import SIGN"},
        {"top": "from . import helper"},
        {"inside": "from lab import helper"},
        {"inside": "__import__('lab.helper')"},
    ],
)
def test_an_edit_at_any_remove_changes_it(digest, tmp_path, imports):
    before = digest(**imports)
    (tmp_path / "lab/unused.py").write_text("SIGN = 0")
    assert digest(**imports) == before
    (tmp_path / "lab/deep.py").write_text("SIGN = -1")
    assert digest(**imports) != before


def test_a_method_without_helpers_keeps_the_digest_of_stored_folders(digest, tmp_path):
    mark, source = digest(), (tmp_path / "lab/mine.py").read_bytes()
    assert mark == hashlib.sha256(b"[['lab.mine:Mine'], [3]]" + source).hexdigest()[:8]
