"""Measurements of a pool from its saved predictions, and tests between methods.

Throughout, `predictions` is (rows, members) labels of any type, or probabilities as
`thinwood.select` takes them. Labels may include classes that `y` lacks. Except in `auc`, a
member's probabilities count as a vote for its most probable class.
"""

from thinwood.analysis._diversity import diversity, diversity_contribution, vote_cases
from thinwood.analysis._performance import auc, bayes_estimate, bias_variance
from thinwood.analysis._significance import friedman, mcnemar, wilcoxon
from thinwood.analysis._walsh import (
    added_error_difference,
    ensemble_added_error,
    pair_counts,
    walsh_coefficients,
    walsh_spectrum,
)

__all__ = [
    "added_error_difference",
    "auc",
    "bayes_estimate",
    "bias_variance",
    "diversity",
    "diversity_contribution",
    "ensemble_added_error",
    "friedman",
    "mcnemar",
    "pair_counts",
    "vote_cases",
    "walsh_coefficients",
    "walsh_spectrum",
    "wilcoxon",
]
