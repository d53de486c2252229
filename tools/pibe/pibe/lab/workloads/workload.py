# SPDX-License-Identifier: GPL-2.0
"""Compile the driver, and run its suites in a reproducible guest."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pibe.lab import guest
from pibe.lab.kernels.workspace import Kernel
from pibe.support.programs import require, run

SOURCES = Path(__file__).parent

# Work that is left over from booting would be charged to the first tests.
IDLE_SECONDS = 30
LEARNING_SECONDS = 30


@cache
def compile_c(*arguments: str | Path) -> bytes:
    """Return what Clang makes of these sources and flags."""
    with tempfile.TemporaryDirectory(prefix="pibe-compile-") as scratch:
        output = Path(scratch, "output")
        flags = ("-std=gnu23", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra")
        run([require("clang", "clang-22"), *flags, *arguments, "-o", output])
        return output.read_bytes()


def guest_programs() -> dict[str, bytes]:
    return {
        "bin/driver": compile_c("-static", *sorted(SOURCES.glob("driver/*.c"))),
        "bin/hello": compile_c("-static", SOURCES / "hello.c"),
    }


def driver_command(suites: Sequence[str], divisor: int = 1) -> str:
    """`divisor` shortens the run by that factor."""
    return f"driver {divisor} {' '.join(suites)}"


def learning_script(suites: Sequence[str], seconds: int = LEARNING_SECONDS) -> str:
    """Run the suites over and over, in silence, for so long by the guest's clock."""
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
