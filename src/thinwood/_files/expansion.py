"""Compressed streams, known by their first bytes."""

import bz2
import gzip
import lzma
from collections.abc import Callable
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
