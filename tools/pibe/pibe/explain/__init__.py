# SPDX-License-Identifier: GPL-2.0
"""pibe explain: say what became of a function's calls and returns, and why."""

import argparse
from pathlib import Path

from pibe.profiles import listing
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.dispatch import printable


def add_build_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "-C",
        "--build",
        metavar="DIR",
        type=Path,
        help="where 'make pibe-optimize' put the kernel (default: this directory or one above "
        "it, then $KBUILD_OUTPUT, then the demo's kernel)",
    )


def run(args: argparse.Namespace) -> int:
    from pibe.explain.account import give_account
    from pibe.explain.builds import find_links
    from pibe.explain.lookup import find_function
    from pibe.explain.text import format_account

    account = give_account(find_function(find_links(args.build), args.function))
    if args.json:
        listing.print_json(account)
    else:
        print(*map(printable, format_account(account, args.limit)), sep="\n")
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "explain",
        help="say what became of a function's calls and returns",
        description="Say which of a function's calls and returns were inlined, promoted, switched "
        "or thunked in an optimised kernel or module, and why. Runs are estimated from the "
        "profile.",
    )
    parser.add_argument("function", metavar="FUNCTION", help="NAME or FILE:NAME")
    add_build_option(parser)
    listing.add_limit(parser)
    parser.add_argument("--json", action="store_true", help="print every call, as JSON")
    add_examples(
        parser,
        {
            "pibe explain vfs_read": "in the kernel's build directory",
            "pibe explain -C ~/build kernel/fork.c:copy_signal": "one of several static functions",
            "pibe explain -C ~/driver my_xmit": "in an out-of-tree module",
            "pibe explain --json tcp_sendmsg": "for a script",
        },
    )
    parser.set_defaults(run=run)
