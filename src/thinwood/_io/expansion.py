"""Compressed streams, which do not state their size: knowing them, and foreseeing it."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Expand = Callable[[Any, str], Any]  # an open file and a mode, to the stream within


class Codec(NamedTuple):
    start: bytes  # a pattern
    expand: Expand


CODECS = {
    "gzip": Codec(rb"\x1f\x8b", gzip.open),
    "bzip2": Codec(rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": Codec(rb"\xfd7zXZ\x00", lzma.open),
}

_MOST_TAKEN = 2**18
_MOST_EXPANDED = 64 * 2**20
_SIP = 32  # about one bzip2 block of zeros


def foreseen_size(path: Path, expand: Expand) -> int:
    """Exact for a small file. A large one is taken to go on as it starts."""
    with _Sipped(path) as file, expand(file, "rb") as stream:
        expanded = 0
        while chunk := stream.read(2**21):
            expanded += len(chunk)
            if file.tell() > _MOST_TAKEN or expanded > _MOST_EXPANDED:
                return expanded * path.stat().st_size // file.tell()
    return expanded


class _Sipped(io.FileIO):
    """A reader that took its input in gulps would seem to have expanded it less than it has."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(_SIP if size is None or size < 0 else min(size, _SIP))
