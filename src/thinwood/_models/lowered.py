"""A model as plain data: steps, trees or dense layers, and the arithmetic after them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from thinwood._metrics.task import Task
from thinwood._trees import heads
from thinwood._trees.ensemble import TreeEnsemble
from thinwood._trees.heads import Head
from thinwood._trees.network import Network
from thinwood._utils.errors import InputTypeError
from thinwood._utils.rows import as_written, count_rows, through

ModelPart = TreeEnsemble | Network


class HasParts:
    parts: list[ModelPart]

    @property
    def ensembles(self) -> list[TreeEnsemble]:
        return [part for part in self.parts if isinstance(part, TreeEnsemble)]

    @property
    def networks(self) -> list[Network]:
        return [part for part in self.parts if isinstance(part, Network)]

    @property
    def size(self) -> str:
        """Return the count of its trees, or without any that of its weights, in words."""
        if self.ensembles:
            return f"{sum(ensemble.n_trees for ensemble in self.ensembles):,} trees"
        return f"{sum(network.n_weights for network in self.networks):,} weights"


@dataclass(frozen=True)
class Lowered(HasParts):
    """Rows pass through `steps`, then `parts` (usually one), and then any `head`.

    The head takes the outputs of all the parts, or in a hard vote their one-hot winners.
    `core` is an estimator that predicts as the parts and the head do.
    """

    name: str
    steps: list[Any]
    core: Any
    parts: list[ModelPart]
    task: Task
    n_features: int
    names: list[str] | None
    head: Head | None = None
    votes_hard: bool = False
    amplifies_rounding: bool = False  # whether the head can magnify a rounding error very much
    offset: float | None = None  # of a detector of outliers, whose output is its score less this
    branches: Sequence["Lowered"] = ()  # where the last step gives each a table of its own
    score_head: Head | None = None  # that gives a stack's `decision_function`
    asks_for_few_columns: bool = False  # only those that it reads, as `max_features` promised

    @property
    def n_comparisons(self) -> int:
        """The splits on the longest path of each tree, and the multiply-adds of the layers."""
        layers = (layer for network in self.networks for layer in network.layers)
        n_splits = sum(int(trees.nodes.depth.sum()) for trees in self.ensembles)
        return n_splits + sum(layer.weights.size for layer in layers)

    @property
    def sums_in_float32(self) -> bool:
        return any(ensemble.rules.sum_precision is np.float32 for ensemble in self.ensembles)

    @property
    def space_in_names(self) -> str:
        """Return what a library wrote for a space in the names of the columns."""
        is_as_written = self.steps or " " in "".join(self.names or ())
        return " " if is_as_written else self.parts[0].rules.space_in_names or " "

    @property
    def n_outputs(self) -> int:
        """Return the number of columns that it gives. A detector of outliers gives one score."""
        return 1 if self.task.kind == "outliers" else self.task.n_outputs

    @property
    def n_columns(self) -> int:
        """Return the number of columns that the head takes."""
        return sum(part.n_outputs for part in self.parts)

    def scores(self, is_raw: bool) -> "Lowered":
        """Return what a calibrator or a stack reads, which for two classes is one column.

        That is the `decision_function` if `is_raw`, and otherwise the probabilities.
        """
        if not is_raw:
            second = heads.second if self.n_outputs == 2 else None
            return replace(self, head=heads.in_turn(self.head, second))
        if self.score_head:
            return replace(self, head=self.score_head)
        raws = [replace(part, link="raw", second_wins_ties=False) for part in self.parts]
        difference = heads.difference if raws[0].n_outputs == 2 else None
        scalings = (partial(heads.scaled, raw.decision_scale) for raw in raws)
        each = [heads.in_turn(difference, scaling) for scaling in scalings]
        # Only bagging has several parts and a decision function, which is the mean of theirs.
        mean = heads.voted(np.ones(len(raws)), each, [raw.n_outputs for raw in raws])
        return replace(self, parts=raws, head=mean if len(raws) > 1 else each[0], votes_hard=False)


def side_by_side(
    name: str, steps: list[Any], parts: list[Lowered], combine: Callable[..., Head]
) -> tuple[Lowered, list[Any]]:
    """Return the models as one behind the steps, and what stands for each in its `core`.

    `combine` makes one head of their heads and widths, as `heads.stacked` does.
    """
    first, cores = parts[0], [part.core for part in parts]
    if len(parts) == 1:
        return replace(first, name=name, steps=[*steps, *first.steps]), cores
    widths, names = zip(*map(_inputs_of, parts), strict=True)
    spellings = {tuple(word.replace(" ", "_") for word in words) for words in names if words}
    if len(set(filter(None, widths))) > 1 or len(spellings) > 1:
        raise InputTypeError(
            f"The members of this {name} take other columns, or name them differently. "
            "Use each alone."
        )
    named = as_written(map(list, filter(None, names)))
    joined = replace(
        first,
        name=name,
        parts=[inner for part in parts for inner in part.parts],
        head=combine([part.head for part in parts], [part.n_columns for part in parts]),
        score_head=None,
        amplifies_rounding=any(part.amplifies_rounding for part in parts),
    )
    if not any(part.steps for part in parts):
        return replace(joined, steps=steps, names=named), cores
    branches: list[Lowered] = []
    for at, part in enumerate(parts):  # a part's branches join those of the others
        start, shared = len(branches), part.steps[:-1]
        branches += [replace(b, steps=[*shared, *b.steps]) for b in part.branches] or [part]
        place = slice(start, len(branches)) if part.branches else start
        cores[at] = Pipeline([("branch", _Pick(place)), ("model", cores[at])])
    step = Branches([branch.steps for branch in branches], next(filter(None, widths), None), named)
    return replace(joined, steps=[*steps, step], branches=branches), cores


def _inputs_of(model: Lowered) -> tuple[int | None, tuple[str, ...]]:
    if not model.steps:
        return model.n_features, tuple(model.names or ())
    first = model.steps[0]
    return getattr(first, "n_features_in_", None), tuple(getattr(first, "feature_names_in_", ()))


class BranchInputs(list[Any]):
    """`BranchInputs` holds the same rows as a table for each branch."""

    @property
    def shape(self) -> tuple[int]:
        return (count_rows(self[0]),)


class Branches(BaseEstimator):  # type: ignore[misc]
    """This one step runs the separate steps of all the members of a vote."""

    def __init__(self, branches: list[list[Any]], n_features: int | None, names: Any) -> None:
        self.branches = branches
        if n_features:
            self.n_features_in_ = n_features
        if names is not None:
            self.feature_names_in_ = names

    def transform(self, X: Any) -> BranchInputs:
        return BranchInputs(through(steps, X) for steps in self.branches)


class TakeColumns(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """This step gives a bagged member its columns, as an array."""

    def __init__(self, columns: Any, n_features: int, names: Any) -> None:
        self.columns, self.n_features, self.names = columns, n_features, names
        self.n_features_in_ = n_features
        if names is not None:
            self.feature_names_in_ = names

    def transform(self, X: Any) -> Any:
        lenient = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
        return validate_data(self, X, reset=False, **lenient)[:, self.columns]

    fit = None  # which scikit-learn looks for, to tell an estimator


class _Pick(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """This step takes one member's tables out of the `BranchInputs`."""

    def __init__(self, at: int | slice) -> None:
        self.at = at

    def transform(self, X: BranchInputs) -> Any:
        return BranchInputs(X[self.at]) if isinstance(self.at, slice) else X[self.at]
