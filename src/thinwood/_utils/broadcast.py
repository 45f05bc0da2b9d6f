"""Sending something large to each worker once."""

import sys
import threading
import uuid
import weakref
from contextlib import suppress
from typing import Any


def current_client() -> Any:
    """Return the client of a `dask.distributed` cluster, if the user has made one."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_client()
    return None


class Broadcast:
    """Each worker holds the content, even one that joins later, while this and its client live.

    Scattered data would not do: it is lost with the last worker that has it.
    """

    def __init__(self, content: Any) -> None:
        self._content: list[Any] = [content]  # empty on a worker
        self._name: str | None = None

    def send(self) -> "Broadcast":
        """Send the content to the current client's cluster, unless it is there already."""
        if (client := current_client()) is None:
            self._name = None
        elif not (self._name or "").startswith(prefix := f"thinwood-{client.id}-"):
            from thinwood._utils.dask_plugins import BroadcastPlugin, CleanupPlugin

            self._name = prefix + uuid.uuid4().hex
            client.register_plugin(CleanupPlugin())
            client.register_plugin(BroadcastPlugin(self._content[0]), name=self._name)
            weakref.finalize(self, _withdraw, client, self._name).atexit = False
        return self

    def open(self) -> Any:
        if self._content:
            return self._content[0]
        from distributed import get_worker

        return get_worker().plugins[self._name].content

    def __getstate__(self) -> dict[str, Any]:
        return {"_name": self._name, "_content": [] if self._name else self._content}


def _withdraw(client: Any, name: str) -> None:
    def unregister() -> None:
        with suppress(Exception):  # the cluster may be gone by now
            if client.status == "running":
                client.unregister_worker_plugin(name)

    # The garbage collector may be running in the client's own thread, which cannot wait for itself.
    threading.Thread(target=unregister, daemon=True).start()
