"""Counting, taking and working on the rows of any table, in memory or in Dask's partitions.

Work goes to the partitions, which are never gathered unasked. Dask is imported only for them.
"""

import copy
import hashlib
import sys
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from thinwood._utils.arrays import Array, Ints
from thinwood._utils.errors import InputError, InputTypeError, listing, optional

ROWS_FETCHED = 1024  # of partitions, where a sample of the rows will do
Arguments = Callable[[slice], tuple[Any, ...]]
MOST_FETCHED_ROWS = 20_000
_ROWS_IN_A_FINGERPRINT, _MOST_SPARSE_COLUMNS = 32, 500
_UNPAIRED = (
    "The partitions of X draw on each other, as after a merge or a shuffle, and its targets, "
    "weights, groups or segments were taken apart from it, so their rows may not match. Pass "
    "columns of one Dask DataFrame, or call .persist() on the whole table before taking them."
)


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Any) -> Any:
    return X.take(rows) if isinstance(X, Partitions) else _safe_indexing(X, rows)


def spread(n_items: int, at_most: int) -> Any:
    """Return evenly spaced positions from first to last, so that sorted input is covered."""
    return np.unique(np.linspace(0, n_items - 1, min(n_items, at_most)).round().astype(np.int64))


def some_rows(X: Any) -> Any:
    """Return all of a table in memory, or a few rows from all over some partitions."""
    return X.take(spread(len(X), ROWS_FETCHED)) if isinstance(X, Partitions) else X


def is_dask(value: Any) -> bool:
    return isinstance(value, Partitions) or hasattr(type(value), "__dask_graph__")


def refuse_to_gather(what: str, remedy: str = "") -> NoReturn:
    raise InputTypeError(
        f"{what} cannot be spread over Dask's partitions, and thinwood never gathers them unasked. "
        f"{remedy}{' Or c' if remedy else 'C'}all .compute() on rows that fit in memory."
    )


def partitioned(X: Any, *columns: Any) -> tuple[Any, ...]:
    """Return `X` as `Partitions` if it is Dask's, and the columns, such as y, as arrays.

    All come from one pass over one graph, so a shuffle or a merge gives them the same order.
    """
    if not is_dask(X) or isinstance(X, Partitions):
        return X, *(computed_beside(X, column) for column in columns)
    if X.ndim < 2:
        raise InputError("X has one dimension, but rows of several columns are needed.")
    pieces = [_parts_of(column) if is_dask(column) else [] for column in columns]
    rows = Partitions(_parts_of(X), pieces)
    return rows, *map(rows.paired, columns, pieces, rows.beside)


def computed_beside(X: Any, column: Any) -> Any:
    """Return a column's values, in the order of the rows of `X`."""
    if isinstance(X, Partitions):
        return X.computed_beside(column)
    return column.compute() if is_dask(column) else column


def _parts_of(table: Any) -> list[Any]:
    """Return the parts unoptimised, or Dask would shuffle each selection of columns apart."""
    if not hasattr(table, "numblocks"):
        return list(table.to_delayed(optimize_graph=False))
    if max(table.numblocks[1:], default=1) > 1:  # each row must lie in one piece
        table = table.rechunk(dict.fromkeys(range(1, table.ndim), -1))
    return list(table.to_delayed(optimize_graph=False).ravel())


def _exchanges_rows(parts: Sequence[Any]) -> bool:
    """Return whether the first and the last part both draw on several of the same inputs."""
    from dask.optimization import cull

    graph = {**parts[0].dask, **parts[-1].dask}
    ends = (cull(graph, [part.key])[1] for part in (parts[0], parts[-1]))
    first, last = ({key for key, needs in tasks.items() if not needs} for tasks in ends)
    return len(parts) > 1 and len(first & last) > 1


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


