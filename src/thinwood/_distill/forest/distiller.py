"""Compressing a forest: the rows, weights and splits that its new trees are made from."""

from functools import partial
from typing import Any

import numpy as np

from thinwood._data.model_dataset import ModelDataset
from thinwood._distill.candidates import Compressor
from thinwood._distill.compression import Compression
from thinwood._distill.forest import class_weight_offset, teaching
from thinwood._distill.forest.binning import ForestBins
from thinwood._distill.forest.containers import container_for, fewest_nodes
from thinwood._distill.solver.distillation import Given
from thinwood._models.adapter import Adapter, BaggedAdapter
from thinwood._models.model import PreparedRows
from thinwood._pool.pool import Pool
from thinwood._pool.sample import target_outputs
from thinwood._search.evidence import fit_again
from thinwood._search.reducer import Candidate
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, InputTypeError, listing

_TREES_FOR_SPLITS, _TREES_TO_IMITATE = 16, 128  # of a forest that stands in for the original
_PASS_WEIGHTS = "Caution: the model was fitted with sample weights. Pass them here too."


class ForestDistiller(Compression):
    span = (1 / 3000, 1 / 5)

    def __init__(self, data: ModelDataset) -> None:
        assert isinstance(data.model.adapter, BaggedAdapter)
        self._forest = forest = data.model.adapter
        self.changes_class = data.settings.container == "booster"
        container = container_for(forest, self.changes_class, data.verifier.rows.prepared)
        super().__init__(data, container, forest.member_nodes(), fewest_nodes(forest, container))
        if container.link == "exp" and (data.sample.target < 0).any():
            raise InputError("y has negative values, but the forest's criterion is 'poisson'.")
        self._stand_ins: dict[bytes, BaggedAdapter] = {}  # by the rows that they were fitted on
        weight, cautions = self._weight, list[str]()
        if data.seen and data.sample.sample_weight is None:
            weight, cautions = self._remembered_weights()
        asked = data.settings.learn_from
        if asked == "labels" and not data.sample.is_labelled:
            raise InputError("learn_from is 'labels', but there are none. Pass y, or 'model'.")
        is_fitted_to_these = (
            asked != "labels"
            and data.sample.is_labelled
            and data.overlap.kind == "training"
            and _was_fitted_to(forest, data.model.prepare(data.X), data.sample.target, weight)
        )
        self.why_imitates = self._why_imitate(is_fitted_to_these) if asked == "auto" else None
        if asked == "labels" or (asked == "auto" and self.why_imitates is None):
            self.learn_from, self._weight, self.notes = "labels", weight, cautions
            _require_every_class(data)
        if asked == "labels" and data.why_imitate:
            unseen = " Only validation rows can show the harm." * bool(
                data.disguised_by and data.seen
            )
            self.notes.append(f"Caution: labels give another model, as {data.why_imitate}.{unseen}")
        self._fit_weight = weight
        # A forest that is fitted again has the original's class weights, but not its other labels.
        is_like = is_fitted_to_these or (data.why_imitate and forest.task.classes is not None)
        if self.learn_from == "model" and data.sample.is_labelled and not is_like:
            self.why_no_stand_in = "the forest saw these rows, but with other labels or weights"

    @staticmethod
    def check_model(adapter: Adapter) -> None:
        if not (isinstance(adapter, BaggedAdapter) and adapter.has_trees):
            raise InputTypeError(
                f"compress takes forests, bagged decision trees and gradient boosters, and this "
                f"{adapter.name} is none of those. Use thinwood.prune instead."
            )
        tree = adapter.members[0]
        traits = {
            "categorical features": getattr(adapter.estimator, "is_categorical_", None) is not None
            or getattr(tree, "is_categorical_", None) is not None,
            "the criterion 'absolute_error'": tree.criterion == "absolute_error",
        }
        for trait, present in traits.items():
            if present:
                raise InputTypeError(
                    f"This {adapter.name} has {trait}, which compress would lose. "
                    "Use thinwood.prune."
                )

    def stand_in(self, pool: Pool) -> Candidate | None:
        rows = np.flatnonzero(pool._mask() & (self._weight > 0))
        forest = self._stand_ins.get(rows.tobytes())
        return None if forest is None else _Forest(self._forest, forest)

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        data, sample, groups = self.data, self.data.sample, self.data.sample.groups
        imitates, teacher, prepared = (
            self.learn_from == "model",
            self._forest,
            data.model.prepare(X),
        )
        if data.seen and is_fold and sample.is_labelled:
            n_trees = min(sample.n_members, _TREES_TO_IMITATE) if imitates else _TREES_FOR_SPLITS
            teacher = self._fit_again(X, rows, n_trees)
            if imitates:
                self._stand_ins[rows.tobytes()] = teacher
        mapper = ForestBins(teacher, prepared, not self._job.container.shares_trees)
        given = Given(prepared, mapper.bins(prepared), sample.target[rows], self._weight[rows])
        if imitates:
            answer = partial(_answers, self._forest, teacher)
            lessons = teaching.from_model(answer, mapper, given, data.seen, self._job)
        else:
            groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
            weights, shift = class_weight_offset.class_weights(self._forest, given.target), None
            if weights is not None:
                labels = class_weight_offset.forest_labels(sample)[rows]
                shift = partial(class_weight_offset.best_shift, weights, labels)
            lessons = teaching.from_labels(
                self._forest, mapper, given, groups, data.seen, self._job, shift
            )
        return Compressor(self._job, mapper, given.bins, lessons)

    def _fit_again(self, X: Any, rows: Ints, n_trees: int) -> BaggedAdapter:
        """The forest has seen the rows that are to score, so a new one stands in for it."""
        model = fit_again(self.data, X, rows, self._fit_weight, n_estimators=n_trees)
        return type(self._forest)(model)

    def _why_imitate(self, is_fitted_to_these: bool) -> str | None:
        """Labels are used only where they are known to be what the trees were fitted to."""
        data, settings = self.data, self.data.settings
        if not data.sample.is_labelled:
            return "there are no labels"
        if data.why_imitate:
            return data.why_imitate
        if settings.max_changed is not None and settings.tolerance is None:
            return "only changes are limited"
        if data.overlap.kind != "training":
            return "these rows are not known to be exactly its training set"
        return None if is_fitted_to_these else "its trees were fitted to other labels or weights"

    def _remembered_weights(self) -> tuple[Floats, list[str]]:
        """Those that the forest had for these very rows, if it tells, or equal ones; and notes."""
        forest, sample = self._forest, self.data.sample
        remembered = getattr(forest.estimator, "_sample_weight", None)
        weighs_classes = getattr(forest.estimator, "class_weight", None) is not None
        if remembered is None or forest.draws_evenly:
            is_weighted = remembered is None and not weighs_classes and _shows_weights(forest)
        elif sample.out_of_bag is not None and not weighs_classes:
            note = "The leaves are fitted with the sample weights that the model was."
            return np.asarray(remembered, np.float64), [note]
        else:
            is_weighted = not weighs_classes or len(np.unique(remembered)) > forest.task.n_outputs
        return sample.weight, [_PASS_WEIGHTS] * is_weighted


