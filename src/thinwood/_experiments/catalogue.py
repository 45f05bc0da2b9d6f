"""The public data sets behind our tables: where each is, how it is prepared, and its checksum."""

import csv
import gzip
import hashlib
import io
import os
import re
import tomllib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pandas as pd

from thinwood._files.output import replacing
from thinwood._utils.errors import InputError, ThinwoodError, optional, reason, unknown_name

_SECONDS_TO_ANSWER = 60
_SEPARATORS = {"arff": ",", "csv": ",", "spaces": r"\s+"}
_ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)""")
_PADDING = " \t'\""


@dataclass(frozen=True)
class Source:
    """An entry of catalogue.toml, which explains the fields."""

    group: str
    name: str
    credit: str
    urls: Sequence[str]
    checksum: str
    nominal: Sequence[int] = ()
    format: str = "arff"
    skip: int = 0
    first_cell: str | None = None
    drop: Sequence[int] = ()
    target: int | None = None
    origin: Sequence[str] = ()
    names: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)

    def path_in(self, folder: Path) -> Path:
        return folder / self.group / f"{self.name}.csv.gz"

    def is_at(self, path: Path) -> bool:
        """Return whether `path` is a CSV file of exactly this set."""
        try:
            table = pd.read_csv(path, dtype=str, na_filter=False)
        except (OSError, ValueError, EOFError, zlib.error):
            return False
        return table.columns[-1] == "target" and checksum_of(table) == self.checksum

    def fetch(self, folder: Path) -> bool:
        """Put the set into `folder`. Return False if it was there already."""
        if self.is_at(path := self.path_in(folder)):
            return False
        contents, addresses = list(map(_download, self.urls)), " and ".join(self.urls)
        try:
            table = self.prepare(contents)
        except ThinwoodError:
            raise
        except Exception as error:  # each reader has errors of its own
            raise InputError(f"{addresses} is not the expected table ({reason(error)}).") from error
        if checksum_of(table) != self.checksum:
            raise InputError(
                f"The table from {addresses} has the wrong checksum, so it was not written."
            )
        text = table.to_csv(index=False, lineterminator="\n")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(gzip.compress(text.encode(), 6, mtime=0))
        return True

    def prepare(self, contents: Sequence[bytes]) -> pd.DataFrame:
        """Return the published files as one table of text, with the target last."""
        parts = list(map(self._cells, contents))
        table = pd.concat(parts, ignore_index=True)
        if self.first_cell is not None:
            table.iloc[0, 0] = self.first_cell
        table = table.drop(columns=table.columns[[number - 1 for number in self.drop]])
        target = table.pop(table.columns[-1] if self.target is None else self.target - 1)
        if self.origin:
            pairs = zip(self.origin, parts, strict=True)
            table["origin"] = [value for value, part in pairs for _ in part.index]
        table = table.set_axis(list(self.names or table.columns), axis=1)
        return table.assign(target=[self.labels.get(label, label) for label in target])

    def _cells(self, content: bytes) -> pd.DataFrame:
        """Read one file. Cells stay text, so that no reader's guess about types can change them."""
        as_text = {"header": None, "skiprows": self.skip, "dtype": str, "na_filter": False}
        if self.format == "sheet":
            calamine = optional("python_calamine", "files", "Reading a spreadsheet")
            book = calamine.load_workbook(io.BytesIO(content))
            sheet = book.get_sheet_by_name(book.sheet_names[0], load_merged_cells=False)
            table = pd.DataFrame(sheet.to_python()[self.skip :], dtype=object)
            return table.map(lambda cell: str(cell).removesuffix(".0"))
        head, text = "", "\n".join(content.decode("utf-8-sig", "replace").splitlines())
        if self.format == "arff":
            head, text = re.split(r"(?im)^[ \t]*@data\b", text, maxsplit=1)
        # ARFF starts a comment with %, and C4.5's files with |.
        rows = io.StringIO(re.sub(r"(?m)^[ \t]*[%|].*", "", text))
        table = pd.read_csv(rows, sep=_SEPARATORS[self.format], quoting=csv.QUOTE_NONE, **as_text)
        names = [name.strip(_PADDING) for name in _ATTRIBUTE.findall(head)]
        table = table.apply(lambda column: column.str.strip(_PADDING)).replace("?", "")
        return table.set_axis(names, axis=1) if names else table


def _read_catalogue() -> dict[str, Source]:
    groups = tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))
    return {
        name: Source(group, name, **entry)
        for group, entries in groups.items()
        for name, entry in entries.items()
    }


CATALOGUE = _read_catalogue()


def find_sources(wanted: Sequence[str]) -> list[Source]:
    """Return the sets that have these names or are in these groups, or all if none is named."""
    known = [*dict.fromkeys(source.group for source in CATALOGUE.values()), *CATALOGUE]
    for name in wanted:
        if name not in known:
            raise unknown_name("data set or group", name, known)
    return [s for s in CATALOGUE.values() if not wanted or s.name in wanted or s.group in wanted]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "thinwood"


def checksum_of(table: pd.DataFrame) -> str:
    """Return the SHA-256 of a table of text, row by row, however its numbers are written."""
    columns = [
        column.map({cell: _canonical(cell) for cell in column.unique()}).tolist()
        for _, column in table.items()
    ]
    rows = "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))
    return hashlib.sha256(rows.encode()).hexdigest()


def _canonical(cell: str) -> str:
    try:
        return f"{float(cell):z.12g}"  # a spreadsheet's last digits depend on who saved it
    except ValueError:
        return cell


def _download(url: str) -> bytes:
    try:
        with urlopen(url, timeout=_SECONDS_TO_ANSWER) as response:
            return bytes(response.read())
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError):
            error.close()
        raise InputError(f"Cannot download {url} ({reason(error)}).") from error
