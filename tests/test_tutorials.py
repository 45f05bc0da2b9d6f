import shutil

import pytest
import sklearn
from matplotlib import pyplot

import tutorials


@pytest.mark.sampled
@pytest.mark.parametrize("page", tutorials.PAGES, ids=lambda page: page.stem)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example, printed in tutorials.outputs_of(page):
        assert bool(printed) == bool(example.want), example.source
        lacks_compiler = page.stem == "sensor" and not shutil.which("avr-gcc")  # which sizes it
        if sklearn.__version__.startswith(tutorials.WRITTEN_WITH) and not lacks_compiler:
            assert tutorials.is_as_shown(printed, example.want), printed
    pyplot.close("all")
    assert all((page.parent / picture.name).exists() for picture in tmp_path.glob("*.png"))


def test_other_words_or_figures_are_noticed():
    shown = "Kept 40 of 300 trees in 2.1 ms."
    assert tutorials.is_as_shown("Kept 40 of  300\ntrees in 870 µs.", shown)
    assert not tutorials.is_as_shown(shown.replace("40", "50"), shown)
    assert not tutorials.is_as_shown(shown.replace("trees", "members"), shown)
