"""Member outputs on rows that lie in Dask's partitions."""

from collections.abc import Callable
from typing import Any

from thinwood._pool.outputs import Outputs
from thinwood._utils.arrays import Floats
from thinwood._utils.dask.partitions import Partitions, refuse_to_gather


class RemoteOutputs(Outputs):
    """`outputs_of(shared, part)` runs on a worker. `like` is what it gives for any few rows."""

    def __init__(
        self,
        rows: Partitions,
        outputs_of: Callable[[Any, Any], Outputs],
        shared: Any,
        like: Outputs,
    ) -> None:
        self.rows, self.outputs_of, self.shared = rows, outputs_of, shared
        self.n_members, self.classes = like.n_members, like.classes

    def read(self, rows: slice) -> Floats:
        refuse_to_gather("This method needs every member's output at once, which", "Use auto.")
