# SPDX-License-Identifier: GPL-2.0
"""Compile the program that times the LMBench operations, and read what it prints."""

from pathlib import Path
from statistics import geometric_mean

from pibe.lab.bench.rounds import Timings
from pibe.lab.workloads.workload import SOURCES, compile_c, guest_programs

MEAN = "geometric mean"
COMMAND = "./stopwatch"

_HERE = Path(__file__).parent


def programs() -> dict[str, bytes]:
    """Return what COMMAND needs in its working directory."""
    sources = (_HERE / "stopwatch.c", SOURCES / "driver/lmbench.c", SOURCES / "driver/fixtures.c")
    return {
        "stopwatch": compile_c("-static", "-include", _HERE / "paths.h", *sources),
        "hello": guest_programs()["bin/hello"],
    }


def parse(output: str) -> Timings:
    """Return each test's nanoseconds per operation, and their geometric mean under the key MEAN."""
    timings = {test: float(time) for test, time in map(str.split, output.splitlines())}
    return {**timings, MEAN: geometric_mean(timings.values())}
