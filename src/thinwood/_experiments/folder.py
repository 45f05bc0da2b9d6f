"""An experiment's folder: seeded runs, each saved whole, so that a killed job resumes.

``experiment.json`` holds the format, the settings that change what a run computes, and a
fingerprint of each data set. ``runs/DATASET/KEY.csv`` holds one finished run.
"""

import io
import json
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from thinwood._experiments.datasets import ExperimentData
from thinwood._files.output import check_folder, check_outputs, replacing, starting_deaf_workers
from thinwood._report.text import frame
from thinwood._tables.writing import as_cells, write_csv, write_table
from thinwood._utils.errors import InputError
from thinwood._utils.progress import showing_progress, track
from thinwood._utils.rows import current_client
from thinwood.methods import Method

FORMAT = 1
_RESULTS, _ENDINGS = "results.csv", ("csv", "json", "md", "tex", "png", "pdf", "svg")
_Finished = tuple[int, pd.DataFrame]


class Reproduction(NamedTuple):
    out: Path
    data_dir: Path | None
    datasets: list[str] | None
    repeats: int
    methods: Mapping[str, Method]  # besides the paper's
    figures: Sequence[str]  # formats besides PNG
    seed: int
    n_jobs: int | None
    notify: Callable[[str], None]


class Outcome(NamedTuple):
    title: str
    table: pd.DataFrame
    findings: list[str]
    files: list[str]
    remarks: list[str]
    digits: int = 2

    def __str__(self) -> str:
        table = frame(self.table.reset_index(), self.digits)
        return "\n\n".join([self.title, table, "\n".join(self.findings)])


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    if len(table) < 2:
        return table
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis(table.index.name)


class Run(NamedTuple):
    dataset: str
    key: str
    work: Callable[[], pd.DataFrame]
    n_rows: int  # of its table, by which a saved one is known to be whole


def _results_of(runs: Mapping[int, Run], n_jobs: int | None) -> Generator[_Finished, None, None]:
    """Yield each run's number and rows as it finishes. Closing this ends the other runs."""
    if (client := current_client()) is not None:
        from distributed import as_completed

        # Dask would take a tuple apart, so each run travels inside a function.
        futures = [client.submit(partial(_perform, *job), pure=False) for job in runs.items()]
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            client.cancel(futures)
        return
    workers = Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
    with starting_deaf_workers():
        finished = workers(delayed(_perform)(*job) for job in runs.items())
    try:
        yield from iter(partial(next, finished, None), None)  # so that only the next lines close it
    finally:
        # After a fault this ends the workers, and joblib would warn of the runs they lose.
        with warnings.catch_warnings(action="ignore"):
            finished.close()


def _perform(number: int, run: Run) -> _Finished:
    # One BLAS thread, as the number of threads can change how sums are rounded.
    with threadpool_limits(1), showing_progress(False):
        try:
            return number, run.work()
        except InputError as error:
            raise InputError(f"In the data set {run.dataset}: {error}") from error


