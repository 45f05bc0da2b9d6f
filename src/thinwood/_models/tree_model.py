"""A user's tree model as plain arrays, or a refusal that names what stands in the way."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from thinwood._metrics.task import OUTLIERS, Task
from thinwood._models import editing, targets
from thinwood._models.adapter import require_fitted
from thinwood._models.branches import Branches, of_branch
from thinwood._models.calibrated.adapter import calibrator_of, reads_raw
from thinwood._models.inputs import as_written, check_thresholds, gives_raw_scores
from thinwood._models.lowered import Lowered
from thinwood._models.model import as_estimator
from thinwood._models.registry import as_predictor, every_part, family_of, library_for
from thinwood._models.sklearn import trees
from thinwood._models.sklearn.bagging import Bagging
from thinwood._models.sklearn.voting import Voting
from thinwood._models.wrappers import ThinwoodWrapper, decision_of, steps_of, unwrap
from thinwood._trees import heads
from thinwood._trees.tree import are_indexes, damaged
from thinwood._utils.arrays import Floats
from thinwood._utils.errors import InputTypeError

_HINTS = {
    **dict.fromkeys(["str", "PosixPath", "WindowsPath"], "The model is a path. Load it first."),
    **dict.fromkeys(["PruneResult", "CompressResult"], "The model is a result. Pass its .model."),
    "OnnxModel": "An ONNX file can only be run as it is. Pass the model that it was made from.",
}


def as_tree_model(model: Any) -> Lowered:
    wrappers, core = unwrap(model := as_estimator(model))
    check_thresholds(model)
    steps = steps_of(wrappers)
    if type(core) is LogisticRegression and steps and type(steps[-1]) is RandomTreesEmbedding:
        core = Pipeline([("trees", steps.pop()), ("leaves", core)])
    if type(core) is CalibratedClassifierCV:
        inner = _of_calibrated(core)
    elif family_of(core).adapter is Bagging and (bagged := _of_bagged_ensembles(core)):
        inner = bagged
    else:
        inner = _of_voting(core) if family_of(core).adapter is Voting else _of_ensemble(core)
    core, head, amplifies_rounding = inner.core, inner.head, inner.amplifies_rounding
    for wrapper in reversed(wrappers):
        core = wrapper.around(core) if wrapper.changes_answers else core
        if wrapper.transformer is not None:
            head = heads.in_turn(head, targets.inverse_of(wrapper.transformer))
            amplifies_rounding |= targets.amplifies_rounding(wrapper.transformer)
    task, scale = inner.task, inner.ensembles[0].decision_scale
    task = replace(
        task,
        decision=decision_of(wrappers, task.classes, None if head else scale) or task.decision,
        has_probabilities=task.has_probabilities and not gives_raw_scores(model),
    )
    steps += inner.steps
    return replace(
        inner, steps=steps, core=core, head=head, task=task, amplifies_rounding=amplifies_rounding
    )


def snapshot(model: Any) -> Any:
    """A copy of the stock model, which fitting it again leaves alone."""
    while held := ThinwoodWrapper.parts(model):
        model = held[0][1]
    copies = {}
    for part in every_part(model):
        copies.update(library_for(part).copies(part))
    return copy.deepcopy(model, copies)


def _of_ensemble(core: Any) -> Lowered:
    name, (steps, core) = type(core).__name__, library_for(core).for_serving(core)
    if isinstance(core, Pipeline):
        name, ensemble = "compressed forest", trees.of_embedding(*core)
    elif (read := family_of(core).trees) is not None:
        ensemble = read(core)
    else:
        raise InputTypeError(
            _HINTS.get(name)
            or f"The model is a {name}, which cannot be written as a table of trees. That takes a "
            "tree, a forest, bagged or boosted trees, a compressed model, or a vote of those. "
            "Use the model as it is."
        )
    predictor, offset = as_predictor(core), getattr(core, "offset_", None)
    names = getattr(predictor, "feature_names_in_", None)
    classes = np.array(predictor.classes_) if is_classifier(predictor) else None
    task = Task.of(classes) if offset is None else OUTLIERS
    return Lowered(
        name,
        steps,
        core,
        [ensemble],
        task.with_threshold(ensemble.threshold),
        int(predictor.n_features_in_),
        None if names is None else list(names),
        ensemble.head,
        offset=None if offset is None else float(offset),
    )


def _of_voting(core: Any) -> Lowered:
    voting, is_hard = Voting(core), getattr(core, "voting", None) == "hard"
    parts = [as_tree_model(member) for member in voting.members]
    for name, part in zip(voting.names, parts, strict=True):
        if part.votes_hard or (is_hard and (part.head or part.threshold)):
            raise InputTypeError(
                f"The member {name!r} of this {voting.name} decides by more than its trees, which "
                "a hard vote cannot hold here. Vote softly, or use that member on its own."
            )
    joined, members = _side_by_side(voting.name, parts, voting.combiner.weights)
    core = editing.replaced(core, estimators_=members)
    return replace(joined, core=core, task=voting.task, votes_hard=is_hard)


def _of_bagged_ensembles(core: Any) -> Lowered | None:
    """Bagging of scikit-learn's forests or boosters, as in an EasyEnsemble; or else None."""
    members = [trees.split_samplers(member)[1] for member in vars(core).get("estimators_", [])]
    if not members or editing.package_of(members[0]) not in ("sklearn", "imblearn"):
        return None
    if not all(family_of(members[0])):  # it must be an ensemble, and one that can be served
        return None
    bagging, parts = Bagging(core), []
    for member, columns in zip(members, core.estimators_features_, strict=True):
        part = _of_ensemble(member)
        (ensemble,) = part.ensembles
        if part.n_outputs != bagging.task.n_outputs or ensemble.rules.labels:
            raise InputTypeError(
                f"A member of this {bagging.name} lacked some of the classes, or reads text, so it "
                "cannot be written as a table of trees. Use the model as it is."
            )
        if not are_indexes(columns, core.n_features_in_) or len(columns) != part.n_features:
            raise damaged("a member's list of features does not fit it")
        nodes = ensemble.nodes._replace(feature=np.take(columns, ensemble.nodes.feature))
        read = np.delete(columns, list(ensemble.rules.unread))
        rules = replace(ensemble.rules, unread=frozenset(range(core.n_features_in_)) - set(read))
        parts.append(replace(part, ensembles=[replace(ensemble, nodes=nodes, rules=rules)]))
    joined, _ = _side_by_side(bagging.name, parts, np.ones(len(parts)))
    names = list(getattr(core, "feature_names_in_", [])) or None
    return replace(
        joined, core=core, task=bagging.task, n_features=core.n_features_in_, names=names
    )


