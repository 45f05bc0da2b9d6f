"""The flash, RAM and stack that C takes on a microcontroller, by its compiler or by allowances."""

import re
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from thinwood._utils.errors import VerificationError, reason

_FOR_THE_CALLS = 48  # bytes of flash, as a program may call in a longer way than ours does
_SECTIONS = "-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"


class Memory(NamedTuple):
    flash: int
    ram: int
    stack: int
    is_measured: bool  # or else these are allowances


class Library(NamedTuple):
    """Allowances for the routines of one floating-point type."""

    arithmetic: int
    functions: dict[str, int]  # each as if it were called alone
    ram: int
    stack: int


class Processor(NamedTuple):
    tools: str  # how the names of its compiler and binutils begin
    flags: tuple[str, ...]
    most_flash: int
    most_ram: int
    code: float  # its bytes of code, as a multiple of the allowance for a desktop processor
    libraries: dict[str, Library]  # by the name of the type
    for_integers: int = 0  # the routines that multiply and shift


def _functions(exp: int, log: int, power: int, others: int) -> dict[str, int]:
    usual = dict.fromkeys(["expm1", "log1p", "erf", "tanh", "sqrt"], others)
    return usual | {"exp": exp, "log": log, "pow": power, "fmax": 200, "fmin": 200}


_ARM = "-mthumb", "-nostartfiles", "-Wl,-e,main"
_HARD_FLOAT = "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"
PROCESSORS = {
    "cortex-m0": Processor(
        "arm-none-eabi-",
        ("-mcpu=cortex-m0", *_ARM),
        2**21,
        2**18,
        1.0,
        {
            "float": Library(4000, _functions(2300, 2300, 4200, 4200), 1100, 192),
            "double": Library(8200, _functions(2800, 2800, 5600, 5600), 1100, 288),
        },
    ),
    "cortex-m4": Processor(
        "arm-none-eabi-",
        ("-mcpu=cortex-m4", *_HARD_FLOAT, *_ARM),
        2**21,
        2**18,
        1.0,
        {
            "float": Library(400, _functions(1900, 1900, 3400, 3400), 1100, 128),
            "double": Library(3000, _functions(2500, 2500, 5200, 5200), 1100, 224),
        },
    ),
    # This chip has the instructions of the ATmega328P, and room to measure a model that is too big.
    "avr": Processor(
        "avr-",
        ("-mmcu=atmega644p",),
        32_000,
        2048,
        2.4,
        {"float": Library(1200, _functions(600, 600, 1100, 1100), 0, 64)},
        200,
    ),
}


def allowed(processor: Processor, tables: int, code: int, source: str, stack: int) -> Memory:
    """Return at least what a model takes, from its tables, its code and the routines it names."""
    flash, ram = tables + int(processor.code * code) + processor.for_integers + _FOR_THE_CALLS, 0
    for name, library in processor.libraries.items():
        if re.search(rf"^(static )?[\w ]+\(const {name} \*|^static const {name} ", source, re.M):
            called = library.functions.keys() & re.findall(r"\b([a-z1]+?)f?\(", source)
            flash += library.arithmetic + sum(library.functions[name] for name in called)
            ram, stack = library.ram * bool(called), stack + library.stack
    return Memory(flash, ram, stack, False)


def measured(processor: Processor, header: str, source: str, calls: str) -> Memory | None:
    """Return what these calls of a model add to an empty program, if the compiler is installed."""
    if not all(shutil.which(processor.tools + name) for name in ("gcc", "size")):
        return None
    with_model, without = (
        _built(processor.tools, processor.flags, *texts)
        for texts in ((header, source, calls), ("", "", ""))
    )
    if not (with_model and without):
        return None
    flash, ram, stack = (max(a - b, 0) for a, b in zip(with_model, without, strict=True))
    stack += allowed(processor, 0, 0, source, 32).stack  # for the library, which leaves no record
    return Memory(flash + _FOR_THE_CALLS, ram * (ram >= 4), stack, True)  # less is padding


@lru_cache(32)
def _built(tools: str, flags: tuple[str, ...], header: str, source: str, calls: str) -> list[int]:
    """Return the flash, the RAM and the sum of the stack frames; or nothing if it is too large."""
    main = f"int main(int n, char **pointers) {{ void *p = *pointers; {calls} return n; }}\n"
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.c").write_text(re.sub('#include ".*"', lambda _: header, source, count=1))
        (folder / "main.c").write_text(header + main)
        files = "-fstack-usage", "model.c", "main.c", "-lm", "-o", "program"
        for command in ([f"{tools}gcc", *flags, *_SECTIONS, *files], [f"{tools}size", "program"]):
            done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
            if done.returncode and re.search("overflowed|not fit|too large|truncated", done.stderr):
                return []
            if done.returncode:
                complaint = reason(Exception(done.stderr[-240:]))
                raise VerificationError(f"{command[0]} failed on the C export: {complaint}.")
        text, data, zeroed = map(int, done.stdout.splitlines()[1].split()[:3])
        lines = (line for file in folder.glob("*.su") for line in file.read_text().splitlines())
        return [text + data, data + zeroed, sum(int(line.split("\t")[1]) for line in lines)]
