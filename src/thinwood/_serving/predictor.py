"""What `thinwood.compile` returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thinwood._arrays import Array, Floats, Ints
from thinwood._errors import InputError
from thinwood._models.flattening import Flat
from thinwood._models.inputs import explaining_refusals
from thinwood._serving import checking
from thinwood._serving.engine import Engine, Poller
from thinwood._serving.rows import FLOATS, as_given, as_matrix

_ROWS_TO_CHECK = 256
_DOUBLE_PRECISION = 1e-9

Again = Callable[[Any], Any]  # compiles the source model with the same settings


@dataclass(frozen=True)
class Polling:
    """What early stopping did on some rows.

    Attributes
    ----------
    members : int
        The trees that could have been asked.
    polled : array of int
        For each row, how many were.
    disagreement : float
        The share of rows whose label differs from that of the whole vote.
    """

    members: int
    polled: Ints
    disagreement: float

    @property
    def mean_polled(self) -> float:
        return float(self.polled.mean())

    def __str__(self) -> str:
        return (
            f"Polled {self.mean_polled:.1f} of {self.members:,} members on average. The label "
            f"differs from the full vote on {self.disagreement:.2%} of {len(self.polled):,} rows."
        )


class CompiledModel:
    """A fast predictor, from `thinwood.compile`. Threads may share it.

    Attributes
    ----------
    n_features_in_, feature_names_in_, classes_
        As in the source model, where it has them.
    """

    def __init__(self, flat: Flat, engines: list[Engine], source: Any, again: Again) -> None:
        self._engines, self._steps, self._source, self._again = engines, flat.steps, source, again
        self._n_trees = sum(table.n_trees for table in flat.tables)
        # Arrays of this shape and a float type need no more checks.
        self._plain_shape = None if flat.steps or engines[0].inputs.labels else (flat.n_features,)
        self._flat = flat
        self._verify()
        # The packed copies are all that is needed from here on.
        self._flat = replace(flat, core=None, tables=[])
        first = flat.steps[0] if flat.steps else None
        names = getattr(first, "feature_names_in_", None) if flat.steps else flat.names
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
        if width := getattr(first, "n_features_in_", None) if flat.steps else flat.n_features:
            self.n_features_in_ = width

    def predict(self, X: Any) -> Array:
        """What the source model's ``predict`` gives."""
        return self._outputs(X)[:, 0]

    def __repr__(self) -> str:
        return f"<compiled {self._flat.name} of {self._n_trees:,} trees>"

    def __reduce__(self) -> tuple[Again, tuple[Any]]:
        """A pickle holds the source model, which is compiled and verified again on loading."""
        return self._again, (self._source,)

    def _outputs(self, X: Any) -> Floats:
        engines = self._engines
        if len(engines) == 1:
            return engines[0].predict(self._matrix(X))
        return self._voted(self._transformed(X))

    def _winners(self, said: Floats) -> Ints:
        return self._engines[0].winners(said) if len(self._engines) == 1 else said.argmax(axis=1)

    def _matrix(self, X: Any) -> Any:
        if type(X) is np.ndarray and X.shape[1:] == self._plain_shape and X.dtype in FLOATS:
            return X if X.flags.carray else np.array(X, order="C")
        return as_matrix(self._transformed(X), self._flat, self._engines[0].inputs)

    def _transformed(self, X: Any) -> Any:
        for step in self._steps:
            with explaining_refusals(type(step).__name__):
                X = step.transform(X)
        return X

    def _voted(self, X: Any) -> Floats:
        flat, total = self._flat, np.zeros((1, 1))
        for engine, weight in zip(self._engines, flat.weights, strict=True):
            said = engine.predict(as_matrix(X, flat, engine.inputs))
            total = total + weight * (
                np.eye(said.shape[1])[engine.winners(said)] if flat.votes_hard else said
            )
        return np.asarray(total / flat.weights.sum())

    def _verify(self) -> None:
        """This also compiles the kernels, so that the first request does not wait for that."""
        flat = self._flat
        given = as_given(checking.hard_rows(flat, _ROWS_TO_CHECK), flat)
        said = self._voted(given)
        labels = None if flat.classes is None else flat.classes[self._winners(said)]
        single = any(engine.inputs.library == "xgboost" for engine in self._engines)
        tolerance = checking.SINGLE_PRECISION if single else _DOUBLE_PRECISION
        found = checking.gaps(flat, given, said, labels)
        checking.require_agreement(flat, found, tolerance, "The compiled predictor")
        for dtype in FLOATS:
            for engine in self._engines:
                row = np.zeros((1, flat.n_features), dtype)
                engine.predict(row)
                if isinstance(engine, Poller):
                    engine.poll(row)


class CompiledClassifier(CompiledModel):
    def __init__(self, flat: Flat, engines: list[Engine], source: Any, again: Again) -> None:
        super().__init__(flat, engines, source, again)
        assert flat.classes is not None
        self.classes_ = flat.classes.copy()
        self._poller = engines[0] if isinstance(engines[0], Poller) else None

    def predict(self, X: Any) -> Array:
        """The labels. With a `confidence`, each row asks only as many trees as it needs."""
        if self._poller is None:
            codes = self._winners(self._outputs(X))
        else:
            codes = self._poller.poll(self._matrix(X))[0]
        labels: Array = self.classes_.take(codes)
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), always from every tree."""
        return self._outputs(X)

    def polling(self, X: Any) -> Polling:
        """Measure early stopping on some rows, against the vote of every tree."""
        whole = self._winners(self._outputs(X))
        if not len(whole):
            raise InputError("X has no rows. Pass some rows to measure on.")
        if self._poller is None:
            return Polling(self._n_trees, np.full(len(whole), self._n_trees), 0.0)
        winners, polled = self._poller.poll(self._matrix(X))
        return Polling(self._n_trees, polled, float(np.mean(winners != whole)))


def compiled(
    flat: Flat, confidence: float | None, n_threads: int, source: Any, again: Again
) -> CompiledModel:
    kind = CompiledModel if flat.classes is None else CompiledClassifier
    if confidence is None:
        return kind(flat, [Engine(table, n_threads) for table in flat.tables], source, again)
    if flat.tables[0].width == 1 or len(flat.tables) > 1:
        what = (
            "is a vote of whole models" if len(flat.tables) > 1 else "predicts numbers or one class"
        )
        raise InputError(
            f"This {flat.name} {what}, so there is no vote of trees to stop early. "
            "Leave confidence out."
        )
    if confidence < 1 and not flat.tables[0].casts_equal_votes:
        raise InputError(
            f"The trees of this {flat.name} do not cast equal votes, so the odds of stopping "
            "early are unknown. Pass confidence=1, which never changes a label."
        )
    return kind(flat, [Poller(flat.tables[0], n_threads, confidence)], source, again)
