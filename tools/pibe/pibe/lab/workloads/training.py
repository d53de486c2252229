# SPDX-License-Identifier: GPL-2.0
"""Record a profile with a kernel's call counters. This is how the demo gets its profile."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import workload
from pibe.profiles.merger import Merger
from pibe_kbuild.profile import format_profile

SUITES = ("lmbench", "general")


def recorded(script: str, name: str = "edges") -> str:
    """Return a script that runs this one, and leaves its profile in /out/`name`."""
    return f"""
        pibe=/sys/kernel/debug/pibe
        echo 1 >$pibe/reset
        echo 1 >$pibe/enable
        {script}
        echo 0 >$pibe/enable
        cat $pibe/edges >/out/{name}
    """


def merged(profiles: Mapping[str, bytes]) -> bytes:
    """Merge profiles, giving each the same weight. The keys name them in error messages."""
    merger = Merger("file")
    for name, profile in profiles.items():
        merger.add(profile, name, weight=1)
    return format_profile(merger.result())


def train(kernel: Kernel, suites: Sequence[str] = SUITES, divisor: int = 1) -> bytes:
    """Return the profile of `suites` on a kernel with CONFIG_PIBE_PROFILE."""
    script = recorded(workload.driver_command(suites, divisor))
    return workload.run_workload(kernel, script).files["edges"]


def fingerprint() -> str:
    """Return a hash of what decides the profile, other than the kernel."""
    sources = [Path(__file__), Path(workload.__file__), workload.SOURCES / "hello.c"]
    sources += sorted(workload.SOURCES.glob("driver/*.[ch]"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
