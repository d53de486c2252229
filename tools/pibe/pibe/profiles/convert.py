# SPDX-License-Identifier: GPL-2.0
"""pibe convert: write a profile in another tool's format."""

import argparse
import sys

from pibe.profiles import formats, inputs, llvm_sample, output
from pibe.profiles.folded import format_folded
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.profile import warn_if_dropped


def run(args: argparse.Namespace) -> int:
    wanted = formats.CONVERSIONS.get(args.format) or formats.named_by(args.output)
    if not wanted:
        raise PibeError(
            "the format is not clear; give --to folded (for a flame graph), --to pprof or --to llvm"
        )
    if wanted == formats.PPROF and args.output == output.STDOUT and sys.stdout.isatty():
        raise PibeError("pprof's format is binary; give -o FILE, or redirect the output")
    output.check_writable(args.output, wanted, made_from=args.file)
    profile = inputs.read_input(args.file)
    warn_if_dropped(profile)
    if wanted == formats.PPROF:
        from pibe.profiles.pprof import format_pprof

        output.write(args.output, format_pprof(profile))
    elif wanted == formats.LLVM:
        output.write(args.output, llvm_sample.format_llvm_sample(profile))
    else:
        output.write(args.output, format_folded(profile))
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "convert",
        help="write a profile for a flame graph, pprof or LLVM",
        description="Write a profile as folded stacks, which flame graph tools read, for pprof, "
        "or as LLVM's sample profile. "
        "Each stack is one edge: the caller, the functions inlined there, and the callee.",
    )
    parser.add_argument("file", metavar="FILE", nargs="?", default=inputs.STDIN, help=inputs.HELP)
    parser.add_argument(
        "--to",
        "--format",
        dest="format",
        choices=formats.CONVERSIONS,
        help="the format, unless OUT ends in .folded, .pprof, .pb.gz or .afdo",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", default=output.STDOUT, help="default: standard output"
    )
    add_examples(
        parser,
        {
            "pibe convert --to folded web.profile | flamegraph.pl > web.svg": "draw a flame graph",
            "pibe convert -o web.pb.gz web.profile && go tool pprof -top web.pb.gz": (
                "open it in pprof"
            ),
            "pibe convert -o web.afdo web.profile": "for Clang's -fprofile-sample-use",
        },
    )
    parser.set_defaults(run=run)
