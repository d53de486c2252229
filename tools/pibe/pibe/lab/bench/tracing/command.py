# SPDX-License-Identifier: GPL-2.0
"""Build the fleet kernels, count on each, and report."""

import argparse
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from pibe.lab.bench.presentation import present
from pibe.lab.bench.tracing import hooks, report, results, runs
from pibe.lab.bench.tracing.runs import BASELINE, FLEET, RUNS, UNTRACEABLE, Run
from pibe.lab.building.builder import obtain
from pibe.lab.kernels.workspace import Workspace
from pibe.support.errors import PibeError
from pibe.support.progress import Steps


def check_runs(counted: Mapping[tuple[str, str], Run]) -> None:
    """Raise an error if a run looks cheap for a wrong reason: a lost thunk, or a blind hook."""
    for (name, attached), each in counted.items():
        tests = [counts for suite in each.measurement.values() for counts in suite.values()]
        if name != BASELINE and (bare := [address for test in tests for address in test.bare]):
            place = each.code.place(min(bare))
            raise PibeError(f"{name} is hardened, yet it executed a bare branch at {place}")
        if blind := [hook for hook, calls in each.calls.items() if not calls]:
            raise PibeError(f"on {name}, {attached} saw no call of {', '.join(blind)}")


def run(args: argparse.Namespace) -> int:
    workspace = Workspace.from_environment()
    with Steps() as steps:
        # Compile before building, so that a missing library is reported at once.
        hooks.files()
        names = [BASELINE, UNTRACEABLE, FLEET]
        kernels = obtain(names, workspace, steps, as_they_are=args.no_build)

        def count_one(which: tuple[str, str]) -> Run:
            name, attached = which
            with steps.step(f"Counting on {name} ({attached})"):
                return runs.count(kernels[name], attached, workspace.results)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            counted = dict(zip(RUNS, pool.map(count_one, RUNS), strict=True))
    present(report, results.gather(kernels, counted, args.sites), args)
    check_runs(counted)
    return 0
