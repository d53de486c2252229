# SPDX-License-Identifier: GPL-2.0
"""pibe demo: build, profile, optimise, verify and compare a small kernel."""

import argparse
from dataclasses import replace
from pathlib import Path

from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples
from pibe.verify.findings import DEFENCES
from pibe.verify.running import parse_status, status_faults


def check_status(status: str) -> None:
    """Check that a kernel's debugfs status shows a profile, and every defence on."""
    fields = parse_status(status)
    faults = status_faults(fields, frozenset(DEFENCES))
    if fields.get("profile", "none") == "none":
        faults.append("it names no profile")
    if faults:
        raise PibeError(f"the optimised kernel booted, but {' and '.join(faults)}:\n{status}")


def run(args: argparse.Namespace) -> int:
    from pibe.lab import bench, guest
    from pibe.lab.bench import comparison, report
    from pibe.lab.building.builder import build
    from pibe.lab.kernels.workspace import Workspace
    from pibe.support.progress import Steps

    workspace = Workspace.from_environment()
    workspace = replace(workspace, linux=args.linux or workspace.linux)
    with Steps() as steps:
        kernels = build(comparison.with_baselines(bench.DEFAULT_KERNELS), workspace, steps)
        optimized = workspace.kernel("pibe")
        with steps.step(f"Booting {optimized.name}"):
            status = guest.boot(optimized.image, "cat /sys/kernel/debug/pibe/status").check().output
            check_status(status)
        outcomes = comparison.measure(kernels, bench.DEFAULT_SUITES, steps, workspace.results)

    print(f"\n$ make pibe-optimize PROFILE={workspace.profile}")
    print(optimized.read_record().summary)
    print(f"\n# cat /sys/kernel/debug/pibe/status\n{status}")
    report.print_tables(outcomes)
    comparison.check_no_leaks(outcomes)
    print(f"No hardened kernel executed a bare branch. They are in {optimized.directory.parent}.")
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="build, profile, optimise, verify and compare a small kernel",
        description="Take a small kernel through every step of PIBE, under $PIBE_BUILD (default: "
        "build). Whatever is current from an earlier run is reused.",
    )
    parser.add_argument(
        "--linux",
        metavar="PATH",
        type=Path,
        help="a tarball or tree of Linux, which is only read (default: $PIBE_LINUX, or else the "
        "one that was used last, or else Debian's)",
    )
    add_examples(
        parser,
        {
            "PIBE_BUILD=~/pibe-build pibe demo": "keep the kernels there",
            "pibe demo --linux ~/linux": "build them from a copy of that tree",
        },
    )
    parser.set_defaults(run=run)
