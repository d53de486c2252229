# SPDX-License-Identifier: GPL-2.0
"""The pibe command line."""

import argparse
from collections.abc import Sequence
from typing import TypeAlias

from pibe import __version__
from pibe_kbuild.dispatch import dispatch

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

# Every start imports all of these, also on profiled machines that have only the standard
# library. Anything slow or third-party is imported inside the subcommand's run().
SUBCOMMANDS = (
    "pibe.install",
    "pibe.record",
    "pibe.export",
    "pibe.bench",
    "pibe.demo",
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pibe", description="Profile, optimise and harden a Linux kernel."
    )
    parser.add_argument("--version", action="version", version=f"pibe {__version__}")
    return dispatch(parser, SUBCOMMANDS, argv)
