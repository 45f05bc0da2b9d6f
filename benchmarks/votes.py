"""The methods that count votes, and the Walsh matrix, against plain NumPy and BLAS."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.blas import ssyrk
from threadpoolctl import threadpool_limits

import thinwood
from common import race, threading
from thinwood import analysis

N_ROWS, N_HELD_OUT, N_MEMBERS, N_WALSH_MEMBERS, SIZE = 100_000, 20_000, 500, 1000, 50
METHODS = ("w1p", "w2p", "epic", "oo", "mdp", "rep")
LABELS = {"0/1": [0, 1], "-1/+1": [-1, 1], "five classes": [0, 1, 2, 3, 4]}
N_FAMILIES = 20


def draw(n_rows: int, n_members: int, labels: list[int]) -> tuple[Any, Any]:
    """Members of unequal skill, which err together on hard rows and more so within a family."""
    rng, n_classes = np.random.default_rng(0), len(labels)
    y = rng.choice(n_classes, n_rows, p=np.arange(2, n_classes + 2) / sum(range(2, n_classes + 2)))
    ease = rng.normal(1.3, 1, n_rows) + rng.normal(0, 0.7, (N_FAMILIES, n_rows))
    tempting = rng.integers(1, n_classes, (N_FAMILIES, n_rows))
    names, votes = np.array(labels, np.int8), np.empty((n_members, n_rows), np.int8)
    for member, family in enumerate(rng.integers(N_FAMILIES, size=n_members)):
        wrong = ease[family] + rng.normal(rng.normal(0, 0.15), 1, n_rows) < 0
        votes[member] = names[(y + wrong * tempting[family]) % n_classes]
    return np.ascontiguousarray(votes.T), names[y]


def vote_error(votes: Any, y: Any) -> float:
    classes = np.unique(y)
    winners = np.argmax([(votes == label).sum(axis=1) for label in classes], axis=0)
    return 100 * float(np.mean(classes[winners] != y))


def numpy_pass(votes: Any, y: Any) -> Any:
    return (votes == y[:, None]).sum(0)


def choose(votes: Any, y: Any, method: str, n_jobs: int) -> Any:
    return thinwood.select(votes, y, method=method, size=SIZE, n_jobs=n_jobs).members


def syrk(votes: Any) -> Any:
    """Products of pairs, without the sign of y that would make them Walsh coefficients."""
    numbers = votes.astype(np.float32)
    return ssyrk(1.0, numbers, trans=1) if numbers.flags.f_contiguous else ssyrk(1.0, numbers.T)


def choosing(repeats: int) -> pd.DataFrame:
    """For each kind of input, the time in NumPy passes; and then the error of each choice."""
    passes, errors = {}, {}
    for name, labels in LABELS.items():
        drawn, truth = draw(N_ROWS + N_HELD_OUT, N_MEMBERS, labels)
        y, unseen, y_unseen = truth[:N_ROWS], drawn[N_ROWS:], truth[N_ROWS:]
        for order in "CF":
            votes = np.asarray(drawn[:N_ROWS], order=order)
            work = {method: partial(choose, votes, y, method, 1) for method in METHODS}
            seconds, chosen = race(repeats, numpy=partial(numpy_pass, votes, y), **work)
            passes[f"passes: {name}, {order} order"] = {
                m: seconds[m] / seconds["numpy"] for m in METHODS
            }
        chosen[f"the first {SIZE}"] = np.arange(SIZE)
        del chosen["numpy"]
        errors[f"held-out error %: {name}"] = {
            m: vote_error(unseen[:, members], y_unseen) for m, members in chosen.items()
        }
    return pd.DataFrame(passes | errors).T.rename_axis("")


def on_two_threads(repeats: int) -> pd.DataFrame:
    votes, y = draw(N_ROWS, N_MEMBERS, LABELS["0/1"])
    votes, y, rows = np.tile(votes, (10, 1)), np.tile(y, 10), {}
    for method in METHODS:
        run = partial(choose, votes, y, method)
        seconds, answers = race(repeats, one=partial(run, 1), two=partial(run, 2))
        rows[method] = {"ms": 1000 * seconds["one"], **threading(seconds, answers)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def walsh(repeats: int) -> pd.DataFrame:
    signs, y = draw(N_ROWS, N_WALSH_MEMBERS, LABELS["-1/+1"])
    exact = syrk(signs[y > 0]) - syrk(signs[y < 0])  # float32 holds whole numbers this small
    rows = []
    for name, labels, truth in (("0/1", (signs + 1) // 2, (y + 1) // 2), ("-1/+1", signs, y)):
        for order in "CF":
            votes = np.asarray(labels, order=order)
            run = partial(analysis.walsh_coefficients, votes, truth)
            seconds, answers = race(
                repeats, syrk=partial(syrk, votes), one=run, two=partial(run, n_jobs=2)
            )
            rows.append(
                {
                    "labels": name,
                    "order": order,
                    "ms": 1000 * seconds["one"],
                    "speed-up over syrk": seconds["syrk"] / seconds["one"],
                    **threading(seconds, answers),
                    "equals syrk": np.array_equal(np.triu(answers["one"], 1), np.triu(exact, 1)),
                }
            )
    return pd.DataFrame(rows).set_index(["labels", "order"])


def measure(repeats: int = 5) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        return {
            "votes": choosing(repeats),
            "votes threads": on_two_threads(2 * repeats),
            "walsh": walsh(2 * repeats),
        }
