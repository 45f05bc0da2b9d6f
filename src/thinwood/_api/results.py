"""What `prune`, `select` and `compress` return."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import pandas as pd

from thinwood._api.compression import built
from thinwood._api.result_base import Result
from thinwood._leakage.overlap import TrainOverlap
from thinwood._models.booster import Booster
from thinwood._models.boosters.bare import as_predictor
from thinwood._models.costs import count_nodes, saved_bytes
from thinwood._pool.combiner import Combiner
from thinwood._pool.saved import SavedFormat
from thinwood._report import diagnostics
from thinwood._report.summary import Diagnostics, Footprint, Summary
from thinwood._search.curve import Curve
from thinwood._search.dataset import Dataset
from thinwood._search.evaluator import Evaluator
from thinwood._search.search import SearchResult
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.dask.partitions import is_dask, refuse_to_gather


class _OfMembers(Result):
    members: Ints
    weights: Floats
    _has_rounds = False  # a booster's rounds are summed, and have no score alone

    def __repr__(self) -> str:
        kept = f"{len(self.members)} of {self._study.sample.n_members} members"
        return f"<{type(self).__name__}: {kept} by {self._study.method.name}; print it for more>"

    def _describe_members(self, names: list[str] | None) -> None:
        choice = self._decision.choice
        weights = self._study.combiner.weights_of(choice)
        self.members, self.weights = (
            choice.members.copy(),
            weights / (1 if self._has_rounds else weights.sum()),
        )
        self.names = None if names is None else [names[member] for member in self.members]
        self.details = dict(choice.details)

    def _completed(self, account: Summary) -> Summary:
        return replace(
            super()._completed(account),
            members=self.members.tolist(),
            weights=self.weights.tolist(),
            names=self.names,
            details=self.details,
        )

    def _evidence(self) -> Diagnostics:
        if self._has_rounds:
            return super()._evidence()
        return diagnostics.with_members(super()._evidence(), self._study, self.members)


class _OfModel(Result, ABC):
    model: Any

    def __init__(self, study: Evaluator, decision: SearchResult, problem: Dataset) -> None:
        super().__init__(study, decision.noting(problem.notes), problem.provenance)
        self._problem, self._guard = problem, problem.guard
        self._build()

    @abstractmethod
    def _build(self) -> None:
        """Set and verify `model`."""

    @abstractmethod
    def _settings_to_retrain(self) -> dict[str, int]:
        """What makes a new model of the original's class as small as this one."""

    def _completed(self, account: Summary) -> Summary:
        fitted = self._guard.fitted
        sides = (fitted.snapshot(), account.before), (self.model, account.after)
        before, after = (Footprint(old.members, count_nodes(m), saved_bytes(m)) for m, old in sides)
        return replace(
            super()._completed(account), model=fitted.adapter.name, before=before, after=after
        )

    def _evidence(self) -> Diagnostics:
        fitted, rows = self._guard.fitted, self._guard.rows
        whole, small = as_predictor(fitted.snapshot()), as_predictor(self.model)
        return replace(
            super()._evidence(),
            timings=(diagnostics.timing(whole, rows), diagnostics.timing(small, rows)),
            retrained=diagnostics.retrained(
                self._study,
                fitted,
                self._settings_to_retrain(),
                self._problem.X,
                self._problem.X_validation,
            ),
        )


class PruneResult(_OfMembers, _OfModel):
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

    def _build(self) -> None:
        adapter = self._guard.fitted.adapter
        self._has_rounds = isinstance(adapter, Booster)
        self._describe_members(adapter.names)
        self.model = self._guard.fitted.rebuild(self._decision.choice)
        self._verify(self.model, "the pruned model")

    def _verify(self, model: Any, what: str = "the saved file") -> None:
        self._guard.check(model, self._decision.choice, what)

    def _settings_to_retrain(self) -> dict[str, int]:
        return {"n_estimators": len(self.members)}


class CompressResult(_OfModel):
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

    def __repr__(self) -> str:
        return f"<CompressResult: {count_nodes(self.model):,} nodes; print it for more>"

    def _build(self) -> None:
        self.model = built(self._guard.fitted, self._decision.choice)
        self._verify(self.model, "the compressed model")

    def _verify(self, model: Any, what: str = "the saved file") -> None:
        guard, small = self._guard, self._decision.choice._combiner
        if small is None:
            guard.check(model, self._decision.choice, what)
        else:
            guard.check_against(model, small.predict(guard.fitted.prepare(guard.rows)), what)

    def _completed(self, account: Summary) -> Summary:
        account = replace(super()._completed(account), method="compress", unit="nodes")
        scores, score = account.scores, account.scores[account.metric]
        rival_wins = (score.arbitrary - score.kept) * (1 if score.higher_is_better else -1) > 0
        if self._decision.choice._combiner is None:  # the whole came back
            scores = {name: replace(one, arbitrary=one.whole) for name, one in scores.items()}
            account = replace(account, scores=scores, size=account.after.nodes or 0)
            rival_wins = account.tolerance is not None
        if account.is_estimate and rival_wins:
            advice = "Try prune as well: here, dropping whole members may do better."
            return replace(account, notes=[*account.notes, advice])
        return account

    def _drawn_curves(self) -> dict[str, Curve]:
        # Large models take long to make, and say little about this one.
        size = self._decision.size
        return self._curves(
            sorted({size, *(other for other in self._study.grid if other < 3 * size)})
        )

    def _settings_to_retrain(self) -> dict[str, int]:
        n_trees = len(self._decision.choice.members)
        leaves = ((count_nodes(self.model) or 0) // n_trees + 1) // 2
        return {"n_estimators": n_trees, "max_leaf_nodes": max(leaves, 2)}


class SelectResult(_OfMembers):
    """Members chosen from saved predictions, and the account of them. Print it for a summary.

    Attributes
    ----------
    members, weights, row_kind, details
        As in `PruneResult`.
    names : list of str or None
        The kept members' column names, if the predictions had any.
    """

    def __init__(
        self, study: Evaluator, decision: SearchResult, provenance: TrainOverlap, saved: SavedFormat
    ) -> None:
        super().__init__(study, decision, provenance)
        self._describe_members(saved.names)
        self._saved = saved

    @property
    def named_weights(self) -> pd.Series:
        """The weights, indexed by the kept members' names, or else by their positions."""
        return pd.Series(self.weights, self.names or self.members, name="weight")

    def combine(self, predictions: Any) -> Array:
        """Blend the kept members' predictions for new rows.

        `predictions` has the form that the choice was made on; a DataFrame needs only the kept
        columns. Labels give the winning labels; probabilities and values give their weighted mean.
        """
        if is_dask(predictions):
            refuse_to_gather("combine", "Map it over the partitions.")
        source = self._saved.read(predictions, self.members)
        combiner = Combiner(self._study.combiner.weights_of(self._decision.choice))
        blended: Floats = combiner.predict([combiner.whole()], source.read(slice(None)))[0]
        return source.as_given(blended)
