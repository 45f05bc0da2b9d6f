"""pickle, and joblib's form of it. The two start alike, and joblib opens both."""

import io
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import joblib
import sklearn

from thinwood._files.base import Format
from thinwood._files.compression import ending_of, pieces

PICKLE_ENDINGS = (".joblib", ".pkl", ".pickle", ".jbl", ".jl", ".p", ".pck", ".pcl", ".pk", ".sav")


def may_hold_a_pickle(path: Path) -> bool:
    """Any other ending says that the file is something else, which people then trust."""
    return ending_of(path.with_suffix("") if path.suffix == ".lz4" else path) in (
        "",
        *PICKLE_ENDINGS,
    )


class Pickle(Format):
    suffixes: tuple[str, ...] = (".pkl", ".pickle")
    name, start = "pickle", rb"\x80[\x02-\x05]|ccopy_reg\n"
    writer = f"joblib.dump or pickle.dump under scikit-learn {sklearn.__version__}"
    runs_code = takes_compression = True

    def load(self, path: Path) -> Any:
        """Its trees are not checked, as it has been trusted with more already."""
        return joblib.load(path)

    def dump(self, model: Any) -> bytes:
        return pickle.dumps(model, protocol=5)

    def version_pieces(self, path: Path) -> Iterable[bytes]:
        return pieces(path)


class Joblib(Pickle):
    """It is measured and written as a stream, since a model may take much of the memory."""

    name, suffixes = "joblib", (".joblib",)

    def dump(self, model: Any) -> bytes:
        joblib.dump(model, saved := io.BytesIO())
        return saved.getvalue()

    def size(self, model: Any) -> int | None:
        try:
            joblib.dump(model, counter := _ByteCounter())
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        return counter.written

    def _write(self, model: Any, path: Path) -> None:
        joblib.dump(model, path)


class _ByteCounter(io.RawIOBase):
    written = 0

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self.written += size
        return size

    def tell(self) -> int:
        return self.written


JOBLIB = Joblib()
