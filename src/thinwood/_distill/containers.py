"""What a student is written as: the class of its booster, or stock scikit-learn estimators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import Bunch

from thinwood._distill import Options
from thinwood._metrics.task import Task
from thinwood._models import editing
from thinwood._models.adapter import BaggedAdapter
from thinwood._models.sklearn.boosting import HistGradientBoosting
from thinwood._models.sklearn.trees import nodes_of, with_tree
from thinwood._trees.heads import Link
from thinwood._trees.tree import Tree, rounded_down
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import Finding, InputError, InputTypeError

# scikit-learn takes its time by the tree, however small. These limits keep a result no slower than
# its forest: a booster's tree costs under a third of a forest's, and a pipeline about six trees.
_BOOSTER_TREES_PER_TREE, _SHARE_OF_TREES, _TREES_FOR_A_PIPELINE = 3, 0.8, 6
_FEWEST_TREES = 8


class Container(NamedTuple):
    """A container writes a sum of trees as a model that loads without thinwood."""

    link: Link
    build: Callable[..., Any]  # from trees and an intercept
    shares_trees: bool  # among the classes
    fewest_nodes: int = 3
    findings: Sequence[Finding] = ()
    changes_class: bool = False  # as the caller asked, so that the original will not do
    most_trees: int | None = None  # with which it is no slower than the original
    row_hessians: Callable[[Floats, Array], Floats] | None = None  # from raw scores and targets


class Signature(NamedTuple):
    """What a stock student must take and give."""

    classes: Array | None
    link: Link
    constraints: Ints  # by feature
    names: Array | None = None
    n_jobs: int | None = None


def black_box_container(task: Task, options: Options) -> Container:
    """Return the container of any teacher's students. Its `build` also takes a `signature`."""
    link = link_for(task, is_positive=(task.objective.variance_power or 0) >= 1)
    if options.container == "pipeline" and not task.has_classes:
        raise InputError("container is 'pipeline', but this model has no classes. Leave it out.")
    if options.container == "pipeline" or (link == "softmax" and options.container == "auto"):
        return Container(link, as_pipeline, True, changes_class=True)
    return Container(
        link, as_booster, False, task.n_outputs + 2 if link == "softmax" else 3, changes_class=True
    )


def forest_container(forest: BaggedAdapter, prepared: Any, options: Options) -> Container:
    """Return the container for a forest's students, which must take rows like `prepared`."""
    name, asked, source = forest.name, options.container, forest.estimator
    link = link_for(forest.task, is_positive=forest.criterion == "poisson")
    names = getattr(source, "feature_names_in_", None)
    signature = Signature(forest.task.classes, link, forest.monotonic_cst(), names, source.n_jobs)
    is_sparse, n_trees = sparse.issparse(prepared), len(forest.members)
    if asked == "pipeline" and not forest.task.has_classes:
        raise InputError(f"container is 'pipeline', but this {name} has no classes. Leave it out.")
    is_usual = link == "logistic" and asked == "auto" and not is_sparse
    if asked == "booster" or link == "exp" or is_usual:
        if is_sparse:
            other = "use thinwood.prune" if link == "exp" else "leave container out"
            raise InputTypeError(
                "The result would be a HistGradientBoosting model, which takes no sparse rows. "
                f"Make the forest's dense (in an encoder, with sparse_output=False), or {other}."
            )
        kind = "Classifier" if forest.task.has_classes else "Regressor"
        finding = Finding(
            "became_booster_by_default" if is_usual else "became_booster", kind=kind, model=name
        )
        if link == "exp":
            finding = Finding("became_poisson_booster", model=name)
        # One split is needed, and a leaf for the tree of every other class.
        fewest_nodes = forest.task.n_outputs + 2 if link == "softmax" else 3
        build = partial(as_booster, signature=signature)
        container = Container(link, build, False, fewest_nodes, [finding], asked == "booster")
        # A budget buys the best model that fits. With many classes, the caller chose this form.
        is_limited = not options.has_budget and link != "softmax"
        most_trees = _BOOSTER_TREES_PER_TREE * n_trees
    elif not forest.task.has_classes:
        build = partial(_as_forest, forest.estimator)
        container = Container(link, build, True, findings=[Finding("trees_are_summed")])
        is_limited, most_trees = not options.has_budget, int(_SHARE_OF_TREES * n_trees)
    else:
        build = partial(as_pipeline, signature=signature)
        container = Container(link, build, True, findings=[Finding("became_pipeline", model=name)])
        # Trees that classes share lose little by being fewer.
        is_limited, most_trees = True, int(_SHARE_OF_TREES * n_trees) - _TREES_FOR_A_PIPELINE
    if is_limited and options.runs_in_library:
        return container._replace(most_trees=max(most_trees, _FEWEST_TREES))
    return container


