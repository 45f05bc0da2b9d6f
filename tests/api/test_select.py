"""Saved predictions."""

import numpy as np
import pandas as pd
import pytest

import thinwood
from support import make_case

CASE = make_case(0, 80, 6, 3)
RNG = np.random.default_rng(0)


def test_columns_are_found_by_name():
    names = np.array(["cat", "dog", "eel"])
    table = pd.DataFrame(names[CASE.labels], columns=list("abcdef"))
    result = thinwood.select(table, names[CASE.y], method="w1p", size=3)
    assert result.names == [table.columns[member] for member in result.members]
    expected = table[result.names].mode(axis=1)[0]
    assert (result.combine(table[result.names[::-1]]) == expected).all()
    with pytest.raises(ValueError, match="lack the columns"):
        result.combine(table.drop(columns=result.names[0]))


def test_probabilities_of_the_second_class():
    y, probabilities = np.array(["no", "yes"])[CASE.y % 2], RNG.random((80, 6))
    result = thinwood.select(probabilities, y, size=2)
    both = thinwood.select(np.stack([1 - probabilities, probabilities], -1), y, size=2)
    assert (result.members == both.members).all()
    assert result.combine(probabilities) == pytest.approx(probabilities[:, result.members].mean(1))


def test_classes_give_the_order_of_the_columns():
    probabilities = RNG.dirichlet(np.ones(3), (80, 6))
    usual = thinwood.select(probabilities, CASE.y, size=4)
    turned = thinwood.select(probabilities[..., ::-1], CASE.y, size=4, classes=[2, 1, 0])
    assert (usual.members == turned.members).all()


def test_a_class_that_y_lacks_must_be_declared():
    y = CASE.y % 2
    with pytest.raises(ValueError, match=r"holds 2, but the classes are 0, 1"):
        thinwood.select(CASE.labels, y, size=2)
    listed = thinwood.select(CASE.labels, y, size=2, classes=[0, 1, 2])
    assert (thinwood.select(CASE.labels, y, size=2, kind="labels").members == listed.members).all()


def test_validation_rows_score_the_blend():
    labels, y = CASE.labels, CASE.y
    result = thinwood.select(labels[:50], y[:50], size=3, validation=(labels[50:], y[50:]))
    expected = (result.combine(labels[50:]) == y[50:]).mean()
    assert result.to_dict()["scores"]["accuracy"]["kept"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("size", "count"), [(1, 1), (1.0, 6), (0.5, 3), (0.01, 1), (np.int8(2), 2)]
)
def test_size_is_a_count_or_a_fraction(size, count):
    assert len(CASE.order("unp", size)) == count
