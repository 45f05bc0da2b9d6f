"""Prints the path of the oldest supported Python, or of the newest one that is installed.

Usage: python tests/pythons.py oldest|newest [INTERPRETER]. Any Python 3 in use can run this, so it
does without tomllib.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# The dependencies have no wheels for other builds than released CPython with the GIL.
PROBE = """
import sys, sysconfig
assert sys.implementation.name == "cpython" and sys.version_info.releaselevel == "final"
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
print(*sys.version_info[:3], sys.executable)
"""


def lowest_supported():
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    return tuple(map(int, re.search(r'requires-python = ">=(\d+)\.(\d+)', text).groups()))


def candidates():
    folders = [Path(folder) for folder in os.get_exec_path()]
    # pyenv's shims refuse to run a version that is installed but not selected.
    if shutil.which("pyenv"):
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
        folders += sorted(Path(root).glob("versions/*/bin"))
    found = (path for folder in folders for path in sorted(folder.glob("python3*")))
    return [path for path in found if re.fullmatch(r"python3(\.\d+)?", path.name)]


def working(interpreters):
    for interpreter in interpreters:
        try:
            probe = subprocess.run([interpreter, "-c", PROBE], capture_output=True, text=True)
            *version, path = probe.stdout.strip().split(" ", 3)
            if version:
                yield tuple(map(int, version)), path
        except (OSError, ValueError):
            continue


def find(end, named=None):
    lowest = lowest_supported()
    found = list(working([named] if named else candidates()))
    fitting = [
        (version, path)
        for version, path in found
        if version[:2] == lowest or (end == "newest" and version > lowest)
    ]
    if fitting:
        return max(fitting, key=lambda python: python[0])[1]
    wanted = ".".join(map(str, lowest)) + (" or later" if end == "newest" else "")
    fault = f"{named} is not that" if named else "there is none on the PATH or in pyenv"
    raise SystemExit(
        f"make test-{end} needs a release of CPython {wanted}, and {fault}. "
        f"Install one, or name it: make test-{end} {end.upper()}_PYTHON=/path/to/python"
    )


if __name__ == "__main__":
    print(find(*sys.argv[1:]))
