"""A pipeline that only numbers its categories needs no step in ONNX: the caller passes numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

from thinwood._models.tree_model import TreeModel


def without_encoder(model: TreeModel) -> TreeModel:
    """The same model over the pipeline's own columns, if it is of that kind; else unchanged."""
    encoder: Any = model.steps[0] if len(model.steps) == 1 else None
    if (
        type(encoder) is not ColumnTransformer
        or not hasattr(encoder, "feature_names_in_")
        or any(ensemble.rules.labels for ensemble in model.ensembles)
    ):
        return model
    sources, labels = list[int](), dict[int, pd.Index]()
    for name, part, _ in encoder.transformers_:
        columns = list(encoder._transformer_to_input_indices[name])
        if not columns or part == "drop":
            continue
        if _only_numbers(part) and not set(columns) & set(sources):
            known = (pd.Index(own.tolist()).dropna() for own in part.categories_)
            labels.update(zip(columns, known, strict=True))
        elif not _passes(part) or set(columns) & set(labels):
            return model
        sources += columns
    if encoder.transformer_weights:
        return model
    ensembles = [
        replace(
            ensemble,
            nodes=ensemble.nodes._replace(feature=np.array(sources)[ensemble.nodes.feature]),
            rules=replace(ensemble.rules, labels=labels),
        )
        for ensemble in model.ensembles
    ]
    names = list(encoder.feature_names_in_)
    core = make_pipeline(encoder, model.core)
    return replace(
        model, steps=[], core=core, ensembles=ensembles, n_features=len(names), names=names
    )


def _only_numbers(part: OrdinalEncoder) -> bool:
    """With NaN for whatever it does not know, as the file has it."""
    return (
        type(part) is OrdinalEncoder
        and bool(pd.isna([part.unknown_value or 0, part.encoded_missing_value]).all())
        and part.min_frequency is part.max_categories is None
        and not any(label is None for own in part.categories_ for label in own)
    )


def _passes(part: object) -> bool:
    return part == "passthrough" or (isinstance(part, FunctionTransformer) and part.func is None)
