"""From a distillation set to students of any size, whichever model was the teacher."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, xlogy

from thinwood._distill import Options
from thinwood._distill.binning import BinnedRows
from thinwood._distill.boosting import Hyperparameters, boost
from thinwood._distill.comparisons import LimitedPaths
from thinwood._distill.containers import Container
from thinwood._distill.gains import replayed
from thinwood._distill.path import PruningPath
from thinwood._distill.solver.loss import Loss, Term, Units, as_targets
from thinwood._distill.solver.tree import Columns, SumOfTrees
from thinwood._metrics.task import Decision
from thinwood._models.model import PreparedRows
from thinwood._search.reducer import Candidate
from thinwood._trees.heads import Link, to_outputs
from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.rows import spread

_LEAVES, _LEARNING_RATE = 96, 0.2  # of starting trees that are grown on soft targets
_MOST_ROUNDS, _FEWEST_ROUNDS, _NODES_PER_ROUND = 100, 15, 100
_UNTEMPERED_WEIGHT = 0.1  # of the term of the loss that keeps probabilities true
_ROWS_TO_SHARPEN_ON, _MOST_STRETCH = 2000, 2.5
_SCALINGS = 30  # bring the chances' sum near the count wanted, though none may pass 1


class SoftTargets(NamedTuple):
    """Real or synthetic rows, with a teacher's answers."""

    features: Array  # (columns, rows): the bins of trees, or the inputs of a network
    y_true: Floats  # (rows, outputs): a probability for every class, or a value
    weight: Floats
    source: Ints  # the real row that each one is, or was made from


class DistillationParams(NamedTuple):
    """These settings suit the imitation of one kind of teacher."""

    n_neighbours: int  # among which a synthetic row's source finds its partner
    n_synthetic: tuple[int, int]  # the fewest and the most synthetic rows, after thinning
    temperature: float
    focus: float  # from 0 to 1: how much more the rows near the decision's threshold weigh
    ridge: float
    refinements: float = 1.0  # as a multiple of the effort's


class DistillationSet(NamedTuple):
    """A distillation set says what a student is to learn, and how."""

    targets: SoftTargets
    n_kept: int  # of those rows, after thinning
    params: DistillationParams
    starting_trees: SumOfTrees | None  # if there are none, some are grown on the targets
    may_refine: bool


class Students:
    """`Students` fits the students of one fold. Each is cut from the next larger of `sizes`."""

    def __init__(
        self,
        container: Container,
        rows: BinnedRows,
        to_learn: DistillationSet,
        decision: Decision,
        sizes: Sequence[int],
        options: Options,
        most_comparisons: int | None = None,
    ) -> None:
        self.container, self._leaf_bits = container, options.leaf_bits
        self.mapper, self.real_bins = rows.mapper, rows.bins
        self.real_target, self.real_weight = rows.target, rows.weight
        self._bins_by_rows = WeakKeyDictionary[PreparedRows, Array]()
        link, targets, ridge = container.link, to_learn.targets, to_learn.params.ridge
        # A wide table gets fewer rows.
        ridge *= min(len(targets.weight) / to_learn.n_kept, 1) ** 0.5
        self._units = units = Units.of(link, targets.y_true, targets.weight)
        to_learn = to_learn._replace(targets=targets._replace(y_true=units.targets(targets.y_true)))
        bins, loss = _thinned_loss(to_learn, link, decision, np.random.default_rng(options.seed))
        columns, self._models = rows.mapper.columns(bins), dict[int, SumOfTrees]()
        self._to_match = None  # some rows, if the temperature lets probabilities go flat
        if to_learn.params.temperature < 1 and link in ("logistic", "softmax"):
            some = spread(len(targets.weight), _ROWS_TO_SHARPEN_ON)
            self._to_match = (
                targets.features.take(some, axis=1),
                targets.y_true[some] * targets.weight[some, None],
            )
            self._centre = _offset(decision, link, targets.y_true.shape[1])
        start = to_learn.starting_trees
        start = None if start is None else units.to_standard(start)
        large = partial(_large, columns, loss, ridge, start, container, sizes[-1], options)
        path_from = partial(
            PruningPath,
            *(columns, loss, ridge),
            sizes=sizes,
            refinements=to_learn.may_refine * to_learn.params.refinements,
            effort=options.effort,
            seed=options.seed,
            most_trees=container.most_trees,
        )
        self._path: PruningPath | LimitedPaths
        if most_comparisons is None:
            self._path = path_from(large())
        else:
            limits = container.shares_trees, to_learn.may_refine, most_comparisons
            self._path = LimitedPaths(columns, loss, ridge, large, path_from, *limits, options)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_bins_by_rows": None}  # weak references cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _bins_by_rows=WeakKeyDictionary())

    def within(self, max_nodes: int, n_threads: int = 1) -> "Student":
        """Return the student that has at most so many nodes."""
        if max_nodes not in self._models:
            model = self._sharpened(self._units.to_true(self._path.within(max_nodes, n_threads)))
            self._models[max_nodes] = model.rounded(self._leaf_bits) if self._leaf_bits else model
        return Student(self, self._models[max_nodes])

    def _sharpened(self, model: SumOfTrees) -> SumOfTrees:
        """Stretch the logits about the threshold, until they are as sure as the teacher's."""
        if self._to_match is None:
            return model
        (bins, weighted), link, centre = self._to_match, self.container.link, self._centre
        logits = model.raw_prediction(bins).T - centre

        def log_loss(factor: float) -> float:
            return float(-xlogy(weighted, to_outputs(link, centre + factor * logits) + 1e-30).sum())

        factor = minimize_scalar(log_loss, bounds=(1, _MOST_STRETCH), options={"xatol": 0.02}).x
        intercept = centre + factor * (model.intercept - centre)
        return model._replace(value=factor * model.value, intercept=intercept)

    def bins(self, rows: PreparedRows) -> Array:
        """Return the bins of these rows, which are kept, since every size asks for the same."""
        if rows not in self._bins_by_rows:
            self._bins_by_rows[rows] = self.mapper.bins(rows.prepared)
        return self._bins_by_rows[rows]


