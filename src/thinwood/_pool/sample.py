"""Members' outputs on some rows, read in blocks. Every statistic is a sum over the blocks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs

from thinwood._utils.arrays import Array, Bits, Bools, Codes, Floats, Ints, code_type
from thinwood._utils.execution import TUNING, in_order
from thinwood._utils.progress import showing_progress, track
from thinwood._utils.rows import Partitions, add, count_rows, refuse_to_gather
from thinwood._votes import bits
from thinwood._votes.bits import digits_of
from thinwood._votes.votes import Votes

Statistic = TypeVar("Statistic")
Reader = Callable[[Any, Any], "Outputs"]
_ENSEMBLES_SCORED_AT_ONCE = 256  # their predictions take a block's room even in a tiny pool


class Outputs(ABC):
    n_members: int
    classes: Array | None  # None for regression
    stored_labels: Codes | None = None  # (rows, members), if the outputs are just class codes

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def class_labels(self) -> Array:
        """Return the classes, where the caller knows that there are some."""
        assert self.classes is not None
        return self.classes

    @abstractmethod
    def read(self, rows: slice | Ints) -> Floats:
        """Return probabilities, one-hot votes, or values, as (members, rows, outputs)."""

    def features(self, rows: slice | Ints) -> Any:
        """Return what a stack's final estimator reads, for the combiner that needs it."""
        return None


def target_outputs(target: Array, n_outputs: int) -> Floats:
    """Return what a perfect member would output, as (rows, outputs)."""
    return np.asarray(target[:, None] if n_outputs == 1 else np.eye(n_outputs)[target])


class RemoteOutputs(Outputs):
    """Workers make these outputs by `outputs_of(shared, part)`. `like` is a local example."""

    def __init__(self, rows: Partitions, outputs_of: Reader, shared: Any, like: Outputs) -> None:
        self.rows, self.outputs_of, self.shared = rows, outputs_of, shared
        self.n_members, self.classes = like.n_members, like.classes

    def read(self, rows: slice | Ints) -> Floats:
        refuse_to_gather("This method needs every member's output at once, which", "Use auto.")


@dataclass(frozen=True)
class Block:
    rows: Ints  # positions in the sample
    outputs: Floats  # (members, rows, outputs)
    target: Array
    weight: Floats
    out_of_bag: Bools | None  # (members, rows)
    features: Any  # see Outputs.features
    # (..., rows): whatever else a statistic must know of each row. It ignores rows marked only 0.
    marks: Array | None = None

    def mean(self, weights: Floats) -> Floats:
        """Average the members' outputs, using only those that left a row out if any did."""
        if self.out_of_bag is None:
            return np.asarray(np.tensordot(weights, self.outputs, axes=1) / weights.sum())
        voters = weights[:, None] * (self.out_of_bag | ~self.out_of_bag.any(axis=0))
        sums = np.einsum("mr,mrk->rk", voters, self.outputs)
        return np.asarray(sums / voters.sum(axis=0)[:, None])

    def where(self, keep: Bools) -> "Block":
        if keep.all():
            return self
        return Block(
            self.rows[keep],
            self.outputs.compress(keep, axis=1),
            self.target[keep],
            self.weight[keep],
            None if self.out_of_bag is None else self.out_of_bag.compress(keep, axis=1),
            None if self.features is None else self.features[keep],
            None if self.marks is None else self.marks.compress(keep, axis=-1),
        )


