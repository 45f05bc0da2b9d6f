import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.metrics import recall_score

import thinwood
from support import make_rows

matplotlib.use("agg")

SCRIPT = "<script>document.body.dataset.ran = 1</script>"
NAMES = np.array([SCRIPT, "$\\frac{$ & {{ 7 * 7 }}", '"><img src=x onerror=alert(1)>'])
X, y, X_NEW, Y_NEW = make_rows(3)
FOREST = RandomForestClassifier(20, random_state=0).fit(X, NAMES[y])


class Page(HTMLParser):
    """The tags of a page, and the cells of each table by its id and row label."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.tables, self._rows, self._in_cell = [], {}, [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._in_cell = tag in ("th", "td")
        if tag == "table":
            self._rows = self.tables[dict(attributes).get("id")] = []
        elif tag == "tr":
            self._rows.append([])
        elif self._in_cell:
            self._rows[-1].append("")

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, data):
        if self._in_cell:
            self._rows[-1][-1] += data

    def table(self, name):
        return {label: cells for label, *cells in self.tables[name]}


@pytest.fixture(scope="module")
def result():
    return thinwood.prune(FOREST, X, NAMES[y], size=5, validation=(X_NEW, NAMES[Y_NEW]))


@pytest.fixture(scope="module")
def html(result):
    return result.report()


def test_the_figures_are_measured(result, html):
    page, truth = Page(html), NAMES[Y_NEW]
    assert re.search("<h1>Kept 5 of 20 trees", html)
    costs = ["Trees", "Nodes", "Size as joblib", "Load time", "Predict 400 rows", "Predict one row"]
    assert list(page.table("costs"))[1:] == costs
    retrained = clone(FOREST).set_params(n_estimators=5).fit(X, NAMES[y])
    for label, model in (
        ("Original", FOREST),
        ("Pruned", result.model),
        ("Retrained with 5 trees", retrained),
    ):
        assert page.table("scores")[label][0] == f"{model.score(X_NEW, truth):.4f}"
    recalls = recall_score(truth, result.model.predict(X_NEW), average=None, labels=NAMES)
    assert [page.table("recalls")[name][2] for name in NAMES] == [f"{r:.4f}" for r in recalls]

    first, *others = (
        FOREST.classes_[t.predict(X_NEW).astype(int)] for t in result.model.estimators_
    )
    alone = [np.mean(first == truth), np.mean([first != other for other in others])]
    assert page.table("members")[str(result.members[0])][1:] == [f"{value:.4f}" for value in alone]


def test_users_text_stays_text_and_nothing_is_fetched(html):
    votes = pd.DataFrame(NAMES[np.column_stack([y, np.roll(y, 1), y])], columns=NAMES)

    def metric(y, y_pred):
        return np.mean(y == y_pred)

    metric.__name__ = "$\\frac{$<b>x"
    selection = thinwood.select(votes, NAMES[y], size=3, metric=metric)
    named = selection.report()
    assert set(NAMES) <= set(Page(named).table("members"))
    for page in (html, named, selection._repr_html_()):
        assert not {"script", "link", "b"} & set(Page(page).tags)
        assert Page(page).tags.count("img") <= 2
        assert "http:" not in page


def test_training_scores_are_labelled_on_the_page(tmp_path):
    forest = ExtraTreesRegressor(6, random_state=0).fit(X, X[:, 0] ** 2)
    path = thinwood.prune(forest, X, X[:, 0] ** 2, size=2).report(tmp_path / "report.html")
    scores = Page(path.read_text("utf-8")).table("scores")
    assert scores[""] == ["training rmse", "training mae"]
    assert float(scores["Retrained with 2 trees (cross-validated)"][0]) > 0.1


def test_the_plot_draws_the_curve(result):
    figure = result.plot()
    kept, arbitrary = figure.axes[0].lines[:2]
    assert kept.get_xydata().tolist() == result.curve[["size", "score"]].to_numpy().tolist()
    assert list(arbitrary.get_ydata()) == result.curve.arbitrary.tolist()
    matplotlib.pyplot.close(figure)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_real_browser(html, tmp_path):
    # The policy is lifted, so that only our escaping stands between a label and the page.
    probe = """<script>addEventListener("load", () => { document.title = JSON.stringify([
        document.images[0].naturalWidth > 0, document.body.dataset.ran ?? null,
        document.documentElement.scrollWidth <= innerWidth]) })</script>"""
    page, picture = tmp_path / "report.html", tmp_path / "report.png"
    page.write_text(re.sub("<meta http-equiv[^>]*>", probe, html), "utf-8")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{part}" for part in quiet)]
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=600,3000"]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    def browse(action):
        run = subprocess.run([*command, action, page.as_uri()], capture_output=True, timeout=90)
        return run.stdout.decode()

    shown = browse("--dump-dom")
    assert "<title>[true,null,true]</title>" in shown
    assert SCRIPT in Page(shown).table("recalls")
    browse(f"--screenshot={picture}")
    pixels = matplotlib.image.imread(picture)
    assert (
        np.abs(pixels[..., :3] - [0.706, 0.325, 0.035]).max(axis=-1) < 0.1
    ).any()  # the baseline
