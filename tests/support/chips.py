"""Building C for a Cortex-M or an ATmega328P, and running it under QEMU or simavr.

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi, qemu-system-arm, gcc-avr, avr-libc and
simavr. The sources define `int label_of(const void *row)` and `void outputs_of(const void *row,
void *out)`.
"""

import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

ARM = "arm-none-eabi-gcc", "-mthumb"
COMPILERS = {
    "cortex-m0": (*ARM, "-mcpu=cortex-m0"),
    "cortex-m4": (*ARM, "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    "avr": ("avr-gcc", "-mmcu=atmega328p"),
}
BOARDS = {"cortex-m0": "microbit", "cortex-m4": "mps2-an386"}
SMALL = "-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
STRICT = "-Wall", "-Wextra", "-Werror"
# QEMU gives an instruction 64 ns, and the micro:bit's timer ticks at 16 MHz.
TICKS_AN_INSTRUCTION = 1.024

MEMORY = """
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) }
    .data 0x20000000 : { *(.data*) *(.bss*) }
}
"""
# Each answer is the label, the ticks that it took, the stack that was used, and then the outputs.
FIRMWARE = """
#include <stdint.h>
int label_of(const void *row);
void outputs_of(const void *row, void *out);
static union { double align; char bytes[ROW_BYTES]; } row;
static struct { int32_t label, ticks, stack, unused; int64_t out[OUT_BYTES / 8 + 1]; } answer;

static void predict(void) {
    volatile uint8_t *top;
#ifdef __AVR__
    top = (volatile uint8_t *)*(volatile uint16_t *)0x5D;
#else
    __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
    for (int at = 1; at < PAINTED; at++) top[-at] = 0xA5;
#ifndef __AVR__
    volatile uint32_t *timer = (volatile uint32_t *)0xE000E010;
    timer[1] = 0xFFFFFF, timer[0] = 5;
    uint32_t start = timer[2];
    answer.label = label_of(row.bytes);
    answer.ticks = (start - timer[2]) & 0xFFFFFF;
#else
    answer.label = label_of(row.bytes);
#endif
    outputs_of(row.bytes, answer.out);
    for (answer.stack = PAINTED - 1; top[-answer.stack] == 0xA5; answer.stack--) {}
}

#ifdef __AVR__
#include <avr/io.h>
#include <avr/pgmspace.h>
extern const char rows[];
__asm__(".section .progmem.rows\\nrows: .incbin \\"rows.bin\\"\\n.balign 2\\n.text");

static void put(char letter) {
    while (!(UCSR0A & 1 << UDRE0)) {}
    UDR0 = letter;
}

int main(void) {
    UCSR0B = 1 << TXEN0;
    for (int at = 0; at < N_ROWS; at++) {
        memcpy_P(row.bytes, rows + at * ROW_BYTES, ROW_BYTES);
        predict();
        for (int k = 0; k < 16 + OUT_BYTES; k++) {
            uint8_t byte = ((uint8_t *)&answer)[k];
            put('A' + (byte >> 4)), put('A' + (byte & 15));
            if (k % 32 == 31 || k == 15 + OUT_BYTES) put('\\n');
        }
    }
    put(' ');
    __asm__ volatile("cli\\nsleep");
}
#else
static uint32_t ask_host(uint32_t what, uint32_t a, const void *b, uint32_t c) {
    volatile uint32_t block[] = {a, (uint32_t)b, c};
    register uint32_t r0 __asm__("r0") = what;
    register uint32_t r1 __asm__("r1") = what == 0x18 ? 0x20026 : (uint32_t)block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns the floating-point unit on */
#endif
    uint32_t rows = ask_host(1, (uint32_t)"rows.bin", (void *)1, 8);
    uint32_t answers = ask_host(1, (uint32_t)"answers.bin", (void *)5, 11);
    for (int at = 0; at < N_ROWS; at++) {
        ask_host(6, rows, row.bytes, ROW_BYTES);
        predict();
        ask_host(5, answers, &answer, 16 + OUT_BYTES);
    }
    ask_host(0x18, 0, 0, 0);
}

__attribute__((section(".vectors"))) const void *const vectors[] = {(void *)0x20004000, reset};
#endif
"""


class Run(NamedTuple):
    labels: np.ndarray
    outputs: np.ndarray
    instructions: float  # for a label, in the mean, on a Cortex-M0
    stack: int


def call(folder, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert not done.returncode, done.stderr
    return done.stdout + done.stderr


def flash(folder, cpu, sources, *flags, entries=("label_of", "outputs_of")):
    """The flash and the RAM that these functions add to an empty program, and its symbols."""

    def built(main, *files):
        (folder / "main.c").write_text(main)
        bare = () if cpu == "avr" else ("-nostartfiles", "-Wl,-e,main")
        call(folder, *COMPILERS[cpu], *SMALL, *bare, *flags, "main.c", *files, "-lm", "-o", "a.elf")
        sizes = call(folder, COMPILERS[cpu][0].replace("gcc", "size"), "a.elf").split()[6:9]
        text, data, zeroed = map(int, sizes)
        return np.array([text + data, data + zeroed])

    empty = built("int main(void) { return 0; }")
    calls = "".join(f"extern void {name}(void); {name}();" for name in entries)
    sizes = built(f"int main(void) {{ {calls} return 0; }}", *sources) - empty
    symbols = call(folder, COMPILERS[cpu][0].replace("gcc", "nm"), "a.elf")
    return *sizes.tolist(), set(re.findall(r" [TtW] (\S+)", symbols))


def run(folder, cpu, sources, rows, *flags, out=np.int32, n_outputs=0):
    answer = np.dtype([("head", np.int32, 4), ("out", out, (n_outputs,))])
    (folder / "rows.bin").write_bytes(np.ascontiguousarray(rows).tobytes())
    (folder / "firmware.c").write_text(FIRMWARE)
    (folder / "memory.ld").write_text(MEMORY)
    sizes = {"N_ROWS": len(rows), "ROW_BYTES": rows[0].nbytes, "OUT_BYTES": answer.itemsize - 16}
    sizes["PAINTED"] = 1200 if cpu == "avr" else 4000
    bare = () if cpu == "avr" else ("-nostartfiles", "-Tmemory.ld", "-Wl,-e,reset")
    options = *SMALL, *bare, *flags, *(f"-D{name}={size}" for name, size in sizes.items())
    call(folder, *COMPILERS[cpu], *options, "firmware.c", *sources, "-lm", "-o", "firmware.elf")
    if cpu == "avr":
        printed = call(folder, "simavr", "-m", "atmega328p", "-f", "16000000", "firmware.elf")
        letters = np.frombuffer("".join(re.findall(r"([A-P]+)\.\n", printed)).encode(), np.uint8)
        content = ((letters[::2] - 65) * 16 + letters[1::2] - 65).tobytes()
    else:
        board = "-M", BOARDS[cpu], "-nographic", "-monitor", "none", "-serial", "none"
        board += "-nic", "none", "-icount", "shift=6", "-semihosting"
        call(folder, "qemu-system-arm", *board, "-kernel", "firmware.elf")
        content = (folder / "answers.bin").read_bytes()
    answers = np.frombuffer(content, answer)
    assert len(answers) == len(rows)
    labels, ticks, stack, _ = answers["head"].T
    return Run(labels, answers["out"], ticks.mean() / TICKS_AN_INSTRUCTION, int(stack.max()))


def sources_for(result):
    """Write the two functions for an export named model, and return the files to build."""
    folder, header = result.paths[0].parent, result.paths[-1].read_text()
    cell = {"float32": "float", "float64": "double"}.get(result.dtype, f"{result.dtype}_t")
    label = f"model_label((const {cell} *)row)" if "model_label" in header else "!row"
    (folder / "calls.c").write_text(f"""
        #include "model.h"
        int label_of(const void *row) {{ return {label}; }}
        void outputs_of(const void *row, void *out) {{
            model_predict((const {cell} *)row, ({"int32_t" if result.scales else cell} *)out);
        }}
    """)
    return ["calls.c", *(path.name for path in result.paths if path.suffix == ".c")]


def as_cells(result, rows):
    """Numbers as the export takes them."""
    rows = np.asarray(rows, float)
    if not result.scales:
        return rows.astype(result.dtype)
    most = np.iinfo(result.dtype).max
    cells = np.floor(rows * result.scales + result.offsets + 0.5).clip(-most, most)
    return np.where(np.isnan(cells), -most - 1, cells).astype(result.dtype)


def run_export(result, cpu, rows):
    """Run an export named model on rows of numbers. Outputs are on the model's own scale."""
    header = result.paths[-1].read_text()
    macros = dict(re.findall(r"#define MODEL_(\w+) \(?([-+\d.e]+)\)?\n", header))
    options = {"out": np.int32 if result.scales else result.dtype}
    options["n_outputs"] = int(macros["N_OUTPUTS"])
    folder, cells = result.paths[0].parent, as_cells(result, rows)
    ran = run(folder, cpu, sources_for(result), cells, *STRICT, **options)
    scale, offset = float(macros.get("OUTPUT_SCALE", 1)), float(macros.get("OUTPUT_OFFSET", 0))
    return ran._replace(outputs=ran.outputs / scale + offset)
