from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier


def test_compress_then_predict(run, three_classes):
    X, y = pd.DataFrame(three_classes.X).add_prefix("x"), three_classes.y
    X.assign(label=y).to_csv("data.csv", index=False)
    joblib.dump(RandomForestClassifier(20, random_state=0).fit(X, y), "forest.joblib")
    command = "compress data.csv --target label --model forest.joblib -o small.joblib"
    figures = run(f"{command} --max-nodes 100 --json").json
    assert (figures["unit"], figures["measured_on"]) == ("nodes", "out-of-bag")
    assert figures["after"]["nodes"] <= 100
    assert figures["after"]["bytes"] == Path("small.joblib").stat().st_size
    printed = run("predict data.csv --model small.joblib").out.split()[1:]
    assert printed == [str(label) for label in joblib.load("small.joblib").predict(X)]

    refused = run(f"{command} --max-bytes 10")
    assert (refused.status, "smallest model needs" in refused.err) == (2, True)


def test_a_pool_is_trained_and_comes_back_as_a_booster(run, three_classes):
    X = pd.DataFrame(three_classes.X).add_prefix("x").assign(kind=np.resize(["a", "b"], 400))
    X.assign(label=np.array(["low", "mid", "high"])[three_classes.y]).to_csv("a.csv", index=False)
    command = "compress a.csv --target label --pool forest --pool-size 20 --container booster"
    figures = run(f"{command} --max-nodes 150 -o small.joblib --json").json
    small = joblib.load("small.joblib")
    assert (figures["before"]["members"], figures["learn_from"]) == (20, "labels")
    assert figures["after"]["nodes"] <= 150
    assert type(small[-1]) is HistGradientBoostingClassifier
    assert run("predict a.csv --model small.joblib").out.split()[1:] == list(small.predict(X))
