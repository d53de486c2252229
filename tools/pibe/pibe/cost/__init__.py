# SPDX-License-Identifier: GPL-2.0
"""pibe cost: what mitigations cost on this machine, and what PIBE would save."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pibe.profiles import inputs
from pibe.support.usage import Subparsers, add_examples

if TYPE_CHECKING:
    from pibe.cost.attribution import Attribution
    from pibe.cost.mitigations import Mitigations
    from pibe.support.progress import Steps

    # The last argument collects what could not be measured, each with its reason.
    FindShares = Callable[[argparse.Namespace, Mitigations, Steps, dict[str, str]], Attribution]

_EXAMPLES = {
    "pibe cost": "list the mitigations that are on, and time them",
    "pibe cost --profile web.profile": "estimate a workload's overhead, with and without PIBE",
    "pibe cost --profile web.profile --kernel-seconds 41.5": "the same, knowing its system time",
    "pibe cost --attribute": "boot guests with one mitigation off at a time",
}


def run(args: argparse.Namespace) -> int:
    from pibe.cost import command

    return command.run(args)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be a number above zero")
    return float(text)


def rounds(text: str) -> int:
    if int(text) < 2:
        raise argparse.ArgumentTypeError("an interval needs 2 or more")
    return int(text)


def add_parser(subparsers: Subparsers, find_shares: "FindShares") -> None:
    """`find_shares` carries out --attribute. It boots kernels, so the laboratory supplies it."""
    parser = subparsers.add_parser(
        "cost",
        help="time the mitigations on this CPU, and estimate what PIBE would save",
        description="List the mitigations that are on, and time thunks, switches and barriers on "
        "this CPU. That takes seconds and needs a C compiler, but neither root nor a kernel build.",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, no tables")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw a chart, as SVG or PNG")
    parser.add_argument(
        "--write-module",
        type=Path,
        metavar="DIR",
        help="only write the source of the module that times CR3 switches, IBPB and IBRS",
    )

    estimate = parser.add_argument_group("estimating a workload's overhead")
    estimate.add_argument("--profile", metavar="FILE", help=inputs.HELP)
    estimate.add_argument(
        "--kernel-seconds",
        type=seconds,
        metavar="S",
        help="the system time that the profiled work takes here (default: assumed from its calls)",
    )

    attribute = parser.add_argument_group("finding each mitigation's share")
    attribute.add_argument(
        "--attribute",
        action="store_true",
        help="run LMBench's operations in guests, each with one mitigation off; this builds a "
        "kernel under $PIBE_BUILD, and times it under KVM or else counts its instructions",
    )
    attribute.add_argument(
        "--cpu", metavar="MODEL", help="count on this CPU of QEMU's, such as Skylake-Client"
    )
    attribute.add_argument(
        "--kernel", metavar="NAME", help="as in 'pibe bench' (default: defended, with pibe=off)"
    )
    attribute.add_argument("--no-build", action="store_true", help="boot the kernel as it is")
    attribute.add_argument(
        "--rounds", type=rounds, metavar="N", help="under KVM: boots of each guest (default: 10)"
    )
    add_examples(parser, _EXAMPLES)
    parser.set_defaults(run=run, find_shares=find_shares)
