"""How labels help a black box: a booster of its residuals corrects its answers."""

from typing import Any, NamedTuple

import numpy as np

from thinwood._distill import Options
from thinwood._distill.binning import BinnedRows
from thinwood._distill.boosting import blend, tune
from thinwood._distill.labels import held_out_folds
from thinwood._distill.solver.loss import Loss, Term, Units
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._distill.teachers import Teacher
from thinwood._pool.sample import target_outputs
from thinwood._utils.arrays import Array, Floats, Ints

_LEAST_EXPLAINED = 0.03  # of the residuals' variance, on held-out rows


class CorrectedTeacher(NamedTuple):
    teacher: Teacher
    correction: SumOfTrees

    def soft_targets(self, prepared: Any, bins: Array) -> Floats:
        answers = self.teacher.predict(prepared)
        corrected = answers + self.correction.raw_prediction(bins).T
        if self.teacher.container.link == "identity":
            return corrected
        corrected = np.maximum(corrected, answers / 10)
        is_value = answers.shape[1] == 1
        return corrected if is_value else corrected / corrected.sum(axis=1, keepdims=True)


def correct_by_labels(
    teacher: Teacher, rows: BinnedRows, groups: Ints | None, share: float, options: Options
) -> CorrectedTeacher | None:
    """Return it with a share of its errors mended, or None if held-out rows show no pattern.

    A residual is what a straight line of the answers leaves of the labels. So the answers keep
    their level and their scale, though they may be no calibrated probabilities.
    """
    answers, weight = teacher.predict(rows.prepared), rows.weight / rows.weight.mean()
    y_pred, y_true = (
        outputs - np.average(outputs, axis=0, weights=weight)
        for outputs in (answers, target_outputs(rows.target, answers.shape[1]))
    )
    slope = np.sum(weight @ (y_pred * y_true)) / (np.sum(weight @ np.square(y_pred)) or 1)
    spread = (residuals := y_true - slope * y_pred).std()
    if not (spread and (held_out := held_out_folds(rows, groups, np.arange(len(weight)), options))):
        return None
    term, columns = Term(residuals.T / spread, weight), rows.mapper.columns(rows.bins)
    tuned = tune(columns, "identity", term, held_out, options)
    variance = sum(np.sum(np.square(term.y_true[:, held]) @ weight[held]) for held in held_out)
    if min(shape.error for shape in tuned) > (1 - _LEAST_EXPLAINED) * variance:
        return None
    booster = blend(columns, Loss.of("identity", [term]), tuned, options)
    units = Units("identity", scale=float(share * spread / max(slope, 1)))
    return CorrectedTeacher(teacher, units.to_true(booster))
