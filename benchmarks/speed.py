"""Time thinwood and its peers in one run, and write the tables into docs/benchmark-details.md."""

import argparse
import re
from pathlib import Path

import common
import greedy
import reading
import scale
import serving
import startup
import votes

PAGE = Path(__file__).parents[1] / "docs" / "benchmark-details.md"


def write(name: str, table: str) -> None:
    place = re.compile(rf"(?s)(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)")
    page, n_replaced = place.subn(lambda old: f"{old[1]}{table}\n{old[2]}", PAGE.read_text("utf-8"))
    if n_replaced != 1:
        raise SystemExit(f"{PAGE} needs one place marked <!-- {name} -->.")
    PAGE.write_text(page, "utf-8")


def main() -> None:
    parts = {
        "votes": votes.measure,
        "greedy": lambda: greedy.measure(arguments.autogluon),
        "startup": startup.measure,
        "reading": reading.measure,
        "scale": scale.measure,
        "serving": lambda: serving.measure(arguments.data_dir),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--data-dir", type=Path, help="for serving: holds large/NAME.csv.gz")
    parser.add_argument("--autogluon", type=Path, help="for greedy: a Python with autogluon.core")
    arguments = parser.parse_args()
    for part, flag in (("serving", "data_dir"), ("greedy", "autogluon")):
        if part in arguments.only and getattr(arguments, flag) is None:
            parser.error(f"{part} needs --{flag.replace('_', '-')}; or name other parts in --only")
    for part in arguments.only:
        for name, table in parts[part]().items():
            print(name, text := common.markdown(table), sep="\n", end="\n\n", flush=True)
            write(name, text)


if __name__ == "__main__":
    main()
