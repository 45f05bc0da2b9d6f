"""CalibratedClassifierCV: one model or several, each with its calibrator, and then their mean."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from thinwood._metrics.task import Task
from thinwood._models import editing
from thinwood._models.adapter import Adapter, require_fitted
from thinwood._models.calibrators import KINDS, Calibrator
from thinwood._models.lowered import Lowered, side_by_side
from thinwood._models.model import Model, Node, Parts, PreparedRows
from thinwood._pool.combiner import Choice, Combiner, RowSource
from thinwood._pool.sample import Block
from thinwood._trees import heads
from thinwood._trees.heads import applied
from thinwood._utils.arrays import Bools, Floats, Ints
from thinwood._utils.checks import check_members
from thinwood._utils.errors import Finding, InputTypeError

_INSTEAD = "Shrink the model inside it, and then calibrate the result in a FrozenEstimator."
_FEWEST_ROWS, _MOST_ROWS = 1000, 4000  # on which calibrators are fitted
_MOST_CELLS = 2**24  # of the members' outputs on those rows


class Fold(NamedTuple):
    """A fold is one of the models, and the calibrator that follows it."""

    model: Model
    calibrator: Calibrator
    reads_raw: bool  # a decision function, which calibrators prefer to probabilities
    reads_logits: bool  # as a temperature also does if the probabilities need not sum to 1

    def lower(self) -> Lowered:
        scores = self.model.lower().scores(self.reads_raw)
        return replace(scores, head=heads.in_turn(scores.head, self.calibrator), score_head=None)


class Calibration(Node):
    reads_probabilities = True

    @staticmethod
    def parts_of(estimator: Any) -> Parts:
        """Return the first model, which stands for them all."""
        return [("", member) for member in Calibration.members_of(estimator)[:1]]

    @staticmethod
    def members_of(estimator: Any) -> list[Any]:
        return [pair.estimator for pair in getattr(estimator, "calibrated_classifiers_", ())]

    def gives_raw_scores(self) -> bool:
        return False

    def adapt(self) -> Adapter:
        return Calibrated(self.estimator, self._folds(), self._amplifies_rounding)

    def lower(self, steps: list[Any]) -> Lowered:
        parts = [fold.lower() for fold in self._folds()]
        task = Task.of(np.array(self.estimator.classes_))
        if any(part.n_outputs != task.n_outputs for part in parts):
            raise InputTypeError(
                f"A fold of this {self.name} lacked some of the classes. Fit it with stratified "
                "folds."
            )
        joined, cores = side_by_side(
            self.name, steps, parts, partial(heads.voted, np.ones(len(parts)))
        )
        old = zip(self.estimator.calibrated_classifiers_, cores, strict=True)
        pairs = [editing.replaced(pair, estimator=core) for pair, core in old]
        core = editing.replaced(self.estimator, calibrated_classifiers_=pairs)
        amplifies = joined.amplifies_rounding or self._amplifies_rounding
        return replace(joined, core=core, task=task, amplifies_rounding=amplifies)

    @property
    def _amplifies_rounding(self) -> bool:
        return bool(self.estimator.method != "sigmoid")

    def _folds(self) -> list[Fold]:
        require_fitted(self.estimator, "calibrated_classifiers_")
        return list(map(self._fold, self.members, self.estimator.calibrated_classifiers_))

    def _fold(self, member: Node, pair: Any) -> Fold:
        reads_raw = hasattr(pair.estimator, "decision_function")
        nodes = map(self.read, editing.estimators_within(pair.estimator))
        stand_alone = (node.library.is_one_vs_rest(node.estimator) for node in nodes)
        reads_logits = reads_raw or (len(pair.classes) > 2 and any(stand_alone))
        calibrator = KINDS[pair.method].read(pair.calibrators, reads_logits)
        return Fold(Model(member), calibrator, reads_raw, reads_logits)


class Calibrated(Adapter):
    """The members of a calibrated model are those of all the ensembles in it, end to end."""

    combiner: "CalibratedCombiner"
    parts: list[Model]
    calibration_rows: PreparedRows  # set by `calibrate_on`
    must_see_rows = "its calibrators"
    why_imitate = Finding("calibrated")

    def __init__(self, estimator: Any, folds: list[Fold], amplifies_rounding: bool) -> None:
        self.name, self.task = type(estimator).__name__, Task.of(estimator.classes_)
        self._pairs = list(estimator.calibrated_classifiers_)
        self.parts, self.amplifies_rounding = [fold.model for fold in folds], amplifies_rounding
        self.members = [member for part in self.parts for member in part.adapter.members]
        check_members(len(self.members))
        ends = np.cumsum([len(part.adapter.members) for part in self.parts]).tolist()
        spans = map(slice, [0, *ends], ends)
        self.combiner = CalibratedCombiner(list(map(self._part, spans, folds)))
        self.tolerance = 10 * self.parts[0].adapter.tolerance  # a calibrator magnifies errors
        affordable = _MOST_CELLS // (len(self.members) * self.task.n_outputs)
        self.n_calibration_rows = int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS))
        self._shell = editing.without_rows(estimator)
        pairs = zip(self._pairs, (part.snapshot() for part in self.parts), strict=True)
        self.estimator = self._around(editing.replaced(pair, estimator=new) for pair, new in pairs)

    def calibrate_on(self, prepared: Any, weight: Floats, source: Ints) -> None:
        self.calibration_rows = PreparedRows(self, prepared)
        self.combiner.rows = CalibrationRows(self.calibration_rows.outputs, weight, source)

    @property
    def noun(self) -> str:
        return self.parts[0].adapter.noun

    def prepare(self, X: Any) -> Any:
        return np.array(X) if isinstance(X, list) and np.ndim(X) == 2 else X

    def outputs(self, prepared: Any) -> Floats:
        return np.concatenate([part.prepared_rows(prepared).outputs for part in self.parts])

    def member_nodes(self) -> list[int]:
        return [count for part in self.parts for count in part.adapter.member_nodes()]

    def rebuild(self, choice: Choice) -> Any:
        split = self.combiner.split(choice)
        return self._around(
            self._pair(at, self.parts[at].adapter.rebuild(kept), split.calibrators.get(at))
            for at, kept in split.choices.items()
        )

    def holding(self, ensemble: Any, calibrator: Calibrator) -> Any:
        """Return the calibrated model around one new ensemble, which takes the first one's rows."""
        return self._around([self._pair(0, ensemble, calibrator)])

    def _pair(self, at: int, ensemble: Any, calibrator: Calibrator | None) -> Any:
        pair = editing.replaced(self._pairs[at], estimator=self.parts[at].wrapped(ensemble))
        if calibrator is not None:
            pair.calibrators = calibrator.write(pair.calibrators[0])
        return pair

    def _around(self, pairs: Iterable[Any]) -> Any:
        kept, old = list(pairs), self._pairs[0].estimator
        template = editing.template_after(self._shell.estimator, old, kept[0].estimator)
        return editing.replaced(self._shell, estimator=template, calibrated_classifiers_=kept)

    def _part(self, span: slice, fold: Fold) -> "Part":
        inner = fold.model.adapter
        if inner.has_final_estimator or inner.must_see_rows or not inner.task.has_classes:
            what = f"a {inner.name}, whose answers cannot be calibrated again here"
        elif fold.reads_raw and inner.decision_scale is None:
            what = f"a {inner.name} whose decision function is no sum of its members"
        elif inner.task.n_outputs != self.task.n_outputs:
            what = f"a {inner.name} whose fold lacked some of the classes"
        else:
            scale, grows = inner.decision_scale if fold.reads_raw else None, inner.decision_grows
            return Part(span, inner.combiner, scale, grows, fold.calibrator, fold.reads_logits)
        raise InputTypeError(f"This {self.name} holds {what}. {_INSTEAD}")


