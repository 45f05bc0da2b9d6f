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
from thinwood._distill.binning import BinnedRows, SyntheticRows
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._distill.student import DistillationParams, DistillationSet, SoftTargets
from thinwood._distill.teachers import Teacher
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_order
from thinwood._utils.progress import track
from thinwood._utils.rows import take_rows

# A forest's probabilities are too near a half. Sharper ones put the effort into its decisions.
_FOREST = DistillationParams(60, (9000, 67_500), temperature=0.4, focus=0.5, ridge=35)
_KEPT_PER_REAL_ROW = 15
_SHARE_KEPT = 0.45

# On its training rows a booster's probabilities are nearly 0 or 1. Softer ones show its margins.
_BOOSTER = DistillationParams(15, (20_000, 24_000), temperature=2, focus=0.6, ridge=2)
_RIDGE_FOR_VALUES = 5  # a row has more curvature without a link
_FIRST_ROUNDS, _MOST_FIRST_TREES = 20, 256  # later trees follow the noise

_LABELS = _BOOSTER._replace(n_synthetic=(3000, 12_000))
_LABELS_OF_TWO_CLASSES = _BOOSTER._replace(n_neighbours=6, n_synthetic=(12_000, 24_000))
# Between many classes, most doubtful synthetic rows are like no real one, and would waste nodes.
_LABELS_OF_MANY_CLASSES = _BOOSTER._replace(n_synthetic=(3000, 4000), temperature=1.3, focus=0)

_BLACK_BOX = DistillationParams(15, (50_000, 80_000), temperature=0.5, focus=0.6, ridge=15)
_BLACK_BOX_OF_VALUES = _BLACK_BOX._replace(ridge=100, refinements=2.3)
_SYNTHETIC_PER_REAL_ROW, _MOST_KEPT_OF_BLACK_BOX = 8, 100_000
_FOR_NETWORKS = _BLACK_BOX._replace(n_synthetic=(20_000, 60_000))

_MOST_KEPT = 48_000  # of the real and synthetic rows together
_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 4_000_000

Ask = Callable[[Any, Array], Floats]  # from prepared rows and their bins to soft targets
Teach = Callable[[Any], tuple[Array, Floats]]  # from prepared rows to features and soft targets


def from_model(teacher: Teacher, rows: BinnedRows, options: Options) -> DistillationSet:
    """Return the set from which trees learn to imitate a forest or a booster."""
    start = teacher.starting_trees
    if start is None:
        return _from_forest(teacher, rows, options)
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
    ask: Ask,
    booster: SumOfTrees,
    rows: BinnedRows,
    options: Options,
    limits_comparisons: bool,
) -> DistillationSet:
    """Return the set from which trees imitate a booster of the labels, or a blend that holds it."""
    by_link = {"logistic": _LABELS_OF_TWO_CLASSES, "softmax": _LABELS_OF_MANY_CLASSES}
    params = by_link.get(teacher.container.link, _LABELS)
    if limits_comparisons:  # so that the trees are few and deep, and their leaves need rows
        params = params._replace(n_synthetic=_BOOSTER.n_synthetic)
    return _from_trees(teacher, ask, booster, rows, params, options)


def from_black_box(
    teacher: Teacher, ask: Ask, rows: BinnedRows, options: Options
) -> DistillationSet:
    """Return the set from which trees learn any other teacher's answers."""
    targets = on_all_rows(binned(rows, ask), rows, options)
    params = _BLACK_BOX if rows.has_classes else _BLACK_BOX_OF_VALUES
    return DistillationSet(targets, _MOST_KEPT_OF_BLACK_BOX, params, None, teacher.may_refine)


def on_all_rows(teach: Teach, rows: BinnedRows, options: Options) -> SoftTargets:
    """Return the answers on the real rows, and on several times as many synthetic ones."""
    n_rows = int(np.clip(_SYNTHETIC_PER_REAL_ROW * len(rows.target), *_FOR_NETWORKS.n_synthetic))
    parts = on_synthetic_rows(teach, rows, n_rows, _FOR_NETWORKS.n_neighbours, options)
    return joined([real_rows(rows, *teach(rows.prepared)), *parts])


def for_black_box(rows: BinnedRows, options: Options) -> SyntheticRows:
    """Return the synthetic rows about which a costly teacher is asked, once for all folds."""
    n_rows = int(np.clip(_SYNTHETIC_PER_REAL_ROW * len(rows.target), *_BLACK_BOX.n_synthetic))
    rng = np.random.default_rng(options.seed)
    make, synthetic = _drawn(rows, n_rows, _BLACK_BOX.n_neighbours, options, rng, keeps_codes=True)
    return synthetic._replace(prepared=make(np.arange(len(synthetic.source)), rng))


