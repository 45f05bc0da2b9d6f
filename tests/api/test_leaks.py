"""`select` leaves out a column that was made from the target, and no member however good."""

import numpy as np
import pandas as pd
import pytest

import thinwood
from thinwood._leakage.columns import leaking_columns


def make_values(level=50.0, noise=10.0, seed=0):
    rng = np.random.default_rng(seed)
    signal = level + rng.normal(0, 5, 200)
    members = pd.DataFrame({name: signal + rng.normal(0, 2, 200) for name in "abc"})
    return members, signal + rng.normal(0, noise, 200)


def make_classes():
    members, y = make_values(level=0, noise=4)
    return 1 / (1 + np.exp(-members / 3)), (y > 0).astype(int)


OF_VALUES = {
    "residual": lambda p, y: y - p.b,
    "negated": lambda p, y: p.b - y,
    "standardised": lambda p, y: (y - p.b) / 9.7,
    "absolute": lambda p, y: abs(y - p.b),
    "squared": lambda p, y: (y - p.b) ** 2,
    "percent": lambda p, y: 100 * abs(y - p.b) / y,
    "of a blend": lambda p, y: y - p @ [0.5, 0.3, 0.2],
    "squared, of a blend": lambda p, y: (y - p.mean(axis=1)) ** 2,
    "copy": lambda p, y: y,
    "rescaled": lambda p, y: 1.8 * y + 32,
    "logarithm": lambda p, y: np.log1p(y),
    "rank": lambda p, y: pd.Series(y).rank(pct=True),
}
OF_CLASSES = {
    "residual": lambda p, y: y - p.b,
    "absolute": lambda p, y: abs(y - p.b),
    "log-loss": lambda p, y: -np.log(np.where(y, p.b, 1 - p.b)),
    "correct": lambda p, y: (p.b > 0.5) == y,
    "copy": lambda p, y: y,
    "inverted": lambda p, y: 1 - y,
}
SAVED = {
    "exactly": lambda table: table,
    "rounded": lambda table: table.round(3),
    "as float32": lambda table: table.astype(np.float32).astype(str).astype(float),
}


@pytest.mark.sampled
@pytest.mark.parametrize("saved", SAVED)
def test_each_way_to_hold_the_target_is_found(saved):
    for (members, y), leaks in ((make_values(), OF_VALUES), (make_classes(), OF_CLASSES)):
        for name, leak in leaks.items():
            table = SAVED[saved](members.assign(d=leak(members, y), y=y).astype(float))
            assert list(leaking_columns(table.iloc[:, :-1], table.y, False)) == [3], name


@pytest.mark.parametrize("level", [0, 50])
@pytest.mark.parametrize("noise", [1, 1e-2, 1e-4])
def test_a_member_that_is_merely_very_good_stays(level, noise):
    members, y = make_values(level)
    best = y + np.random.default_rng(1).normal(0, noise, len(y))
    assert not leaking_columns(members.assign(no_error=best).round(5), y.round(5), False)


def test_perfect_classifiers_stay_where_they_are_plausible():
    members, y = make_classes()
    nearly = np.where(np.arange(len(y)) < 3, 1 - y, y)
    assert not leaking_columns(members.assign(d=y, e=nearly), y, False)
    assert not leaking_columns(members.assign(d=y, e=y), y, False)
    assert not leaking_columns(members.assign(d=y), y, True)


def test_flags_beside_labels_that_are_text():
    members, y = make_classes()
    votes, labels = (
        members.map(lambda share: "yes" if share > 0.5 else "no"),
        np.where(y, "yes", "no"),
    )
    result = thinwood.select(votes.assign(d=votes.a == labels), labels, size=3)
    assert sorted(result.names) == ["a", "b", "c"]


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_the_result_is_that_of_the_members_alone(form):
    members, y = make_values(level=0)
    table = members.assign(first=y - members.a)[["first", *members]]
    clean, result = (
        thinwood.select(
            form(rows[:150]), y[:150], method="linear", validation=(form(rows[150:]), y[150:])
        )
        for rows in (members, table)
    )
    np.testing.assert_array_equal(result.members, clean.members + 1)
    np.testing.assert_array_equal(result.combine(form(table)), clean.combine(form(members)))
    assert "is the residual of" in " ".join(str(result).split())


def test_two_columns_that_nothing_tells_apart_are_both_named():
    members, y = make_values(level=0)
    with pytest.raises(ValueError, match="one is the residual of the other"):
        thinwood.select(members[["a"]].assign(b=y - members.a), y)
