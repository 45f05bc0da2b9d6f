"""The parser, and its tables. A new library, wrapper or combination is one line in them."""

import copy
import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

from sklearn.ensemble import RandomTreesEmbedding, StackingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from thinwood._models import wrappers
from thinwood._models.adapter import Adapter
from thinwood._models.booster import booster_in
from thinwood._models.calibrated import Calibration
from thinwood._models.catboost.library import CatBoostLibrary
from thinwood._models.editing import estimators_within, package_of
from thinwood._models.library import BoosterView, Family, Library
from thinwood._models.lightgbm.library import LightGBMLibrary
from thinwood._models.lowered import Lowered
from thinwood._models.model import Model, Node, Parts
from thinwood._models.sklearn.bagging import Bag
from thinwood._models.sklearn.heterogeneous import Stack, Vote, as_voting
from thinwood._models.sklearn.library import ImbalancedLearn, Learners, ScikitLearn
from thinwood._models.sklearn.trees import of_embedding, of_stacked_forest
from thinwood._models.xgboost.library import XGBoostLibrary
from thinwood._utils.errors import InputTypeError

_LIBRARIES = (
    ScikitLearn,
    ImbalancedLearn,
    Learners,
    XGBoostLibrary,
    LightGBMLibrary,
    CatBoostLibrary,
)
LIBRARIES: dict[str, Library] = {library.name: library() for library in _LIBRARIES}

# By package and exact class, less "Classifier" or the like, so that no library need be imported.
# A subclass is not listed, since it may predict in its own way.
NODES: dict[str, type[Node]] = {
    "sklearn.FrozenEstimator": wrappers.FrozenWrapper,
    "sklearn.Pipeline": wrappers.PipelineWrapper,
    "imblearn.Pipeline": wrappers.PipelineWrapper,
    "sklearn.GridSearchCV": wrappers.SearchWrapper,
    "sklearn.RandomizedSearchCV": wrappers.SearchWrapper,
    "sklearn.HalvingGridSearchCV": wrappers.SearchWrapper,
    "sklearn.HalvingRandomSearchCV": wrappers.SearchWrapper,
    "sklearn.FixedThreshold": wrappers.ThresholdWrapper,
    "sklearn.TunedThresholdClassifierCV": wrappers.ThresholdWrapper,
    "sklearn.TransformedTarget": wrappers.TargetWrapper,
    "thinwood.Pruned": wrappers.ThinwoodWrapper,
    "thinwood.Compiled": wrappers.ThinwoodWrapper,
    "thinwood.CompiledModel": wrappers.ThinwoodWrapper,
    "thinwood.CompiledDetector": wrappers.ThinwoodWrapper,
    "sklearn.CalibratedClassifierCV": Calibration,
    "sklearn.Voting": Vote,
    "sklearn.Stacking": Stack,
    "sklearn.Bagging": Bag,
    "imblearn.BalancedBagging": Bag,
    "imblearn.EasyEnsemble": Bag,
}
_KINDS = tuple(dict.fromkeys(NODES.values()))
_PASS_THE_SOURCE = "Pass the model that it was made from."
_HINTS = {
    **dict.fromkeys(["str", "PosixPath", "WindowsPath"], "The model is a path. Load it first."),
    **dict.fromkeys(["PruneResult", "CompressResult"], "The model is a result. Pass its .model."),
    "OnnxModel": f"An ONNX file can only be run as it is. {_PASS_THE_SOURCE}",
}


def parse(estimator: Any) -> Model:
    """Return the model of a fitted estimator, or of the vote of a list of them."""
    return Model(read(as_estimator(estimator)))


def read(estimator: Any) -> Node:
    """Return the node of any object, fitted or not. Nothing is checked or copied."""
    family = family_of(estimator)
    kind = NODES.get(f"{package_of(estimator)}.{_stem_of(estimator)}")
    kind = kind or (Node if family.adapter else _Single)
    return kind(estimator, library_for(estimator), family, read)


def as_estimator(estimator: Any) -> Any:
    return as_voting(estimator) if isinstance(estimator, list | tuple | Mapping) else estimator


