from pathlib import Path

import joblib
import pandas as pd
from sklearn.ensemble import RandomForestClassifier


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
