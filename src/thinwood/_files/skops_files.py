"""skops files, which name their types so that those can be checked before anything is built."""

import io
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from thinwood._files import versions
from thinwood._files.allowed_types import ALLOWED
from thinwood._files.base import Format
from thinwood._files.soundness import check_trees
from thinwood._models.registry import LIBRARIES
from thinwood._utils.errors import InputError, optional, reason
from thinwood._utils.limits import check_model_bytes

_SCHEMA = "schema.json"


class Skops(Format):
    name, suffixes, start, writer = "skops", (".skops",), rb"PK\x03\x04", "skops.io.dump"

    def check_installed(self) -> None:
        _skops()

    def load(self, path: Path) -> Any:
        with ZipFile(path) as archive:  # no member is read past the size that it states
            check_model_bytes(sum(member.file_size for member in archive.infolist()), str(path))
            if _SCHEMA not in archive.namelist():
                raise ValueError("it is a zip archive, but not one of skops's")
        named = _skops().get_untrusted_types(file=path)
        if others := sorted(set(named) - ALLOWED):
            what = f"holds {_quoted(others)}, which thinwood does not load from a skops file"
            if version := versions.other_in(self.version_pieces(path)):  # its private types differ
                raise versions.refusal(path, version, f"it {what}")
            raise InputError(
                f"{path} {what}. If you trust it, load it with skops.io.load and pass the model "
                "to thinwood in Python."
            )
        with ZipFile(path) as archive:
            json.loads(archive.read(_SCHEMA), object_hook=partial(_check_node, str(path)))
        model = _skops().load(path, trusted=sorted(ALLOWED.intersection(named)))
        check_trees(model, str(path))
        return model

    def dump(self, model: Any) -> bytes:
        """Only what `load` would take back."""
        skops = _skops()
        try:
            content = skops.dumps(model)
        except Exception as error:  # it tries each object's own way of being copied
            raise InputError(
                f"skops cannot save this model ({reason(error)}). "
                "Give the output the ending .joblib."
            ) from error
        if others := sorted(set(skops.get_untrusted_types(data=content)) - ALLOWED):
            raise InputError(
                f"The model holds {_quoted(others)}, which thinwood does not put in a skops "
                "file. Give the output the ending .joblib."
            )
        return _repacked(content)

    def version_pieces(self, path: Path) -> Iterator[bytes]:
        with ZipFile(path) as archive, archive.open(_SCHEMA) as schema:
            while piece := schema.read(2**22):
                yield piece


def _skops() -> Any:
    return optional("skops.io", "skops", "A skops file")


def _check_node(name: str, node: dict[str, Any]) -> None:
    if isinstance(content := node.get("content"), str):
        for library in LIBRARIES.values():
            library.check_skops_text(content, name)


def _quoted(types: list[str]) -> str:
    """Unlike `listing`, this keeps the end of a long name, which is what tells the type."""
    return ", ".join(repr(name[-200:]) for name in types[:6]) + " and more" * (len(types) > 6)


def _repacked(content: bytes) -> bytes:
    """Compressed, and with counts for skops's memory addresses: a budget needs a steady size."""
    numbers: dict[int, int] = {}
    names: dict[str, str] = {}

    def renumbered(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(address := node.get("__id__"), int):
            node["__id__"] = numbers.setdefault(address, len(numbers) + 1)
        if isinstance(name := node.get("file"), str):
            node["file"] = names.setdefault(name, f"{len(names)}{Path(name).suffix}")
        return node

    packed = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(packed, "w") as new:
        schema = json.loads(old.read(_SCHEMA), object_hook=renumbered)
        new.writestr(ZipInfo(_SCHEMA), json.dumps(schema, separators=(",", ":")), ZIP_DEFLATED)
        for before, after in names.items():
            stored = old.read(before)
            steady = _zero_padded(stored) if after.endswith(".npy") else stored
            new.writestr(ZipInfo(after), steady, ZIP_DEFLATED)
    return packed.getvalue()


def _zero_padded(stored: bytes) -> bytes:
    """The gaps in a tree's records hold whatever was in memory, which would change the size."""
    records = np.load(io.BytesIO(stored), allow_pickle=False)
    if records.dtype.names is None:
        return stored
    clean = np.zeros(records.shape, records.dtype)
    for field in records.dtype.names:
        clean[field] = records[field]
    return stored[: len(stored) - clean.nbytes] + clean.data.tobytes("A")
