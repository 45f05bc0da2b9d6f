"""Shrinking a calibrated model. The smaller it is, the fewer of its ensembles remain."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from thinwood._data.model_dataset import ModelDataset
from thinwood._data.synthetic import can_be_mixed
from thinwood._distill.booster.binning import in_blocks
from thinwood._distill.booster.distiller import BoosterDistiller, LargeBooster
from thinwood._distill.candidates import Compressed, Compressor
from thinwood._distill.compression import Compression
from thinwood._distill.forest import teaching
from thinwood._distill.forest.binning import ForestBins
from thinwood._distill.forest.containers import container_for, fewest_nodes
from thinwood._distill.forest.distiller import ForestDistiller
from thinwood._distill.lessons import BinMapper
from thinwood._distill.solver.distillation import Given
from thinwood._distill.solver.tree import BinnedTree
from thinwood._metrics.task import MOST_PROBABLE, Decision
from thinwood._models.adapter import Adapter, BaggedAdapter
from thinwood._models.booster import Booster
from thinwood._models.calibrated.adapter import Calibrated
from thinwood._models.calibrated.combiner import as_scores
from thinwood._models.model import Model, PreparedRows, outputs_on
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._search.reducer import Candidate
from thinwood._search.selection import MemberSelection
from thinwood._trees.heads import applied
from thinwood._trees.tree import Tree
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.errors import InputError
from thinwood.methods._base import checked_choices


class CalibratedSelection(MemberSelection):
    """The method chooses within each ensemble, of which there are as few as can hold the size.

    A few members do better together than when each has a calibrator to itself.
    """

    data: ModelDataset

    def __init__(self, data: ModelDataset) -> None:
        super().__init__(data)
        assert isinstance(data.model.adapter, Calibrated)
        self._adapter = data.model.adapter
        self._n_members = np.array([len(part.adapter.members) for part in self._adapter.parts])

    def subsets(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        shares, chosen = list(map(self._shares, counts)), {}
        for at in range(max(map(len, shares))):
            sizes = sorted({own[at] for own in shares if at < len(own)})
            choices = checked_choices(self._method, self._pool_of(pool, at), sizes)
            chosen[at] = dict(zip(sizes, choices, strict=True))
        join = self._adapter.combiner.joined
        return [join({at: chosen[at][n] for at, n in enumerate(own)}) for own in shares]

    def own_size(self, pool: Pool) -> int | None:
        return self._method.own_size(self._pool_of(pool, 0))

    def _shares(self, count: int) -> list[int]:
        """Of the first ensembles, in proportion to their members."""
        passed = self._n_members.cumsum()
        passed = passed[: passed.searchsorted(count) + 1]
        return list(filter(None, np.diff(-(-count * passed // passed[-1]), prepend=0).tolist()))

    def _pool_of(self, pool: Pool, at: int) -> Pool:
        part = self.data.model.of_part(self._adapter.parts[at])
        return pool._with(outputs_on(part, self.data.X), part.adapter.combiner)


class CalibratedDistiller(Compression):
    """One small ensemble, behind the first one's steps, imitates all of them."""

    def __init__(self, data: ModelDataset) -> None:
        assert isinstance(data.model.adapter, Calibrated)
        self._adapter = adapter = data.model.adapter
        if data.settings.learn_from == "labels":
            raise InputError(
                f"This {adapter.name} is compressed by imitation, which keeps its calibration. "
                "Leave learn_from out."
            )
        self._first, inner = adapter.parts[0], adapter.parts[0].adapter
        self._booster = LargeBooster(inner) if isinstance(inner, Booster) else None
        if self._booster is not None:
            container, fewest = self._booster.container, self._booster.fewest_nodes
            self._decision_scale = adapter.combiner.parts[0].decision_scale
            self.most_polishes *= self._booster.may_be_polished
        else:
            assert isinstance(inner, BaggedAdapter)
            self.changes_class, self._decision_scale = data.settings.container == "booster", 1
            prepared = self._first.prepare(data.verifier.rows.prepared)
            container = container_for(inner, self.changes_class, prepared)
            fewest = fewest_nodes(inner, container)
        low, high = (ForestDistiller if self._booster is None else BoosterDistiller).span
        self.span = low / len(adapter.parts), high / len(adapter.parts)
        super().__init__(data, container, adapter.member_nodes(), fewest)
        if self._booster is not None:
            self._job = self._job._replace(decision=self._uncalibrated_decision())
        self._rows = PreparedRows(adapter, data.calibration_table)

    @staticmethod
    def check_model(adapter: Adapter) -> None:
        assert isinstance(adapter, Calibrated)
        if not adapter.combiner.has_rounds:
            ForestDistiller.check_model(adapter.parts[0].adapter)

    def fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        compressor, usable = self._compressor_for(pool), self._adapter.combiner.usable(pool)
        calibrate = partial(_Recalibrated, self._adapter, self._decision_scale, self._rows, usable)
        return [calibrate(compressor.within(size)) for size in sizes]

    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        data, first, booster = self.data, self._first, self._booster
        table = data.model.prepare(X)
        table = table.tocsr() if sparse.issparse(table) else table
        if booster is None:
            assert isinstance(first.adapter, BaggedAdapter)
            has_own_trees = not self._job.container.shares_trees
            mapper = _Behind(first, ForestBins(first.adapter, first.prepare(table), has_own_trees))
        else:
            mapper = _Behind(first, booster.mapper)
        given = Given(table, mapper.bins(table), data.sample.target[rows], self._weight[rows])
        if booster is None:
            seen = data.seen and can_be_mixed(table)
            lessons = teaching.from_model(self._answers, mapper, given, seen, self._job)
        else:
            lessons = booster.lessons(self._answers, mapper, given, data.seed)
        return Compressor(self._job, mapper, given.bins, lessons)

    def _answers(self, table: Any, bins: Array | None = None) -> Floats:
        """A forest's new trees give logits, which any calibrator can leave nearly as they are.

        A booster starts from its own trees, so it learns the answers from before the calibrators.
        """
        combiner, answers = self._adapter.combiner, []
        for _, block in in_blocks(table, self.data.sample.n_members * self._adapter.task.n_outputs):
            outputs = self._adapter.outputs(block)
            if self._booster is None:
                answers.append(combiner.predict([combiner.whole()], outputs)[0])
            else:
                answers.append(combiner.uncalibrated(outputs))
        return np.concatenate(answers)

    def _uncalibrated_decision(self) -> Decision:
        """The threshold that gives the second class as often as the calibrated model does."""
        combiner = self._adapter.combiner
        if self._adapter.task.n_outputs > 2:
            return MOST_PROBABLE
        share = self.data.decision(combiner.answers).mean()
        return Decision(
            1, np.quantile(combiner.uncalibrated(combiner.rows.outputs)[:, 1], 1 - share)
        )


