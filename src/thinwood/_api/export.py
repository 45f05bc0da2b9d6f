"""`thinwood.export` and `thinwood.to_onnx`."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from thinwood._api.docstrings import with_shared_parameters
from thinwood._data.settings import check_bytes
from thinwood._export.result import ExportResult
from thinwood._files.exports import Exported, Onnx
from thinwood._files.output import check_outputs
from thinwood._files.registry import FORMATS
from thinwood._metrics.task import MOST_PROBABLE, Decision, check_decision
from thinwood._models.registry import parse
from thinwood._trees.tree import check_leaf_bits
from thinwood._utils.errors import InputError, InputTypeError, listing


@with_shared_parameters
def export(
    model: Any,
    path: str | PathLike[str],
    X: Any = None,
    leaf_bits: int | None = None,
    *,
    threshold: float | None = None,
    pos_label: Any = None,
    package: str | None = None,
    table: str | None = None,
    dialect: str | None = None,
    cpu: str | None = None,
    input_type: str | None = None,
    layout: str | None = None,
    max_bytes: int | str | None = None,
    explain: bool = False,
) -> ExportResult:
    """Write a model and its pipeline as code that needs nothing installed.

    The result is run and compared with the model before the file is saved.

    Parameters
    ----------
    model : fitted estimator
        As in `thinwood.compile`. A pipeline may impute, scale, encode and select columns.
    path : path
        Its ending gives the language: ``.c`` (with a ``.h``), ``.h`` (C in one header), ``.py``,
        ``.java``, ``.go``, ``.cs``, ``.sql`` or ``.onnx``; or for JavaScript ``.mjs`` (a module) or
        ``.cjs`` (a plain script).
    X : rows, optional
        Real rows to check on, besides synthetic ones that lie on the thresholds. They show which
        columns are float32, and whether C and ONNX must take doubles. They also supply any
        categories that the model does not record. Most pipelines with a scaler need them.
    leaf_bits : {8, 16}, optional
        Rounds the leaves and weights of source code. The result says what changed.
    threshold : float, optional
        The file's label is `pos_label` wherever that class is at least this probable, and otherwise
        the most probable of the others. By default it is the label that the model predicts.
    pos_label : label, optional
        The class of `threshold`. It is needed unless there are two classes, one of which is 1.
    package : str, optional
        The package of Java or Go, or the namespace of C#. By default Go's is the file's name, and
        the others have none.
    table : str, optional
        The table that SQL selects from, by default "data". A dot parts its schema from its name,
        and dbt's ``{{ ref('name') }}`` is written as it is.
    dialect : {"sqlite", "duckdb", "postgres", "spark"}, optional
        The database that SQL is for, by default SQLite.
    {cpu, input_type, layout}
    max_bytes : int or str, optional
        A limit on the export's bytes, such as "16kB". Within it, C is written as branches if they
        fit.
    explain : bool, default False
        Adds ``contributions``, as a compiled model has it, and the covers that those need. It is
        for a sum of trees in any source code but SQL.

    Returns
    -------
    ExportResult
        What was written, and how it was checked.

    Raises
    ------
    InputTypeError
        If the model, or a step of its pipeline, is of a kind that this call does not take.
    VerificationError
        If the result does not give the model's own answers.
    OutputError
        If the file cannot be written. Any earlier one is left as it was.
    MissingExtraError
        If ONNX is asked for without the extra ``onnx``.
    InputError
        If the ending names no language, `leaf_bits` is not 8 or 16, `X` is needed, the model is
        too large for the database, or the path holds source code that thinwood did not write.

    See Also
    --------
    thinwood.compress : Make the model fit a budget in bytes first.
    thinwood.compile : Predict quickly in this process.

    Examples
    --------
    >>> import runpy
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = RandomForestClassifier(20, random_state=0).fit(X, y)
    >>> export(forest, "iris.py", X).was_run
    True
    >>> runpy.run_path("iris.py")["predict"]([[5.1, 3.5, 1.4, 0.2]])
    [0]
    """
    names = {
        "package": package,
        "table": table,
        "dialect": dialect,
        "explain": bool(explain) or None,
    }
    for_c = {"cpu": cpu, "input_type": input_type, "layout": layout}
    format = format_for(path := _checked(path), leaf_bits, max_bytes, **names, **for_c)
    result = export_to(model, path, format, X, threshold, pos_label)
    for caution in result.cautions:
        warnings.warn(caution, stacklevel=2)
    return result


def to_onnx(
    model: Any,
    path: str | PathLike[str],
    X: Any = None,
    *,
    threshold: float | None = None,
    pos_label: Any = None,
) -> Path:
    """Write a model as an ONNX file, once onnxruntime has reproduced its predictions.

    It is like `thinwood.export`, but the path need not end in ``.onnx``.

    The file takes one matrix, ``X``, or for most pipelines an input for each column.
    It gives ``label`` and ``probabilities``; for a regressor ``value``; and for raw scores, as of
    an isolation forest, ``label`` and ``scores``. It needs the extra ``onnx``.

    Parameters
    ----------
    model, X, threshold, pos_label
        As in `thinwood.export`.
    path : path
        Where to write it.

    Returns
    -------
    Path
        That of the file.

    Raises
    ------
    InputTypeError, VerificationError, OutputError, MissingExtraError
        As in `thinwood.export`.

    See Also
    --------
    thinwood.export : Also writes source code, and says how it was checked.
    """
    check_outputs([path := _checked(path)])
    format = Onnx().for_task(_decision(model, threshold, pos_label))
    for caution in format.export(model, path, X).cautions:
        warnings.warn(caution, stacklevel=2)
    return path


def format_for(
    path: Path, leaf_bits: int | None, max_bytes: int | str | None, **options: Any
) -> Exported:
    """Return the format of export that the ending of the path names."""
    exported = (format for format in FORMATS if isinstance(format, Exported))
    known = {ending: format for format in exported for ending in format.suffixes}
    if path.suffix.lower() not in known:
        raise InputError(f"The ending of {path} names no language. Use one of {', '.join(known)}.")
    format = known[path.suffix.lower()].with_leaf_bits(check_leaf_bits(leaf_bits))
    format = format.with_options(**options).with_budget(check_bytes(max_bytes))
    assert isinstance(format, Exported)
    return format


def export_to(
    model: Any, path: Path, format: Exported, X: Any, threshold: Any, pos_label: Any
) -> ExportResult:
    format = format.for_task(_decision(model, threshold, pos_label))
    check_outputs(format.paths(path))
    return format.export(model, path, X)


def _decision(model: Any, threshold: Any, pos_label: Any) -> Decision:
    if threshold is None:
        if pos_label is not None:
            raise InputError("pos_label is the class of a threshold. Pass both, or neither.")
        return MOST_PROBABLE
    classes = parse(model).lower().task.classes
    decision = check_decision(threshold, pos_label, classes, np.zeros(0, int), MOST_PROBABLE)
    # Where `prune` takes the rarest class, there are no labels here to count.
    if pos_label is None and classes is not None and 1 not in classes.tolist():
        raise InputError(
            "A threshold needs pos_label (--pos-label on the command line): one of "
            f"{listing(classes)}."
        )
    return decision


def _checked(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputTypeError(
            f"path is a {type(path).__name__}. Pass the model, and then a file's name."
        )
    return Path(path)
