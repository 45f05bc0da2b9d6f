"""Students that read only a few input columns: which those are, and what is left to learn."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from thinwood._distill import Options
from thinwood._distill.binning import BinnedRows, SomeBins
from thinwood._distill.boosting import Hyperparameters, blend, boost, tune
from thinwood._distill.labels import held_out_folds
from thinwood._distill.solver.loss import Loss, Term, Units, as_targets
from thinwood._distill.solver.tree import COLUMN, Columns, SumOfTrees
from thinwood._distill.student import DistillationSet, SoftTargets
from thinwood._trees.heads import Link, to_outputs
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.progress import step, track
from thinwood._utils.rows import spread

_MOST_ROWS, _MOST_HELD_OUT = 8000, 6000
_SHAPE, _ROUNDS = Hyperparameters(32, 5, 0.3), 10  # of the quick boosters that compare columns
_SHARE_DROPPED = 0.2  # of those over the limit, at once
_DOUBTFUL = 3  # the least important columns, without each of which a booster is tried
_MOST_SWAPS = 24


class _Trial(NamedTuple):
    error: float
    columns: list[int]  # from the least important up


class _Trials:
    """Boosters on some input columns, which are scored on rows that they do not see."""

    def __init__(
        self, rows: BinnedRows, targets: SoftTargets, column_of: Ints, link: Link, options: Options
    ) -> None:
        self._link, self._column_of, self._options = link, column_of, options
        self._rng = np.random.default_rng(options.seed)
        is_held = np.isin(targets.source, self._rng.permutation(len(rows.target))[::3])
        fitted, held = (
            places[spread(len(places), most)] if len(places) else np.arange(len(is_held))
            for places, most in (
                (np.flatnonzero(~is_held), _MOST_ROWS),
                (np.flatnonzero(is_held), _MOST_HELD_OUT),
            )
        )
        bins, y_true, weight, _ = targets
        y_true = Units.of(link, y_true, weight).targets(y_true)
        self._columns = rows.mapper.columns(bins.take(fitted, axis=1))
        self._loss = Loss.of(link, [Term(as_targets(link, y_true[fitted]), weight[fitted])])
        self._held = bins.take(held, axis=1), y_true[held], weight[held]
        self._order, self._known = self._rng.permutation(len(held)), dict[frozenset[int], _Trial]()

    def of(self, columns: Iterable[int]) -> _Trial:
        if (key := frozenset(columns)) not in self._known:
            kept = np.flatnonzero(np.isin(self._column_of, list(key)))
            some = Columns._make(field[kept] for field in self._columns)
            booster = boost(some, self._loss, _SHAPE, _ROUNDS, self._options)
            bins, column_of = self._held[0][kept], self._column_of[kept]
            read = set(column_of[booster.splits[booster.splits[:, 0] >= 0, COLUMN]].tolist())

            def error_if_shuffled(column: int) -> float:
                if column not in read:
                    return -np.inf
                shuffled, is_its = bins.copy(), column_of == column
                shuffled[is_its] = bins[is_its][:, self._order]
                return self._error(booster, shuffled)

            ranked = sorted(sorted(key), key=error_if_shuffled)
            self._known[key] = _Trial(self._error(booster, bins), ranked)
        return self._known[key]

    def _error(self, booster: SumOfTrees, bins: Array) -> float:
        y_pred = to_outputs(self._link, booster.raw_prediction(bins).T)
        return float(self._held[2] @ np.square(y_pred - self._held[1]).sum(axis=1))


def best_columns(
    rows: BinnedRows, targets: SoftTargets, column_of: Ints, link: Link, most: int, options: Options
) -> list[int]:
    """Return the input columns that best give the targets. `column_of` is by column of bins.

    This is backward elimination by permutation importance, and then some swaps.
    """
    every = np.unique(column_of).tolist()
    if len(every) <= most:
        return list(every)
    trials, dropped = _Trials(rows, targets, column_of, link, options), list[int]()

    def without_one(trial: _Trial, n_tried: int, spared: int = -1) -> _Trial:
        doubtful = [column for column in trial.columns if column != spared][:n_tried]
        return min(trials.of(set(trial.columns) - {column}) for column in doubtful)

    with step("Choosing columns", 0.3):
        best = trials.of(every)
        while (n_over := len(best.columns) - most) > 0:
            n_dropped, before = int(_SHARE_DROPPED * n_over), best.columns
            best = trials.of(before[n_dropped:]) if n_dropped > 1 else without_one(best, _DOUBTFUL)
            dropped += (column for column in before if column not in best.columns)
        latest = dropped[::-1][: _MOST_SWAPS if options.effort.is_careful else _MOST_SWAPS // 3]
        for column in track(latest, "", len(latest), share=0.5):
            if (larger := trials.of([*best.columns, column])).error < best.error:
                best = min(best, without_one(larger, 2, column))
    return sorted(best.columns)


def on_columns(
    rows: BinnedRows, to_learn: DistillationSet, kept: Ints, link: Link, options: Options
) -> tuple[BinnedRows, DistillationSet]:
    """Return the rows and the set with only these columns of bins.

    What the others told the teacher is now noise. So a tuned booster first smooths its answers.
    """
    mapper, targets = SomeBins(rows.mapper, kept), to_learn.targets
    rows = rows._replace(mapper=mapper, bins=rows.bins[kept])
    targets = targets._replace(features=targets.features[kept])
    if not to_learn.may_refine:  # new trees could join features that the teacher keeps apart
        start = to_learn.starting_trees
        assert start is not None
        trees = [tree.cut(np.isin(tree.splits[:, COLUMN], kept)) for tree in start.trees]
        start = SumOfTrees.of(trees, start.intercept)
        start.splits[:, COLUMN] = kept.searchsorted(start.splits[:, COLUMN]).clip(max=len(kept) - 1)
        return rows, to_learn._replace(targets=targets, starting_trees=start)
    bins, y_true, weight, source = targets
    units, columns = Units.of(link, y_true, weight), mapper.columns(bins)
    term = Term(as_targets(link, units.targets(y_true)), weight)
    with step("Learning from those columns", 0.3):
        tuned = tune(columns, link, term, held_out_folds(rows, None, source, options), options)
        booster = units.to_true(blend(columns, Loss.of(link, [term]), tuned, options))
    smoothed: Floats = to_outputs(link, booster.raw_prediction(bins).T)
    targets = targets._replace(y_true=smoothed)
    return rows, to_learn._replace(targets=targets, starting_trees=booster)