def _of_calibrated(core: Any) -> Lowered:
    require_fitted(core, "calibrated_classifiers_")
    pairs, name = core.calibrated_classifiers_, type(core).__name__
    parts = [_with_calibrator(as_tree_model(pair.estimator), pair) for pair in pairs]
    if any(part.n_outputs != len(core.classes_) for part in parts):
        raise InputTypeError(
            f"A fold of this {name} lacked some of the classes. Fit it with stratified folds."
        )
    joined, members = _side_by_side(name, parts, np.ones(len(parts)))
    pairs = [
        editing.replaced(pair, estimator=own) for pair, own in zip(pairs, members, strict=True)
    ]
    core = editing.replaced(core, calibrated_classifiers_=pairs)
    amplifies_rounding = joined.amplifies_rounding or core.method != "sigmoid"
    return replace(
        joined,
        core=core,
        task=Task.of(np.array(core.classes_)),
        amplifies_rounding=amplifies_rounding,
    )


def _with_calibrator(model: Lowered, pair: Any) -> Lowered:
    if not reads_raw(pair):
        scores = heads.in_turn(model.head, heads.second if model.n_outputs == 2 else None)
        return replace(model, head=heads.in_turn(scores, calibrator_of(pair)))
    raws = [replace(part, link="raw", second_wins_ties=False) for part in model.ensembles]
    difference = heads.difference if raws[0].n_outputs == 2 else None
    each = [heads.in_turn(difference, partial(heads.scaled, raw.decision_scale)) for raw in raws]
    # Only bagging has several ensembles and a decision function, which is the mean of theirs.
    mean = heads.voted(each, [raw.n_outputs for raw in raws], np.ones(len(raws)))
    head = heads.in_turn(mean if len(raws) > 1 else each[0], calibrator_of(pair))
    return replace(model, ensembles=raws, head=head)


def _side_by_side(name: str, parts: list[Lowered], weights: Floats) -> tuple[Lowered, list[Any]]:
    """Their weighted mean, and what takes each one's place in its `core`."""
    first, members = parts[0], [part.core for part in parts]
    if len(parts) == 1:
        return replace(first, name=name), members
    joined = replace(
        first,
        name=name,
        ensembles=[ensemble for part in parts for ensemble in part.ensembles],
        head=heads.voted([part.head for part in parts], [own.n_columns for own in parts], weights),
        amplifies_rounding=any(part.amplifies_rounding for part in parts),
    )
    widths, names = zip(*map(_inputs_of, parts), strict=True)
    spellings = {tuple(one.replace(" ", "_") for one in columns) for columns in names if columns}
    if len(set(filter(None, widths))) > 1 or len(spellings) > 1:
        raise InputTypeError(
            f"The members of this {name} take other columns, or name them differently. "
            "Use each alone."
        )
    named = as_written(map(list, filter(None, names)))
    if not any(part.steps for part in parts):
        return replace(joined, names=named), members
    branches: list[Lowered] = []
    for at, part in enumerate(parts):  # a part's own branches join the others
        first_at, shared = len(branches), part.steps[:-1]
        branches += [replace(one, steps=[*shared, *one.steps]) for one in part.branches] or [part]
        place = slice(first_at, len(branches)) if part.branches else first_at
        members[at] = of_branch(place, members[at])
    step = Branches([one.steps for one in branches], next(filter(None, widths), None), named)
    return replace(joined, steps=[step], branches=branches), members


def _inputs_of(model: Lowered) -> tuple[int | None, tuple[str, ...]]:
    if not model.steps:
        return model.n_features, tuple(model.names or ())
    first = model.steps[0]
    return getattr(first, "n_features_in_", None), tuple(getattr(first, "feature_names_in_", ()))
