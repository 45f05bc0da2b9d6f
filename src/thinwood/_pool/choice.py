"""A method's answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from thinwood._utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Choice:
    """The members to keep.

    Parameters
    ----------
    members : array of int
        Distinct positions in the pool, in the order chosen.
    weights : array of float or None
        One for each kept member. None leaves the members' own weights as they are.
    details : mapping
        Figures that the method wants reported, such as W2P's ``threshold``.
    """

    members: Ints
    weights: Floats | None = None
    details: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "members", np.asarray(self.members, np.int64))
        if self.weights is not None:
            object.__setattr__(self, "weights", np.asarray(self.weights, np.float64))
