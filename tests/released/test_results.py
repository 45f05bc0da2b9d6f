"""Results change only on purpose.

A search magnifies the last bits of its arithmetic. So its result is compared exactly on a machine
that computes as the pinning one did, and within bounds on any other.
"""

import json
from copy import deepcopy

import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from pinned import CASES, STORED, arithmetic, predictions
from released.starting_models import MODELS, NOT_RESTORED, fitted, path_of
from released.storing import restore

pytestmark = pytest.mark.usefixtures("hasty", "one_thread")

PINNED = json.loads(STORED.read_text())
MOST_GROWTH = 1.02  # of an export
# What a summary says of the task, the plan and the kind of estimate, which no rounding moves.
STEADY = ["model", "method", "unit", "rows", "metric", "measured_on", "rows_measured", "learn_from"]
STEADY += ["is_estimate", "why_original", "tolerance", "confidence", "max_changed", "max_nodes"]


@pytest.fixture(scope="module")
def one_thread():
    with threadpool_limits(1):  # threads change how sums are rounded
        yield


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{key}")
    else:
        yield path, None if value in ([], {}) else value


def assert_same(figures, pinned, noise=1e-9):
    expected = {
        path: pytest.approx(value, 1e-6, noise, nan_ok=True) if isinstance(value, float) else value
        for path, value in leaves(pinned)
    }
    assert dict(leaves(figures)) == expected


def assert_same_export(figures, pinned):
    for kind, size in pinned["sizes"].items():
        assert figures["sizes"][kind] <= MOST_GROWTH * size, kind
    # C and ONNX sum in float32.
    assert_same(figures | {"sizes": None}, pinned | {"sizes": None}, noise=1e-6)


def assert_alike(summary, pinned):
    """Asserts that a search had the same plan, and ended near the same size and score.

    Other processors and library versions moved an accuracy by up to 0.04, an error by 3%, the
    share of changes by 0.07, and a size that no budget set by a factor of 2.5.
    """
    assert {key: summary[key] for key in STEADY} == {key: pinned[key] for key in STEADY}
    assert summary["before"]["members"] == pinned["before"]["members"]
    size, pinned_size = (
        figures["after"]["nodes"] or figures["after"]["members"] for figures in (summary, pinned)
    )
    factor = 1.2 if pinned["max_nodes"] or pinned["max_bytes"] else 3
    assert pinned_size / factor <= size <= min(factor * pinned_size, pinned["max_nodes"] or 1e9)
    score, pinned_score = (figures["scores"][pinned["metric"]] for figures in (summary, pinned))
    is_share = pinned_score["higher_is_better"] or pinned["metric"] == "changed"
    bound = {"abs": 0.06} if is_share else {"rel": 0.1}
    for side in ("whole", "kept"):
        assert score[side] == pytest.approx(pinned_score[side], **bound), side
    if pinned["changes"]:
        assert summary["changes"]["share"] == pytest.approx(pinned["changes"]["share"], abs=0.1)


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_a_seeded_result_is_as_pinned(name):
    figures, pinned = CASES[name](), PINNED[name]
    is_exact = arithmetic() == PINNED["arithmetic"]
    is_exact &= not any(model in name for model in NOT_RESTORED)
    if name.startswith("export"):
        assert_same_export(figures, pinned)
    elif "summary" in pinned and not is_exact:
        assert_alike(figures["summary"], pinned["summary"])
    else:
        assert_same(figures, pinned)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda summary: summary.update(learn_from="model"),
        lambda summary: summary.update(measured_on="training"),
        lambda summary: summary["after"].update(nodes=101),
        lambda summary: summary["after"].update(nodes=70),
        lambda summary: summary["scores"]["accuracy"].update(kept=0.7),
        lambda summary: summary["changes"].update(share=0.3),
    ],
)
def test_the_bounds_for_other_machines_catch_another_plan_size_or_score(spoil):
    pinned = PINNED["compress forest three, train, max_nodes=100"]["summary"]
    summary = deepcopy(pinned)
    assert_alike(summary, pinned)
    spoil(summary)
    with pytest.raises(AssertionError):
        assert_alike(summary, pinned)


@pytest.mark.parametrize(
    "name",
    [
        "text pipeline",
        "isotonic folds",
        "isolation",
        "hist value",
        "xgb two",
        "lgb words",
        "cat numeric",
    ],
)
def test_a_stored_model_replaces_all_that_another_fit_has_learnt(name):
    model, rows = fitted(name)
    other = clone(MODELS[name][0]).fit(rows.X_new, rows.y_new)
    expected = predictions(model, rows.X)
    assert (predictions(other, rows.X) != expected).any()
    restore(other, path_of(name))
    assert (predictions(other, rows.X) == expected).all()
