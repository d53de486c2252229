# SPDX-License-Identifier: GPL-2.0
"""pibe install: put the overlay into a kernel tree, or take it out."""

import argparse
import sys
from pathlib import Path

from pibe.support import paths
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.dispatch import warn


def install(tree: Path) -> int:
    """Install or upgrade the overlay, and return the number of files that changed."""
    from pibe.installer import layout, transaction

    plan = transaction.install(tree, layout.overlay_for(tree, paths.OVERLAY))
    for name in plan.kept_edits:
        warn(f"{tree / name} differs from PIBE's version; your edit was kept")
    return len(plan.changes)


def remove(tree: Path) -> int:
    """Restore the tree, and return the number of files that changed."""
    from pibe.installer import transaction

    return len(transaction.remove(tree).changes)


def as_patch(tree: Path) -> bytes:
    """Return what install() would do, as a patch."""
    from pibe.installer import layout, patch

    return patch.of_install(tree, layout.overlay_for(tree, paths.OVERLAY))


def run(args: argparse.Namespace) -> int:
    if args.patch:
        sys.stdout.buffer.write(as_patch(args.tree))
        return 0
    if args.remove:
        changed = remove(args.tree)
        outcome = "PIBE removed" if changed else "PIBE is not installed"
    else:
        changed = install(args.tree)
        outcome = "PIBE installed" if changed else "PIBE is up to date"
    print(f"{args.tree}: {outcome} (files changed: {changed})")
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "install",
        help="put PIBE into a kernel source tree",
        description="Put PIBE into a kernel source tree, or upgrade it there.",
    )
    parser.add_argument("tree", metavar="TREE", type=Path, help="the top of the source tree")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--remove", action="store_true", help="restore the tree instead")
    instead.add_argument(
        "--patch",
        action="store_true",
        help="change nothing, and print PIBE as a patch for the tree",
    )
    add_examples(
        parser,
        {
            "pibe install ~/linux": "install, or upgrade after updating PIBE",
            "pibe install --remove ~/linux": "restore the stock tree",
            "pibe install --patch ~/linux > pibe.patch": "for debian/patches or a spec file",
        },
    )
    parser.set_defaults(run=run)
