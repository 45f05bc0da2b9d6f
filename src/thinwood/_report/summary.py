"""The plain record of what was kept and what it cost."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Footprint:
    members: int
    nodes: int | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class Score:
    """One metric. `loss` is how much worse the kept members are, with its 95% interval."""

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


@dataclass(frozen=True)
class Summary:
    """Field names are the keys of the JSON output, so they are public."""

    model: str | None
    method: str
    size: int
    unit: str  # of the size: "members" or "nodes"
    members: list[int]
    names: list[str] | None
    weights: list[float]
    details: dict[str, Any]
    before: Footprint
    after: Footprint
    rows: RowsSummary
    metric: str
    scores: dict[str, Score]
    measured_on: str  # "validation", "cross-fitted", "held-out", "out-of-bag" or "training"
    rows_measured: int
    tolerance: float | None
    confidence: float | None
    rows_needed: int | None  # to support a promise that these rows could not
    max_nodes: int | None
    max_bytes: int | None
    max_latency: float | None
    notes: list[str]

    @property
    def is_estimate(self) -> bool:
        return self.measured_on != "training"


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    load: float | None
    batch: float
    batch_rows: int
    one_row: float


@dataclass(frozen=True)
class ClassRecall:
    label: str
    rows: int
    whole: float
    kept: float


@dataclass(frozen=True)
class Member:
    score: float  # accuracy, or RMSE
    distance: float  # from the other members, on average


@dataclass(frozen=True)
class Retrained:
    scores: dict[str, float]
    cross_validated: bool


@dataclass(frozen=True)
class Diagnostics:
    """What a report adds to a summary."""

    is_regression: bool
    recalls: list[ClassRecall]
    members: list[Member] | None = None
    kept: Member | None = None  # means over the members kept
    pool: Member | None = None  # and over all
    timings: tuple[Timing, Timing] | None = None
    retrained: Retrained | None = None
