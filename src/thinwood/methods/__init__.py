"""Ways to choose members. Pass one as ``method=``, by name or configured.

``auto`` is the one to ship with. The others are reference implementations of published methods,
which work best on rows that the members have not seen.
"""

from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._votes.votes import Votes
from thinwood.methods._base import Method, Ordering, Unpruned
from thinwood.methods._greedy import Greedy
from thinwood.methods._linear import Linear
from thinwood.methods._margins import EPIC, MarginDistance, MarginDistribution, OrientationOrdering
from thinwood.methods._pairwise import Clustering, Kappa, QuadraticSwapSearch, WalshSwapSearch
from thinwood.methods._registry import names
from thinwood.methods._squared_error import Auto, SquaredError
from thinwood.methods._stepwise import (
    Backfitting,
    BoostingOrder,
    Complementariness,
    ConcurrencyThinning,
    ReduceError,
    UncertaintyWeightedAccuracy,
)
from thinwood.methods._walsh import W1P, W2P

__all__ = [
    "EPIC",
    "W1P",
    "W2P",
    "Auto",
    "Backfitting",
    "BoostingOrder",
    "Choice",
    "Clustering",
    "Complementariness",
    "ConcurrencyThinning",
    "Greedy",
    "Kappa",
    "Linear",
    "MarginDistance",
    "MarginDistribution",
    "Method",
    "Ordering",
    "OrientationOrdering",
    "Pool",
    "QuadraticSwapSearch",
    "ReduceError",
    "SquaredError",
    "UncertaintyWeightedAccuracy",
    "Unpruned",
    "Votes",
    "WalshSwapSearch",
    "names",
]
