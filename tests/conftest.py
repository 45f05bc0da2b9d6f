import gc
import zlib
from collections import defaultdict
from importlib.metadata import distributions

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from support import Rows, hasten, make_rows
from support.targets import exported

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(items):
    """Of a `sampled` test, a fixed sixth of the cases stay quick, and the others become `slow`."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            cases[item.function].append(item)
    for siblings in cases.values():
        siblings.sort(key=lambda item: zlib.crc32(item.name.encode()))  # to follow no one parameter
        for item in siblings[round(len(siblings) / 6) or 1 :]:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks the objects of all the libraries imported


def pytest_configure(config):
    gc.set_threshold(100_000)
    # The oldest Hypothesis cannot see who refers to a frozen object, and fears that nobody does.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random` was passed")
    np.random.seed(0)  # noqa: NPY002, for the models that modules fit as they are imported
    # LightGBM 4.6 invents names for an array's columns, then warns that the next array lacks them.
    if any(found.version.startswith("4.6.") for found in distributions(name="lightgbm")):
        config.addinivalue_line(
            "filterwarnings", "ignore:X does not have valid feature names, but LGBM:UserWarning"
        )


@pytest.fixture(autouse=True)
def seeded(request):
    """No test's draws depend on which tests ran before it.

    An estimator with no `random_state` draws from NumPy's global generator, and a test may draw
    from one of its module's.
    """
    np.random.seed(0)  # noqa: NPY002
    values = vars(request.module).values() if request.module else ()
    shared = [value.bit_generator for value in values if isinstance(value, np.random.Generator)]
    states = [bits.state for bits in shared]
    yield
    for bits, state in zip(shared, states, strict=True):
        bits.state = state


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


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    def export(model, X=None, ending=".onnx", **options):
        if ending == ".onnx":
            pytest.importorskip("onnx")
        return exported(model, tmp_path_factory.mktemp("export"), ending, X, **options)

    return export
