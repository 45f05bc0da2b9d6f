"""Prints every requirement in pyproject.toml pinned to its lower bound, for `make test-oldest`."""

import re
import tomllib
from pathlib import Path


def floors():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in group:
            if requirement.startswith("thinwood["):
                continue
            versions, semicolon, marker = requirement.partition(";")
            pinned, n_bounds = re.subn("[>~=]=", "==", versions)
            if not n_bounds:
                raise SystemExit(f"{requirement} needs a lower bound in pyproject.toml")
            yield pinned + semicolon + marker


if __name__ == "__main__":
    print(*floors(), sep="\n")
