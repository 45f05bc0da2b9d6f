"""Numbers are fitted in standard units, so that one penalty and one precision suit any target."""

from typing import NamedTuple

import numpy as np

from thinwood._distill.solver.tree import SumOfTrees
from thinwood._trees.heads import Link
from thinwood._utils.arrays import Floats


class Units(NamedTuple):
    """The true raw prediction is `centre` plus `scale` times the one that is fitted."""

    link: Link
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, link: Link, y_true: Floats, weight: Floats) -> "Units":
        if link in ("logistic", "sigmoid", "softmax"):
            return cls(link)
        mean = float(np.average(y_true[:, 0], weights=weight))
        if link == "exp":
            return cls(link, float(np.log(mean or 1)))
        spread = float(np.average(np.square(y_true[:, 0] - mean), weights=weight) ** 0.5)
        # What is only rounding must not be blown up and fitted.
        return cls(link, mean, max(spread, 1e-9 * abs(mean)) or 1.0)

    def targets(self, y_true: Floats) -> Floats:
        if self.link == "exp":
            return np.asarray(y_true / np.exp(self.centre))
        return (y_true - self.centre) / self.scale

    def to_true(self, model: SumOfTrees) -> SumOfTrees:
        trees = [tree._replace(value=self.scale * tree.value) for tree in model.trees]
        return SumOfTrees(trees, self.centre + self.scale * model.intercept)

    def to_standard(self, model: SumOfTrees) -> SumOfTrees:
        return Units(self.link, -self.centre / self.scale, 1 / self.scale).to_true(model)
