"""One pruning problem: choosing members, and measuring a choice on the best rows there are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar, Literal

import numpy as np

from thinwood._metrics.base import Metric
from thinwood._pool.choice import Choice
from thinwood._pool.combiner import Combiner
from thinwood._pool.pool import Objective, Pool
from thinwood._pool.sample import Block, Sample
from thinwood._search.curve import Curve, row_effect, size_grid
from thinwood._search.out_of_bag import OutOfBag
from thinwood._search.scoring import FoldPredictor, score_folds
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.progress import track
from thinwood._utils.splits import N_FOLDS, Split, assign_folds, hold_out, k_fold
from thinwood.methods import Method
from thinwood.methods._base import checked_choices

Basis = Literal["validation", "cross-fitted", "held-out", "out-of-bag", "training"]

_BUCKETS = 60
_ARBITRARY_ORDERS = 5
_FEWEST_ROWS_TO_SPLIT = 4


@dataclass
class Evaluator:
    sample: Sample
    combiner: Combiner
    method: Method
    metrics: Sequence[Metric]  # the first sets the size
    seen: bool  # the rows of `sample` trained the members
    validation: Sample | None = None
    cv: int | list[Split] = N_FOLDS
    costs: Floats | None = None
    # A promise is about the very members returned, so the rows that vouch for them must not help
    # to choose them. Otherwise all rows choose, and cross-fitting measures the procedure.
    promising: bool = False
    mixed: bool = False  # members differ enough that the best one alone is a baseline
    seed: int = 0
    _share_that_vouches: ClassVar[float] = 2 / 3
    _measured: dict[str, Curve] = field(default_factory=dict)

    @cached_property
    def basis(self) -> Basis:
        """The rows that scores come from. On "training" rows they are no estimate."""
        if self.validation is not None:
            return "validation"
        if self.why_no_estimate:
            return "training"
        return "out-of-bag" if self.seen else "held-out" if self.promising else "cross-fitted"

    @cached_property
    def why_no_estimate(self) -> str | None:
        """What keeps the sample's own rows from giving an estimate."""
        if np.count_nonzero(self.sample.weight) < _FEWEST_ROWS_TO_SPLIT:
            return "there are too few rows to hold any out"
        if not self.seen:
            return None
        if self.combiner.boosted:
            return "the rows trained the model, and boosting leaves none out"
        if self.sample.out_of_bag is None:
            return (
                "the rows trained the members, and none is known to be out of bag (for that, a "
                "model that bootstraps needs exactly its training rows, in their order)"
            )
        if self.sample.groups is not None:
            return "a row that is out of bag still has others of its group in the bag"
        if isinstance(self.cv, list):
            return "the members were trained on both sides of the splits in cv"
        if self.method._reweights:
            return "out-of-bag votes cannot score members that have been given weights"
        if not self._out_of_bag.covers_every_class():
            return "the members are too few, or the weights too uneven, to leave enough out of bag"
        return None

    @property
    def scored(self) -> Sample:
        return self.validation or self.sample

    @cached_property
    def scored_rows(self) -> Bools:
        """The rows of `scored` that take part in scores."""
        return np.asarray(np.any([split.test for split in self._splits], axis=0))

    @property
    def folds(self) -> list[Split]:
        sample, cv = self.sample, self.cv
        return cv if isinstance(cv, list) else k_fold(sample.target, sample.groups, cv, self.seed)

    @property
    def grid(self) -> list[int]:
        return size_grid(self.method._size_limits(self.sample.n_members)[0])

    @cached_property
    def pool(self) -> Pool:
        """What the members returned are chosen from."""
        held = self.promising and self.basis != "validation"
        return Pool(self.sample, self._objective, self._splits[0].train if held else None)

    def choose(self, size: int) -> Choice:
        choices = checked_choices(self.method, self.pool, [size])
        return self.combiner.fitted(choices, self.pool)[0]

    def curves(self, sizes: Sequence[int]) -> dict[str, Curve]:
        """By metric, the scores at each of the rising `sizes`."""
        known = next(iter(self._measured.values()), None)
        if known is None or not np.isin(sizes, known.sizes).all():
            self._measured = self.measure(sizes, self.metrics)
        return {name: curve.at(sizes) for name, curve in self._measured.items()}

    def measure(self, sizes: Sequence[int], metrics: Sequence[Metric]) -> dict[str, Curve]:
        grid = np.unique([1, *sizes])  # one member's loss gives the scale of a row's
        rng, n_members = np.random.default_rng(self.seed), self.sample.n_members
        orders = np.array([rng.permutation(n_members) for _ in range(_ARBITRARY_ORDERS)])

        trials, is_whole = [], np.ones(len(grid), bool)
        for pool, split in zip(
            track(self._pools(), "Choosing in each fold", len(self._splits)),
            self._splits,
            strict=True,
        ):
            kept = checked_choices(self.method, pool, grid.tolist())
            arbitrary = [
                Choice(order[: len(choice.members)]) for order in orders for choice in kept
            ]
            is_whole &= [self.combiner.is_whole(choice) for choice in kept]
            if self.basis == "out-of-bag":
                predict = self._out_of_bag.predictor(kept, arbitrary, orders, grid)
            else:
                choices = [self.combiner.whole(), self._best_member(pool), *kept, *arbitrary]
                predict = partial(_blend_block, self.combiner, self.combiner.fitted(choices, pool))
            trials.append(FoldPredictor(split.test, predict))

        scores = score_folds(self.scored, trials, metrics, self._buckets())
        return {m.name: self._curve(m, scores[m.name], grid, is_whole) for m in metrics}

    def release(self) -> None:
        """Free what can be computed again."""
        vars(self).pop("pool", None)
        for sample in (self.sample, self.scored):
            sample.release()

    @property
    def _objective(self) -> Objective:
        return Objective(self.metrics[0], self.combiner, self.costs, self.seed)

    @cached_property
    def _out_of_bag(self) -> OutOfBag:
        return OutOfBag(self.sample, self.combiner)

    @cached_property
    def _splits(self) -> list[Split]:
        """Rows of `sample` that choose, each with the rows of `scored` that may then judge."""
        sample, cv = self.sample, self.cv
        if self.basis in ("validation", "training"):
            splits = [Split(np.ones(sample.n_rows, bool), np.ones(self.scored.n_rows, bool))]
        elif not self.promising:
            splits = self.folds
        elif isinstance(cv, list):
            splits = cv[-1:]
        else:
            vouching = hold_out(sample.target, sample.groups, self._share_that_vouches, self.seed)
            splits = [Split(~vouching, vouching)]
        usable = self._out_of_bag.rows if self.basis == "out-of-bag" else True
        splits = [split for split in splits if sample.weight[split.train].any()]
        return [Split(train, test & usable & (self.scored.weight > 0)) for train, test in splits]

    def _pools(self) -> list[Pool]:
        if self.basis in ("validation", "training") or self.promising:
            return [self.pool]
        return self.pool._on([split.train for split in self._splits])

    def _best_member(self, pool: Pool) -> Choice:
        if not self.mixed:
            return self.combiner.whole()
        losses = self.metrics[0].loss(0, pool._scores(lambda block: block.outputs))
        return Choice(np.array([np.nan_to_num(losses, nan=np.inf).argmin()]))

    def _buckets(self) -> Ints:
        rows, scored = self.scored_rows, self.scored
        groups = (
            None
            if scored.groups is None
            else np.unique(scored.groups[rows], return_inverse=True)[1]
        )
        buckets = np.zeros(scored.n_rows, np.int64)
        # At random: buckets balanced on the target would hide the loss that varies with it.
        buckets[rows] = assign_folds(
            np.zeros(rows.sum(), np.uint8), groups, _BUCKETS, self.seed + 1
        )
        return buckets

    def _curve(self, metric: Metric, scores: Floats, sizes: Ints, is_whole: Bools) -> Curve:
        single = None
        if self.basis == "out-of-bag":
            whole, kept, arbitrary = self._out_of_bag.correct(
                scores, metric, sizes, _ARBITRARY_ORDERS, temper=not self.promising
            )
        else:
            whole, kept, arbitrary = scores[0], *np.split(scores[2:], [len(sizes)])
            arbitrary = arbitrary.reshape(_ARBITRARY_ORDERS, len(sizes), -1).mean(axis=0)
            single = float(scores[1, 0]) if self.mixed else None
        kept[is_whole] = whole
        scored, rows = self.scored, self.scored_rows
        groups = None if scored.groups is None else scored.groups[rows]
        effect = row_effect(
            metric, scored.target[rows], scored.weight[rows], groups, arbitrary[0, 0], whole[0]
        )
        return Curve(metric, sizes, whole, kept, arbitrary, single, effect, is_whole)


def _blend_block(combiner: Combiner, choices: list[Choice], block: Block) -> Floats:
    return combiner.predict(choices, block.outputs, block.features)
