"""The members of a calibrated model are those of all the ensembles in it, end to end."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from thinwood._metrics.task import Task
from thinwood._models import editing
from thinwood._models.adapter import Adapter, require_fitted
from thinwood._models.calibrated.calibrators import KINDS, Calibrator
from thinwood._models.calibrated.combiner import CalibratedCombiner, Part
from thinwood._models.registry import every_part, library_for
from thinwood._pool.combiner import Choice
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.checks import check_members
from thinwood._utils.errors import InputTypeError

if TYPE_CHECKING:
    from thinwood._models.model import Model

_INSTEAD = "Shrink the model inside it, and then calibrate the result in a FrozenEstimator."


class Calibrated(Adapter):
    combiner: CalibratedCombiner
    must_see_rows = "its calibrators"
    why_imitate = "its probabilities were calibrated"

    def __init__(self, model: Any, read: Callable[[Any], "Model"]) -> None:
        """`read` takes apart each model in it, which may have wrappers of its own."""
        require_fitted(model, "calibrated_classifiers_")
        self.name, self.task = type(model).__name__, Task.of(model.classes_)
        self._pairs = list(model.calibrated_classifiers_)
        self.parts = [read(pair.estimator) for pair in self._pairs]
        self.members = [member for part in self.parts for member in part.adapter.members]
        check_members(len(self.members))
        ends = np.cumsum([len(part.adapter.members) for part in self.parts]).tolist()
        spans = map(slice, [0, *ends], ends)
        self.combiner = CalibratedCombiner(list(map(self._part, spans, self.parts, self._pairs)))
        self.amplifies_rounding = model.method != "sigmoid"
        self.tolerance = 10 * self.parts[0].adapter.tolerance  # a calibrator magnifies errors
        self._shell = editing.without_rows(model)
        self.estimator = self._with(
            editing.replaced(pair, estimator=part.snapshot())
            for pair, part in zip(self._pairs, self.parts, strict=True)
        )

    @property
    def noun(self) -> str:
        return self.parts[0].adapter.noun

    def prepare(self, X: Any) -> Any:
        return np.array(X) if isinstance(X, list) and np.ndim(X) == 2 else X

    def outputs(self, prepared: Any) -> Floats:
        return np.concatenate([part.prepared_rows(prepared).outputs for part in self.parts])

    def member_output(self, member: int, prepared: Any) -> Array:
        return np.asarray(self.outputs(prepared)[member])

    def member_nodes(self) -> list[int]:
        return [count for part in self.parts for count in part.adapter.member_nodes()]

    def rebuild(self, choice: Choice) -> Any:
        split = self.combiner.split(choice)
        return self._with(
            self._pair(at, self.parts[at].adapter.rebuild(own), split.calibrators.get(at))
            for at, own in split.choices.items()
        )

    def holding(self, ensemble: Any, calibrator: Calibrator) -> Any:
        """With one new ensemble, which takes the rows that the first one did."""
        return self._with([self._pair(0, ensemble, calibrator)])

    def _pair(self, at: int, ensemble: Any, calibrator: Calibrator | None) -> Any:
        old = self._pairs[at]
        calibrators = (
            old.calibrators if calibrator is None else calibrator.write(old.calibrators[0])
        )
        return editing.replaced(
            old, estimator=self.parts[at].wrapped(ensemble), calibrators=calibrators
        )

    def _with(self, pairs: Iterable[Any]) -> Any:
        kept, old = list(pairs), self._pairs[0].estimator
        template = editing.template_after(self._shell.estimator, old, kept[0].estimator)
        return editing.replaced(self._shell, estimator=template, calibrated_classifiers_=kept)

    def _part(self, span: slice, model: "Model", pair: Any) -> Part:
        inner, is_raw = model.adapter, reads_raw(pair)
        if inner.has_final_estimator or inner.must_see_rows or inner.task.classes is None:
            what = f"a {inner.name}, whose answers cannot be calibrated again here"
        elif is_raw and inner.decision_scale is None:
            what = f"a {inner.name} whose decision function is no sum of its members"
        elif inner.task.n_outputs != self.task.n_outputs:
            what = f"a {inner.name} whose fold lacked some of the classes"
        else:
            scale = inner.decision_scale if is_raw else None
            return Part(
                span,
                inner.combiner,
                scale,
                inner.decision_grows,
                calibrator_of(pair),
                _reads_logits(pair),
            )
        raise InputTypeError(f"This {self.name} holds {what}. {_INSTEAD}")


def reads_raw(pair: Any) -> bool:
    """Whether its calibrators read a decision function, which they prefer to probabilities."""
    return hasattr(pair.estimator, "decision_function")


def calibrator_of(pair: Any) -> Calibrator:
    return KINDS[pair.method].read(pair.calibrators, _reads_logits(pair))


def _reads_logits(pair: Any) -> bool:
    """A temperature also takes probabilities for logits, if they do not sum to 1."""
    stand_alone = (library_for(part).is_one_vs_rest(part) for part in every_part(pair.estimator))
    return reads_raw(pair) or (len(pair.classes) > 2 and any(stand_alone))
