# SPDX-License-Identifier: GPL-2.0
"""pibe record: profile the kernel while a command runs."""

import argparse
import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from pibe import export
from pibe.profiles import output
from pibe.record import recording
from pibe.record.workload import Workload
from pibe.sampling.options import add_kernel_options
from pibe.support.counters import Counters
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.atomic import write_atomically
from pibe_kbuild.dispatch import warn

_EXAMPLES = {
    "pibe record -o build.profile -- make -j8": "profile the kernel during a command",
    "pibe record -o web.profile --vmlinux ~/linux/vmlinux -- sleep 60": "sample it for a minute",
    "pibe record -o web.samples --raw -- sleep 60": "sample here, and 'pibe import' elsewhere",
    "pibe record -o vm.profile --source timer -F 10000 -- sleep 60": "choose source and rate",
}


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PibeError("there is no command to profile; run 'pibe record -o FILE -- COMMAND'")
    output.check_writable(args.output)
    # The command's own output must not end up in the profile.
    stdout = sys.stderr if args.output == output.STDOUT else sys.stdout

    with Workload(command, stdout=stdout.fileno()) as workload, ExitStack() as cleanup:
        started = recording.start_best(args, cleanup)
        status = workload.run()
        content = started.stop()
        # No signal gets through before the recording is in a file.
        if started.is_profile:
            export.save(content, Counters(args.debugfs).edges_path, args.output)
        elif args.raw:
            output.write(args.output, content)
            print(f"pibe: saved the samples to {args.output}, for 'pibe import'", file=sys.stderr)
        else:
            kept = _keep(content, args.output)
    if not started.is_profile and not args.raw:
        _resolve(kept, args)
    if status:
        warn(f"{command[0]} ended with status {status}; the profile covers what it did until then")
    return status


def _keep(samples: bytes, destination: str) -> Path:
    """Save the samples beside the profile, without replacing those of an earlier recording."""
    beside = Path(destination)
    if destination == output.STDOUT or (beside.exists() and not beside.is_file()):
        beside = Path(tempfile.gettempdir(), "pibe")
    numbered = (Path(f"{beside}.{number}.samples") for number in itertools.count(2))
    paths = itertools.chain([Path(f"{beside}.samples")], numbered)
    path = next(path for path in paths if not os.path.lexists(path))
    write_atomically(path, samples)
    return path


def _resolve(kept: Path, args: argparse.Namespace) -> None:
    from pibe.sampling.sources import resolve_file
    from pibe.support.progress import spinner

    try:
        with spinner(export.RESOLVING):
            profile = resolve_file(kept, args.vmlinux, args.modules)
        export.save_sampled(profile, args.output)
    except BaseException:
        warn(f"the samples are kept; resolve them with 'pibe import {kept} -o FILE'")
        raise
    kept.unlink()


def _number(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least} to {most}")
        return int(text)

    return number


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "record",
        help="profile the running kernel while a command runs",
        usage="%(prog)s [-h] -o FILE [OPTION...] -- COMMAND...",
        description="Profile the kernel on all CPUs while COMMAND runs, from the best source that "
        "this machine has, and save the profile. The exit status is COMMAND's.",
    )
    export.add_options(parser)
    parser.add_argument(
        "--source",
        choices=recording.SOURCES,
        help="exact counters, the kernel's own sampler of branch records, branch records through "
        "BPF, or timer samples (default: the first of these that is there)",
    )
    rate = parser.add_mutually_exclusive_group()
    rate.add_argument(
        "-c",
        "--period",
        metavar="N",
        type=_number(1000, 10**9),
        help="branches between samples (default: 200000), or nanoseconds for the timer",
    )
    rate.add_argument(
        "-F",
        "--frequency",
        metavar="HZ",
        type=_number(1, 100_000),
        help="timer samples a second on each CPU (default: 5000)",
    )
    parser.add_argument(
        "--slots",
        metavar="N",
        type=_number(64, 2**24),
        help="room for distinct samples; raise it if some are dropped",
    )
    parser.add_argument(
        "--raw",
        action="store_true",
        help="save samples as they are, for 'pibe import' on a machine that has the vmlinux",
    )
    add_kernel_options(parser)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="the workload")
    add_examples(parser, _EXAMPLES)
    parser.set_defaults(run=run)
