"""Feed the table reader damaged files. Anything but a table or one clear line is a failure.

python tests/fuzz_tables.py --runs 20000
"""

import argparse
import io
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.datasets import dump_svmlight_file

from support import dialects
from thinwood._tables.dialect import Dialect
from thinwood._tables.features import features_to_train_on, is_measurement, labels_of
from thinwood._tables.reading import read_table
from thinwood._tables.table import TableSchema
from thinwood._utils.errors import InputError

PIECES = [bytes([mark]) for mark in b"\"',;\t| \n\r\0#%{}:?.-\xff\xc3"]
PIECES += [
    b"",
    b"sep=",
    b"@data",
    b"1e999",
    b"9" * 30,
    b"Total",
    b"true",
    b"inf",
    b"\xef\xbb\xbf",
    "²".encode(),
]


def sound_file(rng):
    table = dialects.random_table(rng)
    table = table[: rng.choice([1, 2, 5, 30, len(table)])]
    numbers, buffer, kind = (
        table.select_dtypes("number").fillna(0).to_numpy(),
        io.BytesIO(),
        rng.integers(16),
    )
    if kind < 3:
        return (dialects.as_arff, dialects.as_parquet, dialects.as_xlsx)[kind](table[:30])
    if kind == 3:
        dump_svmlight_file(numbers, np.arange(len(numbers)) % 2, buffer)
    elif kind in (4, 5):
        (np.save, np.savez)[kind - 4](buffer, numbers)
    return buffer.getvalue() or dialects.write(table, rng).content


def damaged(content, rng):
    for _ in range(rng.choice([0, 1, 2, 8])):
        at = int(len(content) * rng.random() ** rng.choice([1, 4]))
        piece = [PIECES[rng.integers(len(PIECES))], rng.bytes(2), content[at // 2 : at]][
            rng.choice(3, p=[0.7, 0.2, 0.1])
        ]
        content = (
            content[:at]
            + piece
            + content[at + rng.choice([0, len(piece), 9, 10**9], p=[0.4, 0.4, 0.15, 0.05]) :]
        )
    return content


def outcome(seed, path):
    rng = np.random.default_rng(seed)
    path.write_bytes(damaged(sound_file(rng), rng))
    flags = [
        {},
        {},
        {},
        {"header": True},
        {"header": False},
        {"decimal": ","},
        {"separator": " "},
        {"drop_rows": {2, -1}},
    ]
    target = [None, "label", "last"][rng.integers(3)]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            table = read_table(
                path, Dialect(**flags[rng.integers(len(flags))]), TableSchema(target)
            )
            if table.target is not None and not is_measurement(table.frame[table.target]):
                labels_of(table.frame[table.target], None)
            features_to_train_on(table)
    except InputError as error:
        if "\n" in str(error) or (
            type(error.__cause__) is ValueError and not table_is_binary(path)
        ):
            raise
        return "refused"
    return "read"


def table_is_binary(path):
    """For text, a ValueError of NumPy's or pandas' would be a fault of ours in disguise."""
    return path.read_bytes()[:2] in (b"PK", b"\x93N", b"PA")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments, counts = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.runs):
            try:
                counts[outcome(seed, Path(folder) / "table")] += 1
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # a panic in a compiled reader is no Exception
                counts["FAILED"] += 1
                place = [
                    f for f in traceback.extract_tb(error.__traceback__) if "thinwood" in f.filename
                ][-1:]
                print(f"seed {seed}: {error!r:.200} at {place}")
    print(dict(counts))
    return bool(counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
