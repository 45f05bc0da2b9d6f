"""What thinwood knows of a format of model files, and the two default ones: joblib and pickle."""

import io
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import sklearn

from thinwood._files.compression import COMPRESSORS, ending_of, pieces
from thinwood._files.output import replacing
from thinwood._metrics.task import Decision
from thinwood._models.registry import as_predictor
from thinwood._utils.errors import InputError
from thinwood._utils.execution import median_seconds

PICKLE_ENDINGS = (".joblib", ".pkl", ".pickle", ".jbl", ".jl", ".p", ".pck", ".pcl", ".pk", ".sav")
_TAKEN_BY = {"package": "Java, Go or C#", "table": "SQL", "dialect": "SQL"}
_TAKEN_BY["explain"] = "C, Python, JavaScript, Java, Go or C#"

Verify = Callable[[Any], None]  # raises unless a model that was loaded predicts as it should


class Format(ABC):
    name: str
    suffixes: tuple[str, ...]
    start: bytes  # a pattern for the first bytes, under any compression
    writer: str  # what makes such files, for messages
    library: str | None = None  # the only one whose models it holds
    runs_code = False  # on loading
    takes_compression = False  # as in model.pkl.gz
    runs_here = True  # so that it can be loaded and timed
    leaf_bits: int | None = None

    @property
    def most_bytes(self) -> int | None:
        """The room that its processor has, if it names one."""
        return None

    @property
    def sized(self) -> str:
        """Name what `size` measures."""
        return self.name

    @abstractmethod
    def load(self, path: Path) -> Any: ...

    def dump(self, model: Any) -> bytes:
        """Return a model's bytes. A format may define `size` and `save` instead."""
        raise NotImplementedError

    def check_installed(self) -> None:  # noqa: B027
        """Raise if an extra is missing, which is better found before any long work."""

    def check_supported(self, model: Any) -> None:  # noqa: B027
        """Raise if the format cannot hold this model."""

    def ready(self, model: Any, X: Any) -> Any:
        """Return the model, with whatever the format must learn from its rows."""
        return model

    def with_leaf_bits(self, leaf_bits: int | None) -> "Format":
        if leaf_bits is not None:
            raise InputError(
                f"Rounding leaves makes no {self.name} file smaller. Leave leaf_bits out, or "
                "choose source code."
            )
        return self

    def with_options(self, **options: Any) -> "Format":
        """Return the format with the options that only some languages take."""
        for name in (name for name, value in options.items() if value is not None):
            others = _TAKEN_BY.get(name, "C, with format='c' or the ending .c")
            raise InputError(
                f"The format {self.name} has no {name}. Leave it out, or choose {others}."
            )
        return self

    def for_rough_sizes(self) -> "Format":
        """Return a format whose sizes are in proportion to its own, and quick to find."""
        return self

    def with_budget(self, max_bytes: int | None) -> "Format":
        """Return the format that writes no more than this, which only an export heeds."""
        return self

    def for_task(self, decision: Decision, rows: Any = None) -> "Format":
        """Return the format for this threshold and these rows, which only an export heeds."""
        return self

    def check_replaceable(self, path: Path) -> None:  # noqa: B027
        """Raise if saving under this name would destroy someone's own work."""

    def paths(self, path: Path) -> list[Path]:
        """Return every file that saving under this name writes."""
        return [path]

    def size(self, model: Any) -> int | None:
        """Return the bytes before any compression, or None if the model cannot be saved."""
        return len(self.dump(model))

    def timed_call(self, model: Any, rows: Any) -> Callable[[], object]:
        """Return a call that predicts these rows as they are predicted from such a file."""
        return partial(as_predictor(model).predict, rows)

    def seconds(self, model: Any, rows: Any, patience: float) -> float | None:
        """Return the time of such a call, or None if nothing here can run the file."""
        return median_seconds(self.timed_call(model, rows), patience)

    def save(self, model: Any, path: Path, verify: Verify, rows: Any) -> list[str]:
        """Write the file only if it predicts as it should once loaded. Return any cautions."""
        with replacing(path) as scratch:
            self._write(model, scratch)
            verify(self.load(scratch))
        return []

    def version_pieces(self, path: Path) -> Iterable[bytes]:
        """Return the part of a file that would name the scikit-learn that saved it."""
        return ()

    def _write(self, model: Any, path: Path) -> None:
        path.write_bytes(COMPRESSORS.get(path.suffix.lower(), bytes)(self.dump(model)))


def may_hold_a_pickle(path: Path) -> bool:
    """Return whether the name admits to a pickle. People trust a file with any other ending."""
    ending = ending_of(path.with_suffix("") if path.suffix == ".lz4" else path)
    return not ending or ending in PICKLE_ENDINGS


class Pickle(Format):
    suffixes: tuple[str, ...] = (".pkl", ".pickle")
    name, start = "pickle", rb"\x80[\x02-\x05]|ccopy_reg\n"
    writer = f"joblib.dump or pickle.dump under scikit-learn {sklearn.__version__}"
    runs_code = takes_compression = True

    def load(self, path: Path) -> Any:
        """Load a model without checking its trees, since a pickle can run any code anyway."""
        return joblib.load(path)

    def dump(self, model: Any) -> bytes:
        return pickle.dumps(model, protocol=5)

    def version_pieces(self, path: Path) -> Iterable[bytes]:
        return pieces(path)


class Joblib(Pickle):
    """This format is measured and written as a stream, since a model may be very large."""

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
