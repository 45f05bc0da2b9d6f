"""An ONNX file's bytes, and the check of them in onnxruntime."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._models.inputs import check_features
from thinwood._models.tree_model import TreeModel, as_tree_model
from thinwood._serving import verify
from thinwood._serving.onnx.encoder import without_encoder
from thinwood._serving.onnx.graph import build_graph, require_exportable
from thinwood._serving.onnx.rounding import other_roundings, splits_on_decimals
from thinwood._serving.onnx.runtime import OnnxModel
from thinwood._serving.rows import as_given, as_matrix, dense_columns
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import ThinwoodError, VerificationError, optional, reason
from thinwood._utils.rows import count_rows, spread, take_rows

_HARD_ROWS = 2048
_MOST_GIVEN_ROWS = 20_000
_MOST_GIVEN_CELLS = 20_000_000


def check_exportable(model: Any) -> None:
    """Find out before any long work."""
    for module in ("onnx", "onnxruntime"):
        optional(module, "onnx", "Writing ONNX")
    require_exportable(_tree_model(model))


def onnx_bytes(model: Any) -> bytes:
    """Unchecked, for measuring."""
    return _serialised(_tree_model(model))


def in_onnxruntime(model: Any, X: Any) -> Callable[[], object]:
    """One call on these rows, to be timed."""
    tree_model = _tree_model(model)
    return partial(_loaded(_serialised(tree_model)).run, _single(_numbers(X, tree_model)))


def checked_onnx(model: Any, X: Any) -> tuple[bytes, list[str]]:
    """The file, checked on made-up rows and on `X` if there is one, and cautions about it."""
    tree_model = _tree_model(model)
    loaded = _loaded(content := _serialised(tree_model))
    _require_agreement(tree_model, loaded, _single(verify.hard_rows(tree_model, _HARD_ROWS)))
    if X is None:
        caution = (
            f"This {tree_model.name} splits on decimals that float32 cannot hold, so rows that "
            "were float64 may go the wrong way. Pass such rows as X, to have thresholds that suit "
            "them."
        )
        return content, [caution] * splits_on_decimals(tree_model)
    X = check_features(None, X)
    most = min(_MOST_GIVEN_ROWS, _MOST_GIVEN_CELLS // tree_model.n_features + 1)
    X = take_rows(X, spread(count_rows(X), most))
    rows = _single(_numbers(X, tree_model))
    _require_agreement(tree_model, loaded, rows)

    found, cautions = verify.gaps(tree_model, X, *loaded.run(rows)), []
    for other in other_roundings(tree_model):
        if _n_moved(found):
            theirs = verify.gaps(tree_model, X, *_loaded(trial := _serialised(other)).run(rows))
            if _n_moved(theirs) < _n_moved(found):
                content, found = trial, theirs
    if all(ensemble.rules.dtype is np.float32 for ensemble in tree_model.ensembles):
        verify.require_agreement(tree_model, found, verify.SINGLE_PRECISION, "The ONNX export")
    elif _n_moved(found):
        scale = (
            "in probability" if tree_model.classes is not None else "times the largest prediction"
        )
        cautions.append(
            f"This {tree_model.name} compares in float64 and the file takes float32. That "
            f"changes the prediction for {_n_moved(found):,} of {len(found):,} rows checked, "
            f"by up to {found.max():.2g} {scale}. To avoid it, train the model on "
            "float32 rows."
        )
    every_rules = (ensemble.rules for ensemble in tree_model.ensembles)
    library = next((rules.library for rules in every_rules if rules.absent_is_missing), None)
    if sparse.issparse(X) and library:
        cautions.append(
            f"{library} reads an absent sparse cell as missing. Give the file NaN there, not 0."
        )
    return content, cautions


def _tree_model(model: Any) -> TreeModel:
    return without_encoder(as_tree_model(model))


def _serialised(tree_model: TreeModel) -> bytes:
    return bytes(build_graph(tree_model).SerializeToString())


def _loaded(content: bytes) -> OnnxModel:
    try:
        return OnnxModel(content)
    except ThinwoodError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise VerificationError(
            f"onnxruntime cannot load the export: {reason(error)}. Save the model with joblib."
        ) from error


def _numbers(X: Any, tree_model: TreeModel) -> Array:
    matrix: Array = as_matrix(X, tree_model, rules := tree_model.ensembles[0].rules)
    columns = np.arange(tree_model.n_features)
    return dense_columns(matrix, columns, rules) if sparse.issparse(matrix) else matrix


def _single(rows: Array) -> Array:
    with np.errstate(over="ignore"):
        return rows.astype(np.float32)


def _n_moved(gaps: Floats) -> int:
    return int((gaps > verify.SINGLE_PRECISION).sum())


def _require_agreement(tree_model: TreeModel, loaded: OnnxModel, rows: Array) -> None:
    found = verify.gaps(tree_model, as_given(rows, tree_model), *loaded.run(rows))
    verify.require_agreement(tree_model, found, verify.SINGLE_PRECISION, "The ONNX export")
