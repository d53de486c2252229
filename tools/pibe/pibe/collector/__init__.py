# SPDX-License-Identifier: GPL-2.0
"""pibe collector: build the program that samples kernels without PIBE."""

import argparse
from pathlib import Path

from pibe.collector import build
from pibe.profiles import formats, output
from pibe.support.usage import Subparsers, add_examples


def run(args: argparse.Namespace) -> int:
    path = str(Path(args.output, build.NAME)) if Path(args.output).is_dir() else args.output
    output.check_writable(path, formats.PROGRAM)
    output.write(path, build.compile_collector(), mode=0o755)
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "collector",
        help="build the BPF collector, to copy to other machines",
        description="Build the collector as one static program. It samples any x86-64 kernel, "
        "and needs no compiler, library or Python there.",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default=build.NAME,
        help="the program, or its directory (default: %(default)s)",
    )
    add_examples(
        parser,
        {
            f"pibe collector && scp {build.NAME} web1:": "build it, and copy it to a server",
            "pibe collector -o /usr/local/bin": "put it where 'pibe record' finds it",
        },
    )
    parser.set_defaults(run=run)
