"""Data that tests share."""

from functools import cache
from typing import NamedTuple

import numpy as np
import typer
from hypothesis import strategies as st
from matplotlib.layout_engine import ConstrainedLayoutEngine
from sklearn.datasets import make_classification

import thinwood
from thinwood._distill import Effort
from thinwood._distill.distiller import Distiller
from thinwood._files.registry import format_to_write
from thinwood._models.registry import as_predictor, library_for
from thinwood._utils.execution import TUNING
from thinwood.methods import Votes


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_new: np.ndarray
    y_new: np.ndarray


def make_rows(n_classes=2, n_rows=400, n_new=300, seed=0):
    X, y = make_classification(
        n_rows + n_new, 8, n_informative=5, n_classes=n_classes, flip_y=0.05, random_state=seed
    )
    return Rows(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


class Case(NamedTuple):
    labels: np.ndarray  # (rows, members)
    y: np.ndarray
    n_classes: int

    @property
    def n_members(self):
        return self.labels.shape[1]

    @property
    def votes(self):
        return Votes(self.labels, self.y, self.n_classes)

    def select(self, method, size, **options):
        classes = range(self.n_classes)
        return thinwood.select(
            self.labels, self.y, method=method, size=size, classes=classes, **options
        )

    def order(self, method, size=None):
        return self.select(method, size or self.n_members).members.tolist()


def make_case(seed, n_rows, n_members, n_classes):
    """Members from nearly always wrong to always right, some of them duplicates."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    y[:2] = 0, 1
    skill = rng.choice([0, 0.3, 0.6, 0.8, 1], size=n_members, p=[0.2, 0.3, 0.3, 0.15, 0.05])
    guesses = rng.integers(n_classes, size=(n_rows, n_members))
    labels = np.where(rng.random((n_rows, n_members)) < skill, y[:, None], guesses)
    if rng.random() < 0.3:
        labels[:, -1] = labels[:, 0]
    return Case(labels, y, n_classes)


def cases(max_classes=5, max_members=9):
    """Few rows make ties common; the other counts lie around the 64-bit word boundary."""
    n_rows = st.one_of(st.integers(2, 12), st.sampled_from([63, 64, 65, 130]))
    return st.builds(
        make_case,
        st.integers(0, 10**6),
        n_rows,
        st.integers(1, max_members),
        st.integers(2, max_classes),
    )


def signs(*rows):
    """Rows written as in the papers, such as "+-+", as an array of +1 and -1."""
    return np.array([[1 if sign == "+" else -1 for sign in row] for row in rows])


# Five members on eight rows, small enough to work every method by hand.
FIVE = Case(
    (signs("---+++--", "+-+++++-", "++++++-+", "+-+++-++", "-+-+++++").T > 0).astype(int),
    (signs("---+++++")[0] > 0).astype(int),
    2,
)
# The Walsh paper's Boolean function of three variables.
TRUTH_TABLE = signs("+-+-+-+-", "++--++--", "++++----").T
TRUTH_TABLE_Y = signs("+--++---")[0]


def save(model, path):
    format_to_write(path).save(model, path, lambda loaded: None, None)


def native_bytes(booster, ending):
    return library_for(booster).dump(booster, ending)


def predictions_of(model, X):
    """(rows, outputs): what a model says by itself."""
    model = as_predictor(model)
    ask = getattr(model, "predict_proba", model.predict)
    return np.asarray(ask(X), np.float64).reshape(X.shape[0], -1)


_get_command = cache(typer.main.get_command)

HASTY = Effort(
    most_refinements=4,
    most_rounds=12,
    rows_to_tune_on=1,
    network_steps=160,
    most_cells=30_000,
    synthetic_per_kept_row=2,
)


def hasten(monkeypatch):
    """`compress` takes every step but spends little on each, where its accuracy is not at issue."""
    monkeypatch.setattr(Distiller, "effort", HASTY)
    monkeypatch.setattr(TUNING, "most_timings", 3)
    # Nobody looks at these figures, and the command line is the same each time.
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *_: None)
    monkeypatch.setattr(typer.main, "get_command", _get_command)