def _from_forest(teacher: Teacher, rows: BinnedRows, options: Options) -> DistillationSet:
    """Return the set for a teacher whose trees make a poor start."""
    n_kept = int(np.clip(_KEPT_PER_REAL_ROW * len(rows.target), *_FOREST.n_synthetic))
    n_synthetic = int(n_kept / _SHARE_KEPT) if rows.has_classes else n_kept
    teach = binned(rows, teacher.soft_targets)
    parts = on_synthetic_rows(teach, rows, n_synthetic, _FOREST.n_neighbours, options)
    # On its training rows it would only repeat the labels, so they are a last resort.
    if not (rows.seen and parts):
        parts.append(real_rows(rows, rows.bins, teacher.predict(rows.prepared)))
        n_kept += len(rows.target)
    return DistillationSet(joined(parts), n_kept, _FOREST, None, teacher.may_refine)


def _from_trees(
    teacher: Teacher,
    ask: Ask,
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
    parts = [real_rows(rows, rows.bins, ask(rows.prepared, rows.bins))]
    parts += on_synthetic_rows(
        binned(rows, ask), rows, n_synthetic, params.n_neighbours, options, points
    )
    n_kept = min(n_rows + n_added, _MOST_KEPT)
    return DistillationSet(joined(parts), n_kept, params, start, teacher.may_refine)


def binned(rows: BinnedRows, ask: Ask) -> Teach:
    """Return the function that gives trees their bins and their soft targets."""

    def teach(prepared: Any) -> tuple[Array, Floats]:
        return (bins := rows.mapper.bins(prepared)), ask(prepared, bins)

    return teach


def real_rows(rows: BinnedRows, features: Array, y_true: Floats) -> SoftTargets:
    return SoftTargets(features, y_true, rows.weight / rows.weight.mean(), np.arange(len(y_true)))


def joined(parts: Sequence[SoftTargets]) -> SoftTargets:
    features, *by_row = zip(*parts, strict=True)
    return SoftTargets(np.hstack(features), *map(np.concatenate, by_row))


def on_synthetic_rows(
    teach: Teach,
    rows: BinnedRows,
    n_rows: int,
    n_neighbours: int,
    options: Options,
    points: Array | None = None,
) -> list[SoftTargets]:
    """Return the answers on rows between real ones, or none if its cells cannot be mixed."""
    if not can_be_mixed(rows.prepared):
        return []
    rng, known = np.random.default_rng(options.seed), rows.synthetic
    if known is None:
        make, synthetic = _drawn(rows, n_rows, n_neighbours, options, rng, points)
    else:
        make, synthetic = lambda places, _: take_rows(known.prepared, places), known
    n_rows = len(synthetic.source)
    n_blocks = 2 + 2 * (n_rows // min(_BLOCK_ROWS, _BLOCK_CELLS // _n_cells(rows) + 1) // 2)
    blocks = [*zip(np.array_split(np.arange(n_rows), n_blocks), rng.spawn(n_blocks), strict=True)]

    def answer(block: tuple[Ints, np.random.Generator]) -> SoftTargets:
        return SoftTargets(
            *teach(make(*block)), synthetic.weight[block[0]], synthetic.source[block[0]]
        )

    answers = in_order(answer, blocks[:n_rows], options.n_threads)
    return list(track(answers, "Predicting on synthetic rows", n_blocks, share=0.6))


def _drawn(
    rows: BinnedRows,
    n_rows: int,
    n_neighbours: int,
    options: Options,
    rng: np.random.Generator,
    points: Array | None = None,
    keeps_codes: bool = False,
) -> tuple[Callable[[Ints, np.random.Generator], Any], SyntheticRows]:
    """Return a function that makes any of the synthetic rows, and all about them but their cells.

    Rows of a rare class are sources more often than their share, and weigh less for it. Rows are
    near by their cells, or else by `points`.
    """
    rarity: Array = np.ones(len(rows.target))
    if rows.has_classes:
        rarity = np.bincount(rows.target, rows.weight)[rows.target] ** -0.5
    affordable = options.effort.most_cells // max(_n_cells(rows), len(rows.bins))
    n_rows, chances = (
        int(min(n_rows, affordable, options.most_synthetic)),
        np.cumsum(rows.weight * rarity),
    )
    source = chances.searchsorted((np.arange(n_rows) + 0.5) * chances[-1] / n_rows)
    weight = 1 / rarity[source] / np.mean(1 / rarity[source])
    make, partner = between(
        rows.prepared, source, n_neighbours, rng, points, options.n_threads, keeps_codes
    )
    return make, SyntheticRows(None, weight, source, partner)


def _n_cells(rows: BinnedRows) -> int:
    table = rows.prepared
    return int(max(table.nnz // len(rows.target) if sparse.issparse(table) else table.shape[1], 1))
