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


@pytest.mark.parametrize(
    ("format", "key"), [("joblib", "bytes"), ("c", "bytes"), ("joblib", "nodes")]
)
def test_a_budget_may_be_a_share_of_the_original(hasty, format, key):
    model = RandomForestClassifier(30, random_state=0).fit(ROWS, Y["two"])
    figures = thinwood.compress(
        model, ROWS, Y["two"], format=format, **{f"max_{key}": "20%"}
    ).to_dict()
    assert figures[f"max_{key}"] == pytest.approx(0.2 * figures["before"][key], rel=0.02)
    assert figures["after"][key] <= figures[f"max_{key}"]
    with pytest.raises(ValueError, match=r"is '5%'\. Its size is unknown"):
        thinwood.compress(lambda rows: rows["c"] > 0, ROWS, **{f"max_{key}": "5%"})


def test_a_tolerance_of_one_is_questioned():
    with pytest.raises(ValueError, match=r"Did you mean 1%\?"):
        pruned(RandomForestClassifier, "two", tolerance=1)
