"""Any table as a folded program reads it, with no step of the model run, as in an export."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thinwood._models.lowered import Lowered
from thinwood._program.folding import fold
from thinwood._program.program import Program
from thinwood._runtime.rows import RowReader, dense_columns
from thinwood._trees.ensemble import InputRules
from thinwood._utils.arrays import Floats


def as_table(program: Program, X: Any) -> pd.DataFrame:
    """Return the raw cells of `X` in the model's order. Columns that are not read hold 0."""
    if sparse.issparse(X):
        X = dense_columns(X, np.arange(X.shape[1]), sparse_rules(program.source))
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(np.asarray(X, getattr(X, "dtype", object)))
        program = replace(program, names=None)
    places = lenient_reader(program).places(X)
    needed = [at for at, column in enumerate(program.columns) if column.is_needed]
    table = pd.DataFrame(X.iloc[:, places].to_numpy(object), columns=needed, dtype=object)
    return table.reindex(columns=range(len(program.columns)), fill_value=0)


def as_numbers(program: Program, X: Any) -> Floats:
    is_plain = isinstance(X, pd.DataFrame) or type(X) is np.ndarray
    return lenient_reader(program).table(X if is_plain else as_table(program, X).to_numpy(object))


def folded_for(source: Lowered, X: Any) -> Program:
    """Return the program for the types and the storage of `X`, on which rounding depends."""
    dtype = X.dtype if isinstance(X, np.ndarray) or sparse.issparse(X) else np.dtype(np.float64)
    kinds = {kind for ensemble in source.ensembles for kind in ensemble.rules.through_float32}
    if not source.steps and dtype.kind in kinds & set("iu") and np.abs(X).max() > 2**24:
        parts = list(source.parts)
        for at, part in enumerate(parts):
            if part.rules.through_float32:
                parts[at] = replace(part, rules=replace(part.rules, dtype=np.float32))
        source = replace(source, parts=parts)
        return fold(source, dict.fromkeys(range(source.n_features), np.float32))
    folded = fold(source, is_sparse=(is_sparse := sparse.issparse(X) and bool(source.steps)))
    dtypes = [dtype] * len(folded.columns)
    if isinstance(X, pd.DataFrame) and X.columns.is_unique:
        dtypes = (X.dtypes.reindex(folded.names) if folded.names else X.dtypes).tolist()
    narrow = {
        at: dtype.type
        for at, dtype in enumerate(dtypes)
        if isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float32)
    }
    is_narrow = folded.computes and np.float32 in narrow.values()
    return fold(source, narrow, is_sparse) if is_narrow else folded


def lenient_reader(program: Program) -> RowReader:
    return RowReader(program, is_strict=False)


def sparse_rules(model: Lowered) -> InputRules:
    """Return the rules that say what an absent cell means. To a step it is zero."""
    return InputRules() if model.steps else model.parts[0].rules
