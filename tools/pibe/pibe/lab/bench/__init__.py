# SPDX-License-Identifier: GPL-2.0
"""pibe bench: count the thunks, bare branches and instructions that kernels execute."""

import argparse
import importlib
from collections.abc import Container
from pathlib import Path

from pibe.support.charts import check_chart_path
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples

DEFAULT_KERNELS = ("defended", "pibe")
DEFAULT_SUITES = ("lmbench", "held-out")


# For each mode, this names its module and the _OPTIONS that it accepts. The modules are slow to
# import, so only the chosen one is loaded.
_MODES = {
    "apps": ("pibe.lab.bench.apps.command", {"kernel", "sites", "cross"}),
    "native": ("pibe.lab.bench.native.command", {"kernel"}),
    "paper": ("pibe.lab.bench.paper.command", set()),
    "tracing": ("pibe.lab.bench.tracing.command", {"sites"}),
    "kvm": ("pibe.lab.bench.timed.kvm", {"kernel"}),
    "running": ("pibe.lab.bench.timed.running", {"against"}),
}
_COUNTING_OPTIONS = {"kernel", "suite", "sites"}
_OPTIONS = (*sorted(_COUNTING_OPTIONS), "against", "cross")

_EXAMPLES = {
    "pibe bench --kernel paper --kernel llvm-pgo --kernel pibe": "count PIBE and two of its peers",
    "pibe bench --apps": "count PIBE and its peers on nginx, Redis and four other programs",
    "pibe bench --paper --chart paper.svg": "repeat the PIBE paper's evaluation",
    "pibe bench --running --json > before.json": "time this machine, then boot another kernel",
    "pibe bench --running --against before.json": "and compare the two",
}


def _check_options(args: argparse.Namespace, allowed: Container[str]) -> None:
    for option in _OPTIONS:
        if getattr(args, option) and option not in allowed:
            mode = f"with --{args.mode}" if args.mode else "to counts"
            raise PibeError(f"--{option} does not apply {mode}; leave it out")
    if args.rounds < 2 and (args.rounds, args.mode) != (0, "paper"):
        raise PibeError("an interval needs --rounds 2 or more")
    if args.mode != "native" and any(name.startswith("um-") for name in args.kernel or ()):
        raise PibeError("QEMU cannot boot User-Mode Linux; add --native, and leave out the um-")
    check_chart_path(args.chart)


def run(args: argparse.Namespace) -> int:
    if not args.mode:
        _check_options(args, _COUNTING_OPTIONS)
        return _run_counted(args)
    module, options = _MODES[args.mode]
    _check_options(args, options)
    return int(importlib.import_module(module).run(args))


def _run_counted(args: argparse.Namespace) -> int:
    from pibe.lab.bench import comparison, report
    from pibe.lab.bench.presentation import present
    from pibe.lab.building.builder import obtain
    from pibe.lab.kernels.workspace import Workspace
    from pibe.support.progress import Steps

    names = comparison.with_baselines(args.kernel or DEFAULT_KERNELS)
    suites = list(dict.fromkeys(args.suite or DEFAULT_SUITES))
    workspace = Workspace.from_environment()
    with Steps() as steps:
        kernels = list(obtain(names, workspace, steps, as_they_are=args.no_build).values())
        outcomes = comparison.measure(kernels, suites, steps, workspace.results, sites=args.sites)
    present(report, outcomes, args)
    comparison.check_no_leaks(outcomes)
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="count the thunks that kernels execute, or time them",
        description="Count, under QEMU, the thunks, bare branches and instructions that each "
        "kernel executes per operation. Kernels that are missing or stale are built first, "
        "under $PIBE_BUILD (default: build). An interrupted run resumes where it stopped.",
    )
    parser.add_argument(
        "--kernel",
        action="append",
        metavar="NAME",
        help="defended, pibe, paper, llvm-pgo, jumpswitch, call-switches or another of the manual; "
        f"may be repeated (default: {' and '.join(DEFAULT_KERNELS)}); its baseline is measured too",
    )
    parser.add_argument(
        "--suite",
        action="append",
        choices=(*DEFAULT_SUITES, "general", "lmbench-unseen"),
        help=f"may be repeated (default: {' and '.join(DEFAULT_SUITES)})",
    )
    parser.add_argument(
        "--sites",
        type=_count,
        default=0,
        metavar="N",
        help="list the N places that add most to the residual",
    )
    parser.add_argument(
        "--no-build",
        action="store_true",
        help="measure the kernels as they are; NAME may then be any directory in kernels/",
    )
    modes = parser.add_mutually_exclusive_group()
    for mode, purpose in {
        "apps": "count on real programs, which are downloaded; --kernel then defaults to paper, "
        "call-switches, llvm-pgo and pibe, trained on them",
        "native": "time system calls on this CPU, in User-Mode Linux; --kernel then defaults to "
        "defended, paper, pibe and optimized",
        "paper": "the PIBE paper's evaluation: each defence, budgets, targets, branches and size",
        "tracing": "count what it costs that tracers see every call, with and without hooks",
        "kvm": "time the kernels in guests; this needs hardware virtualisation",
        "running": "time the kernel that is running; this needs no kernel build and no root",
    }.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=purpose)
    parser.add_argument(
        "--cross",
        action="store_true",
        help="with --apps: measure pibe trained on nginx alone, and on dbench alone",
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="FILE",
        help="with --running: compare with what --running --json printed on another boot",
    )
    parser.add_argument(
        "--rounds",
        type=_count,
        default=20,
        metavar="N",
        help="time each kernel N times (default: %(default)s); with --paper, 0 only counts",
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the summary as SVG, or as FILE.png"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, no tables")
    add_examples(parser, _EXAMPLES)
    parser.set_defaults(run=run)
