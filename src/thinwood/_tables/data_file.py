"""A file's bytes and text: decompressed within limits, and decoded."""

import codecs
import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

from thinwood._files.compression import CODECS, Expand
from thinwood._tables.table import UnreadableError

MOST_BYTES = 16 * 2**30
MOST_CELLS = MOST_BYTES // 8
_MOST_EXPANSION = 400  # real tables shrink about fivefold, and gzip can do no more than a thousand
_ALWAYS_EXPANDED = 64 * 2**20
_LONGEST_LINE = 16 * 2**20
_STEP = 2**21

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class DataFile:
    """A zip file of one table is looked into. Workbooks and NumPy's archives are left whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            start = file.read(16)
        found = (name for name, codec in CODECS.items() if re.match(codec.start, start))
        self.compression, self.members = next(found, None), list[str]()
        check_bytes(path.stat().st_size)
        if start.startswith(b"PK\x03\x04"):
            self._look_into_zip()
        with self.bytes() as stream:
            self.start = stream.read(2**16)

    @contextmanager
    def bytes(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            if self.compression == "zip":  # which gives no more than the size that it states
                with zipfile.ZipFile(file) as archive, archive.open(self.members[0]) as member:
                    yield io.BufferedReader(member, _STEP)  # type: ignore[type-var]
            elif self.compression:
                yield io.BufferedReader(_Bounded(file, CODECS[self.compression].expand), _STEP)
            else:
                yield file

    @contextmanager
    def text(self, encoding: str) -> Iterator["Text"]:
        with self.bytes() as stream:
            yield Text(io.TextIOWrapper(stream, encoding))

    def encoding(self) -> str:
        """What its start suggests. UTF-8 may still turn out wrong further on."""
        for mark, name in _MARKS.items():
            if self.start.startswith(mark):
                return name
        even, odd = (self.start[:400][at::2].count(0) / len(self.start[:400]) for at in (0, 1))
        if max(even, odd) > 0.3 and min(even, odd) < 0.05:
            return "utf-16-be" if even > odd else "utf-16-le"
        return "utf-8"

    def legacy_encoding(self) -> str:
        """Windows' Western code page, unless the bytes speak against it."""
        with self.bytes() as stream:
            while chunk := stream.read(_STEP) + stream.readline(_LONGEST_LINE):
                # Western words have few accents in a row, and never UTF-8's pairs for them.
                if not chunk.isascii() and re.search(
                    rb"[\x80-\xff]{4}|\xc3[\x80-\xbf]|[\x81\x8d\x8f\x90\x9d]", chunk
                ):
                    raise UnreadableError(
                        "its text is neither UTF-8 nor cp1252, or mixes them. Name the encoding in "
                        "--encoding, or save it as UTF-8"
                    )
        return "cp1252"

    def _look_into_zip(self) -> None:
        try:
            with zipfile.ZipFile(self.path) as archive:
                files = [m for m in archive.infolist() if not re.search("/$|__MACOSX", m.filename)]
        except NotImplementedError as error:  # a version of the format that does not exist yet
            raise zipfile.BadZipFile(error) from error
        _check_expansion(self.path.stat().st_size, sum(member.file_size for member in files))
        if any(
            member.flag_bits & 0b1100001 or member.compress_type not in _ZIP_METHODS
            for member in files
        ):
            raise UnreadableError("it is encrypted, or packed in a rare way. Unpack it first")
        self.members = [member.filename for member in files]
        if len(files) == 1 and not self.members[0].endswith(".npy"):
            self.compression = "zip"


def _check_expansion(packed: int, expanded: int) -> None:
    check_bytes(expanded)
    if expanded > max(_ALWAYS_EXPANDED, _MOST_EXPANSION * packed):
        raise UnreadableError(
            f"it expands to more than {_MOST_EXPANSION} times its size, which is the limit. If "
            "it is a real table, decompress it first"
        )


def check_bytes(expanded: int) -> None:
    if expanded > MOST_BYTES:
        raise UnreadableError(
            f"it holds more than {MOST_BYTES // 2**30} GiB, which is the limit. Take a sample"
        )


def check_cells(n_rows: int, n_columns: int, most: int = MOST_CELLS) -> None:
    if n_rows * n_columns > most:
        raise UnreadableError(
            f"it has {n_rows:,} rows of {n_columns:,} columns, and the limit for such a file is "
            f"{most:,} cells. Take a sample, or use the library from Python"
        )


class Text:
    """Whole lines, with plain line ends."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[str]:
        return iter(self.readline, "")

    def readline(self) -> str:
        return self.read(0)

    def read(self, size: int = -1) -> str:
        """At least so many characters, and on to the end of a line."""
        text, rest = self._stream.read(size), self._stream.readline(_LONGEST_LINE)
        if len(rest) == _LONGEST_LINE:
            raise UnreadableError(
                f"a line is longer than the limit of {_LONGEST_LINE:,} characters"
            )
        if "\0" in text or "\0" in rest:  # pandas would cut the cell short there
            raise UnreadableError(
                "it holds NUL bytes, so it is binary or damaged. Pass a table, or name a wide "
                "encoding in --encoding"
            )
        return text + rest


Opener = Callable[[], AbstractContextManager[Text]]


class Feed(io.RawIOBase):
    """A text as UTF-8 for pandas, without some of its lines."""

    def __init__(self, text: Text, first_line: int, dropped: Collection[int]) -> None:
        self._text, self._line, self._dropped = text, first_line, dropped
        self._ready = memoryview(b"")
        for _ in range(first_line):
            text.readline()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and (text := self._text.read(_STEP // 8)):
            if self._dropped:
                lines = enumerate(io.StringIO(text), self._line)
                self._line += text.count("\n")
                text = "".join(line for at, line in lines if at not in self._dropped)
            self._ready = memoryview(text.encode())
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


class _Bounded(io.RawIOBase):
    """Judged by the part of the file read so far, so that a bomb is stopped near its start."""

    def __init__(self, file: IO[bytes], expand: Expand) -> None:
        self._file, self._stream, self._total = file, expand(file, "rb"), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._total += size
        _check_expansion(self._file.tell(), self._total)
        return size
