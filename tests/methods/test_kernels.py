"""Counting on bits against plain NumPy, at sizes that cross every block, alone and in threads."""

import os
import threading

import numpy as np
import pytest

import thinwood
from support import Case, naive
from thinwood import analysis
from thinwood._utils import checks, execution
from thinwood._utils.errors import InputError
from thinwood._utils.execution import TUNING
from thinwood._votes import bits
from thinwood._votes.bits import digits_of
from thinwood._votes.tally import Tally
from thinwood.methods import EPIC, Votes


@pytest.fixture(autouse=True)
def _nothing_is_small(monkeypatch):
    monkeypatch.setattr(TUNING, "bytes_worth_a_thread", 1)


@pytest.fixture(params=[1, 3])
def threads(request):
    return request.param


def draw(n_rows, n_members, n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    guesses = rng.integers(n_classes, size=(n_rows, n_members))
    return np.where(rng.random(guesses.shape) < rng.random((n_rows, 1)), guesses, y[:, None]), y


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n_rows", "n_classes"), [(3, 2), (1024, 2), (1611, 5), (70, 300)])
def test_packing_and_unpacking(n_rows, n_classes, order, threads):
    labels, y = draw(n_rows, 37, n_classes)
    labels = labels.astype(np.min_scalar_type(n_classes - 1), order=order)
    digits = digits_of(labels, n_classes, threads)
    for digit, plane in enumerate(digits):
        assert np.array_equal(plane, bits.pack((labels.T >> digit) & 1))
    votes = Votes(digits, y, n_classes, _n_threads=threads, _are_digits=True)
    assert np.array_equal(votes.labels, labels)
    assert np.array_equal(votes._errors, bits.pack(y != labels.T))
    assert np.array_equal(votes._voting_for(1), bits.pack(labels.T == 1))


@pytest.mark.parametrize("n_rows", [100, 4096, 58_000])
@pytest.mark.parametrize("heaviest", [1, 300])
def test_sums_of_signatures(n_rows, heaviest, threads):
    labels, y = draw(n_rows, 27, 2)
    weights, values = 1 + np.arange(n_rows) % heaviest, np.arange(n_rows) % 11 - 7
    votes = Votes(labels, y, 2, weights.astype(float), _n_threads=threads)
    signatures = np.where(y == labels.T, 1.0, -1.0)
    expected = signatures * weights @ signatures.T
    assert np.array_equal(votes.agreements(), expected)
    assert np.array_equal(votes.agreements(5), expected[5])
    assert np.array_equal(votes.correlations(values), signatures * weights @ values)


def test_counts_by_row_outgrow_a_byte(threads):
    flags = np.random.default_rng(0).random((600, 4500)) < np.linspace(0, 1.1, 4500)
    assert np.array_equal(bits.count_by_row(bits.pack(flags), 4500, threads), flags.sum(axis=0))


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_held", [0, 3, 4])
@pytest.mark.parametrize("unit", [1, 3000])
def test_tally_over_several_blocks(n_classes, n_held, unit, threads):
    labels, y = draw(7000, 9, n_classes)
    weights, one_hot = 1.0 + np.arange(len(y)) % 3 * unit, np.eye(n_classes)[labels]

    def error(counts):
        leaders = counts == counts.max(axis=1, keepdims=True)
        return 1 - np.average(leaders[np.arange(len(y)), y] / leaders.sum(axis=1), weights=weights)

    tally = Tally(Votes(labels, y, n_classes, weights, _n_threads=threads), range(n_held))
    counts = one_hot[:, :n_held].sum(axis=1)
    assert np.array_equal(tally.counts, counts)
    assert tally.error() == pytest.approx(error(counts), abs=1e-12)
    assert np.ptp(tally.gains() + [error(counts + one_hot[:, j]) for j in range(9)]) < 1e-12


@pytest.mark.parametrize("n_classes", [3, 12])
def test_epic_with_few_classes_and_with_many(n_classes, threads):
    labels, y = draw(60, 70, n_classes)
    contributions = EPIC().contributions(Votes(labels, y, n_classes, _n_threads=threads))
    assert contributions.tolist() == naive.epic_contributions(Case(labels, y, n_classes))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("classes", [[0, 1, 2], [-1, 1], [7, -128, 0]])
def test_integer_labels_are_encoded_in_one_pass(classes, order, threads):
    codes, classes = draw(14_000, 20, len(classes))[0], np.array(classes)
    labels = classes[codes].astype(np.int8, order=order)
    assert np.array_equal(checks.encode_integers(labels, classes, threads), codes)
    labels[-1, -1] = -3
    with pytest.raises(InputError, match="-3"):
        checks.encode(labels, classes, "votes", threads)


@pytest.mark.parametrize("classes", [[0, 255], [0, -1.5]])
def test_classes_are_not_wrapped_or_rounded_to_match_a_label(classes):
    with pytest.raises(InputError, match="-1"):
        checks.encode(np.resize(np.int8([0, -1]), 2**18), np.array(classes), "votes")


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("method", ["w1p", "w2p", "epic", "oo", "mdp", "rep"])
def test_threads_do_not_change_a_choice(method, n_classes):
    labels, y = draw(7000, 20, n_classes)
    alone, threaded = (thinwood.select(labels, y, method=method, size=9, n_jobs=n) for n in (1, 3))
    assert np.array_equal(alone.members, threaded.members)


def test_threads_do_not_change_walsh_coefficients():
    labels, y = draw(7000, 20, 2)
    expected = analysis.walsh_coefficients(labels, y)
    assert np.array_equal(
        analysis.walsh_coefficients(2 * labels - 1, 2 * y - 1, n_jobs=3), expected
    )
    with pytest.raises(InputError, match="n_jobs"):
        analysis.walsh_coefficients(labels, y, n_jobs=0)


def test_only_enough_work_is_shared(monkeypatch):
    monkeypatch.setattr(TUNING, "bytes_worth_a_thread", 100)
    assert execution.in_parts(lambda *span: span, 7, 2, 199) == [(0, 7)]
    assert execution.in_parts(lambda *span: span, 7, 2, 200) == [(0, 3), (3, 7)]


def test_parts_run_at_once_and_a_fork_has_its_own_helpers(monkeypatch):
    def meet(start, stop):
        both.wait(timeout=60)
        return threading.get_ident()

    both = threading.Barrier(2)
    _, parents = execution.in_parts(meet, 2, 2, 2)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert execution.in_parts(meet, 2, 2, 2)[1] != parents
