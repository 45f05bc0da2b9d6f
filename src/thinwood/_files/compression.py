"""The compression around a file is told from its first bytes, and chosen by its ending."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

from joblib.compressor import BinaryZlibFile

from thinwood._utils.checks import check_model_bytes

Expand = Callable[[Any, str], Any]  # an open file and a mode, to the stream within


# Each has a pattern for its first bytes, and a way to open it.
CODECS: dict[str, tuple[bytes, Expand]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_MODEL_CODECS: tuple[tuple[bytes, Expand], ...] = (
    *CODECS.values(),
    # These are joblib's others. A table of text could begin as they do.
    (rb"\x5d\x00", lzma.open),
    (rb"\x78[\x01\x5e\x9c\xda]", BinaryZlibFile),
    (rb"\x04\x22\x4d\x18", lambda file, mode: import_module("lz4.frame").open(file, mode)),
)
# The endings from which joblib takes a compression.
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": partial(gzip.compress, compresslevel=6, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE),
    ".z": zlib.compress,
}


def ending_of(path: Path) -> str:
    """Return the ending that names the format, which is .pkl in model.pkl.gz."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSORS else path).suffix.lower()


def pieces(path: Path, size: int = 2**22) -> Iterator[bytes]:
    """Yield the file's content, with any compression taken off."""
    with (_expander(path) or open)(str(path), "rb") as file:
        yield from iter(partial(file.read, size), b"")


def check_expanded_size(path: Path) -> None:
    """Refuse a compressed file that expands past the limit, without keeping any of it."""
    if _expander(path) is not None:
        for size in accumulate(map(len, pieces(path))):
            check_model_bytes(size, str(path))


def _expander(path: Path) -> Expand | None:
    with path.open("rb") as file:
        start = file.read(16)
    return next((expand for magic, expand in _MODEL_CODECS if re.match(magic, start)), None)