class Folder:
    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        datasets: Sequence[ExperimentData],
        figures: Sequence[str] = (),
    ) -> None:
        self.path, self.written, self._formats = path, list[str](), ("png", *figures)
        self._used, self._n_reused = set[Path](), 0
        index = path / "experiment.json"
        record = self._earlier_record(index)
        if record is None or not self._saved():
            record = {"format": FORMAT, "settings": settings, "data": {}}
        for name in {**settings, **record["settings"]}:
            before, now = record["settings"].get(name), settings.get(name)
            if before != now:
                raise self._mismatch(f"{name} {before!r}, not {now!r}")
        for dataset in datasets:
            fingerprint = dataset.fingerprint()
            is_changed = record["data"].get(dataset.name, fingerprint) != fingerprint
            if is_changed and any(self._folder(dataset.name).glob("[!.]*")):
                raise self._mismatch(f"other rows, columns or targets for {dataset.name}")
            record["data"][dataset.name] = fingerprint
        for place in (path, *(self._folder(dataset.name) for dataset in datasets)):
            check_folder(place)
        path.mkdir(parents=True, exist_ok=True)
        # An earlier run's tables and figures are written again, but only at the very end.
        check_outputs(file for kind in _ENDINGS for file in path.glob(f"[!.]*.{kind}"))
        with replacing(index) as scratch:
            scratch.write_text(json.dumps(record, indent=2), "utf-8")

    def complete(self, runs: Sequence[Run], doing: str, n_jobs: int | None) -> pd.DataFrame:
        """Make the runs that are not saved yet, and return the rows of all."""
        tables = list(map(self._read, runs))
        pending = {at: run for at, run in enumerate(runs) if tables[at] is None}
        self._used.update(map(self._file, runs))
        self._n_reused += len(runs) - len(pending)
        with closing(_results_of(pending, n_jobs)) as finished:
            for at, table in track(finished, doing, len(pending)):
                file = self._file(runs[at])
                file.parent.mkdir(parents=True, exist_ok=True)
                with replacing(file) as scratch:
                    write_csv(table, scratch)
                # Read back, so that a resumed experiment has the very same numbers and types.
                tables[at] = self._read(runs[at])
        return pd.concat(tables, ignore_index=True)

    def write_results(self, results: pd.DataFrame) -> None:
        """Write the results, and keep the rows of data sets that an earlier command named."""
        with suppress(FileNotFoundError, KeyError, ValueError):
            earlier = pd.read_csv(self.path / _RESULTS, dtype=str, keep_default_na=False)
            others = earlier[~earlier["dataset"].isin(as_cells(results[["dataset"]])["dataset"])]
            results = pd.concat([others, results]) if len(others) else results
        self.write(_RESULTS, results)

    def remove_stale(self, stems: Sequence[str]) -> None:
        """Remove those of these outputs that were not written again, and would look current."""
        for stem, ending in product(stems, _ENDINGS):
            if f"{stem}.{ending}" not in self.written:
                (self.path / f"{stem}.{ending}").unlink(missing_ok=True)

    def outcome(self, title: str, table: pd.DataFrame, findings: list[str]) -> Outcome:
        """Return the outcome, with the files written and what became of the saved runs."""
        reused = f"Saved runs that were reused: {self._n_reused:,} of {len(self._used):,}."
        others = len(self._saved() - self._used)
        left = f"Saved runs that this command did not ask for, and so left out: {others:,}."
        remarks = [text for text, count in ((reused, self._n_reused), (left, others)) if count]
        return Outcome(title, table, findings, self.written, remarks)

    def write(self, name: str, table: pd.DataFrame) -> None:
        write_table(table, self._output(name))

    def write_text(self, name: str, text: str) -> None:
        with replacing(self._output(name)) as scratch:
            scratch.write_text(text, "utf-8")

    def draw(self, stem: str, figure: Figure) -> None:
        for ending in self._formats:
            with replacing(self._output(f"{stem}.{ending}")) as scratch:
                figure.savefig(scratch, dpi=110)

    def _output(self, name: str) -> Path:
        self.written.append(name)
        return self.path / name

    def _file(self, run: Run) -> Path:
        return self._folder(run.dataset) / f"{run.key}.csv"

    def _folder(self, dataset: str) -> Path:
        return self.path / "runs" / quote(dataset, safe="")

    def _saved(self) -> set[Path]:
        return set(self.path.glob("runs/*/[!.]*.csv"))

    def _read(self, run: Run) -> pd.DataFrame | None:
        """Return a saved run, or None if it is missing or cut short."""
        try:
            content = self._file(run).read_bytes()
            table = pd.read_csv(io.BytesIO(content), converters={"method": str})
        except (FileNotFoundError, ValueError):
            return None
        table.insert(0, "dataset", run.dataset)
        return table if len(table) == run.n_rows and content.endswith(b"\n") else None

    def _earlier_record(self, index: Path) -> Any:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. --out needs a folder.")
        if not index.exists():
            if any(self.path.glob("[!.]*")):
                raise InputError(
                    f"{self.path} holds files that are not an experiment's, which could be "
                    "overwritten. Pass a new or empty folder in --out."
                )
            return None
        try:
            record = json.loads(index.read_text("utf-8"))
            known = record["format"] <= FORMAT and {"settings", "data"} <= set(record)
        except (ValueError, KeyError, TypeError):
            known = False
        if not known:
            raise InputError(
                f"{index} is damaged or from a later thinwood. Upgrade, or pass another --out."
            )
        return record

    def _mismatch(self, what: str) -> InputError:
        return InputError(
            f"{self.path} holds runs made with {what}. Repeat the earlier command to resume, "
            "or pass another --out."
        )
