"""Members of one vote that each have steps of their own, as a single step."""

from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from thinwood._models.wrappers import through
from thinwood._utils.rows import count_rows


class BranchInputs(list[Any]):
    """One for each branch, of the same rows."""

    @property
    def shape(self) -> tuple[int]:
        return (count_rows(self[0]),)


class Branches(BaseEstimator):  # type: ignore[misc]
    def __init__(self, branches: list[list[Any]], n_features: int | None, names: Any) -> None:
        self.branches = branches
        if n_features:
            self.n_features_in_ = n_features
        if names is not None:
            self.feature_names_in_ = names

    def transform(self, X: Any) -> BranchInputs:
        return BranchInputs(through(steps, X) for steps in self.branches)


def of_branch(at: int | slice, model: Any) -> Any:
    """The model, made to take its own of the `BranchInputs`."""
    return Pipeline([("branch", _Pick(at)), ("model", model)])


class _Pick(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    def __init__(self, at: int | slice) -> None:
        self.at = at

    def transform(self, X: BranchInputs) -> Any:
        return BranchInputs(X[self.at]) if isinstance(self.at, slice) else X[self.at]
