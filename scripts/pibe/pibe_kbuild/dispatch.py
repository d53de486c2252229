# SPDX-License-Identifier: GPL-2.0
"""Run one subcommand, and turn its failures into a line of text and an exit status."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence

from pibe_kbuild.errors import PibeError
from pibe_kbuild.streams import finish_output, standard_streams

_OUT_OF_MEMORY = "out of memory; free some, or raise the limit of this process"


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or hide."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def tell(message: str) -> None:
    """Print a message on standard error.

    It is escaped first, since it may quote names from profiles and the output of other programs.
    """
    lines = map(printable, message.expandtabs().split("\n"))
    print("pibe:", "\n".join(lines), file=sys.stderr)


def describe(error: PibeError | OSError) -> str:
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return _OUT_OF_MEMORY
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}; check that path and its permissions"
    return str(error)


def warn(message: str) -> None:
    tell(f"warning: {message}")


def add_subcommands(parser: argparse.ArgumentParser, modules: Iterable[str]) -> None:
    """Import each of `modules`, and let its add_parser(subparsers) add a subcommand.

    That function must set the default `run` to a function from the arguments to an exit status.
    """
    subparsers = parser.add_subparsers(metavar="SUBCOMMAND", required=True)
    for module in modules:
        importlib.import_module(module).add_parser(subparsers)


def dispatch(
    parser: argparse.ArgumentParser,
    modules: Iterable[str],
    argv: Sequence[str] | None,
    error_status: int = 1,
) -> int:
    def subcommand() -> int:
        add_subcommands(parser, modules)
        args = parser.parse_args(argv)
        status: int = args.run(args)
        return status

    return run_command(subcommand, error_status)


def run_command(command: Callable[[], int], error_status: int = 1) -> int:
    """Run `command`, and turn any failure into a message and an exit status.

    The command's own status is returned only if it ran to its end and all its output was written.
    """
    with standard_streams():
        try:
            try:
                return command()
            finally:
                finish_output()
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except MemoryError:
            # Nothing may be allocated until the exception has let go of the command's data.
            message = _OUT_OF_MEMORY
        except (PibeError, OSError) as error:
            message = describe(error)
        except ImportError as error:
            message = _describe_import(error)
        except Exception as error:
            message = _describe_unexpected(error)
        tell(f"error: {message}")
        return error_status


def _describe_import(error: ImportError) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the Python package {error.name}; install pibe with pip"
    # numpy wraps the loader's one-line error in a page of advice, so find the original.
    while isinstance(error.__context__, ImportError):
        error = error.__context__
    cause = " ".join(str(error).split())
    return f"cannot load a library: {cause}; allow more memory, or install pibe again"


def _describe_unexpected(error: Exception) -> str:
    if os.environ.get("PIBE_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return f"unexpected {cause}; unless memory ran out, report what PIBE_TRACEBACK=1 shows"
