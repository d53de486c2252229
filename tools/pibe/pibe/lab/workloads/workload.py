# SPDX-License-Identifier: GPL-2.0
"""Compile the driver, and run work in a guest that executes the same instructions every time.

The driver is the program in driver/. It runs suites of tests, and each test repeats one kernel
operation, such as a read from a pipe.
"""

import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pibe.lab import guest
from pibe.lab.kernels.workspace import Kernel
from pibe.support.programs import require, run

SOURCES = Path(__file__).parent

# The guest idles this long first. Otherwise work that is left over from booting would be charged to
# the first tests.
IDLE_SECONDS = 30
LEARNING_SECONDS = 30


@cache
def compile_c(*arguments: str | Path) -> bytes:
    """Run Clang with these sources and flags, and return the content of its output file."""
    with tempfile.TemporaryDirectory(prefix="pibe-compile-") as scratch:
        output = Path(scratch, "output")
        flags = ("-std=gnu23", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra")
        run([require("clang", "clang-22"), *flags, *arguments, "-o", output])
        return output.read_bytes()


def guest_programs() -> dict[str, bytes]:
    """Return the driver and the program that its tests execute, by their paths in a guest."""
    return {
        "bin/driver": compile_c("-static", *sorted(SOURCES.glob("driver/*.c"))),
        "bin/hello": compile_c("-static", SOURCES / "hello.c"),
    }


def driver_command(suites: Sequence[str], divisor: int = 1) -> str:
    """Return the command that runs `suites`, with each test's iterations divided by `divisor`."""
    return f"driver {divisor} {' '.join(suites)}"


def learning_script(suites: Sequence[str], seconds: int = LEARNING_SECONDS) -> str:
    """Return a script that repeats `suites`, so that a JumpSwitch kernel can learn their targets.

    The script prints nothing, and runs for `seconds` by the guest's clock.
    """
    return f"""
    end=$(($(date +%s) + {seconds}))
    while [ "$(date +%s)" -lt $end ]; do {driver_command(suites, 2)} >/dev/null; done
    """


def run_workload(
    kernel: Kernel,
    script: str,
    *,
    files: Mapping[str, Path | bytes] | None = None,
    cpu: str = "max",
    cmdline: str = "",
    plugin: str | None = None,
) -> guest.Result:
    """Run `script` once the kernel has settled. The guest has `files`, or else the driver."""
    return guest.boot(
        kernel.image,
        f"sleep {IDLE_SECONDS}\n{script}",
        files=files or guest_programs(),
        cpu=cpu,
        cmdline=f"nokaslr {kernel.cmdline} {cmdline}",
        plugin=plugin,
        reproducible=True,
        timeout=900,
    ).check()
