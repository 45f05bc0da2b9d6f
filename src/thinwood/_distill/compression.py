"""What the ways of making new trees share: sizes in nodes, and the first members as a baseline."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from thinwood._data.model_dataset import ModelDataset
from thinwood._data.settings import Settings
from thinwood._distill.candidates import Compressor, Container, Job
from thinwood._models.adapter import Adapter
from thinwood._models.booster import Booster
from thinwood._pool.combiner import Choice
from thinwood._pool.pool import Pool
from thinwood._search.reducer import Candidate, Reducer
from thinwood._utils.arrays import Ints
from thinwood._utils.errors import InputError, unknown_name
from thinwood._utils.rows import is_dask, refuse_to_gather, take_rows

_STEP = 1.6
_SOURCES = ("auto", "model", "labels")
_CONTAINERS = ("auto", "booster")


class Compression(Reducer):
    data: ModelDataset
    name, unit, makes_new_trees = "compress", "nodes", True
    holdout_share = 1 / 3  # a model needs more of the rows than a choice of members does
    span: tuple[float, float]  # the least and the greatest share of the nodes worth trying
    most_polishes = 12  # at one size

    def __init__(
        self,
        data: ModelDataset,
        container: Container,
        member_nodes: Sequence[int],
        fewest_nodes: int,
    ) -> None:
        super().__init__(data)
        self.learn_from = "model"
        if data.settings.learn_from != "model" and data.sample.is_labelled:
            _require_the_models_scale(data)
        self._nodes_up_to, self._weight = np.cumsum(member_nodes), data.sample.weight
        self.bounds = fewest_nodes, int(self._nodes_up_to[-1])
        self._compressors: dict[bytes, Compressor] = {}  # by the rows that they learn from
        n_threads, bits = effective_n_jobs(data.sample.n_jobs), data.settings.file_format.leaf_bits
        self._job = Job(
            container, data.decision, self.sizes(), self.most_polishes, data.seed, n_threads, bits
        )

    @classmethod
    def check_supported(cls, adapter: Adapter, X: Any, settings: Settings) -> None:
        """Before any pass over the rows."""
        if settings.learn_from not in _SOURCES:
            raise unknown_name("value of learn_from", settings.learn_from, _SOURCES)
        if settings.container not in _CONTAINERS:
            raise unknown_name("container", settings.container, _CONTAINERS)
        cls.check_model(adapter)
        validation = settings.validation if isinstance(settings.validation, tuple | list) else ()
        if any(map(is_dask, [X, *validation[:1]])):
            refuse_to_gather("Refitting leaves", "Use prune.")

    def sizes(self) -> list[int]:
        fewest, total = self.bounds
        low, high = (max(share * total, fewest) for share in self.span)
        steps = np.arange(int(np.log(high / low) / np.log(_STEP)) + 1)
        return sorted({max(int(float(f"{size:.2g}")), fewest) for size in high / _STEP**steps})

    def fit(self, pool: Pool, sizes: Sequence[int]) -> list[Candidate]:
        compressor = self._compressor_for(pool)
        return [compressor.within(size) for size in sizes]

    def _compressor_for(self, pool: Pool) -> Compressor:
        X, train = self.data.X, pool._mask()
        if (key := train.tobytes()) not in self._compressors:
            rows = np.flatnonzero(train & (self._weight > 0))
            X = X if len(rows) == len(train) else take_rows(X, rows)
            self._compressors[key] = self._compressor(X, rows, is_fold=not train.all())
        return self._compressors[key]

    def subsets(self, pool: Pool, counts: Sequence[int]) -> list[Choice]:
        return [self.data.combiner.settled(Choice(np.arange(count))) for count in counts]

    def member_counts(self, sizes: Sequence[int]) -> list[int]:
        return [max(int(count), 1) for count in np.searchsorted(self._nodes_up_to, sizes, "right")]

    @staticmethod
    def check_model(adapter: Adapter) -> None:
        """Refuses a model that would be changed in a way that its owner ruled out."""

    @abstractmethod
    def _compressor(self, X: Any, rows: Ints, is_fold: bool) -> Compressor:
        """`X` holds these `rows` of the sample. In a fold, it must know nothing of the others."""


def _require_the_models_scale(data: ModelDataset) -> None:
    """Leaves are fitted to y, so a raw target would quietly replace a model of its logarithm."""
    adapter = data.model.adapter
    # A model of counts may have been given each row's exposure, which moves them as far.
    if (
        adapter.task.classes is not None
        or adapter.why_imitate
        or not data.objective.fits_mean
        or (isinstance(adapter, Booster) and adapter.link == "exp")
    ):
        return
    y_pred, target = data.verifier.whole[:, 0], data.sample.target
    low, high = np.quantile(target, [0.1, 0.9])
    gap = abs(np.median(y_pred) - np.median(target))
    # A model of a quantile or of a rare event may lie outside most targets, but not far outside.
    far = (y_pred.max() < low or y_pred.min() > high) and gap > 1.75 * target.std()
    if far or y_pred.min() > target.max() or y_pred.max() < target.min():
        raise InputError(
            f"y runs from {target.min():.4g} to {target.max():.4g}, but the model predicts from "
            f"{y_pred.min():.4g} to {y_pred.max():.4g}. Pass y on the scale that it was fitted on."
        )
