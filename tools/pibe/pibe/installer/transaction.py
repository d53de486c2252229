# SPDX-License-Identifier: GPL-2.0
"""Carry out a plan so that the next run can pick up from any point of interruption."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibe.installer.layout import Layer
from pibe.installer.plan import Plan, plan_install, plan_removal
from pibe.support.errors import PibeError
from pibe_kbuild.atomic import TEMPORARY_GLOB, write_if_changed


def install(tree: Path, layer: Layer) -> Plan:
    with _locked(tree):
        return _commit(tree, plan_install(tree, layer))


def remove(tree: Path) -> Plan:
    with _locked(tree):
        return _commit(tree, plan_removal(tree))


@contextmanager
def _locked(tree: Path) -> Iterator[None]:
    if not tree.is_dir():
        raise PibeError(f"{tree} is not a directory; name an unpacked kernel source tree")
    descriptor = os.open(tree, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _commit(tree: Path, plan: Plan) -> Plan:
    for name in plan.changes:
        _require_writable(tree / name)

    # The manifest admits both versions of every file for as long as either may be there.
    both = plan.new.union(plan.old)
    for directory in {(tree / name).parent for name in (plan.record, *both.added, *both.patched)}:
        for leftover in directory.glob(TEMPORARY_GLOB):
            leftover.unlink()
    both.save(tree / plan.record)

    for name, file in plan.changes.items():
        path = tree / name
        if file:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_if_changed(path, file.content)
            path.chmod(file.mode)
        else:
            path.unlink(missing_ok=True)

    for name in sorted(plan.old.directories - plan.new.directories, reverse=True):
        _remove_empty_directories(tree / name)
        if (tree / name).exists():
            plan.new.directories.add(name)
    plan.new.save(tree / plan.record)
    return plan


def _require_writable(path: Path) -> None:
    directory = next(parent for parent in path.parents if parent.exists())
    if not os.access(directory, os.W_OK):
        raise PibeError(f"{directory} is not writable; work on a copy of the tree that you own")


def _remove_empty_directories(top: Path) -> None:
    for directory, _, _ in os.walk(top, topdown=False):
        if not any(Path(directory).iterdir()):
            Path(directory).rmdir()