class Part(NamedTuple):
    """A part is one of the models, as the combiner needs it."""

    span: slice  # of the members of all
    combiner: Combiner
    decision_scale: float | None  # None if the calibrator reads probabilities
    decision_grows: bool  # see `Adapter`
    calibrator: Calibrator
    reads_logits: bool

    def scale_at(self, n_members: int) -> float | None:
        """Return the `decision_scale` of a model like this one that has so many members."""
        if self.decision_scale is None or not self.decision_grows:
            return self.decision_scale
        return self.decision_scale * n_members / len(self.combiner.weights)

    def scores(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        """Return what the calibrator reads, as (choices, rows, columns)."""
        if self.decision_scale is None:
            return as_scores(self.combiner.predict(choices, outputs[self.span]), None)
        raw_prediction = self.combiner.raw_prediction(choices, outputs[self.span])
        pairs = zip(raw_prediction, choices, strict=True)
        return np.array([as_scores(raw, self.scale_at(len(kept.members))) for raw, kept in pairs])


def as_scores(values: Floats, decision_scale: float | None) -> Floats:
    """Return scores from probabilities, or given a scale, from raw ones. Two classes have one."""
    if values.shape[-1] == 2:
        values = values[..., 1:] if decision_scale is None else np.diff(values)
    return values * (decision_scale or 1)


@dataclass(frozen=True, eq=False)
class ChoiceOfParts(Choice):
    """A choice of members, split into a choice within each part that keeps any."""

    choices: Mapping[int, Choice] = field(kw_only=True)
    calibrators: Mapping[int, Calibrator] = field(kw_only=True, default_factory=dict)


class CalibrationRows(NamedTuple):
    """Rows that are new to the members, or like such rows."""

    outputs: Floats
    weight: Floats
    source: Ints  # the row of the sample that each one is, or was made from


class CalibratedCombiner(Combiner):
    rows: CalibrationRows  # which must be set before any choice is fitted

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(np.concatenate([part.combiner.weights for part in parts]))
        first, self.parts = parts[0].combiner, parts
        self.boosted, self.has_rounds = first.boosted, first.has_rounds

    def joined(self, choices: Mapping[int, Choice]) -> ChoiceOfParts:
        parts = [(self.parts[at], choice) for at, choice in choices.items()]
        members = np.concatenate([part.span.start + choice.members for part, choice in parts])
        weights = np.concatenate([part.combiner.weights_of(choice) for part, choice in parts])
        is_weighted = not np.array_equal(weights, self.weights[members])
        details = parts[0][1].details
        return ChoiceOfParts(members, weights if is_weighted else None, details, choices=choices)

    def split(self, choice: Choice) -> ChoiceOfParts:
        if isinstance(choice, ChoiceOfParts):
            return choice
        choices = {}
        for at, (span, *_) in enumerate(self.parts):
            if (is_in := (span.start <= choice.members) & (choice.members < span.stop)).any():
                weights = None if choice.weights is None else choice.weights[is_in]
                choices[at] = Choice(choice.members[is_in] - span.start, weights, choice.details)
        return self.joined(choices)

    def shuffled(self, rng: np.random.Generator) -> Ints:
        """Shuffle part by part, as a few members do better together than each calibrated alone."""
        parts = (self.parts[at] for at in rng.permutation(len(self.parts)))
        return np.concatenate([part.span.start + part.combiner.shuffled(rng) for part in parts])

    def settled(self, choice: Choice) -> Choice:
        choices = self.split(choice).choices.items()
        return self.joined({at: self.parts[at].combiner.settled(kept) for at, kept in choices})

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        usable = self.usable(rows)
        outputs, split = self.rows.outputs[:, usable], list(map(self.split, choices))
        inner: list[dict[int, Choice]] = [{} for _ in split]
        calibrators: list[dict[int, Calibrator]] = [{} for _ in split]
        for at, part, places, kept in self._by_part(split):
            source = _HeldRows(outputs[part.span], self.rows.weight[usable])
            kept = part.combiner.fitted(kept, source)
            for place, choice, scores in zip(places, kept, part.scores(kept, outputs), strict=True):
                inner[place][at] = choice
                if not part.combiner.is_whole(choice):
                    is_raw = part.reads_logits
                    calibrators[place][at] = self.calibrator_for(scores, usable, is_raw, at)
        both = zip(inner, calibrators, strict=True)
        return [replace(self.joined(kept), calibrators=fitted) for kept, fitted in both]

    def usable(self, rows: RowSource) -> Bools:
        """Return which of the calibration rows stem from these rows."""
        usable = rows._mask()[self.rows.source]
        return usable if usable.any() else ~usable

    def calibrator_for(
        self, scores: Floats, usable: Bools, is_raw: bool, part: int | None = None
    ) -> Calibrator:
        """Fit a calibrator of the original's kind that turns these scores into its answers.

        What is left of one part learns that part's answers. If each learnt the mean of all, their
        own mean would be drawn towards the middle twice.
        """
        weight, kind = self.rows.weight[usable], type(self.parts[0].calibrator)
        answers = self.answers if part is None else self._answers_by_part[part]
        return kind.fit(scores, answers[usable], weight / weight.sum(), is_raw)

    @cached_property
    def answers(self) -> Floats:
        """Return the original's answers on the calibration rows."""
        return np.asarray(self._answers_by_part.mean(axis=0))

    @cached_property
    def _answers_by_part(self) -> Floats:
        wholes = [self.joined({at: part.combiner.whole()}) for at, part in enumerate(self.parts)]
        return self.predict(wholes, self.rows.outputs)

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        split = list(map(self.split, choices))
        totals = np.zeros((len(split), outputs.shape[1], max(outputs.shape[2], 2)))
        for at, part, places, kept in self._by_part(split):
            for place, scores in zip(places, part.scores(kept, outputs), strict=True):
                totals[place] += applied(split[place].calibrators.get(at, part.calibrator), scores)
        totals /= np.array([len(choice.choices) for choice in split])[:, None, None]
        return totals

    def uncalibrated(self, outputs: Floats) -> Floats:
        """Return the mean of the whole models' probabilities before calibration, by row."""
        wholes = (inner.predict([inner.whole()], outputs[span]) for span, inner, *_ in self.parts)
        return np.asarray(sum(wholes, np.zeros(1))[0] / len(self.parts))

    def _by_part(
        self, split: Sequence[ChoiceOfParts]
    ) -> Iterator[tuple[int, Part, list[int], list[Choice]]]:
        """Yield each part, the places of the choices that keep some of it, and what those keep."""
        for at, part in enumerate(self.parts):
            if places := [place for place, choice in enumerate(split) if at in choice.choices]:
                yield at, part, places, [split[place].choices[at] for place in places]


class _HeldRows:
    """A `RowSource` of one block, for a part's own combiner."""

    imitates = True

    def __init__(self, outputs: Floats, weight: Floats) -> None:
        rows = np.arange(len(weight))
        self._block = Block(rows, outputs, 0 * rows, weight, None, None)

    def _mask(self) -> Bools:
        return np.ones(len(self._block.rows), bool)

    def _sum(self, statistic: Callable[[Block], Any]) -> Any:
        return statistic(self._block)

    def _blocks(self) -> Iterable[Block]:
        return [self._block]
