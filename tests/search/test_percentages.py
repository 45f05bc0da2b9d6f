"""Limits that are given as text, such as "2%"."""

import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import thinwood
from support.booster_zoo import NEW, NEW_Y, X, Y

ROWS, NEW_ROWS = (table[["first one", "c"]] for table in (X, NEW))


def pruned(kind, target, **limits):
    model = kind(30, random_state=0).fit(ROWS, Y[target])
    validation = NEW_ROWS, NEW_Y[target]
    return thinwood.prune(model, ROWS, Y[target], validation=validation, **limits).to_dict()


def test_a_percentage_of_a_share_is_in_points():
    figures = pruned(RandomForestClassifier, "two", tolerance="2%", max_changed="7.5 %")
    assert (figures["tolerance"], figures["max_changed"]) == (0.02, 0.075)


def test_a_percentage_of_a_loss_is_relative():
    figures = pruned(RandomForestRegressor, "value", tolerance="5%")
    assert figures["tolerance"] == pytest.approx(0.05 * figures["scores"]["rmse"]["whole"])
    assert (
        figures["size"]
        == pruned(RandomForestRegressor, "value", tolerance=figures["tolerance"])["size"]
    )