class _Single(Node):
    """An estimator with no members to choose from: a tree, a step, or one of an unknown class."""

    @staticmethod
    def parts_of(estimator: Any) -> Parts:
        """Return the parts of a subclass of a known kind, which still tell of its columns."""
        return next(filter(None, (kind.parts_of(estimator) for kind in _KINDS)), [])

    @staticmethod
    def members_of(estimator: Any) -> list[Any]:
        return next(filter(None, (kind.members_of(estimator) for kind in _KINDS)), [])

    def adapt(self) -> Adapter:
        estimator, what = self.estimator, f"a {self.name}"
        if not hasattr(estimator, "get_params") or isinstance(estimator, type):
            refuse_no_model(estimator)
        if self.name == "OnnxModel":
            raise InputTypeError(f"An ONNX file is for serving. {_PASS_THE_SOURCE}")
        is_split = type(estimator).__module__ in ("sklearn.multiclass", "sklearn.multioutput")
        if is_split and hasattr(estimator, "estimators_"):
            raise InputTypeError(
                f"The model is {what}, which holds several whole models. Pass each of its "
                "estimators_ on its own, with that one's target, and put the results back."
            )
        known = (item for library in LIBRARIES.values() for item in library.families.items())
        families = ", ".join({stem: None for stem, family in known if family.adapter})
        raise InputTypeError(
            f"The model is {what}, which thinwood cannot prune. Pass a fitted {families} or list "
            "of estimators, or give its members' predictions to thinwood.select."
        )

    def lower(self, steps: list[Any]) -> Lowered:
        if self.name in _HINTS:
            raise InputTypeError(_HINTS[self.name])
        readers: dict[type, Any] = {RandomTreesEmbedding: of_embedding}
        if hasattr(self.estimator, "_trees_are_summed"):
            readers[StackingRegressor] = of_stacked_forest
        if steps and type(steps[-1]) in readers and type(self.estimator) is LogisticRegression:
            core = Pipeline([("trees", steps[-1]), ("leaves", self.estimator)])
            trees = readers[type(steps[-1])](*core)
            return self._lowered("compressed forest", steps[:-1], core, trees)
        return super().lower(steps)


def refuse_no_model(estimator: Any) -> None:
    """Refuse what is often passed by mistake, and anything else that cannot predict."""
    name = type(estimator).__name__
    if isinstance(estimator, str | PathLike):
        raise InputTypeError(
            f"The model is the path {estimator!r}. Pass joblib.load({estimator!r})."
        )
    if name in ("PruneResult", "CompressResult"):
        raise InputTypeError(_HINTS[name])
    is_class, can_answer = isinstance(estimator, type), hasattr(estimator, "predict_proba")
    if is_class or not (can_answer or callable(estimator) or hasattr(estimator, "predict")):
        what = f"the class {estimator.__name__}" if is_class else f"a {name}"
        raise InputTypeError(f"The model is {what}, which cannot predict. Pass a fitted estimator.")


def library_for(estimator: Any) -> Library:
    """Return its library. Any other estimator, and a booster without trees, is scikit-learn's."""
    name = estimator.library if isinstance(estimator, BoosterView) else package_of(estimator)
    library = LIBRARIES.get(name)
    if library is None or (library.file_starts and booster_in(estimator) is None):
        return LIBRARIES["sklearn"]
    return library


def family_of(estimator: Any) -> Family:
    library = LIBRARIES.get(package_of(estimator))
    return (library and library.families.get(_stem_of(estimator))) or Family(None, None)


def _stem_of(estimator: Any) -> str:
    return re.sub("(Classifier|Regressor|Ranker)$", "", type(estimator).__name__)


def as_predictor(estimator: Any) -> Any:
    """Return the estimator, or a view of it if it lacks scikit-learn's interface."""
    return library_for(estimator).predictor(estimator)


def innermost(estimator: Any) -> Any:
    """Return the estimator inside all of its wrappers, which need not be fitted."""
    return read(estimator).nested()[-1].estimator


def every_part(estimator: Any) -> list[Any]:
    """Return the estimator and all those nested in it. A library's bare booster counts as one."""
    parts = list(estimators_within(estimator))
    return [estimator] if not parts and family_of(estimator).adapter else parts


def snapshot(estimator: Any) -> Any:
    """Return a copy of the stock model, which fitting the original again leaves alone."""
    while isinstance(node := read(estimator), wrappers.ThinwoodWrapper) and node.parts:
        estimator = node.parts[0].estimator
    copies = {}
    for part in every_part(estimator):
        copies.update(library_for(part).copies(part))
    return copy.deepcopy(estimator, copies)


def count_nodes(estimator: Any) -> int | None:
    """Count the splits and leaves of the trees that it predicts with. Without trees, give None."""
    parts = every_part(estimator)
    # A balanced forest holds a second copy of each tree in its pipelines.
    copies = {id(p[-1]) for part in parts for p in vars(part).get("pipelines_", ())}
    copies -= {id(t) for part in parts if "pipelines_" in vars(part) for t in part.estimators_}
    return sum(library_for(part).n_nodes(part) for part in parts if id(part) not in copies) or None
