"""Scoring an average with each of many members added in turn, as greedy selection does."""

from thinwood._metrics import sums
from thinwood._metrics.auc import auc_replicates
from thinwood._metrics.base import Gathered, Metric, Summed
from thinwood._metrics.trials.auc import AucTrials
from thinwood._metrics.trials.base import Trials
from thinwood._metrics.trials.confusion import ConfusionTrials
from thinwood._metrics.trials.log_loss import LogLossTrials

__all__ = ["Trials", "trials_for"]


def trials_for(metric: Metric) -> type[Trials]:
    if isinstance(metric, Summed) and metric.sums is sums.confusion:
        return ConfusionTrials
    if isinstance(metric, Summed) and metric.sums is sums.surprise:
        return LogLossTrials
    if isinstance(metric, Gathered) and metric.of_one is auc_replicates:
        return AucTrials
    return Trials
