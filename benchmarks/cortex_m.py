"""Building C for a Cortex-M4, and running it under QEMU.

Needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np

GCC = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
GCC += ["-Os", "-w", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostartfiles"]

MEMORY = """
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.data*) }
    .bss 0x20000000 : { *(.bss*) }
}
"""
FIRMWARE = """
#include <stdint.h>
extern const char rows[];
int label_of(const void *row);
__asm__(".section .rodata\\n.balign 4\\nrows: .incbin \\"rows.bin\\"\\n.text");

static void ask_host(uint32_t what, const void *argument) {
    register uint32_t r0 __asm__("r0") = what;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns the floating-point unit on */
    for (int at = 0; at < N_ROWS; at++) {
        char digit = '0' + label_of(rows + at * ROW_BYTES);
        ask_host(3, &digit);
    }
    ask_host(0x18, (void *)0x20026);
}

__attribute__((section(".vectors"))) const void *const vectors[] = {(void *)0x20010000, reset};
"""


def flash(folder: Path, source: str, entry: str, *flags: str) -> int:
    """Bytes of all that `entry` reaches, except the C library's own functions."""
    alone = ["-nostdlib", f"-Wl,-e,{entry}", "-Wl,--unresolved-symbols=ignore-all"]
    call(folder, *GCC, *alone, *flags, source, "-o", "alone.elf")
    return sum(map(int, call(folder, "arm-none-eabi-size", "alone.elf").split()[6:8]))


def labels(folder: Path, source: str, rows: Any, *flags: str) -> Any:
    """`source` defines `int label_of(const void *row)`."""
    (folder / "rows.bin").write_bytes(rows.tobytes())
    (folder / "firmware.c").write_text(FIRMWARE)
    (folder / "memory.ld").write_text(MEMORY)
    sizes = f"-DN_ROWS={len(rows)}", f"-DROW_BYTES={rows[0].nbytes}"
    files = "firmware.c", source, "-Tmemory.ld", "-Wl,-e,reset", "-lm", "-o", "firmware.elf"
    call(folder, *GCC, *sizes, *flags, *files)
    board = "-M", "mps2-an386", "-nographic", "-monitor", "none", "-serial", "none", "-nic", "none"
    printed = call(folder, "qemu-system-arm", *board, "-semihosting", "-kernel", "firmware.elf")
    return np.array(list(printed.split()[-1]), int)


def call(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout + done.stderr
