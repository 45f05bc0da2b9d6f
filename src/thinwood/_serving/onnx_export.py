"""An ONNX file's bytes, and the check of them in onnxruntime."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._arrays import Array, Floats
from thinwood._errors import ThinwoodError, VerificationError, optional, reason
from thinwood._models.flattening import Flat, flatten
from thinwood._models.inputs import check_features, count_rows, spread, take_rows
from thinwood._serving import checking
from thinwood._serving.onnx_encoder import without_encoder
from thinwood._serving.onnx_graph import build_graph, require_exportable
from thinwood._serving.onnx_model import OnnxModel
from thinwood._serving.onnx_rounding import other_roundings, splits_on_decimals
from thinwood._serving.rows import as_given, as_matrix, dense_columns

_HARD_ROWS = 2048
_MOST_GIVEN_ROWS = 20_000
_MOST_GIVEN_CELLS = 20_000_000


def check_exportable(model: Any) -> None:
    """Find out before any long work."""
    for module in ("onnx", "onnxruntime"):
        optional(module, "onnx", "Writing ONNX")
    require_exportable(_flat(model))


def onnx_bytes(model: Any) -> bytes:
    """Unchecked, for measuring."""
    return _serialised(_flat(model))


def in_onnxruntime(model: Any, X: Any) -> Callable[[], object]:
    """One call on these rows, to be timed."""
    flat = _flat(model)
    return partial(_loaded(_serialised(flat)).run, _single(_numbers(X, flat)))


def checked_onnx(model: Any, X: Any) -> tuple[bytes, list[str]]:
    """The file, checked on made-up rows and on `X` if there is one, and cautions about it."""
    flat = _flat(model)
    loaded = _loaded(content := _serialised(flat))
    _require_agreement(flat, loaded, _single(checking.hard_rows(flat, _HARD_ROWS)))
    if X is None:
        caution = (
            f"This {flat.name} splits on decimals that float32 cannot hold, so rows that were "
            "float64 may go the wrong way. Pass such rows as X, to have thresholds that suit them."
        )
        return content, [caution] * splits_on_decimals(flat)
    X = check_features(None, X)
    most = min(_MOST_GIVEN_ROWS, _MOST_GIVEN_CELLS // flat.n_features + 1)
    X = take_rows(X, spread(count_rows(X), most))
    rows = _single(_numbers(X, flat))
    _require_agreement(flat, loaded, rows)

    found, cautions = checking.gaps(flat, X, *loaded.run(rows)), []
    for other in other_roundings(flat):
        if _n_moved(found):
            theirs = checking.gaps(flat, X, *_loaded(trial := _serialised(other)).run(rows))
            if _n_moved(theirs) < _n_moved(found):
                content, found = trial, theirs
    if all(table.inputs.dtype is np.float32 for table in flat.tables):
        checking.require_agreement(flat, found, checking.SINGLE_PRECISION, "The ONNX export")
    elif _n_moved(found):
        scale = "in probability" if flat.classes is not None else "times the largest prediction"
        cautions.append(
            f"This {flat.name} compares in float64 and the file takes float32. That changes the "
            f"prediction for {_n_moved(found):,} of {len(found):,} rows checked, by up to "
            f"{found.max():.2g} {scale}. To avoid it, train the model on float32 rows."
        )
    if sparse.issparse(X) and any(table.inputs.library == "xgboost" for table in flat.tables):
        cautions.append(
            "XGBoost reads an absent sparse cell as missing. Give the file NaN there, not 0."
        )
    return content, cautions


def _flat(model: Any) -> Flat:
    return without_encoder(flatten(model))


def _serialised(flat: Flat) -> bytes:
    return bytes(build_graph(flat).SerializeToString())


def _loaded(content: bytes) -> OnnxModel:
    try:
        return OnnxModel(content)
    except ThinwoodError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise VerificationError(
            f"onnxruntime cannot load the export: {reason(error)}. Save the model with joblib."
        ) from error


def _numbers(X: Any, flat: Flat) -> Array:
    matrix: Array = as_matrix(X, flat, inputs := flat.tables[0].inputs)
    return (
        dense_columns(matrix, np.arange(flat.n_features), inputs)
        if sparse.issparse(matrix)
        else matrix
    )


def _single(rows: Array) -> Array:
    with np.errstate(over="ignore"):
        return rows.astype(np.float32)


def _n_moved(gaps: Floats) -> int:
    return int((gaps > checking.SINGLE_PRECISION).sum())


def _require_agreement(flat: Flat, loaded: OnnxModel, rows: Array) -> None:
    found = checking.gaps(flat, as_given(rows, flat), *loaded.run(rows))
    checking.require_agreement(flat, found, checking.SINGLE_PRECISION, "The ONNX export")
