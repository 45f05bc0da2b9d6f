"""What `prune`, `select` and `compress` return."""

from typing import Any

import numpy as np
import pandas as pd

from thinwood._api.result_base import ModelResult, Result
from thinwood._data.model_dataset import ModelDataset
from thinwood._data.saved_dataset import SavedDataset
from thinwood._models.registry import count_nodes
from thinwood._pool.combiner import BlendCombiner
from thinwood._pool.saved import SavedProbabilities, SavedScores
from thinwood._report.summarise import kept_members, linear_blend
from thinwood._search.reducer import Subset
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.rows import is_dask, refuse_to_gather


class PruneResult(ModelResult):
    """A pruned model and the account of it. Print it for a summary.

    Attributes
    ----------
    model : estimator
        The pruned model. Save this, not the result, which refers to the original and the rows.
    members : array of int
        Positions among the original's fitted members, in the order chosen.
    weights : array of float
        Each kept member's share of the vote; in a booster, the factor of each round kept.
    names : list of str or None
        The kept members' names, in an ensemble that has any.
    row_kind : {"training", "shuffled", "unseen"}
        What the rows given were found, or said, to be.
    details : dict
        Figures of the method's own, such as W2P's ``threshold``.
    """

    def __init__(self, found: SearchResult, data: ModelDataset) -> None:
        super().__init__(found, data, "the pruned model")
        self.members, self.weights, self.names, self.details = kept_members(found)

    def __repr__(self) -> str:
        return _with_members(self)


class CompressResult(ModelResult):
    """A compressed model and the account of it. Print it for a summary.

    In ``curve`` and ``to_dict()``, a size is a budget of nodes, and "arbitrary" is the original's
    first members within that budget (at least one).

    Attributes
    ----------
    model : estimator
        The small model. Save this, not the result, which refers to the original and the rows.
    row_kind : {"training", "shuffled", "unseen"}
        What the rows given were found, or said, to be.
    """

    def __init__(self, found: SearchResult, data: ModelDataset) -> None:
        super().__init__(found, data, "the compressed model")

    def __repr__(self) -> str:
        return f"<CompressResult: {count_nodes(self.model):,} nodes; print it for more>"


class SelectResult(Result):
    """Members chosen from saved predictions, and the account of them. Print it for a summary.

    Attributes
    ----------
    members : array of int
        The positions of the columns kept, in the order chosen.
    weights : array of float
        The weight of each in the blend.
    row_kind : {"training", "unseen"}
        What the rows given were said, or assumed, to be.
    details : dict
        Figures of the method's own, such as W2P's ``threshold``.
    names : list of str or None
        The kept members' column names, if the predictions had any.
    intercept : array or None
        Of a linear blend, whose `weights` are signed: one, or one for each of many classes.
    """

    def __init__(self, found: SearchResult, data: SavedDataset) -> None:
        super().__init__(found)
        self.members, self.weights, self.names, self.details = kept_members(found)
        self._saved, blend = data.saved, linear_blend(found)
        self.intercept = None if blend is None else blend.intercept

    def __repr__(self) -> str:
        return _with_members(self)

    @property
    def named_weights(self) -> pd.Series:
        """The weights, indexed by the kept members' names, or else by their positions."""
        return pd.Series(self.weights, self.names or self.members, name="weight")

    def combine(self, predictions: Any) -> Array:
        """Blend the kept members' predictions for new rows.

        Parameters
        ----------
        predictions : array or DataFrame
            In the form that the choice was made on. A DataFrame needs only the kept columns.

        Returns
        -------
        array
            Labels give the winning labels. Probabilities, values and scores give their weighted
            mean, or the linear blend. A linear blend of scores gives probabilities.

        Raises
        ------
        InputError
            If a kept member is missing, or the form is another.
        """
        if is_dask(predictions):
            refuse_to_gather("combine", "Map it over the partitions.")
        candidate = self._found.candidate
        assert isinstance(candidate, Subset)
        source = self._saved.read(predictions, candidate.choice.members)
        combiner = BlendCombiner(np.ones(len(self.members)))
        blended: Floats = combiner.predict([candidate.build()], source.read(slice(None)))[0]
        if isinstance(source, SavedScores) and self.intercept is not None:
            return SavedProbabilities.as_given(source, blended)
        return source.as_given(blended)


def _with_members(result: PruneResult | SelectResult) -> str:
    reducer = result._evaluator.reducer
    kept = f"{len(result.members)} of {reducer.data.sample.n_members} {reducer.data.noun}s"
    return f"<{type(result).__name__}: {kept} by {reducer.name}; print it for more>"
