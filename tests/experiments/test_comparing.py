"""`thinwood.compare`, and its tests and tables."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import thinwood
from support import make_rows
from thinwood._experiments import measuring
from thinwood._experiments.datasets import ExperimentData
from thinwood._experiments.digest import digest_of
from thinwood._experiments.result import (
    _rank_diagram,
    holm,
    mean_ranks,
    not_separated,
    pairwise_tests,
    to_latex,
    to_markdown,
)
from thinwood._experiments.thirds import Thirds
from thinwood.methods import EPIC, W2P, Choice, Method, Ordering

rng = np.random.default_rng(0)
X, y, _, _ = make_rows(2, 800)
DATASETS = {f"set_{at}": (X[at::8], y[at::8]) for at in range(8)}
TWO = dict(list(DATASETS.items())[:2])
SMALL = {"pool_size": 10, "sizes": [2], "repeats": 1, "n_jobs": 1}


class Worst(Ordering):
    def order(self, votes, size):
        return votes.accuracy_scores.argsort()[:size]


@pytest.mark.slow
def test_a_new_method_against_the_papers_in_one_call(tmp_path):
    methods = [Worst(), "epic", W2P(threshold=2)]
    result = thinwood.compare(DATASETS, methods, out=tmp_path, figures=["pdf", "svg"], **SMALL)
    names, table = ["Worst", "epic", "w2p(threshold=2)", "unp"], result.table()
    assert (list(table), list(table.index)) == ([*names, "fair"], list(DATASETS))
    saved = pd.read_csv(tmp_path / "results.csv")
    pd.testing.assert_frame_equal(result.results, saved)
    errors = saved.query("dataset == 'set_3' and method == 'epic' and size == 2").error
    assert (len(errors), table.epic.set_3) == (6, pytest.approx(100 * errors.mean()))
    ranks = result.ranks()
    assert ranks.index[-1] == "Worst"
    assert ranks.mean_rank[names].to_numpy() == pytest.approx(result.friedman().mean_ranks)
    assert ranks.wins.epic == (table[names].sub(table.epic, axis=0) > 1e-9).sum().sum()
    assert (result.tests().holm_p >= result.tests().p).all()
    assert r"set\_3 & " in (tmp_path / "datasets.tex").read_text() == result.to_latex()
    assert result.to_latex().count("textbf") >= 9
    for ending in ("png", "pdf", "svg"):
        assert (tmp_path / f"critical-difference.{ending}").stat().st_size > 1000
    assert [len(axes.collections) for axes in result.plot().axes] == [5] * 8
    with pytest.raises(ValueError, match="size 3 was not run"):
        result.table(3)


@pytest.mark.slow
def test_a_metric_where_higher_is_better_ranks_the_other_way():
    result = thinwood.compare(TWO, [Worst(), "greedy", "linear", "fair"], metric="roc_auc", **SMALL)
    assert result.metric == "roc_auc"
    assert result.ranks().index[-1] == result.table().mean().idxmin() == "Worst"
    assert "fair" in result.ranks().index


def test_a_metric_is_of_the_members_probabilities_and_sees_the_labels():
    def area(y_true, y_score):
        return roc_auc_score(y_true == "yes", y_score)

    labels = np.where(y, "yes", "no")
    dataset = ExperimentData.of("toy", pd.DataFrame(X), labels)
    forest = RandomForestClassifier(3, max_depth=3, random_state=0).fit(X[:400], y[:400])
    pool = measuring.TrainedPool(dataset, np.arange(400), "forest", 3, 0, max_depth=3)
    sample = pool.on(np.arange(400, 800))
    for metric in ("roc_auc", area):
        scorer = Thirds("forest", 3, {}, [3], 0, metric=metric).metric_for(dataset)
        expected = area(labels[400:], forest.predict_proba(X[400:])[:, 1])
        assert measuring.scores_of(sample, [Choice([0, 1, 2])], scorer) == pytest.approx([expected])


def test_regression_with_text_and_groups():
    frame = pd.DataFrame(X[:150]).assign(shop=rng.choice(["a", "b"], 150))
    target = X[:150, 0] + 3 * (frame.shop == "a")
    result = thinwood.compare({"toy": (frame, target, np.arange(150) // 5)}, ["auto"], **SMALL)
    assert result.metric == "rmse"
    assert result.table().auto.toy < target.std() / 2


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        ((X, y), {}, "must be a dict"),
        ({"a": X}, {}, r"a must be \(X, y\)"),
        ({"a": (X, y[1:])}, {}, "In the data set a"),
        ({"a": (X, y), "b": (X, X[:, 0])}, {}, "'b' are numbers"),
        ({"a": (X, y)}, {"methods": [EPIC(), "epic"]}, "'epic' is taken"),
        ({"a": (X, y)}, {"methods": {"unp": "epic"}}, "'unp' is taken"),
        ({"a": (pd.DataFrame(X)[::-1], pd.Series(y))}, {}, "indexes of X and y differ"),
        ({"a": (X, y)}, {"figures": ["gif"]}, "gif"),
        ({"a": (X, y)}, {"metric": "auk"}, "auk"),
    ],
)
def test_bad_input_is_refused_before_any_work(datasets, options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        thinwood.compare(datasets, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_runs_are_reused_only_for_the_same_methods_and_metric():
    unseen = type("Mine", (Worst,), {"__module__": "a notebook"})

    def made(sign):
        class Signed(Ordering):
            def order(self, votes, size):
                return (sign * votes.accuracy_scores).argsort()[:size]

        return {"a": Signed()}

    assert digest_of(made(1), [2]) == digest_of(made(1), [2]) != digest_of(made(-1), [2])
    different = [
        *({"a": method} for method in (EPIC(), W2P(), W2P(threshold=2), Worst())),
        *({"a": unseen()} for _ in range(2)),
    ]
    marks = [digest_of(methods, [2]) for methods in different]
    marks += [digest_of({"a": EPIC()}, [2], metric) for metric in ("f1", roc_auc_score)]
    assert len(set(marks)) == len(marks)
    assert digest_of({"a": W2P(threshold=2)}, [2]) == marks[2]


def test_a_method_cannot_win_by_keeping_more():
    class All(Method):
        def choose(self, pool, sizes):
            return [Choice(range(10), np.ones(10)) for _ in sizes]

    with pytest.raises(ValueError, match="kept 10 members for size 2"):
        thinwood.compare(TWO, [All()], **SMALL)


def test_holms_correction():
    adjusted = holm(np.array([0.04, 0.01, 0.03, 0.005, 0.6]))
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])


def test_bars_join_only_methods_that_do_not_differ():
    losses = pd.DataFrame(
        rng.normal(size=(30, 5)) + np.array([9, 0, 0, 5, 5]), columns=list("abcde")
    )
    ranks = mean_ranks(losses)
    assert not_separated(ranks, pairwise_tests(losses)) == [(0, 1), (2, 3)]
    # Demšar (2006), table 5, has q = 2.728 for five methods.
    figure = _rank_diagram(losses.rename(columns={"a": "$\\no$"}), "")
    assert f"{2.728 * np.sqrt(5 * 6 / 6 / 30):.2f} ranks" in figure.get_supxlabel()
    figure.savefig(io.BytesIO())


def test_names_stay_text():
    table = pd.DataFrame({"name": ["[a]_b & 5% \\x|"], "x^2": [0.5]})
    assert to_latex(table).splitlines()[2:5:2] == [
        r"name & x\textasciicircum{}2 \\",
        r"{[}a{]}\_b \& 5\% \textbackslash{}x\textbar{} & 0.5000 \\",
    ]
    assert to_markdown(table).splitlines()[2] == r"| \[a\]\_b \& 5% \\x\| | 0.5000 |"
