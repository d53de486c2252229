# SPDX-License-Identifier: GPL-2.0
"""pibe export: save what the running kernel has counted so far."""

import argparse
import sys
from pathlib import Path

from pibe import output
from pibe.cli import Subparsers
from pibe.counters import Counters, add_debugfs_option
from pibe_kbuild.profile import parse_profile, warn_if_dropped


def save(content: bytes, origin: Path, destination: str) -> None:
    """Write the kernel's text as it is, unless a build would refuse it."""
    profile = parse_profile(content, str(origin))
    warn_if_dropped(profile)
    output.write(destination, content)
    if destination != output.STDOUT:
        edges, calls = len(profile.counts), sum(profile.counts.values())
        print(f"pibe: saved {calls:,} calls on {edges:,} edges to {destination}", file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    output.check_writable(args.output)
    counters = Counters(args.debugfs)
    save(counters.read_edges(), counters.edges_path, args.output)
    return 0


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="the profile; - is standard output"
    )
    add_debugfs_option(parser)


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "export",
        help="save the running kernel's profile",
        description="Save what the running kernel has counted, and leave the counters alone.",
    )
    add_options(parser)
    parser.set_defaults(run=run)
