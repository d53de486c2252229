# SPDX-License-Identifier: GPL-2.0
"""Sample the training run with timer interrupts, which gives the kernel `timed` its profile."""

import hashlib
import shlex
from pathlib import Path

from pibe.collector import build
from pibe.lab import guest
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import training, workload
from pibe.sampling.sources import resolve_samples
from pibe_kbuild.profile import format_profile

# The periods are in nanoseconds, and a reproducible guest runs one instruction per nanosecond. Such
# a guest has no jitter, so a single timer would keep interrupting a loop at the same few places.
# Two timers with different periods disturb each other enough to avoid that.
_PERIODS = (37_000, 43_000)
# By the host's clock, an emulated instruction takes far longer than a nanosecond, so the periods
# are multiplied by this.
_SLOWER_ON_HOST_CLOCK = 20
RUNS = 3

_PACKAGE = Path(__file__).parents[2]
_RESOLVER = sorted([*_PACKAGE.glob("image/*.py"), *_PACKAGE.glob("sampling/**/*.py")])


def sample(kernel: Kernel, runs: int = RUNS, *, host_clock: bool = False) -> str:
    """Return the collector's samples of `runs` training runs. Idle time is not sampled."""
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
