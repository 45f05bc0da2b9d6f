"""Each mistake gets an error that says what came and what to do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

import thinwood
from support import make_rows

ROWS = make_rows()
X, y = pd.DataFrame(ROWS.X, columns=list("abcdefgh")), np.array(["no", "yes"])[ROWS.y]
FOREST = RandomForestClassifier(10, random_state=0).fit(X, y)


class CustomForest(RandomForestClassifier):
    pass


PRUNE_MISTAKES = [
    ({"model": RandomForestClassifier()}, ValueError, "not fitted. Call its fit"),
    ({"model": SVC()}, TypeError, "SVC, which thinwood cannot prune.*RandomForest, ExtraTrees"),
    ({"model": RandomForestClassifier}, TypeError, "the class RandomForestClassifier"),
    ({"model": CustomForest(2).fit(X, y)}, TypeError, "CustomForest"),
    ({"model": RandomForestClassifier(2).fit(X, np.c_[y, y])}, TypeError, "2 targets"),
    ({"model": RandomForestClassifier(2).fit(X, 0 * ROWS.y)}, ValueError, "one class, 0"),
    ({"X": X.drop(columns="c")}, ValueError, "lacks the columns 'c'"),
    ({"X": X.assign(id=1)}, ValueError, "never saw: 'id'"),
    (
        {"X": X[X.columns[::-1]]},
        ValueError,
        r"another order. Pass the columns of model.feature_names_in_",
    ),
    ({"X": ROWS.X[:, :3]}, ValueError, "3 columns, but the model was fitted on 8"),
    ({"X": X.assign(a="text")}, ValueError, "cannot take these rows.*text"),
    ({"X": X.assign(a=np.inf)}, ValueError, "cannot take these rows.*infinity"),
    ({"X": X[:0], "y": y[:0]}, ValueError, "no rows"),
    ({"X": "data.csv"}, TypeError, "X is a str"),
    ({"y": y[:-1]}, ValueError, "399 values for 400 rows"),
    ({"y": None, "metric": "f1"}, ValueError, "needs labels"),
    ({"y": ROWS.y}, ValueError, "labels [01], [01], which are not among the classes 'no', 'yes'"),
    ({"y": np.where(ROWS.y, "yes", None)}, ValueError, "y is missing in"),
    ({"y": np.full(400, "no")}, ValueError, "one class, 'no'"),
    *(({"size": size}, ValueError, "count from 1 to 10") for size in (0, -1, 11, 1.5, np.nan)),
    *(({"size": size}, TypeError, "a number is needed") for size in ("3", True)),
    ({"method": "epik"}, ValueError, "Did you mean 'epic'.*w2p"),
    ({"method": len}, TypeError, "a name or a configured method"),
    ({"rows": "train"}, ValueError, "Did you mean 'training'"),
    ({"validation": X}, TypeError, r"validation=\(X, y\)"),
    ({"sample_weight": -np.ones(400)}, ValueError, "not negative"),
    ({"sample_weight": np.ones(3)}, ValueError, "3 values for 400 rows"),
    ({"random_state": "a"}, ValueError, "random_state is 'a'"),
    ({"n_jobs": 0}, ValueError, "n_jobs is 0"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), PRUNE_MISTAKES)
def test_prune(mistake, error, message):
    with pytest.raises(error, match=message):
        thinwood.prune(**{"model": FOREST, "X": X, "y": y, "size": 2, **mistake})


@pytest.mark.parametrize(
    ("members", "weights", "message"),
    [
        ([], None, "distinct positions from 0 to 9"),
        ([0.5], None, "distinct positions"),
        ([10], None, "holds 10, outside"),
        ([-1], None, "holds -1, outside"),
        ([1, 1], None, "repeats 1"),
        ([0, 1], [1], "one weight for each"),
        ([0, 1], [1, -1], "not negative"),
        ([0, 1], [0, 0], "not all zero"),
    ],
)
def test_subset(members, weights, message):
    with pytest.raises(ValueError, match=message):
        thinwood.subset(FOREST, members, weights)


@pytest.mark.parametrize(
    ("predictions", "labels", "message"),
    [
        ([0, 1], [0, 1], r"shape \(2,\)"),
        ([[0, 1], [1]], [0, 1], "not an array of shape"),
        ([[0]] * 3, [0, 1], "2 values for 3 rows"),
        ([[0, 1]] * 3, [0, 1], "Rows come first"),
        ([[0, 0], [0, 0]], [0, 0], "one class, 0"),
        ([["a"], ["b"]], [0, 1], "holds 'a', 'b', but the classes are 0, 1"),
        ([[0.5], [np.nan]], [0, 1], "missing values"),
        ([[0.5], [2.5]], [0, 1], "between 0 and 1"),
        ([[0.5], [0.2], [0.1]], [0, 1, 2], "For classes, pass"),
        (np.full((2, 3, 2), 0.2), [0, 1], "does not sum to 1"),
    ],
)
def test_select(predictions, labels, message):
    with pytest.raises(ValueError, match=message):
        thinwood.select(predictions, labels, size=1)
