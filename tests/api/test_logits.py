"""Logits as saved predictions, and what happens when they are not declared."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss, make_scorer, recall_score, zero_one_loss

import thinwood

N = 300


def make_logits(n_classes, n_rows=N):
    """Return (rows, members, classes) logits, each row at a level of its own, and the classes."""
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    noise = rng.normal(size=(n_rows, 5, n_classes)) + 3 * rng.normal(size=(n_rows, 5, 1))
    return 2 * np.eye(n_classes)[y][:, None] + 1.5 * noise, y


def naive_softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


LOGITS, Y = make_logits(4)
PAIRS, BINARY = make_logits(2)
MARGINS = PAIRS[..., 1] - PAIRS[..., 0]
SHARES, SECOND = naive_softmax(LOGITS), naive_softmax(PAIRS)[..., 1]


@pytest.mark.parametrize("method", ["auto", "greedy", "linear", "epic"])
@pytest.mark.parametrize(
    ("logits", "shares", "y"),
    [(LOGITS, SHARES, Y), (MARGINS, SECOND, BINARY), (MARGINS[..., None], SECOND, BINARY)],
    ids=["softmax", "sigmoid", "one output"],
)
def test_logits_are_judged_and_blended_as_probabilities(logits, shares, y, method):
    result = thinwood.select(logits, y, kind="logits", method=method, size=3)
    expected = thinwood.select(shares, y, method=method, size=3)
    assert result.members.tolist() == expected.members.tolist()
    assert result.combine(logits) == pytest.approx(expected.combine(shares))
    assert result.combine(logits[:1]) == pytest.approx(expected.combine(shares[:1]))


def test_validation_rows_are_logits_too():
    held_out = LOGITS[200:], Y[200:]
    result = thinwood.select(LOGITS[:200], Y[:200], kind="logits", size=2, validation=held_out)
    blend = np.average(SHARES[200:, result.members], axis=1, weights=result.weights)
    scores = result.to_dict()["scores"]
    assert scores["accuracy"]["kept"] == pytest.approx(accuracy_score(Y[200:], blend.argmax(1)))
    assert scores["log_loss"]["kept"] == pytest.approx(log_loss(Y[200:], blend))


def test_a_dataframe_is_read_by_member_and_class():
    columns = pd.MultiIndex.from_product([list("abcde"), [3, 2, 1, 0]])
    table = pd.DataFrame(LOGITS[..., ::-1].reshape(N, -1), columns=columns)
    result = thinwood.select(table, Y, kind="logits", method="epic", size=2)
    expected = SHARES[:, result.members, ::-1].mean(axis=1)
    assert result.combine(table.iloc[:, ::-1]) == pytest.approx(expected)


@pytest.mark.parametrize(("logits", "y"), [(LOGITS, Y), (MARGINS, BINARY)])
def test_dask_gives_the_same_blend(logits, y):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    parts = da.from_array(logits, (100, *logits.shape[1:]))
    with dask.config.set(scheduler="synchronous"):
        remote = thinwood.select(parts, y, kind="logits", size=2)
    alone = thinwood.select(logits, y, kind="logits", size=2)
    assert remote.combine(logits) == pytest.approx(alone.combine(logits))


@pytest.mark.filterwarnings("error")
def test_extreme_logits_are_exact():
    many = thinwood.select(LOGITS.astype(np.float16), Y, kind="logits", size=2)
    new = np.tile([1e4, 1e4, -1e4, -np.inf], (1, 5, 1))
    assert many.combine(new) == pytest.approx(np.array([[0.5, 0.5, 0, 0]]))
    two = thinwood.select(MARGINS, BINARY, kind="logits", size=2)
    assert two.combine(np.tile([[-1e4], [0], [1e4]], 5)) == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_row_without_a_softmax_is_refused(bad):
    logits = LOGITS.copy()
    logits[-1, -1] = bad
    with pytest.raises(thinwood.InputError, match="missing or infinite"):
        thinwood.select(logits, Y, kind="logits")


@pytest.mark.parametrize(
    ("logits", "y", "options"),
    [
        (LOGITS, Y, {}),
        (LOGITS, Y, {"metric": "accuracy"}),
        (LOGITS, Y, {"metric": "roc_auc"}),
        (LOGITS, Y, {"kind": "scores"}),
        (LOGITS, Y, {"kind": "scores", "metric": "accuracy"}),
        (LOGITS.reshape(N, -1), Y, {}),
        (np.abs(LOGITS) / 100, Y, {}),
        (MARGINS, BINARY, {}),
        (MARGINS, BINARY, {"metric": "log_loss"}),
        (MARGINS, BINARY, {"kind": "scores", "threshold": 0.3}),
        (MARGINS.astype(int), BINARY, {}),
    ],
)
def test_undeclared_logits_are_refused_with_advice(logits, y, options):
    with pytest.raises(thinwood.InputError, match="kind='logits'"):
        thinwood.select(logits, y, **options)


@pytest.mark.parametrize(
    ("scores", "y", "kind"), [(LOGITS, Y, "scores"), (MARGINS, BINARY, "auto")]
)
def test_a_summary_of_scores_says_what_it_did_not_check(scores, y, kind):
    summary = " ".join(str(thinwood.select(scores, y, kind=kind, metric="roc_auc")).split())
    assert "accuracy is not checked. If they are logits, pass kind='logits'" in summary


@pytest.mark.parametrize(
    ("logits", "shares", "y"), [(LOGITS, SHARES, Y), (MARGINS, SECOND, BINARY)]
)
def test_probabilities_are_not_taken_for_logits(logits, shares, y):
    with pytest.raises(thinwood.InputError, match="hold probabilities"):
        thinwood.select(shares, y, kind="logits")
    mixed = np.concatenate([logits[:, :4], shares[:, 4:]], axis=1)
    with pytest.raises(thinwood.InputError, match="members 4 hold probabilities"):
        thinwood.select(mixed, y, kind="logits")


def test_combine_refuses_probabilities_by_class():
    with pytest.raises(thinwood.InputError, match="hold probabilities"):
        thinwood.select(LOGITS, Y, kind="logits", size=2).combine(SHARES)


def test_a_weak_member_may_have_only_small_logits():
    logits = np.column_stack([MARGINS, np.full(N, 0.4)])
    assert 5 not in thinwood.select(logits, BINARY, kind="logits", size=2).members


@pytest.mark.parametrize("leak", [BINARY - SECOND[:, 0], BINARY], ids=["residual", "target"])
def test_a_column_made_from_the_target_is_left_out(leak):
    table = pd.DataFrame(MARGINS, columns=list("abcde"))
    result = thinwood.select(table.assign(extra=leak), BINARY, kind="logits", size=2)
    assert result.names == thinwood.select(table, BINARY, kind="logits", size=2).names
    assert "'extra'" in str(result)


def width(metric):
    logits, y = make_logits(40, 800)
    figures = thinwood.select(logits, y, kind="logits", size=2, metric=metric).to_dict()
    score = figures["scores"][figures["metric"]]
    return score["loss_high"] - score["loss_low"]


@pytest.mark.parametrize("metric", ["top_k_accuracy", zero_one_loss])
def test_a_share_of_rows_has_an_interval_like_that_of_accuracy(metric):
    assert 0.5 < width(metric) / width("accuracy") < 2


def test_a_metric_of_one_class_keeps_its_wide_interval():
    assert width(make_scorer(recall_score, labels=[7], average="macro")) > 10 * width("accuracy")
