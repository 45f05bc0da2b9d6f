"""C45Classifier as an estimator: the tables it takes, those it refuses, and what it stores."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from thinwood._utils.errors import ThinwoodError
from thinwood.learners import C45Classifier

rng = np.random.default_rng(0)
CODES, SIZE = rng.integers(4, size=200), rng.normal(size=200)
Y = (CODES % 2 == 0) & (SIZE > -0.5)
NUMBERS = np.column_stack([np.where(rng.random(200) < 0.1, np.nan, CODES), SIZE])
FRAME = pd.DataFrame(NUMBERS, columns=["kind", "size"])
TEXT = FRAME.assign(kind=FRAME["kind"].map(dict(enumerate("abcd"))))


@parametrize_with_checks([C45Classifier(), C45Classifier(prune=False)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("X", "nominal"),
    [
        *[(TEXT.astype({"kind": dtype}), None) for dtype in ("category", "string", object)],
        (FRAME.astype({"kind": "category", "size": "Float64"}), None),
        (FRAME.astype({"kind": "Int64"}), ["kind"]),
        (FRAME, FRAME.columns[:1]),
        (FRAME, [True, False]),
        (TEXT.to_numpy(), np.array([0])),
        (TEXT.to_numpy().tolist(), (0,)),
        (np.asfortranarray(NUMBERS * [0.1, 1] - [7, 0]), [0]),
    ],
)
def test_every_form_of_a_table_gives_the_same_tree(X, nominal):
    expected = C45Classifier(categorical_features=[0]).fit(NUMBERS, Y)
    model = C45Classifier(categorical_features=nominal).fit(X, Y)
    assert model.is_categorical_.tolist() == [True, False]
    assert not np.isnan(model.tree_.category).all()
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(NUMBERS))


def test_which_columns_are_nominal_by_default():
    frame = TEXT.assign(flag=Y, maybe=pd.array(Y, dtype="boolean"), count=CODES)
    assert C45Classifier().fit(frame, Y).is_categorical_.tolist() == [1, 0, 1, 1, 0]
    assert not C45Classifier().fit(NUMBERS, Y).is_categorical_.any()


def test_a_new_or_unweighted_label_is_missing():
    model = C45Classifier().fit(TEXT, Y, sample_weight=TEXT["kind"] != "d")
    assert model.category_labels_ == {0: ["a", "b", "c"]}
    shares = model.predict_proba(pd.DataFrame({"kind": [None, "d", "z", 3], "size": 1.0}))
    assert (shares == shares[0]).all()


def test_integer_codes_too_large_for_floats_stay_apart():
    X, y = 2**60 + CODES[:, None], CODES % 2
    assert (C45Classifier(categorical_features=[0]).fit(X, y).predict(X) == y).all()


def test_fitting_leaves_its_arguments_alone():
    X, weights = np.asfortranarray(NUMBERS * 3), np.arange(1.0, 201)
    C45Classifier(categorical_features=[0]).fit(X, Y, weights)
    np.testing.assert_array_equal(X, NUMBERS * 3)
    np.testing.assert_array_equal(weights, np.arange(1.0, 201))


def test_column_names_are_checked_and_forgotten_on_refitting():
    model = C45Classifier().fit(FRAME, Y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[["size", "kind"]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(NUMBERS)
    assert not hasattr(model.fit(NUMBERS, Y), "feature_names_in_")


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"prune": "no"}, {}, "True or False"),
        ({"confidence_factor": 0}, {}, "above 0 and at most 0.5"),
        ({"confidence_factor": 0.6}, {}, "above 0 and at most 0.5"),
        ({"min_samples_leaf": 0.5}, {}, "integer of 1 or more"),
        ({"categorical_features": "kind"}, {}, "Pass a list"),
        ({"categorical_features": [0.5]}, {}, "Pass a list"),
        ({"categorical_features": [2]}, {}, "numbered 0 to 1"),
        ({"categorical_features": [True]}, {}, "length 1, but X has 2"),
        ({"categorical_features": ["kind"]}, {}, "no column names"),
        ({"categorical_features": ["sort"]}, {"X": TEXT}, "'sort', but the columns"),
        ({"categorical_features": []}, {"X": TEXT}, "'kind' must hold numbers"),
        ({}, {"X": TEXT.to_numpy()}, "list it in categorical_features"),
        ({}, {"X": FRAME.assign(size=np.inf)}, "infinity in column 'size'"),
        ({}, {"X": FRAME.assign(size=pd.Timestamp(0))}, "'size' has type datetime"),
        ({}, {"X": FRAME.assign(kind=[[1]] * 200)}, "text or numbers"),
        ({}, {"y": Y[1:]}, "200 rows but y has 199"),
        ({}, {"y": TEXT["kind"]}, "no class"),
        ({}, {"sample_weight": SIZE}, "not negative"),
        ({}, {"sample_weight": NUMBERS[:, 0]}, "finite"),
        ({}, {"sample_weight": [1]}, "one weight a row"),
    ],
)
def test_bad_input_is_explained(parameters, arguments, message):
    with pytest.raises(ThinwoodError, match=message):
        C45Classifier(**parameters).fit(**{"X": NUMBERS, "y": Y, **arguments})


def test_an_unfitted_tree_has_no_size():
    with pytest.raises(NotFittedError):
        C45Classifier().get_depth()


def test_what_a_pickle_depends_on():
    model = C45Classifier().fit(TEXT, Y)
    saved = pickle.dumps(model, protocol=3)
    names = {name for code, name, _ in pickletools.genops(saved) if code.name == "GLOBAL"}
    assert {name for name in names if not name.startswith("numpy")} == {
        "thinwood.learners._c45.classifier C45Classifier",
        "thinwood.learners._c45.tree Tree",
    }
    fields = ["feature", "threshold", "first_child", "category", "weight", "value"]
    assert list(vars(model.tree_)) == fields
    assert len(saved) < 2500
    np.testing.assert_array_equal(pickle.loads(saved).predict(TEXT), model.predict(TEXT))
