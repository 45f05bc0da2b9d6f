"""What an export wrote, and how it was checked."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from thinwood._utils.errors import byte_size, listing

LEFT_OUT = (
    "These bytes leave out the C library's routines, such as expf and software floating point. "
    "To count them for a microcontroller, set cpu."
)


@dataclass(frozen=True)
class ExportResult:
    """What `thinwood.export` wrote, and how it was checked. It can be used as a path.

    Attributes
    ----------
    paths : list of Path
        The file, and then any header or type declarations.
    format : str
        "c", "python", "javascript", "java", "go", "csharp", "sql" or "onnx".
    bytes : int
        Of the file; or for C, at most those of the compiled tables and prediction code. With a
        `cpu`, all the flash that the model adds to a program.
    nodes : int
        Splits and leaves.
    was_run : bool
        False where there was no compiler or database, so that only the tables were checked.
    ran_on : str or None
        What ran it, such as "JDK" or "DuckDB".
    rows : int
        The rows of ``X`` on which it was checked, besides synthetic ones.
    weights : int
        Those of any dense layers.
    leaf_bits : int or None
        As it was given; with an `input_type`, by default 16.
    changed : float or None
        With rounding, the share of those rows whose class the rounding changes from that of
        the exact export; or of the synthetic rows, if there was no ``X``. For regression it is
        the root mean square difference over the model's standard deviation.
    largest_shift : float or None
        Likewise, of a probability or a value.
    cautions : list of str
        That the file could not be run here, or how it takes the absent cells of sparse rows.
    dtype : str
        Of the numbers that the file takes: "float32", "float64", or the `input_type`.
    comparisons : int
        The most that a row needs: the splits on the longest path of each tree, and the
        multiply-adds of any dense layers.
    layout : str or None
        Of trees in C: "tables" or "branches".
    cpu : str or None
        As it was given.
    ram, stack : int or None
        With a `cpu`, the bytes of static memory, and at most those of the stack.
    was_linked : bool
        Whether the processor's own compiler gave those figures. If not, they are allowances.
    scales, offsets : list of float or None
        With an `input_type`, a number is passed as ``round(value * scale + offset)``.
    rounded_columns : list of str
        Those whose values the `input_type` cannot hold exactly.
    """

    paths: list[Path]
    format: str
    bytes: int
    nodes: int
    weights: int
    was_run: bool
    ran_on: str | None
    rows: int
    leaf_bits: int | None
    changed: float | None
    largest_shift: float | None
    cautions: list[str]
    dtype: str
    comparisons: int
    _output: str
    layout: str | None = None
    cpu: str | None = None
    ram: int | None = None
    stack: int | None = None
    was_linked: bool = False
    scales: list[float] | None = None
    offsets: list[float] | None = None
    rounded_columns: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as ``--json`` prints it."""
        figures = {key: value for key, value in asdict(self).items() if not key.startswith("_")}
        return {**figures, "paths": list(map(str, self.paths))}

    def __fspath__(self) -> str:
        return str(self.paths[0])

    def __str__(self) -> str:
        size = byte_size(self.bytes)
        size = f"at most {size} compiled" if self.format == "c" else size
        rows = f"{self.rows:,} of your rows" if self.rows else "synthetic rows"
        checked = "It was run, and matches" if self.was_run else "It was not run. Its tables match"
        model = "model" if self.changed is None else "rounded model"
        counts = [(self.nodes, "nodes", "leaves"), (self.weights, "weights", "weights")]
        parts = " and ".join(f"{count:,} {unit}" for count, unit, _ in counts if count)
        rounded, inputs = " and ".join(name for count, _, name in counts if count), ""
        probes = "rows that lie on its thresholds" if self.nodes else "synthetic rows"
        lines = [
            f"Wrote {' and '.join(map(str, self.paths))}: {parts} in {size}.",
            f"{checked} the {model} on {f'{rows} and on ' if self.rows else ''}{probes}.",
        ]
        if self.ran_on not in (None, "Python"):
            lines.append(f"Run with: {self.ran_on}{', on this computer' * bool(self.cpu)}.")
        if self.cpu or (self.format == "c" and not self.scales):
            lines.append(self.on_the_processor() if self.cpu else LEFT_OUT)
        if self.scales:
            lines.append(
                f"It takes {self.dtype}, and the header has each column's scale and offset."
            )
            inputs = f"the columns {listing(self.rounded_columns)}, and " * bool(
                self.rounded_columns
            )
        if self.format in ("c", "onnx") and self.dtype == "float64":
            lines.append("It takes its numbers as doubles.")
        if self.changed is not None:
            what = f"changed {self.changed:.2%} of the decisions"
            if self._output == "value":
                what = f"moved the values by {self.changed:.2%} of their standard deviation"
            advice = "" if self.rows else " Pass real rows for a true figure."
            rounded = f"{inputs}the {rounded} to {self.leaf_bits} bits{',' * bool(inputs)}"
            lines.append(
                f"Rounding {rounded} {what} on {rows}, and no "
                f"{self._output} by more than {float(f'{self.largest_shift:.2g}'):,g}.{advice}"
            )
        return "\n".join([*lines, *(f"Caution: {caution}" for caution in self.cautions)])

    def on_the_processor(self) -> str:
        """Return what it takes of a microcontroller, in words."""
        how = f"Linked for {self.cpu}, it takes"
        if not self.was_linked:
            how = f"No compiler for {self.cpu} was found. By allowances, it takes at most"
        kinds = ("comparisons", self.nodes), ("multiply-adds", self.weights)
        work = " and ".join(kind for kind, count in kinds if count)
        layout = {"tables": " Its trees are packed tables.", "branches": " Its trees are branches."}
        return (
            f"{how} {self.bytes:,} bytes of flash, {self.ram:,} of RAM and {self.stack:,} of stack."
            f" A row needs at most {self.comparisons:,} {work}.{layout.get(self.layout or '', '')}"
        )
