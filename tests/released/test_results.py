"""Results change only on purpose."""

import json
from functools import partial

import pytest

from pinned import CASES, STORED

pytestmark = pytest.mark.usefixtures("hasty")

PINNED = json.loads(STORED.read_text())


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{key}")
    else:
        yield path, None if value in ([], {}) else value


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_a_seeded_result_is_as_pinned(name):
    rests_on, figures = CASES[name]
    pinned = dict(PINNED[name])
    if rests_on() != pinned.pop("rests_on"):
        pytest.skip("these library versions, or this processor, give another model to start from")
    close = partial(pytest.approx, rel=1e-6, abs=1e-9, nan_ok=True)
    expected = {path: close(v) if isinstance(v, float) else v for path, v in leaves(pinned)}
    assert dict(leaves(figures())) == expected
