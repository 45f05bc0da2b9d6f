"""A user's tree model as plain arrays, or a refusal that names what stands in the way."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from thinwood._models.model import as_estimator
from thinwood._models.registry import as_predictor, every_part, family_of, library_for
from thinwood._models.sklearn import trees
from thinwood._models.sklearn.voting import Voting
from thinwood._models.wrappers import OwnWrapper, unwrap
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputTypeError

_HINTS = {
    **dict.fromkeys(["str", "PosixPath", "WindowsPath"], "The model is a path. Load it first."),
    **dict.fromkeys(["PruneResult", "CompressResult"], "The model is a result. Pass its .model."),
    "OnnxModel": "An ONNX file can only be run as it is. Pass the model that it was made from.",
}


@dataclass(frozen=True)
class TreeModel:
    """`steps`, and then `core`: a weighted vote of ensembles, of which there is usually one."""

    name: str
    steps: list[Any]
    core: Any
    ensembles: list[TreeEnsemble]
    weights: Floats
    votes_hard: bool
    classes: Array | None
    n_features: int
    names: list[str] | None

    @property
    def sums_in_float32(self) -> bool:
        return any(ensemble.rules.sum_precision is np.float32 for ensemble in self.ensembles)


def as_tree_model(model: Any) -> TreeModel:
    wrappers, core = unwrap(as_estimator(model))
    if any(wrapper.transform_output for wrapper in wrappers):
        raise InputTypeError(
            f"This {type(model).__name__} changes what its trees predict, which a table of trees "
            "cannot hold. Use the model as it is."
        )
    steps = [step for wrapper in wrappers for step in wrapper.steps]
    if type(core) is LogisticRegression and steps and type(steps[-1]) is RandomTreesEmbedding:
        core = Pipeline([("trees", steps.pop()), ("leaves", core)])
    if family_of(core).adapter is Voting:
        return _of_voting(steps, core)
    ensemble, predictor = _ensemble(core), as_predictor(core)
    names = getattr(predictor, "feature_names_in_", None)
    return TreeModel(
        "compressed forest" if isinstance(core, Pipeline) else type(core).__name__,
        steps,
        core,
        [ensemble],
        np.ones(1),
        False,
        np.array(predictor.classes_) if is_classifier(predictor) else None,
        int(predictor.n_features_in_),
        None if names is None else list(names),
    )


def snapshot(model: Any) -> Any:
    """A copy of the stock model, which fitting it again leaves alone."""
    while held := OwnWrapper.parts(model):
        model = held[0][1]
    copies = {}
    for part in every_part(model):
        copies.update(library_for(part).copies(part))
    return copy.deepcopy(model, copies)


def _ensemble(core: Any) -> TreeEnsemble:
    if isinstance(core, Pipeline):
        return trees.of_embedding(*core)
    if (read := family_of(core).trees) is None:
        name = type(core).__name__
        raise InputTypeError(
            _HINTS.get(name)
            or f"The model is a {name}, which cannot be written as a table of trees. That takes a "
            "tree, a forest, bagged or boosted trees, a compressed model, or a vote of those."
        )
    return read(core)


def _of_voting(steps: list[Any], core: Any) -> TreeModel:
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
