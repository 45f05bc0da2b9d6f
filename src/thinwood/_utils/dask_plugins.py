"""Dask's ways to keep an object on every worker, and to take it away again."""

import asyncio
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin


class BroadcastPlugin(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, content: Any) -> None:
        self.content = content


class CleanupPlugin(SchedulerPlugin):  # type: ignore[misc]
    """This withdraws the broadcasts of a client that leaves. They are named after the client."""

    name, idempotent = "thinwood-cleanup", True

    def remove_client(self, scheduler: Any, client: str) -> None:
        prefix = f"thinwood-{client}-"
        names = [name for name in scheduler.worker_plugins if name.startswith(prefix)]
        self._pending = [
            asyncio.ensure_future(scheduler.unregister_worker_plugin(None, name)) for name in names
        ]
