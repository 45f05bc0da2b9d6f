import joblib
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from thinwood._cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and give its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def forest(run, three_classes):
    """It is saved as forest.joblib, and its rows as data.csv."""
    X = pd.DataFrame(three_classes.X).add_prefix("x").round(2)
    X.assign(y=three_classes.y).to_csv("data.csv", index=False)
    model = RandomForestClassifier(8, max_depth=3, random_state=0).fit(X, three_classes.y)
    joblib.dump(model, "forest.joblib")
    return model
