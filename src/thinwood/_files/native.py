"""A booster library's own files."""

import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from thinwood._files.base import Format
from thinwood._files.compression import pieces
from thinwood._files.soundness import check_trees
from thinwood._models.library import Library
from thinwood._utils.errors import InputError, listing

_DEEPEST = 500
_FEWEST_BYTES_A_PART = 12  # a model of stumps has about 30 for each list or object
_FEW_BRACKETS = 10**6
_STEPS = bytes.maketrans(b'[{]}"', b"\1\1\xff\xff\0")  # as int8, each one's change of depth
_OTHER_BYTES = bytes(set(range(256)) - set(b'[{]}"'))


class Native(Format):
    library: str

    def __init__(self, library: Library, ending: str) -> None:
        self._library, self.library = library, library.name
        self.name, self.suffixes, self.start = ending, (f".{ending}",), library.file_starts[ending]
        self.writer = f"{library.rules.library}'s save_model"

    def load(self, path: Path) -> Any:
        try:
            import_module(self.library)
        except ImportError as error:
            raise InputError(
                f"The model is a file of {self.library}'s, which is not installed. "
                f"Run: pip install {self.library}"
            ) from error
        content = b"".join(pieces(path))
        if self.name == "json":
            _check_json(content, self._library.json_keys, path)
        model = self._library.load(content, self.name, str(path))
        check_trees(model, str(path))
        return model

    def dump(self, model: Any) -> bytes:
        return self._library.dump(model, self.name)


def _check_json(content: bytes, keys: Iterable[str], path: Path) -> None:
    """Before any parser, which overflows its stack or takes thirty times the file in memory."""
    plain = re.sub(rb"(?s)\\.", b"", content).translate(_STEPS, _OTHER_BYTES)
    steps = np.frombuffer(plain, np.int8)
    steps = steps[~np.logical_xor.accumulate(steps == 0) & (steps != 0)]  # outside of strings
    if len(steps) > max(2 * len(content) // _FEWEST_BYTES_A_PART, _FEW_BRACKETS):
        raise InputError(
            f"{path} has a JSON list or object for every {2 * len(content) // len(steps)} bytes, "
            f"and the limit is one for every {_FEWEST_BYTES_A_PART}. Pass a file from save_model."
        )
    if (depth := steps.cumsum(dtype=np.int32).max(initial=0)) > _DEEPEST:
        raise InputError(
            f"{path} is JSON that is nested {depth:,} deep, and the limit is {_DEEPEST}. Pass a "
            "file from save_model."
        )
    if lacking := [key for key in keys if f'"{key}"'.encode() not in content]:
        raise ValueError(f"it is JSON without the keys {listing(lacking)}")
