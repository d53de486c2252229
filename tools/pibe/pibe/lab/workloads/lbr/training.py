# SPDX-License-Identifier: GPL-2.0
"""Make a profile of the training run from emulated branch records, with no call counters."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import training, workload
from pibe.lab.workloads.lbr import windows
from pibe.sampling import perf_text, sources
from pibe_kbuild.profile import Profile, format_profile

# The periods are prime, so that no loop keeps in step with them. Each gives 40,000 to 50,000
# windows.
PERIODS = {"branches": 1009, "instructions": 7001}


def record(
    kernel: Kernel,
    periods: Mapping[str, int] = PERIODS,
    suites: Sequence[str] = training.SUITES,
    divisor: int = 1,
    cmdline: str = "",
) -> dict[str, windows.Records]:
    """Run `suites`, and return their windows by the event whose period ended them."""
    script = f"sleep {workload.IDLE_SECONDS}\nsampled {workload.driver_command(suites, divisor)}"
    return windows.record(kernel, script, periods, cmdline=f"nokaslr {cmdline}").windows


def resolve(kernel: Kernel, records: windows.Records) -> Profile:
    """Turn windows into a profile, by the code that "pibe import" uses for perf's text."""
    resolver, samples = perf_text.read(windows.as_text(records), kernel.name, kernel.vmlinux, [])
    return resolver.profile(samples)


def train(kernel: Kernel) -> bytes:
    """Return a profile from windows of 32 records. The kernel needs no profiling option."""
    records = record(kernel, {"branches": PERIODS["branches"]})["branches"]
    return format_profile(resolve(kernel, records))


def fingerprint() -> str:
    """Return a hash of what decides the profile, other than the kernel."""
    sampling = Path(sources.__file__).parent
    directories = (windows.SOURCES, sampling, sampling.with_name("image"))
    files = [path for directory in directories for path in sorted(directory.glob("*.[chp]*"))]
    content = b"".join(path.read_bytes() for path in files)
    return hashlib.sha256(training.fingerprint().encode() + content).hexdigest()
