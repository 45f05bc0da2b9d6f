"""Saving a model in any format, and measuring it as it will be saved."""

import bz2
import gzip
import lzma
import pickle
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from thinwood._io.formats import skops_files
from thinwood._io.formats.loading import read
from thinwood._io.formats.naming import Kind
from thinwood._io.output import replacing
from thinwood._models.boosters.files import to_bytes
from thinwood._models.costs import Shipping
from thinwood._serving.onnx.export import checked_onnx, in_onnxruntime, onnx_bytes

# The endings from which joblib takes a compression.
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": partial(gzip.compress, compresslevel=6, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE),
    ".z": zlib.compress,
}


def shipping_of(kind: Kind) -> Shipping:
    if kind == "onnx":
        return Shipping(onnx_bytes, in_onnxruntime)
    if kind == "joblib":
        return Shipping()
    if kind == "pickle":
        return Shipping(partial(pickle.dumps, protocol=5))
    return Shipping(skops_files.to_bytes if kind == "skops" else partial(to_bytes, kind=kind))


def save_model(
    model: Any, path: Path, kind: Kind, verify: Callable[[Any], None], rows: Any
) -> list[str]:
    """Write the file only if it predicts as it should, once loaded back. Returns any cautions."""
    if kind == "onnx":
        content, cautions = checked_onnx(model, rows)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        return cautions
    if kind == "joblib":
        with replacing(path) as scratch:
            joblib.dump(model, scratch)
            verify(read(scratch, "pickle"))
        return []
    writer = shipping_of(kind).to_bytes
    assert writer is not None
    content = _COMPRESSORS.get(path.suffix.lower(), bytes)(writer(model))
    with replacing(path) as scratch:
        scratch.write_bytes(content)
        verify(read(scratch, kind))
    return []
