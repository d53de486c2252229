# SPDX-License-Identifier: GPL-2.0
"""pibe record: count the kernel's calls while a command runs."""

import argparse
import sys

from pibe import export, output
from pibe.cli import Subparsers
from pibe.counters import Counters
from pibe.errors import PibeError
from pibe.workload import Workload
from pibe_kbuild.dispatch import warn


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PibeError("there is no command to profile; run 'pibe record -o FILE -- COMMAND'")
    output.check_writable(args.output)
    counters = Counters(args.debugfs)
    # The command's own output must not end up in the profile.
    stdout = sys.stderr if args.output == output.STDOUT else sys.stdout

    with Workload(command, stdout=stdout.fileno()) as workload, counters.borrowed():
        counters.set_counting(False)
        counters.reset()
        counters.set_counting(True)
        status = workload.run()
        counters.set_counting(False)
        export.save(counters.read_edges(), counters.edges_path, args.output)
    if status:
        warn(f"{command[0]} ended with status {status}; the profile covers what it did until then")
    return status


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "record",
        help="profile the running kernel while a command runs",
        usage="%(prog)s [-h] -o FILE [--debugfs DIR] -- COMMAND...",
        description="Reset the kernel's counters, count on all CPUs while COMMAND runs, and save "
        "the profile. The exit status is COMMAND's.",
    )
    export.add_options(parser)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="the workload")
    parser.set_defaults(run=run)
