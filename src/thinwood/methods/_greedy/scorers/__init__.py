"""Scoring an average with each of many members added in turn, as greedy selection does."""

from thinwood._metrics.base import Gathered, Metric, Summed, confusion, log_loss_sums
from thinwood._metrics.ranking import auc_replicates
from thinwood.methods._greedy.scorers.auc import AucScorer
from thinwood.methods._greedy.scorers.base import IncrementalScorer
from thinwood.methods._greedy.scorers.confusion import ConfusionScorer
from thinwood.methods._greedy.scorers.log_loss import LogLossScorer

__all__ = ["IncrementalScorer", "scorer_for"]


def scorer_for(metric: Metric) -> type[IncrementalScorer]:
    if isinstance(metric, Summed) and metric.sums is confusion:
        return ConfusionScorer
    if isinstance(metric, Summed) and metric.sums is log_loss_sums:
        return LogLossScorer
    if isinstance(metric, Gathered) and metric.of_one is auc_replicates:
        return AucScorer
    return IncrementalScorer
