# SPDX-License-Identifier: GPL-2.0
"""pibe report: one HTML page about an optimised kernel, or about a profile."""

import argparse
from pathlib import Path

from pibe.explain import add_build_option
from pibe.profiles import formats, inputs, output
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.dispatch import tell
from pibe_kbuild.profile import warn_if_dropped


def run(args: argparse.Namespace) -> int:
    from pibe.report.page import render

    output.check_writable(args.output, formats.PAGE, made_from=args.file)
    if args.file is None or Path(args.file).is_dir():
        from pibe.report.of_kernel import kernel_figures

        figures = kernel_figures(Path(args.file) if args.file else args.build)
    else:
        from pibe.report.of_profile import profile_figures

        profile = inputs.read_input(args.file)
        warn_if_dropped(profile)
        figures = profile_figures(profile)
    output.write(args.output, render(figures).encode())
    if args.output != output.STDOUT:
        tell(f"wrote {args.output}")
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "report",
        help="write an HTML page about an optimised kernel or a profile",
        description="Write one self-contained HTML page about an optimised vmlinux: its hot call "
        "graph, where thunks still run, its size by subsystem and its exemptions. Given a "
        "profile, show what a profile alone can.",
    )
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("file", metavar="PROFILE", nargs="?", help=inputs.HELP)
    add_build_option(subject)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="pibe-report.html",
        help="where to write; - is standard output (default: %(default)s)",
    )
    add_examples(
        parser,
        {
            "pibe report": "in the kernel's build directory",
            "pibe report -C ~/build -o kernel.html": "from anywhere",
            "pibe report web.profile": "before any kernel is built from it",
        },
    )
    parser.set_defaults(run=run)
