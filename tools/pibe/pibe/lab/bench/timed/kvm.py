# SPDX-License-Identifier: GPL-2.0
"""Time the x86 kernels as guests of KVM."""

import argparse
import os
from pathlib import Path

from pibe.lab import guest
from pibe.lab.bench import DEFAULT_KERNELS, comparison
from pibe.lab.bench.counting import without_stock_thunks
from pibe.lab.bench.intervals import paired_overhead
from pibe.lab.bench.rounds import Timings, time_in_turn
from pibe.lab.bench.timed import report, stopwatch
from pibe.lab.building.builder import obtain
from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.lab.workloads import workload
from pibe.support.errors import PibeError
from pibe.support.host_cpu import cpu_fields, describe_cpu
from pibe.support.progress import Steps

_DEVICE = Path("/dev/kvm")
_SETTLING_SECONDS = 2


def why_no_kvm() -> str | None:
    """Return the reason why KVM cannot be used here, or None if it can."""
    # Some virtual machines have the device without the hardware, and their guests hang.
    if not {"vmx", "svm"} & set(cpu_fields()["flags"].split()):
        return "this CPU has no hardware virtualisation (vmx or svm in /proc/cpuinfo)"
    if not _DEVICE.exists():
        return f"{_DEVICE} is missing; load the module kvm_intel or kvm_amd"
    if not os.access(_DEVICE, os.R_OK | os.W_OK):
        return f"you may not open {_DEVICE}; join its group"
    return None


def time_in_guest(kernel: Kernel, cmdline: str = "") -> Timings:
    """Boot once and time the tests. The kernel selects its mitigations for this machine's CPU."""
    learning = workload.learning_script(["lmbench"]) if kernel.has("PIBE_JUMPSWITCH") else ""
    programs = {f"timed/{name}": program for name, program in stopwatch.programs().items()}
    result = guest.boot(
        kernel.image,
        f"cp /timed/* /tmp\ncd /tmp\nsleep {_SETTLING_SECONDS}\n{learning}\n{stopwatch.COMMAND}",
        files={**workload.guest_programs(), **programs},
        cpu="host",
        cmdline=f"{kernel.cmdline} {cmdline}",
        kvm=True,
    )
    return stopwatch.parse(result.check().output)


def run(args: argparse.Namespace) -> int:
    if cause := why_no_kvm():
        raise PibeError(f"{cause}. Without KVM, --native and --running still give real times")

    names = comparison.with_baselines(args.kernel or DEFAULT_KERNELS)
    workspace = Workspace.from_environment()
    with Steps() as steps:
        kernels = obtain(names, workspace, steps, as_they_are=args.no_build)
        inputs = {name: [kernel.image, kernel.cmdline] for name, kernel in kernels.items()}
        with workspace.results.until_finished([inputs, stopwatch.programs()]) as finished:
            rounds = time_in_turn(
                kernels,
                lambda kernel: time_in_guest(kernel, without_stock_thunks(kernel)),
                args.rounds,
                steps,
                finished,
            )

    samples = {name: report.by_test(timings) for name, timings in rounds.items()}
    overheads = {
        name: {test: paired_overhead(tests[test], samples[baseline][test]) for test in tests}
        for name, tests in samples.items()
        if (baseline := comparison.baseline_of(name)) != name
    }
    report.present(report.Results("timed in KVM guests", describe_cpu(), samples, overheads), args)
    return 0
