"""The pools that ``--pool`` and the experiments train."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from thinwood import learners
from thinwood._tables.table_reader import text_column_names
from thinwood._utils.arrays import Array
from thinwood._utils.checks import check_classes
from thinwood._utils.errors import InputError, explaining_refusals, listing, unknown_name
from thinwood._utils.progress import track

POOLS = {"forest": "trees", "c45": "trees", "mlp": "networks"}  # and what their members are
_MEMBERS_AT_ONCE = 16


def check_pool(pool: str, is_regression: bool = False) -> None:
    if pool not in POOLS:
        raise unknown_name("pool", pool, POOLS)
    if is_regression and pool != "forest":
        raise InputError(
            f"The pool {pool} only classifies. Use --pool forest, or --task classification."
        )


def new_pool(
    pool: str, size: int, nominal: Sequence[int], seed: int, is_regression: bool, **settings: Any
) -> Any:
    """Return an unfitted pool for a numeric table whose `nominal` columns hold codes."""
    check_pool(pool, is_regression)
    if pool == "forest":
        kind = RandomForestRegressor if is_regression else RandomForestClassifier
        return kind(size, random_state=seed, **settings)
    if pool == "c45":
        tree = learners.C45Classifier(categorical_features=np.array(nominal, int), **settings)
        return BaggingClassifier(tree, size, random_state=seed)
    network = learners.LevenbergMarquardtMLP(**{"hidden_nodes": 2, "epochs": 2, **settings})
    bagging = BaggingClassifier(network, size, random_state=seed)
    return make_pipeline(SimpleImputer(keep_empty_features=True), bagging)


def train_pool(
    pool: str, X: pd.DataFrame, y: Array, weight: Any, n_members: int, seed: int, n_jobs: int | None
) -> Any:
    """Return a pool that encodes text columns itself. Float targets make it a regression."""
    check_table(X, y)
    text = text_column_names(X)
    nominal = range(len(text))  # the encoder puts text first
    model = new_pool(pool, n_members, nominal, seed, y.dtype.kind == "f")
    *steps, ensemble = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    if text:
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        steps.insert(0, ColumnTransformer([("text", codes, text)], remainder="passthrough"))
    with explaining_refusals("pool"):
        features = X
        for step in steps:
            features = step.fit_transform(features)
        _fit_showing_progress(ensemble, features, y, weight, n_jobs)
    return make_pipeline(*steps, ensemble) if steps else ensemble


def check_table(X: pd.DataFrame, y: Array) -> None:
    if not X.shape[1]:
        raise InputError("The table has only the target column. Features are needed too.")
    classes = pd.unique(y)
    if len(classes) < 2:
        raise InputError(
            f"The target holds only the class {listing(classes)}, and at least two are needed. "
            "Check --target."
        )
    if y.dtype.kind == "f":
        return
    if len(classes) > max(len(y) / 5, 30):
        raise InputError(
            f"The target has {len(classes):,} values ({listing(classes, 3)}), which do not look "
            "like classes. Check --target, or pass --task regression."
        )
    check_classes(len(classes))


def _fit_showing_progress(ensemble: Any, X: Any, y: Array, weight: Any, n_jobs: int | None) -> None:
    """Fit in steps. Warm starts on the same rows give the members that one fit would."""
    n_members, seeds = ensemble.n_estimators, list[int]()
    counts = [*range(_MEMBERS_AT_ONCE, n_members, _MEMBERS_AT_ONCE), n_members]
    ensemble.set_params(warm_start=True, n_jobs=n_jobs)
    with parallel_config(backend="threading"):
        for count in track(counts, "Training the pool", len(counts)):
            ensemble.set_params(n_estimators=count).fit(X, y, sample_weight=weight)
            seeds.extend(getattr(ensemble, "_seeds", ()))
    ensemble.set_params(warm_start=False, n_jobs=None)
    if seeds:  # bagging keeps only the last fit's, and out-of-bag rows come from them
        ensemble._seeds = np.array(seeds)
