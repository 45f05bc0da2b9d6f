"""A file's bytes and text: decompressed within limits, and decoded."""

import codecs
import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from math import inf
from pathlib import Path
from typing import IO, Any

from charset_normalizer import CharsetMatch, from_bytes

from thinwood._files.compression import CODECS
from thinwood._tables.table import UnreadableError

_MOST_BYTES = 16 * 2**30
_MOST_CELLS = _MOST_BYTES // 8
_MOST_EXPANSION = 400  # real tables shrink about fivefold, and gzip can do no more than a thousand
_ALWAYS_EXPANDED = 64 * 2**20
_LONGEST_LINE = 16 * 2**20
_STEP = 2**21

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNMISTAKABLE = ["utf_8", "utf_16", "utf_32"]  # the last two have a byte-order mark
_ENCODINGS = [*_UNMISTAKABLE, "cp1252", "utf_16_le", "utf_16_be"]
# Western words have few accents in a row, and never UTF-8's pairs for them or its byte-order mark.
_NOT_WESTERN = rb"[\x80-\xff]{4}|\xc3[\x80-\xbf]|\xef\xbb\xbf"
_BYTES_SAMPLED = 2**19
_MOST_CHAOS = 0.2  # charset-normalizer's usual limit for text that it has to guess at


class DataFile:
    """A data file, whose bytes come decompressed. A zip file of one table is looked into."""

    def __init__(self, path: Path, most_bytes: int = _MOST_BYTES) -> None:
        self.path, self._most_bytes = path, most_bytes
        with path.open("rb") as file:
            start = file.read(16)
        matching = (name for name, (magic, _) in CODECS.items() if re.match(magic, start))
        self.compression, self.members = next(matching, None), list[str]()
        check_bytes(path.stat().st_size, most_bytes)
        if start.startswith(b"PK\x03\x04"):
            self._look_into_zip()
        with self.bytes() as stream:
            self.start = stream.read(_BYTES_SAMPLED)

    @contextmanager
    def bytes(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            if self.compression == "zip":  # which gives no more than the size that it states
                with zipfile.ZipFile(file) as archive, archive.open(self.members[0]) as member:
                    yield io.BufferedReader(member, _STEP)  # type: ignore[type-var]
            elif self.compression:
                yield io.BufferedReader(_Bounded(file, self.compression, self._most_bytes), _STEP)
            else:
                yield file

    @contextmanager
    def text(self, encoding: str) -> Iterator["Text"]:
        with self.bytes() as stream:
            yield Text(io.TextIOWrapper(stream, encoding))

    def encoding(self) -> str:
        """Return the encoding of the first block that is not plain ASCII."""
        with self.bytes() as stream:
            blocks = iter(lambda: stream.read(_BYTES_SAMPLED), b"")
            block = next((b for b in blocks if not b.isascii() or b"\0" in b), b"")
            block += next(blocks, b"")  # as its one accent may be at its very end
            # A sample must not end within a character, of either UTF-8 or UTF-16.
            end = next(n for n in range(2 * _BYTES_SAMPLED, -1, -2) if block[n - 2 : n].isascii())
            matches = from_bytes(
                block[:end], cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False
            )
            match = min(matches, key=_preference, default=None)
            if match is None or _is_garbled(match, chain([block], blocks)):
                raise UnreadableError(
                    "its text is neither UTF-8 nor cp1252, or mixes them. Name the encoding in "
                    "--encoding, or save it as UTF-8"
                )
        return codecs.lookup(match.encoding).name

    def _look_into_zip(self) -> None:
        try:
            with zipfile.ZipFile(self.path) as archive:
                files = [m for m in archive.infolist() if not re.search("/$|__MACOSX", m.filename)]
        except NotImplementedError as error:  # a version of the format that does not exist yet
            raise zipfile.BadZipFile(error) from error
        expanded = sum(member.file_size for member in files)
        _check_expansion(self.path.stat().st_size, expanded, self._most_bytes)
        if any(m.flag_bits & 0b1100001 or m.compress_type not in _ZIP_METHODS for m in files):
            raise UnreadableError("it is encrypted, or packed in a rare way. Unpack it first")
        self.members = [member.filename for member in files]
        if len(files) == 1 and not self.members[0].endswith(".npy"):
            self.compression = "zip"


def _preference(match: CharsetMatch) -> tuple[bool, bool, bool]:
    """Put UTF-8 first. The library ranks by likeness to prose, and misreads tables of symbols."""
    start = str(match)[:100]
    is_too_narrow = 4 * start.count("\0") > len(start)  # a stray NUL is only damage
    return is_too_narrow, match.encoding != "utf_8", match.encoding != "cp1252"


def _is_garbled(match: CharsetMatch, blocks: Iterator[bytes]) -> bool:
    """Almost any bytes decode as cp1252 or UTF-16, and a garbled category would be a wrong one."""
    if match.encoding == "cp1252":
        return any(not block.isascii() and re.search(_NOT_WESTERN, block) for block in blocks)
    return match.encoding not in _UNMISTAKABLE and match.chaos > _MOST_CHAOS


def _check_expansion(packed: int, expanded: int, most_bytes: int) -> None:
    check_bytes(expanded, most_bytes)
    if expanded > max(_ALWAYS_EXPANDED, _MOST_EXPANSION * packed):
        raise UnreadableError(
            f"it expands to more than {_MOST_EXPANSION} times its size, which is the limit. If "
            "it is a real table, decompress it first"
        )


def check_bytes(expanded: int, most: int = _MOST_BYTES) -> None:
    if expanded > most:
        limit = f"{most // 2**30} GiB"
        raise UnreadableError(f"it holds more than {limit}, which is the limit. Take a sample")


def check_cells(n_rows: int, n_columns: int, most: int = _MOST_CELLS) -> None:
    if n_rows * n_columns > most:
        raise UnreadableError(
            f"it has {n_rows:,} rows of {n_columns:,} columns, and the limit for such a file is "
            f"{most:,} cells. Take a sample, or use the library from Python"
        )


class Text:
    """A stream of text that gives only whole lines, and refuses NULs and endless lines."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[str]:
        return iter(self.readline, "")

    def readline(self) -> str:
        return self.read(0)

    def read(self, size: int = -1) -> str:
        """Return at least so many characters, and the rest of their last line."""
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


class Feed(io.TextIOBase):
    """A stream that gives pandas a text in blocks of whole lines, without some of those lines."""

    def __init__(self, text: Text, first_line: int, dropped: Collection[int]) -> None:
        self._text, self._line, self._dropped = text, first_line, dropped
        for _ in range(first_line):
            text.readline()

    def read(self, size: int | None = None) -> str:
        while (block := self._text.read(_STEP // 8)) and self._dropped:
            lines = enumerate(io.StringIO(block), self._line)
            self._line += block.count("\n")
            if kept := "".join(line for at, line in lines if at not in self._dropped):
                return kept
        return block


class _Bounded(io.RawIOBase):
    """A decompressed stream that stops as soon as the part read has expanded too much."""

    def __init__(self, file: IO[bytes], compression: str, most_bytes: int) -> None:
        _, expand = CODECS[compression]
        self._file, self._stream = file, expand(file, "rb")
        self._total, self._most_bytes = 0, most_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._total += size
        _check_expansion(self._file.tell(), self._total, self._most_bytes)
        return size
