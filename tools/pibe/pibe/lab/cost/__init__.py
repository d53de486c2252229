# SPDX-License-Identifier: GPL-2.0
"""The parts of "pibe cost" that need the laboratory's kernels: --attribute, and its check."""

import argparse
from typing import TYPE_CHECKING

from pibe import cost
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers

if TYPE_CHECKING:
    from pibe.cost.attribution import Attribution
    from pibe.cost.mitigations import Mitigations
    from pibe.support.progress import Steps

_DEFAULT_KERNEL = "defended"
_DEFAULT_ROUNDS = 10


def _find_shares(
    args: argparse.Namespace, host: "Mitigations", steps: "Steps", not_measured: dict[str, str]
) -> "Attribution":
    # Every start of pibe imports this module, and these are slow to import.
    from pibe.cost.attribution import attribute
    from pibe.lab.bench.timed.kvm import why_no_kvm
    from pibe.lab.building.builder import obtain
    from pibe.lab.cost import guests
    from pibe.lab.kernels.workspace import Workspace

    name, workspace = args.kernel or _DEFAULT_KERNEL, Workspace.from_environment()
    if name.startswith("um-"):
        raise PibeError("User-Mode Linux has no mitigations to turn off; name an x86 kernel")
    kernel = obtain([name], workspace, steps, as_they_are=args.no_build)[name]
    reason = "--cpu asks for an emulated CPU" if args.cpu else why_no_kvm()
    if not reason:
        rounds = args.rounds or _DEFAULT_ROUNDS
        return attribute(guests.TimedGuests(kernel, rounds, workspace.results, steps), host)
    not_measured["attributed_time"] = reason
    cpu = args.cpu or guests.emulated_twin()
    counted = guests.CountedGuests(kernel, cpu, workspace.results, steps)
    return attribute(counted, None if args.cpu else host)


def add_parser(subparsers: Subparsers) -> None:
    cost.add_parser(subparsers, _find_shares)