class Student(Candidate):
    """A student is a sum of new trees, which predicts from bins until it is built."""

    def __init__(self, students: Students, model: SumOfTrees) -> None:
        self._students, self._model, self.findings = students, model, students.container.findings
        self.n_members, self.mapper, self.intercept = (
            model.n_rounds,
            students.mapper,
            model.intercept,
        )

    def predict(self, rows: PreparedRows) -> Floats:
        return to_outputs(self._students.container.link, self.raw_prediction(rows))

    def raw_prediction(self, rows: PreparedRows) -> Floats:
        return self._model.raw_prediction(self._students.bins(rows)).T

    def trees(self) -> list[Tree]:
        """Return the trees, with covers that count the real rows."""
        students, model = self._students, self._model
        trees = [self.mapper.unbinned(tree, students.real_bins) for tree in model.trees]
        if (row_hessians := students.container.row_hessians) is None:
            return trees
        rows = students.real_bins, students.real_target, students.real_weight
        by_tree = replayed(model, students.container.link, row_hessians, *rows)
        return [tree._replace(**fields) for tree, fields in zip(trees, by_tree, strict=True)]

    def build(self) -> Any:
        return self._students.container.build(self.trees(), self.intercept)


def _large(
    columns: Columns,
    loss: Loss,
    ridge: float,
    start: SumOfTrees | None,
    container: Container,
    largest: int,
    options: Options,
) -> SumOfTrees:
    """Return the trees that are to be cut down."""
    if start is None:
        n_rounds = np.clip(largest // _NODES_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS)
        start = boost(
            columns, loss, Hyperparameters(_LEAVES, ridge, _LEARNING_RATE), n_rounds, options
        )
    return start if container.shares_trees else start.by_output()


def _thinned_loss(
    to_learn: DistillationSet, link: Link, decision: Decision, rng: np.random.Generator
) -> tuple[Array, Loss]:
    """Return the bins of about `n_kept` of the rows, and the loss on those.

    For classes it has a second term, at a temperature about the decision's threshold (Hinton et
    al., 2015). Rows near that threshold are all kept, and the others thinned.
    """
    bins, y_true, weight, _ = to_learn.targets
    n_kept, params = to_learn.n_kept, to_learn.params
    if link in ("identity", "exp") or y_true.shape[1] == 1:
        kept = rng.permutation(len(weight)) < n_kept
        term = Term(y_true[kept].T, weight[kept] / weight[kept].mean())
        return bins.compress(kept, axis=1), Loss.of(link, [term])
    offset = _offset(decision, "softmax", y_true.shape[1])
    logits = np.log(y_true + 1e-30) - offset
    top_two = np.partition(logits, -2, axis=1)[:, -2:]
    order = np.lexsort((rng.random(len(logits)), top_two[:, 1] - top_two[:, 0]))
    # Rows are kept class by class, to spare a rare one. Weighted so, they would move the boundary.
    chance = _chances(order, logits.argmax(axis=1), n_kept)
    nearness = _chances(order, np.zeros(len(order), int), n_kept)
    kept = rng.random(len(chance)) < chance
    powers = np.exp((logits - logits.max(axis=1, keepdims=True))[kept] / params.temperature)
    tempered = as_targets(link, powers / powers.sum(axis=1, keepdims=True))
    if link == "sigmoid":  # each class stands alone
        tempered = expit((logit(y_true[kept]) - offset) / params.temperature).T
    weight = (weight / chance)[kept]
    focused = weight * nearness[kept] ** params.focus
    offset = _offset(decision, link, y_true.shape[1])
    terms = [
        Term(as_targets(link, y_true[kept]), _UNTEMPERED_WEIGHT * weight / weight.mean()),
        Term(tempered, focused / focused.mean(), params.temperature, offset[:, None]),
    ]
    return bins.compress(kept, axis=1), Loss.of(link, terms)


def _offset(decision: Decision, link: Link, n_classes: int) -> Floats:
    """Return the raw prediction at which a row lies on the decision's threshold."""
    offset = np.zeros(n_classes)
    if decision.threshold is not None:
        offset[decision.thresholded] = logit(np.clip(decision.threshold, 1e-6, 1 - 1e-6))
    return np.diff(offset) if link == "logistic" else offset


def _chances(order: Ints, strata: Ints, n_kept: int) -> Floats:
    """Return chances that are inverse to a row's rank in its stratum, and sum to about `n_kept`."""
    order = order[np.argsort(strata[order], kind="stable")]
    rank = np.empty(len(order))
    rank[order] = 1 + np.arange(len(order)) - strata[order].searchsorted(strata[order])
    chance = 1 / rank
    for _ in range(_SCALINGS):
        chance = np.minimum(chance * n_kept / chance.sum(), 1)
    return chance
