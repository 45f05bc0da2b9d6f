"""Sending something large to each worker once."""

import sys
import threading
import uuid
import weakref
from contextlib import suppress
from typing import Any


def current_client() -> Any:
    """The client of a `dask.distributed` cluster, if the user has made one."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_client()
    return None


class Parcel:
    """Each worker holds the content, even one that joins later, for as long as `owner` lives.

    Scattered data would not do: it is lost with the last worker that has it.
    """

    def __init__(self, content: Any, owner: object) -> None:
        self._content, self._name = content, None
        if (client := current_client()) is not None:
            self._content, self._name = None, f"thinwood-{uuid.uuid4().hex}"
            from thinwood._cluster.plugin import Holder

            client.register_plugin(Holder(content), name=self._name)
            weakref.finalize(owner, _withdraw, client, self._name).atexit = False

    def open(self) -> Any:
        if self._name is None:
            return self._content
        from distributed import get_worker

        return get_worker().plugins[self._name].content


def _withdraw(client: Any, name: str) -> None:
    def unregister() -> None:
        with suppress(Exception):  # the cluster may be gone by now
            if client.status == "running":
                client.unregister_worker_plugin(name)

    # The garbage collector may be running in the client's own thread, which cannot wait for itself.
    threading.Thread(target=unregister, daemon=True).start()
