"""A model of another family can teach, through one subclass of `Teacher`."""

from functools import partial

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import thinwood
from support import HASTY, make_rows
from thinwood._distill import Options, augment
from thinwood._distill.binning import ThresholdBins
from thinwood._distill.containers import Container, as_pipeline
from thinwood._distill.student import Students
from thinwood._distill.teachers import Teacher
from thinwood._metrics.task import MOST_PROBABLE
from thinwood._models.registry import count_nodes


class LogisticTeacher(Teacher):
    def __init__(self, model, options):
        super().__init__(Container("logistic", partial(as_pipeline, model), True), options)
        self._model = model

    def predict(self, prepared):
        return self._model.predict_proba(prepared)

    def bin_mapper(self, prepared):
        quantiles = np.quantile(prepared, np.linspace(0.02, 0.98, 49), axis=0).T
        return ThresholdBins(dict(enumerate(quantiles)), prepared, np.zeros(len(quantiles), int))


def test_trees_follow_a_logistic_regression_and_not_the_labels():
    X, labels, X_new, _ = make_rows(n_rows=600, n_new=1000)
    model = LogisticRegression(C=0.03).fit(X, X[:, 0] - X[:, 3] + X[:, 5] / 2 > 0)
    teacher = LogisticTeacher(model, Options(HASTY))
    rows = teacher.binned(X, labels, np.ones(len(X)), seen=True)
    to_learn = augment.from_model(teacher, rows, teacher.options)
    students = Students(teacher.container, rows, to_learn, MOST_PROBABLE, [3000], teacher.options)

    def distance(student):
        return np.abs(student.predict_proba(X_new) - model.predict_proba(X_new)).mean()

    small, large = (students.within(size).build() for size in (20, 400))
    assert count_nodes(large) <= 400
    assert (large.predict(X_new) == model.predict(X_new)).mean() > 0.95
    assert distance(large) < 0.04 < distance(small)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (AdaBoostClassifier(n_estimators=2), "AdaBoostClassifier"),
        (BaggingClassifier(GaussianNB(), 2), "BaggingClassifier"),
        (CalibratedClassifierCV(BaggingClassifier(GaussianNB(), 2)), "BaggingClassifier"),
    ],
)
def test_a_model_that_cannot_teach_is_refused_by_name(model, name):
    X, y, _, _ = make_rows(n_rows=100)
    with pytest.raises(thinwood.InputTypeError, match=f"this {name} is none of those"):
        thinwood.compress(model.fit(X, y), X, y, max_nodes=20)