@dataclass(eq=False, repr=False)
class Sample:
    """A sample holds some rows' targets, and the members' outputs on them."""

    outputs: Outputs
    target: Array
    sample_weight: Floats | None = None
    out_of_bag: Bits | None = None  # for each member, the rows that it did not see
    groups: Ints | None = None
    n_jobs: int | None = None
    keeps_blocks: bool = True
    is_labelled: bool = True  # or else `target` holds the whole ensemble's own decisions

    def __post_init__(self) -> None:
        self.n_rows, self.n_members = len(self.target), self.outputs.n_members
        self.weight = np.ones(self.n_rows) if self.sample_weight is None else self.sample_weight
        self.is_remote = isinstance(self.outputs, RemoteOutputs)
        self._kept: dict[int, tuple[Floats, Any]] = {}

    def with_target(self, target: Array) -> "Sample":
        """Return the same rows, which share what has been read."""
        twin = copy.copy(self)
        twin.target = target
        return twin

    def map(
        self, statistic: Callable[[Block], Statistic], doing: str, marks: Array | None = None
    ) -> Iterator[Statistic]:
        """Yield one value a block, in order. The blocks do not depend on `n_jobs`."""
        spans = self._spans()
        work = partial(self._apply, statistic, marks)
        return track(in_order(work, spans, effective_n_jobs(self.n_jobs)), doing, len(spans))

    def sum(
        self, statistic: Callable[[Block], Statistic | None], doing: str, marks: Array | None = None
    ) -> Statistic:
        """Sum a statistic. It may run on other machines, so its data by row goes in `marks`."""
        if not isinstance(outputs := self.outputs, RemoteOutputs):
            return cast(Statistic, reduce(add, self.map(statistic, doing, marks)))
        work = partial(_sum_there, outputs.outputs_of, statistic)
        by_span = partial(self._of_rows, marks)
        return cast(Statistic, outputs.rows.sum(work, outputs.shared, by_span))

    def votes(self, rows: Bools | None) -> Votes:
        kept = slice(None) if rows is None else rows
        weight = None if self.sample_weight is None else self.sample_weight[kept]
        rest = self.target[kept], self.outputs.n_outputs, weight
        threads = effective_n_jobs(self.n_jobs)
        if rows is None and (stored := self.outputs.stored_labels) is not None:
            return Votes(stored, *rest, _n_threads=threads)
        digits = self._digits if rows is None else bits.compress(self._digits, rows)
        return Votes(digits, *rest, _n_threads=threads, _are_digits=True)

    @cached_property
    def _digits(self) -> Bits:
        """Return the hard votes, packed, as (digits, members, words)."""
        outputs = self.outputs
        if isinstance(outputs, RemoteOutputs):
            work = partial(_digits_there, outputs.outputs_of)
            parts = outputs.rows.map(work, outputs.shared, lambda _: ())
            return bits.concatenate(parts, [span.stop - span.start for span in outputs.rows.spans])
        if (stored := outputs.stored_labels) is not None:
            return digits_of(stored, outputs.n_outputs, effective_n_jobs(self.n_jobs))
        packed = self.map(lambda b: digits_of(_votes_of(b), outputs.n_outputs), "Collecting votes")
        return np.concatenate(list(packed), axis=-1)

    @cached_property
    def labels(self) -> Codes:
        """Return each member's hard vote, as (rows, members)."""
        if self.outputs.stored_labels is not None:
            return self.outputs.stored_labels
        return np.concatenate(list(self.map(_votes_of, "Collecting votes")))

    def release(self) -> None:
        """Free what can be computed again."""
        self._kept.clear()
        for name in ("labels", "_digits"):
            vars(self).pop(name, None)

    def _of_rows(self, marks: Array | None, span: slice) -> tuple[Any, ...]:
        weight = None if self.sample_weight is None else self.sample_weight[span]
        out_of_bag = None if self.out_of_bag is None else bits.cut(self.out_of_bag, span)
        return self.target[span], weight, out_of_bag, None if marks is None else marks[..., span]

    def _spans(self) -> list[slice]:
        row_bytes = 8 * self.outputs.n_outputs * max(self.n_members, _ENSEMBLES_SCORED_AT_ONCE)
        step = 64 * max(TUNING.block_bytes // row_bytes // 64, 1)
        return [slice(at, min(at + step, self.n_rows)) for at in range(0, self.n_rows, step)]

    def _apply(
        self, statistic: Callable[[Block], Statistic], marks: Array | None, span: slice
    ) -> Statistic:
        rows, out_of_bag = np.arange(span.start, span.stop), None
        if self.out_of_bag is not None:
            words = self.out_of_bag[:, span.start // 64 : -(-span.stop // 64)]
            out_of_bag = bits.unpack(words, len(rows))
        cached_bytes = 8 * span.stop * self.n_members * self.outputs.n_outputs
        keeps = self.keeps_blocks and cached_bytes <= TUNING.cache_bytes
        read: slice | Ints = span
        if marks is not None and not keeps:
            marked = np.atleast_2d(marks[..., span]).any(axis=0)
            if 0 < marked.mean() < 0.5:
                rows = read = rows[marked]
                out_of_bag = None if out_of_bag is None else out_of_bag.compress(marked, axis=1)
        kept = self._kept.get(span.start)
        outputs, features = kept or (self.outputs.read(read), self.outputs.features(read))
        if keeps:
            self._kept[span.start] = outputs, features
        target, weight = self.target[read], self.weight[read]
        marks = None if marks is None else marks[..., read]
        return statistic(Block(rows, outputs, target, weight, out_of_bag, features, marks))


def _votes_of(block: Block) -> Codes:
    """Return each member's most probable class, the lowest of equals, as (rows, members)."""
    outputs, n_outputs = block.outputs, block.outputs.shape[-1]
    leaders = outputs[..., 1] > outputs[..., 0] if n_outputs == 2 else outputs.argmax(axis=-1)
    return np.ascontiguousarray(leaders.T, code_type(n_outputs))


def _sum_there(outputs_of: Reader, statistic: Any, shared: Any, part: Any, *columns: Any) -> Any:
    sample = Sample(outputs_of(shared, part), *columns[:-1])
    sample.keeps_blocks = False  # a worker passes over its partition just once
    with showing_progress(False):
        return sample.sum(statistic, "", columns[-1])


def _digits_there(outputs_of: Reader, shared: Any, part: Any) -> Bits:
    target = np.zeros(count_rows(part), np.uint8)
    with showing_progress(False):
        return Sample(outputs_of(shared, part), target, keeps_blocks=False)._digits
