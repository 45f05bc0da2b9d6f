"""A user's tree model as flat tables, or a refusal that names what stands in the way."""

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from thinwood._models import editing
from thinwood._models.booster import Booster, require_fitted
from thinwood._models.boosters.bare import as_predictor, booster_in, is_bare, library_of
from thinwood._models.model import ADAPTERS, BOOSTERS, as_estimator, key_of, unwrap
from thinwood._models.sklearn import trees
from thinwood._models.sklearn.voting import Voting
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputTypeError

_READERS: dict[str, Callable[[Any], TreeEnsemble]] = {
    "DecisionTree": trees.of_tree,
    "ExtraTree": trees.of_tree,
    "RandomForest": trees.of_forest,
    "ExtraTrees": trees.of_forest,
    "BalancedRandomForest": trees.of_forest,
    "Bagging": trees.of_forest,
    "AdaBoost": trees.of_adaboost,
}
_HINTS = {
    **dict.fromkeys(["str", "PosixPath", "WindowsPath"], "The model is a path. Load it first."),
    **dict.fromkeys(["PruneResult", "CompressResult"], "The model is a result. Pass its .model."),
    "OnnxModel": "An ONNX file can only be run as it is. Pass the model that it was made from.",
}


@dataclass(frozen=True)
class TreeModel:
    """`steps`, and then `core`: a weighted vote of tables, of which there is usually one."""

    name: str
    steps: list[Any]
    core: Any
    ensembles: list[TreeEnsemble]
    weights: Floats
    votes_hard: bool
    classes: Array | None
    n_features: int
    names: list[str] | None


def as_tree_model(model: Any) -> TreeModel:
    wrappers, core = unwrap(as_estimator(model))
    steps = [step for wrapper in wrappers for step in wrapper.steps]
    if type(core) is LogisticRegression and steps and type(steps[-1]) is RandomTreesEmbedding:
        core = Pipeline([("trees", steps.pop()), ("leaves", core)])
    if ADAPTERS.get(key_of(core)) is Voting:
        return _of_voting(steps, core)
    table, predictor = _table(core), as_predictor(core)
    names = getattr(predictor, "feature_names_in_", None)
    return TreeModel(
        "compressed forest" if isinstance(core, Pipeline) else type(core).__name__,
        steps,
        core,
        [table],
        np.ones(1),
        False,
        np.array(predictor.classes_) if is_classifier(predictor) else None,
        int(predictor.n_features_in_),
        None if names is None else list(names),
    )


def snapshot(model: Any) -> Any:
    """A copy that fitting the model again leaves alone."""
    copies = {}
    for part in [model] if is_bare(model) else editing.estimators_within(model):
        if (tree := vars(part).get("tree_")) is not None:
            copies[id(tree)] = tree  # fitting makes new ones
        if (booster := booster_in(part)) is not None and library_of(booster) == "lightgbm":
            # Its own deep copy forgets the best round.
            copies[id(booster)] = pickle.loads(pickle.dumps(booster))
    return copy.deepcopy(model, copies)


def _table(core: Any) -> TreeEnsemble:
    if isinstance(core, Pipeline):
        return trees.of_embedding(*core)
    key = key_of(core)
    if key in BOOSTERS:
        booster = BOOSTERS[key](core)
        assert isinstance(booster, Booster)
        return booster.table()
    library, _, name = key.partition(".")
    family = name.removesuffix("Classifier").removesuffix("Regressor")
    if library not in ("sklearn", "imblearn") or family not in _READERS:
        raise InputTypeError(
            _HINTS.get(name)
            or f"The model is a {name}, which cannot be written as a table of trees. That takes a "
            "tree, a forest, bagged or boosted trees, a compressed model, or a vote of those."
        )
    return _READERS[family](core)


def _of_voting(steps: list[Any], core: Any) -> TreeModel:
    require_fitted(core, "estimators_")
    voting = Voting(core)
    parts = [as_tree_model(member) for member in voting.members]
    for name, part in zip(voting.names, parts, strict=True):
        if part.steps or len(part.ensembles) > 1 or part.n_features != parts[0].n_features:
            what = type(part.steps[0]).__name__ if part.steps else "vote or columns of its own"
            raise InputTypeError(
                f"The member {name!r} of this {voting.name} has a {what}, and only plain tree "
                "models can share one table of rows. Use that member on its own."
            )
    named = {tuple(part.names) for part in parts if part.names is not None}
    if len(named) > 1:
        raise InputTypeError(
            f"The members of this {voting.name} name their columns differently. Use each alone."
        )
    return replace(
        parts[0],
        name=voting.name,
        steps=steps,
        core=core,
        ensembles=[part.ensembles[0] for part in parts],
        weights=voting.combiner.weights,
        votes_hard=getattr(core, "voting", None) == "hard",
        classes=voting.classes,
        names=list(named.pop()) if named else None,
    )
