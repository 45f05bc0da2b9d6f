"""Dask's way to keep an object on every worker."""

from typing import Any

from distributed import WorkerPlugin


class Holder(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, content: Any) -> None:
        self.content = content
