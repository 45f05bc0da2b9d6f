"""C99: a source and a header, or one header, for rows of floats or of small integers."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from thinwood._export.c import arrays, processors, syntax
from thinwood._export.c.processors import PROCESSORS, Memory
from thinwood._export.c.walkers import FloatWalker, IntegerWalker, Walker
from thinwood._export.exporting import Files
from thinwood._export.fixed_point import check_fixed_point
from thinwood._export.grids import INPUT_TYPES
from thinwood._export.single_precision import hides_predictions
from thinwood._export.source import Listing, SourceLanguage, usual_forms, vector_names
from thinwood._program.operations import Operation, Operations
from thinwood._program.program import LARGEST_CODE, Program
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import InputError, byte_size, unknown_name

_WIDEST_FIELD = 25  # which four bytes hold, wherever it starts
_MOST_TREES_AT_16_BITS = 2**16  # whose sum fits in 32 bits
_DEEPEST_BRANCH, _MOST_BRANCHING_NODES = 120, 100_000  # which any compiler takes, and soon
_LEAST_BYTES_A_BRANCH = 4
_WORTH_LINKING = 20_000  # bytes over a budget
_CHOICES: dict[str, Any] = {
    "cpu": PROCESSORS,
    "input_type": INPUT_TYPES,
    "layout": ("auto", "tables", "branches"),
}


class C(SourceLanguage):
    name, runtime, executables = "C", "C compiler", ("cc", "gcc", "clang")
    sized = "compiled C"
    options = (*_CHOICES, "explain")
    is_exact = False  # even in doubles, since a compiler may reorder the sums
    is_one_header: ClassVar[bool] = False
    helper = r"(?:static \w+ |#define (?=AT_MOST))(\w+)\("
    forms = usual_forms("{}{{f}}") | {
        "maximum": "fmax{f}({}, {})",
        "minimum": "fmin{f}({}, {})",
        "expm1": "exp_minus_1({})",
        "log1p": "log_1_plus({})",
        "erf": "error_function({})",
        "raw_prediction": "raw_prediction_{}(row, {name})",
        "network": "network_{}(row, {name})",
        "logistic": "{0}[1] = 1 / (1 + exp{f}(-{0}[0]));\n{0}[0] = 1 / (1 + exp{f}({0}[0]))",
        "two_shares": "{0}[1] = {0}[0] < 0 ? 0 : {0}[0] > 1 ? 1 : {0}[0];\n{0}[0] = 1 - {0}[1]",
        "softmax": "softmax({}, {width})",
        "normalize": "normalize({}, {width})",
        "argmax": "argmax({0}, {width}, {1}, -1)",
        "argmax_except": "argmax({0}, {width}, {1}, {2})",
        "one_hot": "{name}[{}] = 1",
    }

    def __post_init__(self) -> None:
        if self.cpu == "cortex-m3":  # the nearest name is that of a processor with floating point
            raise InputError("For a Cortex-M3, set cpu to 'cortex-m0', whose code it runs.")
        for keyword, names in _CHOICES.items():
            if (value := getattr(self, keyword)) not in (None, *names):
                raise unknown_name(keyword, value, list(names))
        if self.explain and (self.input_type or self.layout == "branches"):
            raise InputError("explain needs floats and tables. Leave input_type and layout out.")
        if (most := self.most_bytes) and (self.max_bytes or 0) > most:
            raise InputError(
                f"max_bytes is {self.max_bytes:,}, but a model for {self.cpu} can have at most "
                f"{most:,} bytes. Lower it."
            )

    @property
    def most_bytes(self) -> int | None:
        return PROCESSORS[self.cpu].most_flash if self.cpu else None

    def endings(self, ending: str) -> list[str]:
        return [ending] if self.is_one_header else [ending, ".h"]

    def prefers_float32(self, program: Program) -> bool:
        return not (self.input_type or hides_predictions(program))

    def check_supported(self, program: Program) -> None:
        super().check_supported(program)
        if not re.fullmatch(r"[\w. +-]+", self.stem, re.ASCII):
            raise InputError(
                f"C cannot include a header named {self.stem + '.h'!r}. Name the file with "
                "English letters, digits and underscores."
            )
        for at, column in enumerate(program.columns):
            if column.is_needed and None in (column.categories or ()):
                name = program.names[at] if program.names else at
                raise self.refusal(f"Column {name!r} has None beside NaN")
        n_nodes, n_trees = program.n_nodes, max((e.n_trees for e in program.ensembles), default=0)
        if n_nodes >> _WIDEST_FIELD or (self.leaf_bits == 16 and n_trees > _MOST_TREES_AT_16_BITS):
            raise InputError(f"{n_nodes:,} nodes are too many for the C export. Prune the model.")
        if self.input_type:
            check_fixed_point(program)

    def check_size(self, program: Program) -> None:
        if self.layout == "branches" and _depth(program) and not _may_branch(program):
            raise InputError(
                f"Branches take at most {_MOST_BRANCHING_NODES:,} nodes, in trees of at most "
                f"{_DEEPEST_BRANCH} levels. Leave layout out, or compress the model."
            )
        if self.cpu is None:
            return
        processor, memory = PROCESSORS[self.cpu], self._memory(program, self._walker(program))
        if memory.flash > processor.most_flash or memory.ram + memory.stack > processor.most_ram:
            raise InputError(
                f"The model needs {byte_size(memory.flash)} of flash and "
                f"{byte_size(memory.ram + memory.stack)} of RAM, and {self.cpu} has at most "
                f"{byte_size(processor.most_flash)} and {byte_size(processor.most_ram)}. Use "
                "thinwood.compress with max_bytes."
            )

    def settled(self, program: Program) -> "C":
        """Return the language with its layout: branches, which are faster, if they fit a budget."""
        if self.layout not in (None, "auto"):
            return self
        if self.explain:
            return self
        unrolled, limit = replace(self, layout="branches"), self.max_bytes or 0
        may_fit = _LEAST_BYTES_A_BRANCH * program.n_nodes // 2 < limit and _may_branch(program)
        fits = may_fit and unrolled.size(program) <= limit
        return unrolled if fits else replace(self, layout="tables")

    def write(self, program: Program) -> Files:
        header, source = self._texts(program, self._walker(program), self.is_one_header)
        if self.is_one_header:
            return {".h": syntax.one_header(header, source, self._prefix).encode()}
        return {".c": source.encode(), ".h": header.encode()}

    def size(self, program: Program) -> int:
        """Return the bytes of the compiled tables and code, and not those of the source."""
        walker = self._walker(program)
        return self._memory(program, walker).flash if self.cpu else walker.tables + walker.code

    def figures(self, program: Program) -> dict[str, Any]:
        walker = self._walker(program)
        layout = "branches" if walker.conditions is not None else "tables"
        figures: dict[str, Any] = {"layout": layout if program.ensembles else None}
        if self.cpu:
            _, ram, stack, is_measured = self._memory(program, walker)
            figures |= {"cpu": self.cpu, "ram": ram, "stack": stack, "was_linked": is_measured}
        return figures

    @property
    def _prefix(self) -> str:
        return re.sub(r"^(?![A-Za-z])", "model_", syntax.plain(self.stem))

    def _walker(self, program: Program) -> Walker:
        has_branches = self.layout == "branches" and _may_branch(program)
        if self.input_type:
            return IntegerWalker(program, self.fixed_point(program), has_branches)
        tables, operations = self._lowered(program)
        explanation = self._explanation(program, tables)
        return FloatWalker(program, tables, operations, has_branches, explanation)

    def _memory(self, program: Program, walker: Walker) -> Memory:
        processor = PROCESSORS[self.cpu or ""]
        if not self.input_type and syntax.type_of(program.dtype) not in processor.libraries:
            raise InputError(
                f"This model needs doubles, which {self.cpu} lacks. Set input_type to 'int16', or "
                "pass X as float32."
            )
        least = walker.tables + _LEAST_BYTES_A_BRANCH * program.n_nodes // 2 * bool(
            walker.conditions
        )
        if least > min(processor.most_flash, _WORTH_LINKING + (self.max_bytes or np.inf)):
            return processors.allowed(processor, walker.tables, walker.code, "", walker.stack)
        header, source = self._texts(program, walker, False)
        functions = re.findall(r"^\w+ (\w+)\(const \w+ \*\w+(,?)", header, re.MULTILINE)
        calls = " ".join(f"{name}(p{', p' * bool(comma)});" for name, comma in functions)
        allowed = processors.allowed(processor, walker.tables, walker.code, source, walker.stack)
        memory = processors.measured(processor, header, source, calls) or allowed
        # The compiler's record of the stack does not count a recursion's depth.
        return memory._replace(stack=max(memory.stack, allowed.stack)) if self.explain else memory

    def _texts(self, program: Program, walker: Walker, is_inline: bool) -> tuple[str, str]:
        names = walker.names | {"scope": "static inline " * is_inline, "places": _places(program)}
        if isinstance(walker, FloatWalker):
            operations = walker.operations
            known = [operations.outputs] if operations.label_reads_outputs else []
            names["predict"] = self._function(operations, operations.outputs, [], program.dtype)
            names["label"] = self._function(operations, operations.label, known, program.dtype)
        header = self._template("model.h", program, **names)
        return header.decode(), self._template(walker.template, program, **names).decode()

    def _function(
        self, operations: Operations, result: Operation | None, known: list[Operation], dtype: Any
    ) -> Listing:
        """Return the body of a function. Each vector is an array, and that of the outputs `out`."""
        steps, names = vector_names(operations, result, known, "out")
        vectors = {}
        for step in sorted(names, key=lambda step: step.width):  # an array is for its widest step
            zeros = " = {0}" if step.kind == "one_hot" else ""
            vectors[names[step]] = f"{syntax.type_of(dtype)} {names[step]}[{step.width}]{zeros};"
        vectors.pop("out", None)
        listing = self._listing(operations, steps, names, dtype)
        return listing._replace(lines=[*vectors.values(), *listing.lines])

    def _statements(self, step: Operation, name: str, texts: list[str], dtype: Any) -> list[str]:
        if step.kind == "stack":
            return [f"{name}[{at}] = {text};" for at, text in enumerate(texts)]
        is_position = step.kind in ("choose", "argmax", "argmax_except")
        kind = "int" if is_position else syntax.type_of(dtype)
        return f"{texts[0]};".splitlines() if step.width else [f"{kind} {name} = {texts[0]};"]

    def _template(self, name: str, program: Program, **names: Any) -> bytes:
        is_single, real = program.dtype is np.float32, syntax.type_of(program.dtype)
        return self._rendered(
            name,
            program,
            prefix=self._prefix,
            PREFIX=self._prefix.upper(),
            stem=self.stem,
            real=real,
            cell=f"{self.input_type}_t" if self.input_type else real,
            out="int32_t" if self.input_type else real,
            f="f" if is_single else "",
            wide="" if is_single or self.input_type else "_double",
            number=partial(syntax.number, program.dtype),
            rank=lambda value: arrays.ranks(np.array(value, program.dtype)),
            largest_code=LARGEST_CODE,
            is_finite=np.isfinite,
            bits=arrays.n_bits,
            initialiser=lambda values: "{" + ", ".join(f"{x:.15g}" for x in values + 0.0) + "}",
            **{
                key: vars(syntax)[key]
                for key in ("array", "branches", "plain", "strings", "type_of")
            },
            **names,
        )

    def _number(self, value: float, dtype: Any) -> str:
        return syntax.number(dtype, value)

    def _run_in(self, folder: Path, program: Program, table: pd.DataFrame) -> tuple[Floats, Ints]:
        is_text = [column.is_needed and not column.is_number for column in program.columns]
        texts = list(map(syntax.encoded, table.loc[:, is_text].to_numpy().ravel()))
        longest = max(map(len, texts), default=0)
        names = {"model": self.input_type, "explains": (folder / "explain").exists()}
        driver = self._template("driver.c", program, longest=longest, **names)
        (folder / "@driver.c").write_bytes(driver)
        sources = ["./@driver.c", *[f"./{self.stem}.c"] * (not self.is_one_header)]
        self._call(
            [self._executable, "-std=c99", "-O1", *sources, "-lm", "-o", "driver.exe"], folder
        )
        (folder / "rows.bin").write_bytes(_as_numbers(program, table).tobytes())
        (folder / "texts.bin").write_bytes(b"\0".join([*texts, b""]))
        self._call([str(folder / "driver.exe")], folder)
        answers = np.fromfile(folder / "answers.bin", program.dtype).reshape(len(table), -1)
        return answers[:, :-1].astype(np.float64), answers[:, -1].astype(np.int64)


class CHeader(C):
    """One header holds it all, so that an Arduino sketch can include it beside others."""

    is_one_header = True


def _depth(program: Program) -> int:
    return max((int(trees.nodes.depth.max()) for trees in program.ensembles), default=0)


def _may_branch(program: Program) -> bool:
    return 0 < _depth(program) <= _DEEPEST_BRANCH and program.n_nodes <= _MOST_BRANCHING_NODES


def _as_numbers(program: Program, table: pd.DataFrame) -> Array:
    """Return the rows as numbers, with 0 for each cell that the driver must look up by its text."""
    cells = table.to_numpy(object, copy=True)
    is_missing = pd.isna(cells)
    cells[:, [not column.is_number for column in program.columns]] = 0
    with np.errstate(over="ignore"):
        return np.where(is_missing, np.nan, cells).astype(np.float64).astype(program.dtype)


def _places(program: Program) -> dict[str, int]:
    """Return by name the place of each column whose name stays apart from the others in C."""
    names = [syntax.plain(name).upper() for name in program.names or ()]
    counts = Counter(names)
    return {name: at for at, name in enumerate(names) if counts[name] == 1}
