# SPDX-License-Identifier: GPL-2.0
"""What the subcommands need to add themselves, and their examples, to the command line."""

import argparse
import textwrap
from typing import TypeAlias

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_examples(parser: argparse.ArgumentParser, examples: dict[str, str]) -> None:
    """Each example maps a command line to what it is for."""
    # argparse either refills both description and epilog, or neither.
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.description = textwrap.fill(parser.description or "", 78)
    entries = (f"  # {purpose}\n  {command}" for command, purpose in examples.items())
    parser.epilog = "examples:\n" + "\n\n".join(entries)
