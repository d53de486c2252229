# SPDX-License-Identifier: GPL-2.0
"""Unpack Debian's packages in the build directory. Nothing is installed, so no service starts."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pibe.lab import apt
from pibe.lab.kernels.workspace import Workspace
from pibe.lab.result_cache import digest
from pibe.support.programs import require, run


def unpacked(packages: Sequence[str]) -> Path:
    """Return a directory with the files of `packages`, and of dependencies that this host lacks.

    The first call downloads them, and later ones keep to those versions.
    """
    parent = Workspace.from_environment().root / "packages"
    root = parent / digest(sorted(set(packages)))[:12]
    if not root.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=parent) as scratch:
            work = Path(scratch)
            for archive in _download(packages, work):
                run([require("dpkg-deb", "dpkg"), "--extract", archive, work / "root"])
            # Another command may have unpacked the same packages in the meantime.
            if not root.exists():
                (work / "root").rename(root)
    return root


def _download(packages: Sequence[str], work: Path) -> list[Path]:
    sources = (f"deb {address} {suite} main non-free" for address, suite in apt.mirrors())
    private = apt.Apt(work, sources)
    private.run("apt-get", "update", "--error-on=any")
    options = ("--yes", "--download-only", "--reinstall", "--no-install-recommends")
    private.run("apt-get", "install", *options, *packages)
    return sorted(work.glob("archives/*.deb"))
