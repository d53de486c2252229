# SPDX-License-Identifier: GPL-2.0
"""python -m pibe.kernels NAME...: build these kernels, and do nothing else."""

import argparse
import sys

from pibe.lab.building.builder import build
from pibe.lab.kernels.definitions import KERNELS
from pibe.lab.kernels.workspace import Workspace
from pibe.support.interruption import interruptible
from pibe.support.progress import Steps
from pibe_kbuild.dispatch import run_command


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m pibe.kernels",
        description="Build the kernels that are missing or stale, under $PIBE_BUILD (default: "
        "build). Several of these commands may run at once.",
    )
    parser.add_argument("names", metavar="NAME", nargs="+", help=", ".join(KERNELS))
    parser.add_argument(
        "--keep-profiles",
        action="store_true",
        help="use the profiles that exist as they are, and leave their kernels alone",
    )
    args = parser.parse_args()
    with interruptible(), Steps() as steps:
        build(args.names, Workspace.from_environment(), steps, keep_profiles=args.keep_profiles)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
