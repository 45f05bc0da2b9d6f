"""The plain record of what was kept and what it cost."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Footprint:
    """The size of one model."""

    members: int
    nodes: int | None = None
    bytes: int | None = None
    weights: int | None = None  # of a network
    comparisons: int | None = None  # these two are counted where they were limited
    columns: int | None = None


@dataclass(frozen=True)
class Score:
    """The scores in one metric. `loss` is how much worse the result is, with any 95% interval."""

    whole: float
    kept: float
    arbitrary: float
    loss: float
    loss_low: float
    loss_high: float
    best_member: float | None  # the best one alone, where members are of different kinds
    higher_is_better: bool


@dataclass(frozen=True)
class RowsSummary:
    """The rows that members were chosen on: "training", "shuffled" or "unseen"."""

    count: int
    kind: str
    assumed: bool
    reason: str
    disguised_by: str | None  # a step that gave the members other rows in training


@dataclass(frozen=True)
class ClassChange:
    """What became of one class on the rows compared. `rows` and the recalls need labels."""

    label: str
    rate_before: float  # the share of rows that are given this class
    rate_after: float
    turns_into: dict[str, float]  # by other class, the share of all rows that went from here to it
    rows: int | None
    recall_before: float | None
    recall_after: float | None


@dataclass(frozen=True)
class SegmentChange:
    """How far the result departs from the original, on some rows."""

    segment: str
    value: str
    rows: int
    share: float  # of decisions; for numbers, the RMS difference over the original's spread
    low: float
    high: float
    # Of a value, or of the probability that moves most in a row.
    mean_shift: float
    shift_99: float  # the 99th percentile
    max_shift: float
    by_class: list[ClassChange]


@dataclass(frozen=True)
class RelativeChange:
    """How far a row's value moves, as a share of the original's value."""

    median: float
    percentile_99: float
    most: float


@dataclass(frozen=True)
class Changes(SegmentChange):
    """How far the result departs from the original on all rows, and in each segment."""

    measured_on: str  # as for scores, or "made-up" for synthetic rows
    threshold: float | None
    pos_label: str | None
    by_segment: list[SegmentChange]
    optimism: float  # added to the share, and to each segment's in proportion
    has_probabilities: bool = True  # or else, with classes, the shifts are of scores
    relative: RelativeChange | None = None  # if all of the original's values have one sign


@dataclass(frozen=True)
class Closeness:
    """Shares that change on synthetic rows, which set the size because the labels were too few."""

    changed: float
    limit: float
    reseeded: float | None  # by a copy of the original with another seed, if it is bagged


@dataclass(frozen=True)
class Alternative:
    """Another small model, which is scored on the same rows as the result."""

    kind: str  # "trees", "network" or "retrained"
    size: Footprint
    scores: dict[str, float]
    changed: float


@dataclass(frozen=True)
class Agreement:
    """How often two models give the same reasons, on rows where they make the same decision."""

    label: str | None  # that decision, or None for any
    rows: int
    same_first: float
    same_three: float  # in any order
    shared: float  # the mean count of columns that are in the top three of both


@dataclass(frozen=True)
class Reasons:
    """The contributions of two models, compared."""

    agreement: list[Agreement]
    importances: dict[str, list[float]]  # by column, its share of each one's mean |contribution|


class Words(NamedTuple):
    """What the wording needs, beyond the public figures."""

    member: str  # such as "tree"
    size_of: str  # what the bytes are of
    bound_by_drawn_labels: bool  # whether the criterion that set the size had no real labels
    is_black_box: bool  # whether the original was only asked, and so has no trees to count


@dataclass(frozen=True)
class Summary:
    """The account of a result. Its fields, except `words`, are the public keys of the JSON."""

    model: str | None
    method: str
    size: int
    unit: str  # of the size: "members", "nodes" or "weights"
    members: list[int]
    names: list[str] | None
    weights: list[float]
    details: dict[str, Any]
    before: Footprint
    after: Footprint
    rows: RowsSummary
    metric: str
    scores: dict[str, Score]
    measured_on: str  # the name of a `Resampling`, or "made-up"
    rows_measured: int
    tolerance: float | None
    confidence: float | None
    rows_needed: int | None  # to support a promise that these rows could not
    max_nodes: int | None
    max_bytes: int | None
    max_latency: float | None
    max_comparisons: int | None
    max_features: int | None
    features: list[Any] | None  # that the result reads, under that limit
    export: dict[str, Any] | None  # of C for a `cpu` or an `input_type`, as `export` gives it
    notes: list[str]
    changes: Changes | None  # where there is an original
    max_changed: float | None
    bound_by: str | None  # the criterion that ruled out the next smaller size
    bound_at: float | None  # the most that it was allowed to lose
    optimism: float  # added to the leading loss, as the size was picked where it looked low
    learn_from: str | None  # by compress: "labels" or "model"
    failures: list[str]  # sentences of the verdict, such as that a class is lost
    why_original: str | None  # why the original came back, if it did
    intercept: list[float] | None  # of a linear blend: one, or one for each of many classes
    closeness: Closeness | None
    student: str | None  # by compress: "trees" or "network"
    runner_up: Alternative | None  # the other kind of student, if both were tried
    rival: Alternative | None  # a booster that was trained to the same size, on request
    words: Words

    @property
    def is_estimate(self) -> bool:
        return self.measured_on != "training"

    @property
    def shows_baseline(self) -> bool:
        """Whether a random choice, or the original's first trees, are shown beside the result."""
        return self.rival is None and not math.isnan(self.scores[self.metric].arbitrary)

    @property
    def alternatives(self) -> list[Alternative]:
        return [other for other in (self.runner_up, self.rival) if other]

    @property
    def is_labelled(self) -> bool:
        return self.metric != "changed"
