# SPDX-License-Identifier: GPL-2.0
"""Run one subcommand, and turn its failures into a line of text and an exit status."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Iterable, Sequence

from pibe_kbuild.errors import PibeError


def warn(message: str) -> None:
    print(f"pibe: warning: {message}", file=sys.stderr)


def dispatch(
    parser: argparse.ArgumentParser, modules: Iterable[str], argv: Sequence[str] | None
) -> int:
    """Each module has add_parser(subparsers), which sets the default `run` to fn(args) -> int."""
    try:
        subparsers = parser.add_subparsers(metavar="SUBCOMMAND", required=True)
        for module in modules:
            importlib.import_module(module).add_parser(subparsers)
        args = parser.parse_args(argv)
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (PibeError, OSError) as error:
        print(f"pibe: error: {error}", file=sys.stderr)
        return 1
