# SPDX-License-Identifier: GPL-2.0
"""The training run as a timer sees it, which gives the kernel `timed` its profile."""

import hashlib
import shlex
from pathlib import Path

from pibe.collector import build
from pibe.lab import guest
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import training, workload
from pibe.sampling.sources import resolve_samples
from pibe_kbuild.profile import format_profile

# In nanoseconds, which are instructions in a reproducible guest. It has no noise either, so a
# lone timer soon meets a loop at the same few places. Two disturb each other.
_PERIODS = (37_000, 43_000)
# The emulator takes far longer than a nanosecond over an instruction.
_SLOWER_ON_HOST_CLOCK = 20
RUNS = 3

_PACKAGE = Path(__file__).parents[2]
_RESOLVER = sorted([*_PACKAGE.glob("image/*.py"), *_PACKAGE.glob("sampling/**/*.py")])


def sample(kernel: Kernel, runs: int = RUNS, *, host_clock: bool = False) -> str:
    """Return the collector's samples. Sampling only the command spares the idle time."""
    command = "; ".join([workload.driver_command(training.SUITES)] * runs)
    periods = [period * (_SLOWER_ON_HOST_CLOCK if host_clock else 1) for period in _PERIODS]
    collectors = " ".join(
        f"{build.NAME} --source timer --only-command --period {period} -o /out/{period} --"
        for period in periods
    )
    result = guest.boot(
        kernel.image,
        f"{collectors} sh -ec {shlex.quote(command)}",
        files={**workload.guest_programs(), f"bin/{build.NAME}": build.compile_collector()},
        reproducible=not host_clock,
        timeout=1800,
    ).check()
    return "".join(result.files[str(period)].decode() for period in periods)


def train(kernel: Kernel) -> bytes:
    lines = sample(kernel).splitlines()
    return format_profile(resolve_samples(lines, "timer samples", kernel.vmlinux, []))


def fingerprint() -> str:
    """Return a hash of what decides the profile, other than the kernel."""
    sources = b"".join(path.read_bytes() for path in [Path(__file__), *_RESOLVER])
    return hashlib.sha256(
        sources + (training.fingerprint() + build.fingerprint()).encode()
    ).hexdigest()
