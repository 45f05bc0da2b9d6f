"""What a model file holds, told from its first bytes, and under any compression."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from joblib.compressor import BinaryZlibFile

from thinwood._limits import check_model_bytes
from thinwood._models.boosters.files import Format, format_of

Content = Format | Literal["pickle", "skops", "onnx"]

_PIECE = 2**22
_EXPANDERS: dict[bytes, Callable[[str, str], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ|\x5d\x00": lzma.open,
    rb"\x78[\x01\x5e\x9c\xda]": BinaryZlibFile,
    rb"\x04\x22\x4d\x18": lambda name, mode: import_module("lz4.frame").open(name, mode),
}
_STARTS: dict[bytes, Content] = {
    rb"\x80[\x02-\x05]|ccopy_reg\n": "pickle",  # joblib's files too
    rb"PK\x03\x04": "skops",
    rb"\x08[\x03-\x20]\x12": "onnx",  # the version of the format, and then the producer's name
}


def content_of(path: Path) -> Content | None:
    with expanded(path) as file:
        start = file.read(64)
    known = (content for pattern, content in _STARTS.items() if re.match(pattern, start))
    return format_of(start) or next(known, None)


def expanded(path: Path) -> Any:
    """The file, open for reading, with any compression taken off."""
    return (_expander(path) or open)(str(path), "rb")


def pieces(path: Path) -> Iterator[bytes]:
    with expanded(path) as file:
        while piece := file.read(_PIECE):
            yield piece


def check_expanded_size(path: Path) -> None:
    """A compressed stream does not state its size, so it is counted first, and nothing is kept."""
    if _expander(path) is not None:
        size = 0
        for piece in pieces(path):
            size += len(piece)
            check_model_bytes(size, str(path))


def _expander(path: Path) -> Callable[[str, str], Any] | None:
    with path.open("rb") as file:
        start = file.read(8)
    return next((one for pattern, one in _EXPANDERS.items() if re.match(pattern, start)), None)
