"""The method: which features, which members, and then their weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thinwood._pool.combiner import BlendCombiner, Choice, LinearBlend, features_of
from thinwood._pool.pool import Pool
from thinwood._pool.sample import target_outputs
from thinwood._pool.saved import SavedLabels, SavedScores
from thinwood._trees.heads import Link
from thinwood._utils.checks import check_pairs
from thinwood._utils.errors import InputError
from thinwood._utils.splits import N_FOLDS, assign_folds
from thinwood.methods._base import Method
from thinwood.methods._linear.corrections import corrections_for
from thinwood.methods._linear.stack import Stack

# A member that is sure and wrong would outweigh all others, but one that is sure and right should.
_CLIPS = 1e-6, 1e-4, 1e-3, 1e-2


@dataclass(kw_only=True)
class Linear(Method):
    """Stack the members with signed weights and an intercept, for `thinwood.select`.

    Values are fitted by least squares. Probabilities become logits, which are fitted by logistic
    regression. The elastic-net penalty, and how near to 0 and 1 a probability may come, are tuned
    by cross-validation. Given a size, the members are found by forward selection and swaps.

    Of many classes, each member has one weight for all. Where cross-validation favours it, a small
    correction is added from each member's logit of each class to each other class.

    Its name is "linear".

    See Also
    --------
    thinwood.methods.Greedy : A weighted average, for any metric.
    """

    name = "linear"

    def choose(self, pool: Pool, sizes: Sequence[int]) -> list[Choice]:
        if not isinstance(pool._objective.combiner, BlendCombiner):
            raise InputError(
                "No ensemble can hold the signed weights of the method 'linear'. Use greedy, or "
                "give the members' predictions to thinwood.select."
            )
        check_pairs(pool.n_members, 4 * N_FOLDS)
        outputs, saved, groups = (
            pool.outputs.transpose(1, 0, 2),
            pool._sample.outputs,
            pool._sample.groups,
        )
        link: Link = {1: "identity", 2: "logistic"}.get(saved.n_outputs, "softmax")  # type: ignore[assignment]
        clips: Sequence[float | None] = _CLIPS[-1:] if isinstance(saved, SavedLabels) else _CLIPS
        if link == "identity" or isinstance(saved, SavedScores):
            clips = [None]
        line = saved.line if isinstance(saved, SavedScores) else (1, 0)
        if groups is not None:
            groups = np.unique(groups[pool._counted()], return_inverse=True)[1]
        y_true = target_outputs(pool.target, saved.n_outputs)[:, int(link == "logistic") :]
        rows = y_true, pool.sample_weight, assign_folds(pool.target, groups, N_FOLDS, pool.seed)
        stacks = ((Stack(features_of(outputs, clip, line), link, *rows), clip) for clip in clips)
        stack, clip = min(stacks, key=lambda pair: pair[0].ridge_loss)

        choices: list[Choice] = []
        for size in sizes:
            is_sparse = size < pool.n_members
            members = stack.best_members(size) if is_sparse else np.arange(size)
            own = stack.of_members(members) if is_sparse else stack
            weights, intercept = own.fit(may_drop=not is_sparse)
            kept = np.flatnonzero(weights) if weights.any() and not is_sparse else np.arange(size)
            blend = LinearBlend(
                members[kept],
                weights[kept],
                details={"clip": clip} if clip and len(clips) > 1 else {},
                intercept=intercept,
                link=link,
                clip=clip,
                line=line,
            )
            if link == "softmax":
                found = corrections_for(
                    own.features[kept], own.raw_prediction(weights, intercept), *rows
                )
                blend = (
                    blend
                    if found is None
                    else replace(blend, corrections=found[0], intercept=intercept + found[1])
                )
            choices.append(blend)
        return choices

    def own_size(self, pool: Pool) -> int:
        return pool.n_members

    @property
    def _reweights(self) -> bool:
        return True
