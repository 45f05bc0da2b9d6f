"""Checks of the plain arguments that several public modules take."""

from numbers import Integral
from typing import Any

import numpy as np

from thinwood._utils.errors import InputError


def check_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(
        f"random_state is {random_state!r}. Pass a whole number from 0 up, a NumPy generator, "
        "or None."
    )


def check_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs is {n_jobs!r}. Pass a number of threads, or -1 for all cores.")
    return None if n_jobs is None else int(n_jobs)


def check_count(count: Any, name: str) -> int:
    if not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"{name} is {count!r}. Pass a whole number from 1 up.")
    return int(count)