class _Behind(BinMapper):
    """Takes the rows of a whole model, and not those of the ensemble in it."""

    def __init__(self, model: Model, mapper: BinMapper) -> None:
        self._model, self._mapper = model, mapper
        self.n_bins, self.monotonic_cst = mapper.n_bins, mapper.monotonic_cst

    def bins(self, prepared: Any) -> Array:
        return self._mapper.bins(self._model.prepare(prepared))

    def with_splits(self, tree: Tree, binned: BinnedTree) -> Tree:
        return self._mapper.with_splits(tree, binned)


class _Recalibrated(Candidate):
    def __init__(
        self,
        adapter: Calibrated,
        decision_scale: float | None,
        rows: PreparedRows,
        usable: Bools,
        inner: Compressed,
    ) -> None:
        first = adapter.combiner.parts[0]
        self._adapter, self._inner = adapter, inner
        self._decision_scale = (
            first.scale_at(inner.n_members) if first.decision_grows else decision_scale
        )
        self.n_members, self.notes = inner.n_members, inner.notes
        scores, is_raw = (
            self._scores(rows)[usable],
            decision_scale is not None or first.reads_logits,
        )
        self._calibrator = adapter.combiner.calibrator_for(scores, usable, is_raw)

    def predict(self, rows: PreparedRows) -> Floats:
        return applied(self._calibrator, self._scores(rows))

    def build(self) -> Any:
        return self._adapter.holding(self._inner.build(), self._calibrator)

    def _scores(self, rows: PreparedRows) -> Floats:
        inner, scale = self._inner, self._decision_scale
        return as_scores(
            inner.predict(rows) if scale is None else inner.raw_prediction(rows), scale
        )
