"""What a forest's new trees learn: its answers on rows that are new to it, or else the labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thinwood._distill.candidates import Job
from thinwood._distill.lessons import FOR_BOOSTERS, BinMapper, Lessons, from_booster, own_rows
from thinwood._distill.solver import boosting
from thinwood._distill.solver.distillation import (
    Answered,
    Given,
    Recipe,
    as_targets,
    joined,
    made_up_rows,
)
from thinwood._distill.solver.loss import Loss, Term
from thinwood._distill.solver.units import Units
from thinwood._models.adapter import BaggedAdapter
from thinwood._pool.sample import target_outputs
from thinwood._trees.heads import to_outputs
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.execution import in_order, track
from thinwood._utils.splits import N_FOLDS, assign_folds

# A forest's probabilities are too near a half. Sharper ones put the effort into its decisions.
_RECIPE = Recipe(n_neighbours=60, n_added=(6750, 67_500), temperature=0.4, focus=0.5, ridge=35)
_ADDED_A_ROW = 11
_SHARE_KEPT = 0.45

_FOR_TWO_CLASSES = FOR_BOOSTERS._replace(n_added=(3000, 12_000))
# Between many classes, most doubtful made-up rows are like no real one, and would waste nodes.
_FOR_MANY_CLASSES = FOR_BOOSTERS._replace(n_added=(3000, 4000), temperature=1.3, focus=0)
_MADE_BESIDE_LABELS = 20_000
_MOST_WORTH = 10  # of those together, as a multiple of the labelled rows
_ROWS_TO_TUNE_ON, _FEWEST_ROWS_TO_TUNE = 1000, 30

Answer = Callable[[Any], Floats]  # from prepared rows to (rows, outputs)


def from_model(answer: Answer, mapper: BinMapper, given: Given, seen: bool, job: Job) -> Lessons:
    """On its training rows the forest only repeats the labels, so those are left out."""
    n_kept = int(np.clip(_ADDED_A_ROW * len(given.target), *_RECIPE.n_added))
    n_made = int(n_kept / _SHARE_KEPT)
    is_regression = given.target.dtype.kind == "f"  # where no rows are worth more than others
    parts = _answered(answer, mapper, given, n_kept if is_regression else n_made, job)
    if not seen:
        parts.append(own_rows(given, answer(given.prepared)))
        n_kept += len(given.target)
    return Lessons(joined(parts), n_kept, _RECIPE, large=None)


def from_labels(
    forest: BaggedAdapter,
    mapper: BinMapper,
    given: Given,
    groups: Ints | None,
    seen: bool,
    job: Job,
    shift: Callable[[Floats, Ints], Floats] | None,
) -> Lessons:
    """A large booster learns the labels, stopped early, and is then the teacher.

    `shift` gives what to add to its intercept, from held-out answers and their rows.
    """
    link, n_rows = job.container.link, len(given.target)
    parts = [own_rows(given, target_outputs(given.target, forest.task.n_outputs))]
    if not seen:
        # A few new rows could not teach what the forest learnt from many, so it counts for as many.
        worth = np.clip((forest.n_training_rows or 0) / n_rows, 1, _MOST_WORTH)
        made = joined(_answered(partial(answers, forest), mapper, given, _MADE_BESIDE_LABELS, job))
        parts.append(made._replace(weight=made.weight * worth * n_rows / len(made.weight)))
    bins, y_true, weight, source = joined(parts)
    units, columns = Units.of(link, y_true, weight), mapper.columns(bins)
    y_true = as_targets(link, units.targets(y_true))

    folds = assign_folds(given.target, groups, N_FOLDS, job.seed)[source]
    n_folds = min(-(-N_FOLDS * _ROWS_TO_TUNE_ON // len(folds)), N_FOLDS)
    held = [folds == fold for fold in range(n_folds * (n_rows >= _FEWEST_ROWS_TO_TUNE))]
    held = [own for own in held if own.any() and not own.all()]
    _, params, n_rounds, y_pred = boosting.tune(
        columns, link, y_true, weight, held, job.seed, job.n_threads
    )
    loss = Loss(link, [Term(y_true, weight)])
    large = units.to_true(boosting.boost(columns, loss, params, n_rounds, job.seed, job.n_threads))
    if shift is not None and held:
        rows = np.concatenate([np.flatnonzero(own) for own in held])
        by = shift(y_pred.T[rows < n_rows], rows[rows < n_rows])
        large = large._replace(intercept=large.intercept + by)

    def answer(prepared: Any, bins: Array) -> Floats:
        return to_outputs(link, large.raw_prediction(bins).T)

    recipe = _FOR_MANY_CLASSES if link == "softmax" else _FOR_TWO_CLASSES
    return from_booster(answer, mapper, large, given, np.random.default_rng(job.seed), recipe)


def answers(forest: BaggedAdapter, prepared: Any) -> Floats:
    outputs = (forest.member_output(member, prepared) for member in range(len(forest.members)))
    return np.asarray(sum(outputs, np.zeros(1)) / len(forest.members))


def _answered(
    answer: Answer, mapper: BinMapper, given: Given, n_made: int, job: Job
) -> list[Answered]:
    def one(block: tuple[Any, Floats, Ints]) -> Answered:
        return Answered(mapper.bins(block[0]), answer(block[0]), *block[1:])

    blocks = list(
        made_up_rows(given, n_made, _RECIPE.n_neighbours, np.random.default_rng(job.seed))
    )
    return list(track(in_order(one, blocks, job.n_threads), "Asking the forest", len(blocks)))
