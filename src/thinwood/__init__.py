"""Make a trained ensemble far smaller and faster, with an honest account of what was lost."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thinwood import analysis, learners, methods
    from thinwood._api.compress import compress
    from thinwood._api.diff import DiffResult, diff
    from thinwood._api.estimators import PrunedClassifier, PrunedRegressor
    from thinwood._api.export import export, to_onnx
    from thinwood._api.results import CompressResult, PruneResult, SelectResult
    from thinwood._api.selection import prune, select, subset
    from thinwood._api.serving import compile
    from thinwood._experiments.compare import compare
    from thinwood._experiments.result import CompareResult
    from thinwood._export.result import ExportResult
    from thinwood._runtime.compiled import CompiledModel
    from thinwood._utils.errors import (
        InputError,
        InputTypeError,
        MissingExtraError,
        NoEstimateError,
        OutputError,
        ThinwoodError,
        VerificationError,
    )

__version__ = "0.1.0"
__all__ = [
    "CompareResult",
    "CompiledModel",
    "CompressResult",
    "DiffResult",
    "ExportResult",
    "InputError",
    "InputTypeError",
    "MissingExtraError",
    "NoEstimateError",
    "OutputError",
    "PruneResult",
    "PrunedClassifier",
    "PrunedRegressor",
    "SelectResult",
    "ThinwoodError",
    "VerificationError",
    "analysis",
    "compare",
    "compile",
    "compress",
    "diff",
    "export",
    "learners",
    "methods",
    "prune",
    "select",
    "subset",
    "to_onnx",
]

# Names load on first use, so that the command line starts without NumPy or scikit-learn.
_HOMES = {
    "compress": "_api.compress",
    **dict.fromkeys(["prune", "select", "subset"], "_api.selection"),
    **dict.fromkeys(["compile", "CompiledModel"], "_api.serving"),
    **dict.fromkeys(["export", "to_onnx", "ExportResult"], "_api.export"),
    **dict.fromkeys(["CompressResult", "PruneResult", "SelectResult"], "_api.results"),
    **{name: "_utils.errors" for name in __all__ if name.endswith("Error")},
    **dict.fromkeys(["diff", "DiffResult"], "_api.diff"),
    "compare": "_experiments.compare",
    "CompareResult": "_experiments.result",
    **dict.fromkeys(["PrunedClassifier", "PrunedRegressor"], "_api.estimators"),
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(_import_module(f"thinwood.{_HOMES[name]}"), name)
    if name in __all__:
        return _import_module(f"thinwood.{name}")
    raise AttributeError(f"module 'thinwood' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
