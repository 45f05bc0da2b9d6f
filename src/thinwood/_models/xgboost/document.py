"""XGBoost's JSON model."""

import json
from typing import Any

Document = dict[str, Any]


def read_document(booster: Any) -> Document:
    document: Document = json.loads(booster.save_raw("json"))
    return document


def forest_of(learner: Document) -> Document:
    booster = learner["gradient_booster"]
    forest: Document = booster.get("gbtree", booster)["model"]
    return forest
