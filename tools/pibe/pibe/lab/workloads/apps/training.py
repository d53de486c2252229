# SPDX-License-Identifier: GPL-2.0
"""Record profiles of the real programs, with a kernel's call counters."""

from collections.abc import Sequence

from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.lab.result_cache import digest
from pibe.lab.workloads import training, workload
from pibe.lab.workloads.apps import session
from pibe.lab.workloads.apps.programs import PROGRAMS

# Training runs longer windows, so that starting the programs weighs less in the profile.
_SCALE = 3


def _script() -> str:
    return "".join(
        training.recorded(session.script(program, [_SCALE]), name)
        for name, program in PROGRAMS.items()
    )


def train(names: Sequence[str], kernel: Kernel) -> bytes:
    """Return a profile in which each of these programs has the same weight."""

    def record_each() -> dict[str, str]:
        result = workload.run_workload(kernel, _script(), files=session.files())
        return {name: profile.decode() for name, profile in result.files.items()}

    # One boot records every program, and the cache shares it among all choices of `names`.
    profiles = Workspace.from_environment().results.get([kernel.image, fingerprint()], record_each)
    return training.merged({name: profiles[name].encode() for name in names})


def fingerprint() -> str:
    """Return a hash of what decides the profile, other than the kernel."""
    return digest([_script(), session.files()])
