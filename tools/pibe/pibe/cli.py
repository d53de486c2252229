# SPDX-License-Identifier: GPL-2.0
"""The pibe command line."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial

from pibe import __version__
from pibe.support.interruption import interruptible
from pibe.support.isolation import isolated
from pibe.support.usage import add_examples
from pibe_kbuild.dispatch import add_subcommands, dispatch, run_command

# Every start imports all of these, also on profiled machines that have only the standard
# library. Anything slow or third-party is imported inside the subcommand's run().
SUBCOMMANDS = (
    "pibe.install",
    "pibe.record",
    "pibe.export",
    "pibe.importer",
    "pibe.collector",
    "pibe.profiles.merge",
    "pibe.profiles.top",
    "pibe.profiles.diff",
    "pibe.profiles.convert",
    "pibe.explain",
    "pibe.report",
    "pibe.verify",
    "pibe.lab.bench",
    "pibe.lab.cost",
    "pibe.lab.demo",
    "pibe.completion",
)

# "pibe verify" exits with 1 for "not protected", so its errors use the status of "cannot tell".
VERIFY_ERROR = 3

_EXAMPLES = {
    "pibe install ~/linux": "put PIBE into a kernel tree",
    "pibe record -o web.profile -- sleep 60": "profile the running kernel for a minute",
    "pibe merge -o fleet.profile hosts/*.profile": "make one profile of many machines'",
    "pibe top fleet.profile": "see the hottest calls",
    "make -C ~/linux LLVM=1 pibe-optimize PROFILE=$PWD/fleet.profile": "build the hardened kernel",
    "pibe verify ~/linux/vmlinux": "check that it is protected",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    Without `argv`, it reads sys.argv and assumes that it owns the process, so it may fork.
    """
    parser = argparse.ArgumentParser(
        prog="pibe", description="Profile, optimise and harden a Linux kernel."
    )
    parser.add_argument("--version", action="version", version=f"pibe {__version__}")
    add_examples(parser, _EXAMPLES)
    # The script of "pibe completion" sets this. autocomplete() answers it, and ends the process.
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        add_subcommands(parser, SUBCOMMANDS)
        argcomplete.autocomplete(parser, always_complete_options=False)
    # OpenBLAS starts a thread and a buffer for each CPU, and raises SIGINT if it cannot. Nothing
    # here gains from them. putenv() does not change os.environ, which a recorded workload inherits.
    os.putenv("OPENBLAS_NUM_THREADS", "1")

    is_verify = (sys.argv[1:] if argv is None else list(argv))[:1] == ["verify"]
    command = partial(dispatch, parser, SUBCOMMANDS, argv, VERIFY_ERROR if is_verify else 1)
    with interruptible():
        if is_verify and argv is None:
            return run_command(partial(isolated, command), VERIFY_ERROR)
        return command()
