# SPDX-License-Identifier: GPL-2.0
"""Record a fleet kernel's profile, in which the driver and the containers weigh the same."""

from pibe.lab.kernels.workspace import Kernel
from pibe.lab.result_cache import digest
from pibe.lab.workloads import containers, training, workload


def _script() -> str:
    return containers.SETUP + training.recorded(containers.command())


def train(kernel: Kernel) -> bytes:
    """Return the profile, on a kernel with CONFIG_PIBE_PROFILE."""
    result = workload.run_workload(kernel, _script(), files=containers.files(kernel))
    return training.merged({"driver": training.train(kernel), "containers": result.files["edges"]})


def fingerprint() -> str:
    """Return a hash of what decides the profile, other than the kernel."""
    return digest([training.fingerprint(), _script(), containers.programs()])
