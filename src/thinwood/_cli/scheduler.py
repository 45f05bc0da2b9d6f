"""`--scheduler`, for the commands that can hand their work to a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from thinwood._utils.errors import InputError, optional, reason

_SECONDS_TO_CONNECT = 10


def on_a_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """The command runs with a client of its argument `scheduler`, if that is given."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with _connected(arguments["scheduler"]):
            command(**arguments)

    return run


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    distributed = optional("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {reason(error)}. Check --scheduler."
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no workers. Start some first.")
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(
                "Workers died again and again on one task. They may lack memory: write smaller "
                "Parquet files, or give them more."
            ) from error
