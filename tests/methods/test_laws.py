"""Laws that hold for every method in the registry."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import thinwood
from support import make_case
from thinwood._utils.execution import TUNING
from thinwood.methods import W2P
from thinwood.methods._registry import REGISTRY

every_method = pytest.mark.parametrize("method", REGISTRY)
without_replacement = pytest.mark.parametrize(
    "method", [name for name in REGISTRY if name != "greedy"]
)


@pytest.fixture(params=[2, 4], ids="{} classes".format)
def case(request):
    return make_case(1, 201, 14, request.param)


@pytest.mark.sampled
@without_replacement
@pytest.mark.parametrize("size", [1, 2, 7, 14])
def test_members_are_distinct_and_as_many_as_asked(method, case, size):
    result = case.select(method, size)
    assert len(set(result.members)) == len(result.members) == len(result.weights) == size
    assert set(result.members) <= set(range(14))
    assert result.weights.sum() == pytest.approx(1)


@pytest.mark.sampled
@without_replacement
def test_keeping_every_member_changes_nothing(method, case):
    result = case.select(method, 1.0)
    counts = np.eye(case.n_classes)[case.labels].sum(axis=1)
    assert (result.combine(case.labels) == counts.argmax(axis=1)).all()
    assert result.to_dict()["scores"]["accuracy"]["loss_high"] == 0


@pytest.mark.sampled
@every_method
def test_renaming_classes_changes_only_the_names(method, case):
    names = np.array(["z", "y", "x", "w"])
    renamed = thinwood.select(names[case.labels], names[case.y], method=method, size=6)
    assert renamed.members.tolist() == case.order(method, 6)


@every_method
def test_the_order_of_rows_does_not_matter(method, case):
    reversed_rows = case._replace(labels=case.labels[::-1], y=case.y[::-1])
    assert reversed_rows.order(method, 6) == case.order(method, 6)


@every_method
@pytest.mark.parametrize("scale", [1, 0.125])
def test_whole_weights_equal_repeated_rows(method, case, scale):
    times = np.random.default_rng(0).choice([0, 1, 2, 4], len(case.y))
    repeated = case._replace(labels=case.labels.repeat(times, axis=0), y=case.y.repeat(times))
    weighted = case.select(method, 6, sample_weight=times * scale)
    assert weighted.members.tolist() == repeated.order(method, 6)


@every_method
def test_labels_equal_their_one_hot_probabilities_in_any_blocks(method, case, monkeypatch):
    expected = case.order(method, 6)
    monkeypatch.setattr(TUNING, "block_bytes", 1)
    one_hot = np.eye(case.n_classes)[case.labels]
    result = thinwood.select(one_hot, case.y, method=method, size=6, n_jobs=2)
    assert result.members.tolist() == expected


@every_method
def test_the_input_is_left_alone(method, case):
    labels = case.labels.astype(np.int8)
    labels.flags.writeable = False
    assert case._replace(labels=labels).order(method, 6) == case.order(method, 6)


@every_method
def test_methods_survive_pickling_and_cloning(method):
    configured = REGISTRY[method]()
    assert pickle.loads(pickle.dumps(configured)) == clone(configured) == configured


def test_settings_are_checked_when_changed():
    assert W2P().set_params(threshold=5) == W2P(threshold=5)
    with pytest.raises(ValueError, match="threshold is 0"):
        W2P().set_params(threshold=0)


@pytest.mark.parametrize("order", [[0, 0, 1], [0, 1, -1], [0, 1]])
def test_a_faulty_method_of_the_users_is_refused(order):
    class Faulty(thinwood.methods.Ordering):
        def order(self, votes, size):
            return order

    with pytest.raises(ValueError, match="that many distinct members from 0 to 4"):
        make_case(0, 20, 5, 2).order(Faulty(), 3)


def test_w2p_is_not_nested():
    case = make_case(3, 200, 40, 2)
    smaller, larger = case.order(W2P(), 20), case.order(W2P(), 30)
    assert larger[:20] != smaller
