import gc
from importlib.metadata import distributions

import pytest
from hypothesis import HealthCheck, settings

from support import Rows, hasten, make_rows

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks the objects of all the libraries imported


def pytest_configure(config):
    gc.set_threshold(100_000)
    config.addinivalue_line("markers", "full_effort: exempt from the fixture `hasty`")
    # LightGBM 4.6 invents names for an array's columns, then warns that the next array lacks them.
    if any(found.version.startswith("4.6.") for found in distributions(name="lightgbm")):
        config.addinivalue_line(
            "filterwarnings", "ignore:X does not have valid feature names, but LGBM:UserWarning"
        )


@pytest.fixture
def hasty(monkeypatch, request):
    if not request.node.get_closest_marker("full_effort"):
        hasten(monkeypatch)


@pytest.fixture(scope="session")
def two_classes() -> Rows:
    return make_rows(n_classes=2)


@pytest.fixture(scope="session")
def three_classes() -> Rows:
    return make_rows(n_classes=3)
