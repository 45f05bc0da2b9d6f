"""Data sets for the experiments: from a folder, or else from their public addresses."""

import hashlib
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from thinwood._experiments.catalogue import Source, cache_folder
from thinwood._tables.dialect import Dialect
from thinwood._tables.features import labels_of
from thinwood._tables.reading import read_table
from thinwood._tables.table import TableSchema, find_column, is_nameless
from thinwood._tables.table_reader import text_column_names
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, listing

_TABLE = re.compile(
    r"(?!manifest\.csv$)([^.].*)\.(csv|tsv|data|arff|libsvm|xlsx|parquet|np[yz])(\.(gz|bz2|xz|zip))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ExperimentData:
    name: str
    X: Floats  # nominal columns as codes, missing cells as NaN
    y: Array  # class codes, or floats for regression
    columns: list[str]
    nominal: list[int]
    groups: Ints | None = None
    classes: Array | None = None  # the label of each code

    @classmethod
    def of(
        cls,
        name: str,
        X: pd.DataFrame,
        y: Array,
        nominal: Collection[str] = (),
        is_regression: bool = False,
    ) -> "ExperimentData":
        """Code a table. Text columns are nominal, whether or not `nominal` names them."""
        coded, is_nominal = X.copy(), X.columns.isin({*nominal, *text_column_names(X)})
        for column in X.columns[is_nominal]:
            codes = pd.factorize(X[column].astype(object), sort=True)[0]
            coded[column] = np.where(codes < 0, np.nan, codes)
        positions = np.flatnonzero(is_nominal).tolist()
        classes, target = (None, y) if is_regression else np.unique(y, return_inverse=True)
        cells = coded.to_numpy(np.float64, na_value=np.nan)
        return cls(name, cells, target, list(X.columns), positions, classes=classes)

    @property
    def is_regression(self) -> bool:
        return self.y.dtype.kind == "f"

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    def generator(self, seed: int, repeat: int) -> np.random.Generator:
        """Return a run's random numbers, which do not depend on the other runs or their place."""
        return np.random.default_rng([seed, zlib.crc32(self.name.encode()), repeat])

    def fingerprint(self) -> str:
        cells = np.nan_to_num(self.X, nan=np.inf).astype("<f4").tobytes()
        target = self.y.astype("<f8" if self.is_regression else "<i4").tobytes()
        content = cells + target + repr(self.nominal).encode()
        content += b"" if self.groups is None else self.groups.astype("<i4").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]


def tables_in(data_dir: Path, group: str) -> dict[str, Path]:
    """Return by name the tables in the subfolder `group`, or else those in `data_dir` itself."""
    if not data_dir.is_dir():
        raise InputError(
            f"There is no folder {data_dir}. Check --data-dir, or make it with: "
            f"thinwood fetch {data_dir} --datasets {group}"
        )
    folder = data_dir / group if (data_dir / group).is_dir() else data_dir
    paths = sorted((p for p in folder.iterdir() if _TABLE.fullmatch(p.name)), reverse=True)
    if not paths:
        raise InputError(
            f"{folder} has no tables. --data-dir needs files such as NAME.csv or NAME.arff."
        )
    return dict(sorted({_TABLE.sub(r"\1", path.name): path for path in paths}.items()))


def load_all(
    names: list[str],
    catalogue: Mapping[str, Source],
    data_dir: Path | None,
    group: str,
    notify: Callable[[str], None],
) -> list[ExperimentData]:
    """Return those of the data sets that `data_dir` has, or without it all, through the cache."""
    if data_dir is None:
        sources = [catalogue[name] for name in names]
        return [_read(s.name, _cached(s, notify), positions=s.nominal) for s in sources]
    tables = tables_in(data_dir, group)
    if absent := [name for name in names if name not in tables]:
        advice = (
            "Leave out --data-dir to download the data, or pass a folder made by: "
            f"thinwood fetch DIR --datasets {group}"
        )
        if absent == names:
            raise InputError(f"{data_dir} has no table for {listing(absent)}. {advice}")
        notify(f"Skipping {', '.join(absent)}: {data_dir} has no such table. {advice}")
    tables = {name: tables[name] for name in names if name in tables}
    declared = _declared_nominal(data_dir / "manifest.csv")
    known = {
        name: catalogue[name].nominal
        for name, path in tables.items()
        if name not in declared and name in catalogue and catalogue[name].is_at(path)
    }
    if others := [name for name in tables if name not in known | declared]:
        notify(
            f"No manifest.csv in {data_dir} lists {listing(others)}, so only columns of text "
            "count as nominal there."
        )
    return [
        _read(name, path, declared.get(name, []), positions=known.get(name, ()))
        for name, path in tables.items()
    ]


def _cached(source: Source, notify: Callable[[str], None]) -> Path:
    path = source.path_in(cache_folder())
    try:
        if source.fetch(cache_folder()):
            notify(f"Wrote {path} ({source.credit}).")
    except InputError as error:
        raise InputError(
            f"The data set {source.name} is missing. {error} Name other sets in --datasets, or "
            "run thinwood fetch DIR on a machine with internet access and pass --data-dir DIR."
        ) from error
    return path


def _read(
    name: str, path: Path, nominal: Collection[str] = (), positions: Collection[int] = ()
) -> ExperimentData:
    """Read a paper's table, whose columns are all features, whatever they look like."""
    table = read_table(path)
    target = table.target or find_column(table.names, "target") or table.names[-1]
    table = read_table(path, Dialect(), TableSchema(target))
    table.require(table.names)
    features = [column for column in table.names if column != target and not is_nameless(column)]
    y = labels_of(table.frame[target], None)
    nominal = [*nominal, *(table.names[position - 1] for position in positions)]
    return ExperimentData.of(name, table.frame[features], y, nominal)


def _declared_nominal(path: Path) -> dict[str, list[str]]:
    """Return by data set the columns that a manifest calls nominal, though they hold numbers."""
    if not path.is_file():
        return {}
    manifest = read_table(path, Dialect(header=True)).frame
    if not {"name", "nominal_columns"} <= set(manifest):
        raise InputError(f"{path} needs the columns name and nominal_columns.")
    return {
        str(name): [column for entry in entries.dropna() for column in str(entry).split("|")]
        for name, entries in manifest.groupby("name")["nominal_columns"]
    }
