"""The libraries whose models thinwood reads. A new one is a package and a line here."""

import re
from typing import Any

from thinwood._models.catboost.library import CatBoostLibrary
from thinwood._models.editing import estimators_within, package_of
from thinwood._models.library import Family, Library
from thinwood._models.lightgbm.library import LightGBMLibrary
from thinwood._models.sklearn.library import ImbalancedLearn, ScikitLearn
from thinwood._models.views import BoosterView
from thinwood._models.xgboost.library import XGBoostLibrary

LIBRARIES: dict[str, Library] = {
    library.name: library
    for library in (
        ScikitLearn(),
        ImbalancedLearn(),
        XGBoostLibrary(),
        LightGBMLibrary(),
        CatBoostLibrary(),
    )
}


def library_for(model: Any) -> Library:
    """An estimator from anywhere else follows scikit-learn's conventions."""
    name = model.library if isinstance(model, BoosterView) else package_of(model)
    return LIBRARIES.get(name, LIBRARIES["sklearn"])


def family_of(model: Any) -> Family:
    library = LIBRARIES.get(package_of(model))
    name = re.sub("(Classifier|Regressor|Ranker)$", "", type(model).__name__)
    return (library and library.families.get(name)) or Family(None, None)


def as_predictor(model: Any) -> Any:
    """The model itself, unless it lacks scikit-learn's interface."""
    library = library_for(model)
    return library.view(model) if library.needs_view(model) else model


def every_part(model: Any) -> list[Any]:
    return list(estimators_within(model)) or [model] * library_for(model).needs_view(model)


def count_nodes(model: Any) -> int | None:
    """The splits and leaves of the trees that it predicts with, or None if there are no trees."""
    parts = every_part(model)
    # A balanced forest holds a second copy of each tree in its pipelines.
    copies = {id(p[-1]) for part in parts for p in vars(part).get("pipelines_", ())}
    copies -= {id(t) for part in parts if "pipelines_" in vars(part) for t in part.estimators_}
    return sum(library_for(part).n_nodes(part) for part in parts if id(part) not in copies) or None