class _Forest(Candidate):
    def __init__(self, original: BaggedAdapter, forest: BaggedAdapter) -> None:
        self._original, self._forest, self.n_members = original, forest, len(forest.members)

    def predict(self, rows: PreparedRows) -> Floats:
        return _answers(self._original, self._forest, rows.prepared)

    def build(self) -> Any:
        return self._forest.estimator


def _answers(original: BaggedAdapter, stand_in: BaggedAdapter, prepared: Any) -> Floats:
    """With a column for each of the original's classes: a fold may have no row of a rare one."""
    y_pred = teaching.answers(stand_in, prepared)
    if original.task.classes is None or stand_in.classes is None:
        return y_pred
    return np.asarray(y_pred @ (stand_in.task.classes[:, None] == original.classes))


def _require_every_class(data: ModelDataset) -> None:
    """Leaves fitted to labels that lack a class would never predict it."""
    classes = data.model.adapter.task.classes
    if classes is not None and data.seen and len(absent := np.delete(classes, data.sample.target)):
        raise InputError(
            f"y has no row of the classes {listing(absent)}. Pass rows of every class."
        )


def _was_fitted_to(forest: BaggedAdapter, prepared: Any, target: Array, weight: Floats) -> bool:
    """Whether the last tree's leaves hold the means of these targets over its own sample."""
    last = len(forest.members) - 1
    leaves, tree = forest.leaves(last, prepared), forest.members[last].tree_
    errors = forest.member_output(last, prepared) - target_outputs(target, forest.task.n_outputs)
    if forest.members[last].monotonic_cst is not None:  # which moves every value but the root's
        if not getattr(
            forest.estimator, "bootstrap", False
        ):  # any order of the labels has that mean
            return False
        leaves, errors = 0 * leaves, tree.value[0] - target_outputs(target, forest.task.n_outputs)
    draws, scale = (
        np.bincount(forest.in_bag(last), minlength=len(target)),
        np.abs(target).max() or 1,
    )
    # Since scikit-learn 1.9, weights steer the draws in place of counting in the leaves.
    for counts in (draws * weight, draws):
        cover = np.bincount(leaves, counts)[leaves]
        sums = np.array([np.bincount(leaves, counts * column)[leaves] for column in errors.T])
        if np.allclose(cover, tree.weighted_n_node_samples[leaves]):
            return bool((np.abs(sums) <= 1e-6 * scale * cover).all())
    return False


def _shows_weights(adapter: BaggedAdapter) -> bool:
    """Before scikit-learn 1.9 a forest forgot its weights, but its trees counted by them."""
    if adapter.members[0].class_weight is not None:
        return False
    totals = np.array([tree.tree_.weighted_n_node_samples[0] for tree in adapter.members])
    return bool(np.ptp(totals) or (totals % 1).any())
