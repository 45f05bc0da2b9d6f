from thinwood._utils import progress


def test_the_library_is_silent_until_progress_is_turned_on(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", -1)
    assert list(progress.track("ab", "Working", 2)) == ["a", "b"]
    assert capsys.readouterr() == ("", "")
    with progress.showing_progress():
        assert list(progress.track("ab", "Working", 2)) == ["a", "b"]
    assert capsys.readouterr() == ("", "Working: 1 of 2\nWorking: 2 of 2\n")
