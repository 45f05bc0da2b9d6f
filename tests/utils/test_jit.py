import subprocess
import sys

import pytest

KERNEL = "from thinwood._utils.jit import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"


@pytest.mark.slow
def test_a_cached_kernel_is_dropped_when_one_that_it_calls_changes(tmp_path):
    (tmp_path / "outer.py").write_text(KERNEL.format("from inner import value", "run", "value()"))
    program = "from outer import run; print(run(), run.stats.cache_hits.total())"
    printed = []
    for value in (1, 1, 22):
        (tmp_path / "inner.py").write_text(KERNEL.format("", "value", value))
        printed.append(
            subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split()
        )
    assert printed == [[b"1", b"0"], [b"1", b"1"], [b"22", b"0"]]


@pytest.mark.slow
def test_a_torn_cache_file_costs_only_the_time_to_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (tmp_path / "alone.py").write_text(KERNEL.format("", "run", 7))
    command = [sys.executable, "-c", "from alone import run; print(run())"]
    subprocess.check_output(command, cwd=tmp_path)
    (compiled,) = tmp_path.rglob("*.nbc")
    compiled.write_bytes(compiled.read_bytes()[:100])
    assert subprocess.check_output(command, cwd=tmp_path).split() == [b"7"]
