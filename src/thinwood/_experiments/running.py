"""Making an experiment's runs: in processes here, or on the Dask cluster that is connected."""

import warnings
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from thinwood._files.stopping import starting_deaf_workers
from thinwood._utils.dask.broadcast import current_client
from thinwood._utils.errors import InputError
from thinwood._utils.progress import showing_progress


class Run(NamedTuple):
    dataset: str
    key: str
    work: Callable[[], pd.DataFrame]
    n_rows: int  # of its table, by which a saved one is known to be whole


def results_of(
    runs: Sequence[Run], n_jobs: int | None
) -> Generator[tuple[int, pd.DataFrame], None, None]:
    """Each run's position and rows, as they finish. Closing this ends the others."""
    if (client := current_client()) is not None:
        from distributed import as_completed

        # Dask would take a tuple apart, so each run travels inside a function.
        futures = [client.submit(partial(_perform, *one), pure=False) for one in enumerate(runs)]
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            client.cancel(futures)
        return
    workers = Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
    with starting_deaf_workers():
        finished = workers(delayed(_perform)(*one) for one in enumerate(runs))
    try:
        yield from iter(partial(next, finished, None), None)  # so that only the next lines close it
    finally:
        # After a fault this ends the workers, and joblib would warn of the runs they lose.
        with warnings.catch_warnings(action="ignore"):
            finished.close()


def _perform(index: int, run: Run) -> tuple[int, pd.DataFrame]:
    # One BLAS thread, as the number of threads can change how sums are rounded.
    with threadpool_limits(1), showing_progress(False):
        try:
            return index, run.work()
        except InputError as error:
            raise InputError(f"In the data set {run.dataset}: {error}") from error
