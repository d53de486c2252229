# SPDX-License-Identifier: GPL-2.0
"""Build, count and time the kernels of the evaluation, and report."""

import argparse

from pibe.lab.bench import comparison
from pibe.lab.bench.comparison import DEFENDED
from pibe.lab.bench.native import overheads
from pibe.lab.bench.native.command import time_kernels
from pibe.lab.bench.paper import report, sections
from pibe.lab.bench.presentation import present
from pibe.lab.building.builder import obtain
from pibe.lab.kernels.definitions import BASELINE
from pibe.lab.kernels.workspace import Workspace
from pibe.support.progress import Steps

_ESSENTIAL = (BASELINE, DEFENDED, "pibe")


def run(args: argparse.Namespace) -> int:
    workspace = Workspace.from_environment()
    names = [*sections.COUNTED, *(f"um-{name}" for name in sections.TIMED if args.rounds)]
    with Steps() as steps:
        if args.no_build:
            optional = (name for name in names if name.removeprefix("um-") not in _ESSENTIAL)
            missing = [name for name in optional if not workspace.kernel(name).vmlinux.exists()]
            names = [name for name in names if name not in missing]
            if missing:
                steps.note(f"Not built, and so not measured: {', '.join(missing)}")
        kernels = obtain(names, workspace, steps, as_they_are=args.no_build)
        x86 = {name: kernels.pop(name) for name in sections.COUNTED if name in kernels}
        outcomes = comparison.measure([*x86.values()], [sections.SUITE], steps, workspace.results)
        timings = time_kernels(kernels, args.rounds, steps, workspace.results) if kernels else {}

    timed = {name: overheads.compare(t, timings[BASELINE]).loops for name, t in timings.items()}
    results = sections.evaluate(sections.Evidence(x86, outcomes, timed))
    present(report, results, args)
    comparison.check_no_leaks(outcomes)
    return 0
