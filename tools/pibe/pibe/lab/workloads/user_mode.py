# SPDX-License-Identifier: GPL-2.0
"""Boot a User-Mode Linux kernel, which is an ordinary process, and read what it printed."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from pibe.lab.kernels.workspace import Kernel
from pibe.support.errors import PibeError
from pibe.support.programs import require, run

MIX = "mix"

_RESULT = re.compile(r"^result: (\w+) (\d+) (\d+)$", re.MULTILINE)
_TIMEOUT_SECONDS = 120


def _boot(kernel: Kernel) -> str:
    with tempfile.TemporaryDirectory(prefix="pibe-um-") as scratch:
        command = [
            # It gets a session of its own, because a panic signals the whole process group.
            require("setsid", "util-linux"),
            *(require("setpriv", "util-linux"), "--pdeathsig", "KILL"),
            *(require("taskset", "util-linux"), "--cpu-list", str(max(os.sched_getaffinity(0)))),
            *(str(kernel.vmlinux), "mem=256M", f"uml_dir={scratch}", "stderr=1", "quiet"),
            *(("pibe.epoch_ms=10",) if kernel.has("PIBE_JUMPSWITCH") else ()),
            *kernel.cmdline.split(),
        ]
        try:
            return run(command, cwd=Path(scratch), timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise PibeError(f"{kernel.name} did not halt in {_TIMEOUT_SECONDS} seconds") from None


def parse_timings(output: str) -> dict[str, float]:
    """Read the "result:" lines that the kernel printed, and return ticks per operation by test."""
    timings = {name: int(ticks) / int(count) for name, ticks, count in _RESULT.findall(output)}
    # The mix is printed last.
    if MIX not in timings:
        raise PibeError(f"the kernel halted before it had timed every test:\n{output}")
    return timings


def time_operations(kernel: Kernel) -> dict[str, float]:
    """Boot once, and return the time of one operation of each test, in ticks of the TSC."""
    output = _boot(kernel)
    if "pibe_defence=" in kernel.cmdline and "\ndefence: chosen\n" not in output:
        raise PibeError(f"{kernel.vmlinux} ignored {kernel.cmdline}; build it again")
    return parse_timings(output)


def train(kernel: Kernel) -> bytes:
    """Return the profile of the ten loops, from a kernel with CONFIG_PIBE_PROFILE."""
    output = _boot(kernel)
    profile = re.search(r"^profile:\n(.*)^end of profile$", output, re.MULTILINE | re.DOTALL)
    if not profile:
        raise PibeError(f"{kernel.name} printed no profile:\n{output}")
    return profile[1].encode()
