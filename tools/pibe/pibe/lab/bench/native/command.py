# SPDX-License-Identifier: GPL-2.0
"""Build the kernels, time them in turn, and report."""

import argparse
from collections.abc import Mapping
from statistics import median

from pibe.lab.bench import comparison
from pibe.lab.bench.comparison import DEFENDED
from pibe.lab.bench.native import model, overheads, report
from pibe.lab.bench.presentation import present
from pibe.lab.bench.rounds import Timings, time_in_turn
from pibe.lab.building.builder import obtain
from pibe.lab.kernels.definitions import BASELINE, KERNELS, VARIANTS
from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads.user_mode import time_operations
from pibe.support.errors import PibeError
from pibe.support.host_cpu import describe_cpu
from pibe.support.progress import Steps

DEFAULT_KERNELS = ("defended", "paper", "pibe", "optimized")
_USER_MODE = [name.removeprefix("um-") for name in (*KERNELS, *VARIANTS) if name.startswith("um-")]
TIMED_KERNELS = (
    *DEFAULT_KERNELS,
    *(name for name in _USER_MODE if name not in (*DEFAULT_KERNELS, BASELINE, "profile")),
)


def time_kernels(
    kernels: Mapping[str, Kernel], rounds: int, steps: Steps, cache: ResultCache
) -> dict[str, list[Timings]]:
    """Return the times of each boot, by the kernel's name without its prefix "um-"."""
    subjects = {name.removeprefix("um-"): kernel for name, kernel in kernels.items()}
    inputs = {name: [kernel.vmlinux, kernel.cmdline] for name, kernel in subjects.items()}
    with cache.until_finished(inputs) as finished:
        return time_in_turn(subjects, time_operations, rounds, steps, finished)


def run(args: argparse.Namespace) -> int:
    # The baseline and "defended" are always timed, because the model is fitted to them.
    names = list(dict.fromkeys([BASELINE, DEFENDED, *(args.kernel or DEFAULT_KERNELS)]))
    if unknown := [name for name in names if name not in (BASELINE, *TIMED_KERNELS)]:
        raise PibeError(f"--native cannot time {unknown[0]}; it has {', '.join(TIMED_KERNELS)}")

    workspace = Workspace.from_environment()
    x86_names = [name for name in names if name in KERNELS or name in VARIANTS]
    with Steps() as steps:
        wanted = [*x86_names, *(f"um-{name}" for name in names)]
        kernels = obtain(wanted, workspace, steps, as_they_are=args.no_build)
        x86 = [kernels.pop(name) for name in x86_names]
        outcomes = comparison.measure(x86, ["lmbench"], steps, workspace.results)
        timings = time_kernels(kernels, args.rounds, steps, workspace.results)

    counted = {name: outcome.suites["lmbench"].tests for name, outcome in outcomes.items()}
    prices = model.fit(*((timings[name], counted[name]) for name in (BASELINE, DEFENDED)))
    baseline = timings[BASELINE]
    results = report.Results(
        cpu=describe_cpu(),
        rounds=args.rounds,
        baseline_ticks={test: median(boot[test] for boot in baseline) for test in baseline[0]},
        overheads={name: overheads.compare(timings[name], baseline) for name in names},
        prices=prices,
        modelled={name: prices.overhead(counted[name], counted[BASELINE]) for name in counted},
    )

    present(report, results, args)
    comparison.check_no_leaks(outcomes)
    return 0