def link_for(task: Task, is_positive: bool) -> Link:
    if not task.has_classes:
        return "exp" if is_positive else "identity"
    return "logistic" if task.n_outputs == 2 else "softmax"


def as_booster(trees: Sequence[Tree], intercept: Floats, signature: Signature) -> Any:
    """Return a histogram booster. One round on a few rows makes the parts that are refilled."""
    classes, constraints = signature.classes, signature.constraints.tolist()
    model: Any = ensemble.HistGradientBoostingClassifier()
    if classes is None:
        loss = "poisson" if signature.link == "exp" else "squared_error"
        model = ensemble.HistGradientBoostingRegressor(loss=loss)
    model.set_params(max_iter=1, categorical_features=None, early_stopping=False, random_state=0)
    model.set_params(monotonic_cst=constraints if any(constraints) else None)
    y = np.repeat([1.0] if classes is None else classes, 2)
    model.fit(np.zeros((len(y), len(constraints))), y)
    if signature.names is not None:
        model.feature_names_in_ = signature.names
    return HistGradientBoosting(model).compressed_from(list(map(_for_doubles, trees)), intercept)


def _for_doubles(tree: Tree) -> Tree:
    """Return the tree for a booster, which unlike a forest does not round rows to float32.

    A threshold becomes the largest double that still rounds to a number at or below it.
    """
    assert tree.splits is not None
    below = rounded_down(tree.splits.threshold)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    rounds_up = halfway.astype(np.float32) > below
    threshold = np.where(rounds_up, np.nextafter(halfway, -np.inf), halfway)
    splits, source = tree.splits._replace(threshold=threshold), np.zeros(len(below), np.int64)
    return tree._replace(value=tree.value[:, 0], splits=splits, source=source)


def as_pipeline(trees: Sequence[Tree], intercept: Floats, signature: Signature) -> Any:
    """Return a softmax of a forest's outputs.

    A stack is scikit-learn's way to make a transformer of a regressor.
    """
    n_outputs = len(intercept)
    forest = ensemble.RandomForestRegressor(1, random_state=0)
    forest.fit(*_two_rows(len(signature.constraints), n_outputs))
    trees = trees or [_single_leaf(n_outputs)]
    forest.estimators_ = [_filled(forest.estimators_[0], tree) for tree in trees]
    forest.set_params(n_estimators=len(trees), n_jobs=signature.n_jobs, warm_start=editing.NO_REFIT)
    del forest._n_samples
    stack = ensemble.StackingRegressor([("forest", clone(forest))])
    stack.estimators_, stack.named_estimators_ = [forest], Bunch(forest=forest)
    stack.stack_method_, stack._n_feature_outs = ["predict"], [n_outputs]
    stack.set_output(transform="default")  # whatever the user has configured
    if signature.names is not None:
        stack.feature_names_in_ = forest.feature_names_in_ = signature.names

    softmax = LogisticRegression()
    softmax.coef_ = len(trees) * np.eye(n_outputs)  # which makes the forest's mean a sum
    softmax.intercept_, softmax.classes_ = intercept, signature.classes
    softmax.n_features_in_, softmax._trees_are_summed = n_outputs, True
    return Pipeline([("trees", stack), ("leaves", softmax)])


def _as_forest(source: Any, trees: Sequence[Tree], intercept: Floats) -> Any:
    """Return a forest or bagging of the class of `source`, whose mean is the trees' sum."""
    template = DecisionTreeRegressor().fit(*_two_rows(source.n_features_in_))
    trees = trees or [_single_leaf(1)]
    scaled = (tree._replace(value=len(trees) * tree.value + intercept) for tree in trees)
    members = [_filled(template, tree) for tree in scaled]
    model = editing.replaced(source, estimators_=members, n_estimators=len(members))
    model._trees_are_summed = True
    model.warm_start = editing.NO_REFIT
    # The trees have no bootstrap samples, so estimators_samples_ must not make any up.
    vars(model).pop("_n_samples", None)
    if hasattr(model, "estimators_features_"):
        model.estimators_features_ = [np.arange(source.n_features_in_)] * len(members)
        model._seeds = model._seeds[:0]
    return model


def _two_rows(n_features: int, n_outputs: int = 1) -> tuple[Floats, Floats]:
    column = np.array([[0.0], [1.0]])
    return column.repeat(n_features, axis=1), column.repeat(n_outputs, axis=1).squeeze()


def _single_leaf(n_outputs: int) -> Tree:
    return Tree(np.array([-1]), np.array([-1]), np.zeros((1, n_outputs)), np.ones(1))


def _filled(stump: Any, tree: Tree) -> Any:
    return with_tree(stump, nodes_of(stump)[np.where(tree.left < 0, -1, 0)], tree.with_means())
