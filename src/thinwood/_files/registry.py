"""The formats of model files. A new format or export language is one line of `FORMATS`."""

import re
from contextlib import suppress
from pathlib import Path

from thinwood._export.c import C
from thinwood._export.javascript import JavaScript
from thinwood._export.python import Python
from thinwood._files.base import JOBLIB, Format, Pickle, may_hold_a_pickle
from thinwood._files.compression import COMPRESSORS, ending_of, expanded
from thinwood._files.exports import Onnx, SourceCode
from thinwood._files.safe_formats import Native, Skops
from thinwood._models.registry import LIBRARIES
from thinwood._utils.errors import InputError, unknown_name

FORMATS: tuple[Format, ...] = (
    JOBLIB,
    Pickle(),
    Skops(),
    Onnx(),
    SourceCode(C, (".c",)),
    SourceCode(Python, (".py",)),
    SourceCode(JavaScript, (".mjs", ".js")),
    *(Native(library, ending) for library in LIBRARIES.values() for ending in library.file_starts),
)
_NO_MODELS = (".cpp", ".csv", ".h", ".html", ".pmml", ".zip")


def format_of(path: Path) -> Format | None:
    """Returns a file's format by its content. The ending only breaks a tie."""
    with expanded(path) as file:
        start = file.read(64)
    for library in LIBRARIES.values():
        for pattern, what in library.unreadable_starts.items():
            if re.match(pattern, start):
                raise InputError(f"{path} is {what}.")
    matching = [format for format in FORMATS if re.match(format.start, start)]
    return min(matching, key=lambda format: ending_of(path) not in format.suffixes, default=None)


def format_named(name: object) -> Format:
    """Returns the format of this name or ending, among those that hold any library's models."""
    if isinstance(name, Format):
        return name
    general = [format for format in FORMATS if format.library is None]
    for format in general:
        if str(name).lower().lstrip(".") in (format.name, *(end[1:] for end in format.suffixes)):
            format.check_installed()
            return format
    raise unknown_name("format", name, [format.name for format in general])


def format_to_write(path: Path, source: Path | None = None) -> Format:
    """Returns the format that the ending of `path` names, or else that of `source`."""
    format: Format = JOBLIB
    with suppress(Exception):  # loading it says what is wrong
        format = (source and source.is_file() and format_of(source)) or JOBLIB
    named = [other for other in FORMATS if ending_of(path) in other.suffixes]
    format = next((other for other in named if other.library in (None, format.library)), format)
    if (
        (named and format not in named)
        or ending_of(path) in _NO_MODELS
        or (format.runs_code and not may_hold_a_pickle(path))
        or (path.suffix.lower() in COMPRESSORS and not format.takes_compression)
    ):
        raise InputError(
            f"The output {path} would hold a {format.library or format.name} model under a "
            f"{path.suffix} name. Give it the ending .{format.name}."
        )
    format.check_installed()
    return format
