"""The rows on which a student is fitted, with a teacher's soft targets.

A model has all but memorised its training rows, so they say little about its answers elsewhere.
Synthetic rows say more, and with them a search can go as far as it likes without fitting noise.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._data.synthetic import between, can_be_mixed
from thinwood._distill import Options
from thinwood._distill.binning import BinnedRows
from thinwood._distill.boosting import blend, tune
from thinwood._distill.solver.loss import Loss, Term, Units, as_targets
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._distill.student import DistillationParams, DistillationSet, SoftTargets
from thinwood._distill.teachers import Teacher
from thinwood._pool.sample import target_outputs
from thinwood._trees.heads import to_outputs
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_order
from thinwood._utils.progress import step, track
from thinwood._utils.splits import N_FOLDS, assign_folds

# A forest's probabilities are too near a half. Sharper ones put the effort into its decisions.
_FOREST = DistillationParams(60, (9000, 67_500), temperature=0.4, focus=0.5, ridge=35)
_KEPT_PER_REAL_ROW = 15
_SHARE_KEPT = 0.45

# On its training rows a booster's probabilities are nearly 0 or 1. Softer ones show its margins.
_BOOSTER = DistillationParams(15, (20_000, 24_000), temperature=2, focus=0.6, ridge=2)
_RIDGE_FOR_VALUES = 5  # a row has more curvature without a link
_FIRST_ROUNDS, _MOST_FIRST_TREES = 20, 256  # later trees follow the noise

_LABELS = _BOOSTER._replace(n_synthetic=(3000, 12_000))
# Between many classes, most doubtful synthetic rows are like no real one, and would waste nodes.
_LABELS_OF_MANY_CLASSES = _BOOSTER._replace(n_synthetic=(3000, 4000), temperature=1.3, focus=0)
_SYNTHETIC_BESIDE_LABELS = 20_000
_MOST_WORTH = 10  # of those rows together, as a multiple of the labelled rows
_FEWEST_ROWS_TO_TUNE = 30
_STRENGTHS = np.linspace(0, 1, 21)  # the powers of the class weights that are tried

_MOST_KEPT = 48_000  # of the real and synthetic rows together
_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 4_000_000

_Ask = Callable[[Any, Array], Floats]  # from prepared rows and their bins to soft targets


def from_model(teacher: Teacher, rows: BinnedRows, options: Options) -> DistillationSet:
    """Return the set from which a student learns to imitate the teacher."""
    start = teacher.starting_trees
    if start is None:
        return _from_answers(teacher, rows, options)
    # Rows that the first trees treat alike differ in what matters least, and so teach that.
    first = start.trees[: min(_FIRST_ROUNDS * start.trees_per_round, _MOST_FIRST_TREES)]
    points = np.hstack([tree.value[tree.leaves(rows.bins)] for tree in first], dtype=np.float32)
    to_learn = _from_trees(teacher, teacher.soft_targets, start, rows, _BOOSTER, options, points)
    if teacher.variance_power == 1:
        return to_learn
    # Near the teacher's answer, these weights make the Poisson deviance the teacher's.
    targets = to_learn.targets
    factor = targets.y_true[:, 0] ** (1 - teacher.variance_power)
    weight = targets.weight * factor / np.average(factor, weights=targets.weight)
    return to_learn._replace(targets=targets._replace(weight=weight))


def from_labels(
    teacher: Teacher,
    rows: BinnedRows,
    n_outputs: int,
    groups: Ints | None,
    class_weights: Floats | None,
    decisions: Callable[[], Ints],
    options: Options,
) -> DistillationSet:
    """Return the set from which a student imitates a large booster that has learnt the labels.

    `decisions` gives the model's class for each row, and is called only if it has `class_weights`.
    """
    link, n_rows = teacher.container.link, len(rows.target)
    parts = [_real_rows(rows, target_outputs(rows.target, n_outputs))]
    if not rows.seen:
        # A few new rows could not teach what the model learnt from many, so it counts for as many.
        worth = np.clip((teacher.n_training_rows or 0) / n_rows, 1, _MOST_WORTH)
        answers = _joined(
            _on_synthetic_rows(
                teacher.soft_targets, rows, _SYNTHETIC_BESIDE_LABELS, _FOREST.n_neighbours, options
            )
        )
        parts.append(answers._replace(weight=answers.weight * worth * n_rows / len(answers.weight)))
    bins, y_true, weight, source = _joined(parts)
    units, columns = Units.of(link, y_true, weight), rows.mapper.columns(bins)
    labels = Term(as_targets(link, units.targets(y_true)), weight)

    folds = assign_folds(rows.target, groups, N_FOLDS, options.seed)[source]
    n_folds = min(-(-N_FOLDS * options.effort.rows_to_tune_on // len(folds)), N_FOLDS)
    masks = [folds == fold for fold in range(n_folds)] if n_rows >= _FEWEST_ROWS_TO_TUNE else []
    held_out = [mask for mask in masks if mask.any() and not mask.all()]
    with step("Tuning new trees", 0.4):
        tuned = tune(columns, link, labels, held_out, options)
    with step("Growing new trees", 0.5):
        booster = units.to_true(blend(columns, Loss.of(link, [labels]), tuned, options))
    if held_out and class_weights is not None:
        held = np.concatenate([np.flatnonzero(mask) for mask in held_out])
        y_held = np.sum([shape.share * shape.y_pred.T for shape in tuned], axis=0)
        real = held[held < n_rows]
        y_pred, decided = y_held[held < n_rows], decisions()[real]
        offset = _class_weight_offset(class_weights, y_pred, decided, weight[real])
        booster = booster._replace(intercept=booster.intercept + offset)

    def ask(prepared: Any, bins: Array) -> Floats:
        return to_outputs(link, booster.raw_prediction(bins).T)

    params = _LABELS_OF_MANY_CLASSES if link == "softmax" else _LABELS
    return _from_trees(teacher, ask, booster, rows, params, options)


def _class_weight_offset(
    class_weights: Floats, y_pred: Floats, decided: Ints, weight: Floats
) -> Floats:
    """Return the change of the intercepts that makes held-out `y_pred` agree best with `decided`.

    Fully grown trees hardly respond to class weights, and a softmax responds in full. So the leaves
    are fitted without them, and the intercepts then move a part of the way.
    """
    if y_pred.shape[1] == 1:
        y_pred = np.hstack([1 - y_pred, y_pred])
    weights = np.maximum(class_weights, 1e-6 * class_weights.max())
    agreeing = [
        ((y_pred * weights**power).argmax(axis=1) == decided) @ weight for power in _STRENGTHS
    ]
    offset = _STRENGTHS[np.argmax(agreeing)] * np.log(weights)
    return np.asarray(np.diff(offset) if len(offset) == 2 else offset)


def _from_answers(teacher: Teacher, rows: BinnedRows, options: Options) -> DistillationSet:
    """Return the set for a teacher that has no trees to start from, such as a forest."""
    n_kept = int(np.clip(_KEPT_PER_REAL_ROW * len(rows.target), *_FOREST.n_synthetic))
    n_synthetic = int(n_kept / _SHARE_KEPT) if rows.has_classes else n_kept
    parts = _on_synthetic_rows(
        teacher.soft_targets, rows, n_synthetic, _FOREST.n_neighbours, options
    )
    # On its training rows it would only repeat the labels, so they are a last resort.
    if not (rows.seen and parts):
        parts.append(_real_rows(rows, teacher.predict(rows.prepared)))
        n_kept += len(rows.target)
    return DistillationSet(_joined(parts), n_kept, _FOREST, None, teacher.may_refine)


def _from_trees(
    teacher: Teacher,
    ask: _Ask,
    start: SumOfTrees,
    rows: BinnedRows,
    params: DistillationParams,
    options: Options,
    points: Array | None = None,
) -> DistillationSet:
    """Return the set for students that start from a booster's trees, and learn from `ask`."""
    n_rows = len(rows.target)
    n_added = n_synthetic = int(np.clip(n_rows, *params.n_synthetic))
    if rows.has_classes:
        n_synthetic *= options.effort.synthetic_per_kept_row
    else:
        params = params._replace(ridge=_RIDGE_FOR_VALUES)
    parts = [_real_rows(rows, ask(rows.prepared, rows.bins))]
    parts += _on_synthetic_rows(ask, rows, n_synthetic, params.n_neighbours, options, points)
    n_kept = min(n_rows + n_added, _MOST_KEPT)
    return DistillationSet(_joined(parts), n_kept, params, start, teacher.may_refine)


