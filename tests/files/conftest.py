import joblib
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from support.commands import run

__all__ = ["run"]


@pytest.fixture
def forest(run, three_classes):
    """It is saved as forest.joblib, and its rows as data.csv."""
    X = pd.DataFrame(three_classes.X).add_prefix("x").round(2)
    X.assign(y=three_classes.y).to_csv("data.csv", index=False)
    model = RandomForestClassifier(8, max_depth=3, random_state=0).fit(X, three_classes.y)
    joblib.dump(model, "forest.joblib")
    return model
