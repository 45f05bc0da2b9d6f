"""How calibrated models combine: each one's members, then its calibrator, and then the mean."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thinwood._models.calibrated.calibrators import Calibrator
from thinwood._pool.combiner import Choice, Combiner, RowSource
from thinwood._pool.sample import Block
from thinwood._trees.heads import applied
from thinwood._utils.arrays import Bools, Floats, Ints


class Part(NamedTuple):
    """One of the models."""

    span: slice  # of the members of all
    combiner: Combiner
    decision_scale: float | None  # None if the calibrator reads probabilities
    decision_grows: bool  # see `Adapter`
    calibrator: Calibrator
    reads_logits: bool

    def scale_at(self, n_members: int) -> float | None:
        """The `decision_scale` of a model like this one that has so many members."""
        if self.decision_scale is None or not self.decision_grows:
            return self.decision_scale
        return self.decision_scale * n_members / len(self.combiner.weights)

    def scores(self, choices: Sequence[Choice], outputs: Floats) -> Floats:
        """(choices, rows, columns): what the calibrator reads."""
        if self.decision_scale is None:
            return as_scores(self.combiner.predict(choices, outputs[self.span]), None)
        raw_prediction = self.combiner.raw_prediction(choices, outputs[self.span])
        pairs = zip(raw_prediction, choices, strict=True)
        return np.array([as_scores(raw, self.scale_at(len(kept.members))) for raw, kept in pairs])


def as_scores(values: Floats, decision_scale: float | None) -> Floats:
    """From probabilities, or with a scale from raw predictions. Two classes have one score."""
    if values.shape[-1] == 2:
        values = values[..., 1:] if decision_scale is None else np.diff(values)
    return values * (decision_scale or 1)


@dataclass(frozen=True, eq=False)
class ChoiceOfParts(Choice):
    """By part, where any of its members are kept."""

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
        members = np.concatenate([part.span.start + own.members for part, own in parts])
        weights = np.concatenate([part.combiner.weights_of(own) for part, own in parts])
        is_weighted = not np.array_equal(weights, self.weights[members])
        details = parts[0][1].details
        return ChoiceOfParts(members, weights if is_weighted else None, details, choices=choices)

    def split(self, choice: Choice) -> ChoiceOfParts:
        if isinstance(choice, ChoiceOfParts):
            return choice
        choices = {}
        for at, (span, *_) in enumerate(self.parts):
            if (own := (span.start <= choice.members) & (choice.members < span.stop)).any():
                weights = None if choice.weights is None else choice.weights[own]
                choices[at] = Choice(choice.members[own] - span.start, weights, choice.details)
        return self.joined(choices)

    def shuffled(self, rng: np.random.Generator) -> Ints:
        """Part by part, since a few members do better together than each with a calibrator."""
        parts = (self.parts[at] for at in rng.permutation(len(self.parts)))
        return np.concatenate([part.span.start + part.combiner.shuffled(rng) for part in parts])

    def settled(self, choice: Choice) -> Choice:
        choices = self.split(choice).choices.items()
        return self.joined({at: self.parts[at].combiner.settled(own) for at, own in choices})

    def fitted(self, choices: Sequence[Choice], rows: RowSource) -> list[Choice]:
        usable = self.usable(rows)
        outputs, split = self.rows.outputs[:, usable], list(map(self.split, choices))
        inner: list[dict[int, Choice]] = [{} for _ in split]
        calibrators: list[dict[int, Calibrator]] = [{} for _ in split]
        for at, part, places, own in self._by_part(split):
            source = _HeldRows(outputs[part.span], self.rows.weight[usable])
            own = part.combiner.fitted(own, source)
            for place, choice, scores in zip(places, own, part.scores(own, outputs), strict=True):
                inner[place][at] = choice
                if not part.combiner.is_whole(choice):
                    is_raw = part.reads_logits
                    calibrators[place][at] = self.calibrator_for(scores, usable, is_raw, at)
        both = zip(inner, calibrators, strict=True)
        return [replace(self.joined(own), calibrators=fitted) for own, fitted in both]

    def usable(self, rows: RowSource) -> Bools:
        """Of the calibration rows, those that stem from these."""
        usable = rows._mask()[self.rows.source]
        return usable if usable.any() else ~usable

    def calibrator_for(
        self, scores: Floats, usable: Bools, is_raw: bool, part: int | None = None
    ) -> Calibrator:
        """One of the original's kind, that turns the scores of these rows into its answers.

        What is left of one part learns that part's answers. If each learnt the mean of all, their
        own mean would be drawn towards the middle twice.
        """
        weight, kind = self.rows.weight[usable], type(self.parts[0].calibrator)
        answers = self.answers if part is None else self._answers_by_part[part]
        return kind.fit(scores, answers[usable], weight / weight.sum(), is_raw)

    @cached_property
    def answers(self) -> Floats:
        """The original's, on the calibration rows."""
        return np.asarray(self._answers_by_part.mean(axis=0))

    @cached_property
    def _answers_by_part(self) -> Floats:
        wholes = [self.joined({at: part.combiner.whole()}) for at, part in enumerate(self.parts)]
        return self.predict(wholes, self.rows.outputs)

    def predict(self, choices: Sequence[Choice], outputs: Floats, features: Any = None) -> Floats:
        split = list(map(self.split, choices))
        totals = np.zeros((len(split), outputs.shape[1], max(outputs.shape[2], 2)))
        for at, part, places, own in self._by_part(split):
            for place, scores in zip(places, part.scores(own, outputs), strict=True):
                totals[place] += applied(split[place].calibrators.get(at, part.calibrator), scores)
        totals /= np.array([len(own.choices) for own in split])[:, None, None]
        return totals

    def uncalibrated(self, outputs: Floats) -> Floats:
        """(rows, classes): the mean of the whole models' own probabilities."""
        answers = (own.predict([own.whole()], outputs[span])[0] for span, own, *_ in self.parts)
        return np.asarray(sum(answers, np.zeros(1)) / len(self.parts))

    def _by_part(
        self, split: Sequence[ChoiceOfParts]
    ) -> Iterator[tuple[int, Part, list[int], list[Choice]]]:
        """With the places of the choices that keep some of it, and what each of those keeps."""
        for at, part in enumerate(self.parts):
            if places := [place for place, own in enumerate(split) if at in own.choices]:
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
