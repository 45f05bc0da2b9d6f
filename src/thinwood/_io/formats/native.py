"""A booster library's own files."""

from importlib import import_module
from pathlib import Path
from typing import Any

from thinwood._io.formats.base import Format
from thinwood._io.formats.compression import pieces
from thinwood._io.formats.soundness import check_trees
from thinwood._models.library import Library
from thinwood._utils.errors import InputError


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
        model = self._library.load(b"".join(pieces(path)), self.name, str(path))
        check_trees(model, str(path))
        return model

    def dump(self, model: Any) -> bytes:
        return self._library.dump(model, self.name)
