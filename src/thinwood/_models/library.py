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
from thinwood._models.spellings import CategoryKeys
from thinwood._trees.ensemble import InputRules, TreeEnsemble
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.errors import InputError


class Family(NamedTuple):
    """A library's classifier and regressor of one kind."""

    adapter: Callable[[Any], Adapter] | None  # None if it has no members to choose from
    trees: Callable[[Any], TreeEnsemble] | None  # None if it cannot be served

    @classmethod
    def of_booster(cls, adapter: Callable[[Any], Booster]) -> "Family":
        return cls(adapter, lambda model: adapter(model).tree_ensemble())


class Library(ABC):
    """Its methods take any estimator of the library, also one that thinwood cannot prune.

    The library itself is imported only once one of its models or files has come.
    """

    name: str  # as it is imported
    # By exact class name, less "Classifier" or the like. A subclass may predict in its own way.
    families: Mapping[str, Family]
    rules = InputRules()  # those that hold for all of its models
    file_starts: Mapping[str, bytes] = {}  # by the ending of each own format, a pattern
    json_keys: tuple[str, ...] = ()  # those that its every model in JSON has
    unreadable_starts: Mapping[bytes, str] = {}  # of its other files: what each is, and a remedy
    skops_types: Mapping[str, str] = {}  # see `allowed_types`

    @abstractmethod
    def n_members(self, model: Any) -> int:
        """Without reading them, which takes seconds in a very large model."""

    @abstractmethod
    def n_nodes(self, model: Any) -> int:
        """In the trees that the estimator itself predicts with, and not in those that it holds."""

    @abstractmethod
    def soundness(self, model: Any) -> Iterator[bool]:
        """Whether each index in its trees is in range. Lazy, as one check makes the next safe."""

    @abstractmethod
    def objective(self, model: Any) -> TrainingLoss:
        """What a regressor minimised. A robust loss, such as Huber's, counts as absolute error."""

    def delegates(self, model: Any) -> list[Any]:
        """Return the estimators whose objective it shares, if it has none itself."""
        return []

    @abstractmethod
    def predictor(self, model: Any) -> Any:
        """Return the estimator, or a `BoosterView` if it lacks scikit-learn's interface."""

    def gives_raw_scores(self, model: Any) -> bool:
        """In place of probabilities, as under a custom objective."""
        return False

    def is_one_vs_rest(self, model: Any) -> bool:
        """Whether each class's probability stands alone, so that they need not sum to 1."""
        return False

    def why_no_threshold(self, model: Any) -> str | None:
        """If its `predict_proba` is on a scale that a threshold or calibrator cannot keep."""
        return None

    def categories(self, model: Any) -> dict[int, pd.Index]:
        """By column, the pandas categories whose codes the model reads."""
        return {}

    def unlisted(self, model: Any) -> dict[int, int]:
        """See `InputRules.unlisted`."""
        return {}

    def hashed(self, model: Any) -> list[int]:
        """The columns whose every value it hashes as a category."""
        return []

    def category_keys(self, model: Any) -> dict[int, CategoryKeys]:
        """For each `hashed` column, what the model keeps of its categories."""
        return {}

    def wants_categories(self, model: Any) -> bool:
        """Whether it must be told them before it can be exported."""
        return bool(self.unlisted(model))

    def supply_categories(self, model: Any, labels: Mapping[int, pd.Index]) -> None:
        """Records them in the model itself, by column."""
        raise InputError(f"A {type(model).__name__} needs no list of categories. Leave it out.")

    def for_serving(self, model: Any) -> tuple[list[Any], Any]:
        """Steps, and a model after them, that together predict as it does."""
        return [], model

    def copies(self, model: Any) -> dict[int, Any]:
        """By id, what a deep copy of the model must use for some of its parts."""
        return {}

    def load(self, content: bytes, ending: str, name: str) -> Any:
        """The model in a file of the library's own. Raises ValueError if it is not whole."""
        raise NotImplementedError

    def dump(self, model: Any, ending: str) -> bytes:
        """What the model's own `save_model` would write."""
        raise NotImplementedError

    def check_skops_text(self, text: str, name: str) -> None:  # noqa: B027
        """Any text in a skops file, before it is loaded: it may be a model that would crash."""


class BoosterLibrary(Library):
    """Its estimators wrap a bare `Booster` of its own, which people also use alone."""

    def predictor(self, model: Any) -> Any:
        return self.view(model) if self.needs_view(model) else model

    def needs_view(self, model: Any) -> bool:
        return self.booster_in(model) is model

    @abstractmethod
    def view(self, model: Any) -> "BoosterView": ...

    def booster_in(self, model: Any) -> Any:
        """None if the model is not fitted."""
        return model if type(model).__name__ == "Booster" else vars(model).get("_Booster")


def unsound(name: str, holder: str) -> InputError:
    return InputError(
        f"{name} is damaged: a tree of its {holder} points to a node or a feature that it does "
        "not have. Get a good copy, or fit the model again."
    )


class BoosterView(BaseEstimator):  # type: ignore[misc]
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
