"""What a model file holds, told from its first bytes, and under any compression."""

import lzma
import re
from collections.abc import Iterator
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from joblib.compressor import BinaryZlibFile

from thinwood._io.expansion import CODECS, Codec, Expand
from thinwood._models.boosters.files import Format, format_of
from thinwood._utils.limits import check_model_bytes

Content = Format | Literal["pickle", "skops", "onnx"]

_PIECE = 2**22
_CODECS = (
    *CODECS.values(),
    # joblib's others, which a table of text could begin like.
    Codec(rb"\x5d\x00", lzma.open),
    Codec(rb"\x78[\x01\x5e\x9c\xda]", BinaryZlibFile),
    Codec(rb"\x04\x22\x4d\x18", lambda file, mode: import_module("lz4.frame").open(file, mode)),
)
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
    """It is counted, and nothing is kept."""
    if _expander(path) is not None:
        for size in accumulate(map(len, pieces(path))):
            check_model_bytes(size, str(path))


def _expander(path: Path) -> Expand | None:
    with path.open("rb") as file:
        start = file.read(16)
    return next((codec.expand for codec in _CODECS if re.match(codec.start, start)), None)
