"""The format that an output gets, from its name and from the model that it is made of."""

from pathlib import Path
from typing import Literal

from thinwood._io.formats import skops_files
from thinwood._io.formats.content import content_of
from thinwood._models.boosters.files import LIBRARIES, Format
from thinwood._utils.errors import InputError

Kind = Format | Literal["joblib", "pickle", "skops", "onnx"]

_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma", ".z")
_ANY_MODEL: dict[str, Kind] = {
    ".joblib": "joblib",
    ".pkl": "pickle",
    ".pickle": "pickle",
    ".skops": "skops",
    ".onnx": "onnx",
}
_BOOSTERS_OWN: dict[str, Format] = {f".{kind}": kind for kind in LIBRARIES}
_OTHER_FORMATS = (".csv", ".html", ".pmml", ".zip", *_BOOSTERS_OWN)


def check_model_name(path: Path, source: Path | None = None) -> Kind:
    """The format to write: that of `source`, unless the ending says otherwise."""
    ending, came = ending_of(path), _kind_of(source)
    kind, library = _ANY_MODEL.get(ending, came), _library(came)
    fits = ending not in _OTHER_FORMATS
    if ending in _BOOSTERS_OWN and library == _library(_BOOSTERS_OWN[ending]):
        kind, fits = _BOOSTERS_OWN[ending], True
    if not fits or (path.suffix.lower() in _COMPRESSED and kind not in ("joblib", "pickle")):
        raise InputError(
            f"The output {path} would hold a {_library(kind)} model under a {path.suffix} name. "
            f"Give it the ending .{kind}."
        )
    if kind == "skops":
        skops_files.library()  # a missing extra is better found before the work
    return kind


def ending_of(path: Path) -> str:
    """The ending that names the format, which is the last but one of model.pkl.gz."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def _kind_of(source: Path | None) -> Kind:
    if source is None or not source.is_file():
        return "joblib"
    try:
        content = content_of(source)
    except Exception:  # loading it says what is wrong
        return "joblib"
    # The two start alike, and joblib opens both.
    if content == "pickle" and _ANY_MODEL.get(ending_of(source)) != "pickle":
        return "joblib"
    return content or "joblib"


def _library(kind: Kind) -> str:
    return next((name for own, name in LIBRARIES.items() if own == kind), kind)
