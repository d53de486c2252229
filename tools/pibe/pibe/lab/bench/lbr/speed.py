# SPDX-License-Identifier: GPL-2.0
"""Measure the time and memory that `pibe import` takes for branch records of untrained work."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pibe.image.binary import Binary
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads.lbr import perf_file, training, windows
from pibe.support.programs import require, run

_SUITES = ("lmbench-unseen", "held-out")
_PERIOD = 251
_KASLR_OFFSET = 0x1A40_0000
# Each input has a file format, a number of records, and a number of records in each window.
_INPUTS = (
    ("text", 10**6, 32),
    ("text", 10**6, 1),
    ("perf.data", 10**6, 32),
    ("text", 10**7, 32),
)


class Cost(NamedTuple):
    form: str
    records: int
    depth: int
    cpu_seconds: float
    """User and system time, including that of perf and the symbolizer."""
    peak_mib: float
    """The peak memory of the largest process."""


def measure(kernel: Kernel) -> Iterator[Cost]:
    recorded = training.record(kernel, {"branches": _PERIOD}, _SUITES)["branches"]
    recorded[recorded >= 1 << 63] += _KASLR_OFFSET
    return measure_on(kernel, recorded)


def measure_on(kernel: Kernel, recorded: windows.Records) -> Iterator[Cost]:
    with tempfile.TemporaryDirectory(prefix="pibe-speed-") as scratch:
        path = Path(scratch, "samples")
        for form, records, depth in _INPUTS:
            # Choose windows evenly from the whole run. If it has too few, some are repeated.
            pool = recorded.reshape(-1, depth, 2)
            chosen = pool[np.linspace(0, len(pool) - 1, records // depth, dtype=int)]
            if form == "text":
                with path.open("w") as file:
                    file.writelines(windows.as_text(chosen))
            else:
                text = perf_file.kernel_text(Binary(kernel.vmlinux), _KASLR_OFFSET)
                perf_file.write(path, chosen, [text], "")
            yield Cost(form, records, depth, *_import(path, kernel))


def _import(path: Path, kernel: Kernel) -> tuple[float, float]:
    # A child inherits its parent's peak memory, so the small program "time" starts the command.
    usage = path.with_name("usage")
    command: list[str | Path] = [
        sys.executable,
        "-m",
        "pibe",
        "import",
        path,
        "--vmlinux",
        kernel.vmlinux,
    ]
    run(
        [
            require("time", "time"),
            "-f",
            "%U %S %M",
            "-o",
            usage,
            *command,
            "-o",
            path.with_name("out"),
        ]
    )
    user, system, kib = map(float, usage.read_text().split())
    return user + system, kib / 1024
