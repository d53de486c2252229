# SPDX-License-Identifier: GPL-2.0
"""pibe bench --apps: choose the kernels, count on each, and report."""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pibe.lab.bench import comparison
from pibe.lab.bench.apps import report
from pibe.lab.bench.counting import Measurement, count_script
from pibe.lab.bench.presentation import present
from pibe.lab.building.builder import obtain
from pibe.lab.kernels.definitions import CROSS_TRAINED
from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads.apps import session
from pibe.lab.workloads.apps.programs import PROGRAMS
from pibe.support.progress import Steps

# With --apps, the usual names stand for the kernels that were trained on the real programs.
_BUILT_AS = {
    "pibe": "apps-pibe",
    "paper": "apps-paper",
    "llvm-pgo": "apps-llvm-pgo",
    "demo-pibe": "pibe",
}
_DEFAULT_KERNELS = (*report.PEERS, "pibe")

# A JumpSwitch kernel first learns from three short rounds, which are not reported. The pause
# between rounds gives its learner time to run.
_LEARNING_SCALES = (1, 1, 1)
_FORGET = "echo 1 >/sys/kernel/debug/pibe/jumpswitch/relearn"


def choose_kernels(names: Sequence[str], *, cross: bool) -> dict[str, str]:
    """Return each kernel's name in the report, by its name in the build directory."""
    wanted = [*names, *CROSS_TRAINED] if cross else names or _DEFAULT_KERNELS
    shown = {_BUILT_AS.get(name, name): name for name in wanted}
    return {name: shown.get(name, name) for name in comparison.with_baselines(list(shown))}


def count(kernel: Kernel, cache: ResultCache) -> Measurement:
    """Return the counts by program, then by test."""
    forget, learning = (_FORGET, _LEARNING_SCALES) if kernel.has("PIBE_JUMPSWITCH") else ("", ())
    scripts = (
        forget + session.script(program, [*learning, program.measured_scale])
        for program in PROGRAMS.values()
    )
    return count_script(kernel, "".join(scripts), session.files(), cache=cache)


def run(args: argparse.Namespace) -> int:
    names = choose_kernels(args.kernel or (), cross=args.cross)
    workspace = Workspace.from_environment()
    with Steps() as steps:
        # Download before building, so that a missing mirror is reported at once.
        with steps.step("Getting the programs"):
            session.files()
        kernels = obtain(list(names), workspace, steps, as_they_are=args.no_build)

        def count_one(name: str) -> Measurement:
            with steps.step(f"Running the programs on {name}"):
                return count(kernels[name], workspace.results)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            counted = dict(zip(kernels, pool.map(count_one, kernels), strict=True))
    by_build = comparison.compare_kernels(list(kernels.values()), counted, args.sites)
    outcomes = {names[name]: outcome for name, outcome in by_build.items()}

    present(report, outcomes, args)
    comparison.check_no_leaks(outcomes)
    return 0
