"""Limits that are given as text, such as "2%"."""

import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.neighbors import KNeighborsClassifier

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


@pytest.mark.sampled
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
    with pytest.raises(ValueError, match=r"is '5%'\. The original's size is unknown"):
        thinwood.compress(lambda rows: rows["c"] > 0, ROWS, **{f"max_{key}": "5%"})


def test_a_share_of_a_form_that_only_the_student_has_asks_for_a_number():
    teacher = KNeighborsClassifier().fit(ROWS.fillna(0), Y["two"])
    with pytest.raises(ValueError, match="pass a size such as '16kB'"):
        thinwood.compress(teacher, ROWS.fillna(0), format="c", max_bytes="5%")


def test_a_size_may_be_a_percentage():
    assert pruned(RandomForestClassifier, "two", size="10%")["after"]["members"] == 3


def test_a_budget_that_keeps_every_tree_says_what_to_pass():
    model = RandomForestClassifier(5, random_state=0).fit(ROWS, Y["two"])
    summary = " ".join(str(thinwood.prune(model, ROWS, max_bytes="1GB")).split())
    assert "within the budget as it is" in summary
    assert "lower the budget" in summary


def test_a_tolerance_of_one_is_questioned():
    with pytest.raises(ValueError, match=r"Did you mean 1%\?"):
        pruned(RandomForestRegressor, "value", metric="r2", tolerance=1)
    with pytest.raises(ValueError, match=r"Did you mean 1%\?"):
        pruned(RandomForestClassifier, "two", tolerance=1)