class Partitions:
    """This table has delayed parts. The same pass over them computes the columns `beside`."""

    _steps: tuple[Callable[[Any], Any], ...] = ()  # that each part passes through first
    _most_fetched: float = MOST_FETCHED_ROWS

    def __init__(self, parts: Sequence[Any], beside: Sequence[Any] = ()) -> None:
        describe = optional("dask", "dask", "Work on partitions").delayed(_describe)
        results = _compute(*map(describe, parts), *beside)
        self.beside = results[len(parts) :]
        self._lay_out(parts, results[: len(parts)])

    def _lay_out(self, parts: Sequence[Any], about: Sequence[tuple[int, bytes, Any]]) -> None:
        filled = [at for at, (count, _, _) in enumerate(about) if count]
        if not filled:
            raise InputError("X has no rows. Pass some rows to judge the model on.")
        self._parts, self._prints = [parts[at] for at in filled], [about[at][1] for at in filled]
        self._starts: Ints = np.cumsum([0, *(about[at][0] for at in filled)])
        self.spans = [slice(*ends) for ends in pairwise(self._starts.tolist())]
        self._shared: dict[int, Broadcast] = {}
        self._look_like(about[filled[0]][2])

    def _look_like(self, empty: Any) -> None:
        self._empty, self.ndim = empty, empty.ndim
        self.shape = (int(self._starts[-1]), *empty.shape[1:])
        vars(self).pop("columns", None)
        if hasattr(empty, "columns"):
            self.columns = empty.columns

    def mapped(self, step: Callable[[Any], Any]) -> "Partitions":
        """Return the table whose parts are what a function makes of these, row for row."""
        twin = copy.copy(self)
        twin._steps = (*self._steps, step)
        twin._look_like(step(self._empty))
        return twin

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse_to_gather("This work")

    def computed_beside(self, column: Any) -> Any:
        """Compute a column in a pass that checks that these rows keep their order."""
        parts = _parts_of(column) if is_dask(column) else []
        checks = [self._task(at, np.shape) for at in range(len(self._parts))]
        return self.paired(column, parts, _compute(parts, checks)[0] if parts else [])

    def paired(self, column: Any, parts: list[Any], values: list[Any]) -> Any:
        """Return the whole column. One that is cut otherwise can be paired only by position."""
        if column is None:
            return None
        lengths = [len(piece) for piece in values if len(piece)]
        is_cut_alike = lengths == np.diff(self._starts).tolist()
        if not is_cut_alike and any(map(_exchanges_rows, filter(None, [self._parts, parts]))):
            raise InputError(_UNPAIRED)
        if not parts:
            return column
        return pd.concat(values) if hasattr(values[0], "iloc") else np.concatenate(values)

    def take(self, rows: Ints | slice) -> Any:
        """Fetch a few rows, on which a model is checked."""
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if len(rows) > self._most_fetched:
            refuse_to_gather(f"Work on {len(rows):,} rows at once")
        wanted, order = np.unique(rows, return_inverse=True)
        cuts = np.searchsorted(wanted, self._starts)
        tasks = [
            self._task(at, partial(_take, rows=wanted[cuts[at] : cuts[at + 1]] - self._starts[at]))
            for at in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        parts = self._results(tasks)
        if hasattr(self, "columns"):
            return _take(_joined(parts), order)
        return _take((sparse.vstack if sparse.issparse(parts[0]) else np.concatenate)(parts), order)

    def map(self, work: Callable[..., Any], shared: Any, arguments: Arguments) -> list[Any]:
        """Run `work(shared, part, *arguments(its rows))` on each part. `shared` travels once."""
        return self._results(self._tasks(work, shared, arguments))

    def sum(self, work: Callable[..., Any], shared: Any, arguments: Arguments) -> Any:
        """Return the sum of `map`, taken on the workers in a fixed order."""
        dask, tasks = sys.modules["dask"], self._tasks(work, shared, arguments)
        while len(tasks) > 1:
            pairs = (tasks[at : at + 2] for at in range(0, len(tasks), 2))
            tasks = [dask.delayed(add)(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return _compute(tasks[0])[0]

    def _tasks(self, work: Callable[..., Any], shared: Any, arguments: Arguments) -> list[Any]:
        held = self._shared.setdefault(id(shared), Broadcast(shared))
        broadcasts = Broadcast(work).send(), held.send()
        tasks = (partial(_opened, *broadcasts, arguments(span)) for span in self.spans)
        return [self._task(at, task) for at, task in enumerate(tasks)]

    def _task(self, at: int, work: Callable[[Any], Any]) -> Any:
        job, name = _Job([*self._steps, work], self._prints[at]), f"thinwood-{uuid.uuid4().hex}"
        return sys.modules["dask"].delayed(job, name=name, traverse=False)(self._parts[at])

    def _results(self, tasks: list[Any]) -> list[Any]:
        return list(_compute(*tasks))


class StoredPartitions(Partitions):
    """The parts of a large file wait in a temporary folder, and are worked on in turn."""

    _most_fetched = np.inf

    def __init__(self, stem: Path) -> None:
        self._stem, self._files, self._about = stem, list[Path](), list[Any]()

    def append(self, part: Any) -> None:
        self._files.append(self._stem.with_suffix(f".{len(self._files)}"))
        pd.to_pickle(part, self._files[-1])
        self._about.append(_describe(part))
        self._lay_out(self._files, self._about)

    def computed_beside(self, column: Any) -> Any:
        return column

    def sum(self, work: Callable[..., Any], shared: Any, arguments: Arguments) -> Any:
        return reduce(add, (task() for task in self._tasks(work, shared, arguments)))

    def _task(self, at: int, work: Callable[[Any], Any]) -> Any:
        job = _Job([*self._steps, work], self._prints[at])
        return lambda: job(pd.read_pickle(self._parts[at]))

    def _results(self, tasks: list[Any]) -> list[Any]:
        return [task() for task in tasks]


def add(first: Any, second: Any) -> Any:
    """Add two sums, where None stands for the sum over no rows."""
    if first is None:
        return second
    return first if second is None else first + second


class _Job:
    """`_Job` checks a part and works on it. Dask would take a dataclass or a partial apart."""

    def __init__(self, steps: list[Callable[[Any], Any]], fingerprint: bytes) -> None:
        self._steps, self._fingerprint = steps, fingerprint

    def __call__(self, part: Any) -> Any:
        if _fingerprint(part) != self._fingerprint:
            raise InputError(
                "A partition had other rows, or another order, when it was computed again, so they "
                "would not match their targets. Call .persist() on the table first."
            )
        return reduce(lambda rows, step: step(rows), self._steps, part)


def _opened(work: Broadcast, shared: Broadcast, arguments: tuple[Any, ...], part: Any) -> Any:
    return work.open()(shared.open(), part, *arguments)


def _compute(*tasks: Any) -> tuple[Any, ...]:
    with warnings.catch_warnings():
        # Targets and bits go out with the tasks, a few bytes a row.
        warnings.filterwarnings("ignore", "Sending large graph")
        return tuple(sys.modules["dask"].compute(*tasks))


def _describe(part: Any) -> tuple[int, bytes, Any]:
    return part.shape[0], _fingerprint(part), _take(part, np.arange(0))


def _take(part: Any, rows: Array) -> Any:
    part = part.tocsr() if sparse.issparse(part) else part
    return part.iloc[rows] if hasattr(part, "iloc") else part[rows]


def _joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join frames and keep their categories, which pandas turns into text where they differ."""
    whole = pd.concat(frames)
    before, after = (frame.select_dtypes("category").columns for frame in (frames[0], whole))
    return whole.astype(dict.fromkeys(before.difference(after), "category"))


def _fingerprint(part: Any) -> bytes:
    n_rows = part.shape[0]
    some = _take(part, np.arange(0, n_rows, n_rows // _ROWS_IN_A_FINGERPRINT + 1))
    cells = some.data if sparse.issparse(some) else np.asarray(some)
    content = repr(cells.tolist()).encode() if cells.dtype == object else cells.tobytes()
    return hashlib.blake2b(content + str(n_rows).encode(), digest_size=8).digest()


def check_table(X: Any, name: str = "X") -> Any:
    """Return `X` in a form that can be sliced by row."""
    if is_dask(X) and not isinstance(X, Partitions):
        refuse_to_gather("This work", "Only prune, select and diff take Dask's tables.")
    if sparse.issparse(X):
        X = X.tocsr()
    if isinstance(X, str | dict) or not (hasattr(X, "__len__") or sparse.issparse(X)):
        raise InputTypeError(
            f"{name} is a {type(X).__name__}, but rows of features are needed. "
            "Pass an array, a DataFrame or a sparse matrix."
        )
    if getattr(X, "shape", None) == () or not count_rows(X):
        raise InputError(f"{name} has no rows. Pass some rows to judge the model on.")
    # Some libraries misread long doubles and a foreign byte order.
    if isinstance(X, np.ndarray) and (not X.dtype.isnative or X.dtype == np.longdouble):
        X = X.astype(np.float64 if X.dtype == np.longdouble else X.dtype.newbyteorder("="))
    return X


def as_indexable(X: Any) -> Any:
    """Return rows as a pandas frame, an array or a sparse matrix."""
    if is_polars(X):
        return from_polars(X)
    return pd.DataFrame(X).to_numpy() if isinstance(X, list | tuple) else check_table(X)


def is_polars(X: Any) -> bool:
    return type(X).__name__ == "DataFrame" and type(X).__module__.startswith("polars")


def from_polars(frame: Any) -> pd.DataFrame:
    """Convert a frame column by column, which needs no pyarrow. A null among text stays None."""
    columns = ((column.name, column.to_numpy()) for column in frame)
    return pd.DataFrame({name: pd.Series(cells, dtype=cells.dtype) for name, cells in columns})


def row_hashes(X: Any) -> Array:
    if isinstance(X, Partitions):
        return np.concatenate(X.map(lambda _, part: row_hashes(part), None, lambda _: ()))
    if sparse.issparse(X):
        X = X.tocsr()
        known = type(X)((np.nan_to_num(X.data, nan=np.pi), X.indices, X.indptr), X.shape)
        return np.asarray(known @ np.random.default_rng(0).random(X.shape[1]))
    frame = as_frame(X)
    try:
        return np.asarray(pd.util.hash_pandas_object(frame, index=False))
    except TypeError:  # cells that hold lists or dicts
        return np.asarray(pd.util.hash_pandas_object(frame.astype(str), index=False))


def as_frame(X: Any) -> pd.DataFrame:
    if sparse.issparse(X):
        X = X.toarray() if X.shape[1] <= _MOST_SPARSE_COLUMNS else row_hashes(X)
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame(X)
    if isinstance(X, list | tuple) and not isinstance(X[0], list | tuple | np.ndarray):
        return pd.DataFrame([repr(row) for row in X])
    cells = np.asarray(X, object if isinstance(X, list | tuple) else None).reshape(len(X), -1)
    return pd.DataFrame(cells.astype(cells.dtype.newbyteorder("="), copy=False))


def check_columns(came: list[Any], needed: list[str], name: str) -> None:
    if came == needed:
        return
    came_set, needed_set = set(came), set(needed)
    missing = [column for column in needed if column not in came_set]
    extra = [column for column in came if column not in needed_set]
    fix = "Pass the columns of model.feature_names_in_, in that order."
    if missing:
        also = f" It has {listing(extra)} instead." if extra else ""
        raise InputError(
            f"{name} lacks the columns {listing(missing)}, which the model was fitted on.{also} "
            "Add or rename them."
        )
    if extra:
        raise InputError(f"{name} has columns that the model never saw: {listing(extra)}. {fix}")
    raise InputError(f"{name} has the model's columns, but repeated or in another order. {fix}")


def as_written(spellings: Iterable[list[str]]) -> list[str] | None:
    """Return the spelling of the columns' names in which no library replaced the spaces."""
    return max(spellings, key=lambda names: "".join(names).count(" "), default=None)


def through(steps: list[Any], X: Any) -> Any:
    """Return the rows after each of the transformers in turn."""
    for step in steps:
        X = step.transform(X)
    return X
