"""An ONNX file's bytes, and the check of them in onnxruntime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from thinwood._arrays import Array, Floats
from thinwood._errors import InputError, ThinwoodError, VerificationError, optional, reason
from thinwood._models.flattening import Flat, flatten
from thinwood._models.inputs import count_rows, spread, take_rows
from thinwood._serving import checking
from thinwood._serving.onnx_graph import build_graph, require_exportable
from thinwood._serving.onnx_model import OnnxModel
from thinwood._serving.rows import as_given, as_matrix, dense_columns

_HARD_ROWS = 2048
_MOST_GIVEN_ROWS = 10_000
_MOST_GIVEN_CELLS = 20_000_000


def check_exportable(model: Any) -> None:
    """Find out before any long work."""
    for module in ("onnx", "onnxruntime"):
        optional(module, "onnx", "Writing ONNX")
    require_exportable(flatten(model))


def onnx_bytes(model: Any) -> bytes:
    return bytes(build_graph(flatten(model)).SerializeToString())


def write_onnx(model: Any, path: Path, X: Any, caution: Callable[[str], None]) -> None:
    """Write `path` and check it, on made-up rows and on `X` if there is one."""
    flat = flatten(model)
    path.write_bytes(build_graph(flat).SerializeToString())
    run = _loaded(path).run
    rows = checking.hard_rows(flat, _HARD_ROWS).astype(np.float32)
    _require_agreement(flat, rows, *run(rows))
    if X is None:
        return
    if not count_rows(X):
        raise InputError("X has no rows. Pass some rows to check the file on, or leave X out.")
    most = min(_MOST_GIVEN_ROWS, _MOST_GIVEN_CELLS // flat.n_features + 1)
    X, inputs = take_rows(X, spread(count_rows(X), most)), flat.tables[0].inputs
    exact = as_matrix(X, flat, inputs)
    if not isinstance(exact, np.ndarray):
        exact = dense_columns(exact, np.arange(flat.n_features), inputs)
    with np.errstate(over="ignore"):
        rows = exact.astype(np.float32)
    said = run(rows)
    _require_agreement(flat, rows, *said)
    moved = checking.gaps(flat, as_given(exact, flat), *said) > checking.SINGLE_PRECISION
    if moved.any():
        caution(
            f"This {flat.name} compares in float64 and the file takes float32. That rounding "
            f"changes the prediction for {moved.sum():,} of {len(moved):,} of your rows. To "
            "avoid it, train the model on float32 rows."
        )


def _loaded(path: Path) -> OnnxModel:
    try:
        return OnnxModel(path.read_bytes())
    except ThinwoodError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise VerificationError(
            f"onnxruntime cannot load the export: {reason(error)}. Save the model with joblib."
        ) from error


def _require_agreement(flat: Flat, rows: Array, said: Floats, labels: Array | None) -> None:
    found = checking.gaps(flat, as_given(rows, flat), said, labels)
    checking.require_agreement(flat, found, checking.SINGLE_PRECISION, "The ONNX export")
