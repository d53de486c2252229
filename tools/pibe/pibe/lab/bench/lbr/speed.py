# SPDX-License-Identifier: GPL-2.0
"""What `pibe import` costs, on a workload that is not the training run."""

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
# The form, its records and the depth of its windows.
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
    """User and system time, with those of perf and the symbolizer."""
    peak_mib: float
    """Of the largest process."""


def measure(kernel: Kernel) -> Iterator[Cost]:
    recorded = training.record(kernel, {"branches": _PERIOD}, _SUITES)["branches"]
    recorded[recorded >= 1 << 63] += _KASLR_OFFSET
    return measure_on(kernel, recorded)


def measure_on(kernel: Kernel, recorded: windows.Records) -> Iterator[Cost]:
    with tempfile.TemporaryDirectory(prefix="pibe-speed-") as scratch:
        path = Path(scratch, "samples")
        for form, records, depth in _INPUTS:
            # Spread over the whole run, which is gone through again if it is too short.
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
    # A child's peak memory starts from its parent's, so a small parent stands between.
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
