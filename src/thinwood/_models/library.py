"""What thinwood knows of a library of models. Other code asks this, and names no library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from thinwood._metrics.losses import TrainingLoss
from thinwood._models.adapter import Adapter
from thinwood._models.booster import Booster
from thinwood._models.lowered import ModelPart
from thinwood._models.spellings import CategoryKeys
from thinwood._trees.ensemble import InputRules
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError


class Family(NamedTuple):
    """A family says how to read a library's classifier and regressor of one kind."""

    adapter: Callable[[Any], Adapter] | None  # None if it has no members to choose from
    lower: Callable[[Any], ModelPart] | None  # None if it cannot be served
    # Why no threshold or calibrator can keep the scale of its `predict_proba`, if that is so.
    why_no_threshold: Callable[[Any], str | None] = lambda estimator: None

    @classmethod
    def of_booster(cls, adapter: Callable[[Any], Booster], **fields: Any) -> "Family":
        return cls(adapter, lambda estimator: adapter(estimator).tree_ensemble(), **fields)


class Library(ABC):
    """A library's methods take any of its estimators, also one that thinwood cannot prune.

    A booster library is asked only about those that are fitted. The library itself is imported
    only once one of its models or files has come.
    """

    name: str  # as it is imported
    # By exact class name, less "Classifier" or the like. A subclass may predict in its own way.
    families: Mapping[str, Family]
    rules = InputRules()  # those that hold for all of its models
    file_starts: Mapping[str, bytes] = {}  # a pattern for the ending of each of its formats
    json_keys: tuple[str, ...] = ()  # that every model of it has in JSON
    unreadable_starts: Mapping[bytes, str] = {}  # of its other files: what each is, and a remedy
    skops_types: Mapping[str, str] = {}  # by module, the classes that a skops file may hold

    @abstractmethod
    def n_members(self, estimator: Any) -> int:
        """Count the members without reading them, which takes seconds in a very large model."""

    @abstractmethod
    def n_nodes(self, estimator: Any) -> int:
        """Count the nodes that the estimator itself predicts with, and not those of its parts."""

    def soundness(self, estimator: Any) -> Iterator[bool]:
        """Yield whether each index in its trees is in range. One check makes the next safe.

        A library that follows the indexes on loading yields nothing, and checks them in `load`.
        """
        yield from ()

    @abstractmethod
    def objective(self, estimator: Any) -> TrainingLoss:
        """Return what a regressor minimised. A robust loss counts as absolute error."""

    def delegates(self, estimator: Any) -> list[Any]:
        """Return the estimators whose objective it shares, if it has none itself."""
        return []

    @abstractmethod
    def predictor(self, estimator: Any) -> Any:
        """Return the estimator, or a `BoosterView` if it lacks scikit-learn's interface."""

    def gives_raw_scores(self, estimator: Any) -> bool:
        """Return whether `predict_proba` gives raw scores, as under a custom objective."""
        return False

    def is_one_vs_rest(self, estimator: Any) -> bool:
        """Return whether each class's probability stands alone, so that they need not sum to 1."""
        return False

    def categories(self, estimator: Any) -> dict[int, pd.Index]:
        """Return by column the pandas categories whose codes the model reads."""
        return {}

    def unlisted(self, estimator: Any) -> dict[int, int]:
        """Return by column the fewest categories that it had, where it does not record them."""
        return {}

    def hashed(self, estimator: Any) -> list[int]:
        """Return the columns whose every value it hashes as a category."""
        return []

    def category_keys(self, estimator: Any) -> dict[int, CategoryKeys]:
        """Return for each `hashed` column what the model keeps of its categories."""
        return {}

    def wants_categories(self, estimator: Any) -> bool:
        """Return whether it must be told its categories before it can be exported."""
        return bool(self.unlisted(estimator))

    def supply_categories(
        self, estimator: Any, labels: Mapping[int, pd.Index], rows: Any = None
    ) -> None:
        """Record categories in the estimator itself, by column."""
        raise InputError(f"A {type(estimator).__name__} needs no list of categories. Leave it out.")

    def for_serving(self, estimator: Any) -> tuple[list[Any], Any]:
        """Return steps, and a model after them, that together predict as it does."""
        return [], estimator

    def copies(self, estimator: Any) -> dict[int, Any]:
        """Return by id what a deep copy of the estimator must use for some of its parts."""
        return {}

    def load(self, content: bytes, ending: str, name: str) -> Any:
        """Return the model in one of the library's files. Raise ValueError if it is not whole."""
        raise NotImplementedError

    def dump(self, estimator: Any, ending: str) -> bytes:
        """Return what the model's own `save_model` would write."""
        raise NotImplementedError

    def check_skops_text(self, text: str, name: str) -> None:  # noqa: B027
        """Check a text in a skops file before loading, since it may be a model that would crash."""


def unsound(name: str, holder: str) -> InputError:
    return InputError(
        f"{name} is damaged: a tree of its {holder} points to a node or a feature that it does "
        "not have. Get a good copy, or fit the model again."
    )


class BoosterView(BaseEstimator):  # type: ignore[misc]
    """A view makes a booster that lacks scikit-learn's interface answer as its estimators do."""

    _Booster: Any  # where the libraries' own estimators keep theirs
    library: str
    ask: Callable[[Any], Floats]  # for probabilities, or without classes, values
    decide: Callable[[Any], Array] | None = None  # for labels, where the booster gives any

    @staticmethod
    def of(
        booster: Any, library: str, ask: Any, classes: Array | None, n_features: int, names: Any
    ) -> "BoosterView":
        view = _Regressor() if classes is None else _Classifier()
        view._Booster, view.library, view.ask = booster, library, ask
        view.n_features_in_ = n_features
        if classes is not None:
            view.classes_ = classes
        if names:
            view.feature_names_in_ = np.array(names, object)
        return view


class _Regressor(RegressorMixin, BoosterView):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return np.asarray(self.ask(X))


class _Classifier(ClassifierMixin, BoosterView):  # type: ignore[misc]
    def predict_proba(self, X: Any) -> Floats:
        y_pred = np.asarray(self.ask(X))
        return y_pred if y_pred.ndim == 2 else np.column_stack([1 - y_pred, y_pred])

    def predict(self, X: Any) -> Array:
        if self.decide is not None:
            return np.ravel(self.decide(X))
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])
