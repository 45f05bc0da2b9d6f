import re
import time

import pytest
from rich.console import Console

from thinwood._utils import progress
from thinwood._utils.execution import TUNING
from thinwood._utils.progress import compiling, showing_progress, step, track

LINE = r"([\d.]+)%, about \d+:\d\d left\. "


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(TUNING, "seconds_before_progress", 0)
    for name in ("_SECONDS_BETWEEN_DRAWINGS", "_SECONDS_BETWEEN_LOG_LINES"):
        monkeypatch.setattr(progress, name, 0.01)


def wait_for(pattern, capsys):
    """The lines come from a thread, while the work goes on."""
    printed = ""
    for _ in range(3000):
        out, err = capsys.readouterr()
        assert not out
        if found := re.search(pattern, printed := printed + err):
            return found
        time.sleep(0.01)
    raise AssertionError(printed)


def watched_in(place, monkeypatch):
    monkeypatch.setattr(Console, "is_terminal", place == "terminal")
    monkeypatch.setattr("rich.console._is_jupyter", lambda: place == "notebook")
    monkeypatch.setenv("TERM", "xterm")


@pytest.mark.parametrize(("place", "wish"), [("log", None), ("terminal", 0), ("notebook", False)])
def test_silence(place, wish, capsys, monkeypatch):
    watched_in(place, monkeypatch)
    assert list(track("ab", "Working", 2)) == ["a", "b"]
    with showing_progress(wish), step("Working"):
        time.sleep(0.2)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("place", "wish"), [("log", True), ("terminal", None), ("notebook", None)])
def test_one_bar_covers_nested_steps_and_moves_within_one(place, wish, capsys, monkeypatch):
    watched_in(place, monkeypatch)
    with showing_progress(wish), step("Outer"):
        with step("First", 0.5):
            wait_for(LINE + "First", capsys)
        items = track("ab", "Second", 2, share=1)
        assert next(items) == "a"
        shown = float(wait_for(LINE + "Second", capsys)[1])
        assert shown >= 50
        while float(wait_for(LINE + "Second", capsys)[1]) == shown < 99.9:
            pass
        assert next(items) == "b"
        with compiling():
            assert float(wait_for(LINE + "Compiling", capsys)[1]) >= 75
        assert list(items) == []


def test_a_quick_call_shows_nothing(capsys, monkeypatch):
    watched_in("terminal", monkeypatch)
    monkeypatch.setattr(TUNING, "seconds_before_progress", 600)
    monkeypatch.setattr(progress, "_SECONDS_IF_ASKED", 0)
    with showing_progress(None), step("Working"):
        time.sleep(0.2)
    assert capsys.readouterr() == ("", "")


def test_compiling_ends_when_the_last_of_several_threads_is_done(capsys):
    with showing_progress(), step("Working"):
        first, second = compiling(), compiling()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        wait_for(LINE + "Compiling", capsys)
        second.__exit__(None, None, None)
        wait_for(LINE + "Working", capsys)