def _real_rows(rows: BinnedRows, y_true: Floats) -> SoftTargets:
    return SoftTargets(rows.bins, y_true, rows.weight / rows.weight.mean(), np.arange(len(y_true)))


def _joined(parts: Sequence[SoftTargets]) -> SoftTargets:
    bins, *by_row = zip(*parts, strict=True)
    return SoftTargets(np.hstack(bins), *map(np.concatenate, by_row))


def _on_synthetic_rows(
    ask: _Ask,
    rows: BinnedRows,
    n_rows: int,
    n_neighbours: int,
    options: Options,
    points: Array | None = None,
) -> list[SoftTargets]:
    """Return the answers on rows between real ones, or none if the table's cells cannot be mixed.

    Rows of a rare class are sources more often than their share, and weigh less for it. Rows are
    near by their cells, or else by `points`.
    """
    table, target = rows.prepared, rows.target
    if not can_be_mixed(table):
        return []
    rarity: Array = np.ones(len(target))
    if rows.has_classes:
        rarity = np.bincount(target, rows.weight)[target] ** -0.5
    n_cells = max(table.nnz // len(target) if sparse.issparse(table) else table.shape[1], 1)
    n_rows = min(n_rows, options.effort.most_cells // max(n_cells, len(rows.bins)))
    chances = np.cumsum(rows.weight * rarity)
    source = chances.searchsorted((np.arange(n_rows) + 0.5) * chances[-1] / n_rows)
    weight = 1 / rarity[source] / np.mean(1 / rarity[source])
    rng = np.random.default_rng(options.seed)
    make = between(table, source, n_neighbours, rng, points, options.n_threads)
    n_blocks = 2 + 2 * (n_rows // min(_BLOCK_ROWS, _BLOCK_CELLS // n_cells + 1) // 2)
    blocks = [*zip(np.array_split(np.arange(n_rows), n_blocks), rng.spawn(n_blocks), strict=True)]

    def answer(block: tuple[Ints, np.random.Generator]) -> SoftTargets:
        bins = rows.mapper.bins(prepared := make(*block))
        return SoftTargets(bins, ask(prepared, bins), weight[block[0]], source[block[0]])

    answers = in_order(answer, blocks[:n_rows], options.n_threads)
    return list(track(answers, "Predicting on synthetic rows", n_blocks, share=0.6))
