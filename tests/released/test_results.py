"""Results change only on purpose."""

import json

import pytest

from pinned import CASES, STORED, arithmetic

pytestmark = pytest.mark.usefixtures("hasty")

PINNED = json.loads(STORED.read_text())
MOST_GROWTH = 1.02  # of an export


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


def assert_alike(figures, pinned):
    for key in ("model", "method", "before", "rows", "metric", "measured_on", "learn_from"):
        assert figures["summary"][key] == pinned["summary"][key], key


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_a_seeded_result_is_as_pinned(name):
    figures, pinned = CASES[name](), dict(PINNED[name])
    if name.startswith("export"):
        sizes = figures.pop("sizes")
        for kind, size in pinned.pop("sizes").items():
            assert sizes[kind] <= MOST_GROWTH * size, kind
        assert_same(figures, pinned, noise=1e-6)  # C and ONNX sum in float32
    elif name.startswith("compress") and arithmetic() != PINNED["arithmetic"]:
        assert_alike(figures, pinned)
    else:
        assert_same(figures, pinned)
