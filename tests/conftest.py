from importlib.metadata import distributions

import pytest
from hypothesis import HealthCheck, settings

from support import Rows, make_rows
from thinwood._reducers.compression import Compression
from thinwood._reducers.compressor import boosting, distillation
from thinwood._reducers.forest import teaching

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    # LightGBM 4.6 invents names for an array's columns, then warns that the next array lacks them.
    if any(found.version.startswith("4.6.") for found in distributions(name="lightgbm")):
        config.addinivalue_line(
            "filterwarnings", "ignore:X does not have valid feature names, but LGBM:UserWarning"
        )


@pytest.fixture
def hasty(monkeypatch):
    """`compress` takes every step but spends little on each, where its accuracy is not at issue."""
    monkeypatch.setattr(Compression, "most_polishes", 2)
    monkeypatch.setattr(boosting, "_MOST_ROUNDS", 12)
    monkeypatch.setattr(teaching, "_ROWS_TO_TUNE_ON", 1)
    monkeypatch.setattr(distillation, "_MOST_CELLS", 30_000)


@pytest.fixture(scope="session")
def two_classes() -> Rows:
    return make_rows(n_classes=2)


@pytest.fixture(scope="session")
def three_classes() -> Rows:
    return make_rows(n_classes=3)
