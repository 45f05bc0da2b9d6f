"""A student's covers and gains, as its library would have recorded them in growing its trees."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from thinwood._distill.solver.tree import SumOfTrees
from thinwood._trees.heads import Link, inverse_link
from thinwood._utils.arrays import Array, Floats

_STAGES = 0.125, 0.375, 0.625, 0.875  # of the way from the intercept to the last scores
_LEAST = 1e-6  # of a row's hessian, since SHAP divides by covers


def replayed(
    model: SumOfTrees,
    link: Link,
    row_hessians: Callable[[Floats, Array], Floats],
    bins: Array,
    target: Array,
    weight: Floats,
) -> Iterator[dict[str, Any]]:
    """Yield for each tree its nodes' sums of hessians, and its splits' gains.

    A gain is that of a Newton step from the trees before it to the student's answers. But one tree
    stands for many of the original's, so its covers are means over the whole course of boosting.
    """

    def hessians(raw_prediction: Floats) -> Floats:
        return np.asarray(row_hessians(raw_prediction, target).clip(_LEAST) * weight[:, None])

    last = model.raw_prediction(bins).T
    raw, y_pred = np.tile(model.intercept, (len(last), 1)), inverse_link(link, last)
    covers = np.mean([hessians(raw + share * (last - raw)) for share in _STAGES], axis=0)
    least = _LEAST * weight.mean()
    for tree in model.trees:
        leaves, at, left = tree.leaves(bins), tree.first_output, tree.left
        now, hessian = inverse_link(link, raw)[:, at], hessians(raw)[:, at]
        slope = {"identity": np.ones(1), "exp": now}.get(link, now * (1 - now))
        gradient = hessian * (y_pred[:, at] - now) / np.maximum(slope, _LEAST)
        G, H, cover = (
            np.bincount(leaves, x, len(left)) for x in (gradient, hessian, covers[:, at])
        )
        scores = tree.summed(G) ** 2 / tree.summed(H.clip(least))
        gain = np.where(left >= 0, scores[left] + scores[left + 1] - scores, 0).clip(0)
        yield {"hessian": tree.summed(cover.clip(cover.sum() / len(leaves) + least)), "gain": gain}
        raw[:, at : at + tree.value.shape[1]] += tree.value[leaves]
