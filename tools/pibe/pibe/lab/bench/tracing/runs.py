# SPDX-License-Identifier: GPL-2.0
"""The counted boots of the fleet kernels. Each does the same work, with other hooks attached."""

from dataclasses import dataclass

from pibe.lab.bench import counting
from pibe.lab.bench.counting import Measurement
from pibe.lab.bench.tracing import hooks
from pibe.lab.bench.tracing.code import Code
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads import containers, workload

BASELINE, UNTRACEABLE, FLEET = "fleet-baseline", "fleet-lto", "fleet"

# What is attached in a run is one of these two, or one of hooks.KINDS.
NOTHING, DETACHED = "nothing", "detached"

# Each run is named by its kernel and by what is attached.
RUNS = (
    *((kernel, NOTHING) for kernel in (BASELINE, UNTRACEABLE, FLEET)),
    *((kernel, kind) for kind in hooks.KINDS for kernel in (BASELINE, FLEET)),
    (FLEET, DETACHED),
)

_SUITES = ("lmbench", "lmbench-unseen", "held-out")


@dataclass(frozen=True)
class Run:
    measurement: Measurement
    code: Code
    calls: dict[str, int]
    """How many calls each hook saw, if hooks were attached during the work."""


def _script(attached: str) -> str:
    # As in training, the driver runs before netfilter is loaded.
    work = f"""
        {workload.driver_command(_SUITES)}
        {containers.SETUP}
        {containers.command()}
        cat /proc/modules >/out/modules
    """
    if attached in hooks.KINDS:
        return hooks.attached(attached, work)
    if attached == DETACHED:
        visits = "".join(hooks.attached(kind, "hello >/dev/null") for kind in hooks.KINDS)
        return f"{visits}sleep {workload.IDLE_SECONDS}\n{work}"
    return work


def count(kernel: Kernel, attached: str, cache: ResultCache | None) -> Run:
    """Boot a fleet kernel, and count the driver's suites and the container workload."""
    recording = counting.record(
        kernel,
        _script(attached),
        containers.files(kernel) | hooks.files(),
        by_address=attached not in hooks.KINDS,
        cache=cache,
    )
    return Run(
        recording.measurement,
        Code(kernel, recording.files["modules"]),
        hooks.calls_seen(recording.files[attached]) if attached in hooks.KINDS else {},
    )
