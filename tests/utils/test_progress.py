import time

from thinwood._utils import execution
from thinwood._utils.execution import TUNING


def test_the_library_is_silent_until_progress_is_turned_on(capsys, monkeypatch):
    monkeypatch.setattr(TUNING, "seconds_before_a_log_line", 0)
    assert list(execution.track("ab", "Working", 2)) == ["a", "b"]
    assert capsys.readouterr() == ("", "")
    with execution.showing_progress():
        items, printed = execution.track("ab", "Working", 2), ""
        next(items)
        for _ in range(3000):  # the line comes while the first item is still at work
            if (printed := printed + capsys.readouterr().err).endswith("\n"):
                break
            time.sleep(0.01)
        assert list(items) == ["b"]
    assert printed == "Working: 0 of 2\n"
