# SPDX-License-Identifier: GPL-2.0
"""Unpack the files of stock Linux that the installer reads, from each release that Debian offers.

Each release is unpacked once, under $PIBE_BUILD/releases. "make releases" runs this file as a
program, to do that ahead of the tests.
"""

import os
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

from pibe.installer import layout, table
from pibe.lab import apt
from pibe.lab.kernels.native import sources as native_sources
from pibe.lab.kernels.source import DEBIAN_TARBALL
from pibe.lab.kernels.workspace import Workspace
from pibe.lab.result_cache import digest
from pibe.support.errors import PibeError
from pibe.support.paths import OVERLAY
from pibe.support.programs import run

LINE = "6.12"
PACKAGE = f"linux-source-{LINE}"
# The releases of Debian that carry this line.
CODENAMES = ("bookworm", "trixie")
SUITES = ("", "-updates", "-proposed-updates", "-backports")

TABLE = table.load(sorted((OVERLAY / layout.HOOKS / LINE).rglob("*.toml")))


def members():
    entries = [*TABLE.hooks, *TABLE.assumptions, *table.load([native_sources._HOOKS]).hooks]
    features = [each for entry in entries for each in (entry.only_if, entry.unless) if each]
    names = {each.file for each in entries + features}
    # tar would call a name missing if it came out with its directory.
    return sorted(
        name
        for name in names
        if not any(name.startswith(other) for other in names - {name} if other.endswith("/"))
    )


def cached(label, get_tarball):
    """Return the tree for `label`. get_tarball(SCRATCH) is called only if it is not there yet."""
    parent = Workspace.from_environment().root / "releases"
    tree = parent / f"{label}-{digest(members())[:12]}"
    if not tree.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unpack-", dir=parent) as scratch:
            names = [f"{PACKAGE}/{name}" for name in members()]
            run(["tar", "--no-same-owner", "-xf", get_tarball(Path(scratch)), *names], cwd=scratch)
            try:
                Path(scratch, PACKAGE).rename(tree)
            except OSError:
                # Another process may have been quicker.
                if not tree.exists():
                    raise
    return tree


def installed():
    """Return the tree of the release that this machine has installed, which needs no network."""
    return cached(f"installed-{DEBIAN_TARBALL.stat().st_mtime_ns}", lambda _: DEBIAN_TARBALL)


def sources():
    for address, suite in apt.mirrors():
        for codename in CODENAMES:
            for suffix in ["-security"] if suite.endswith("-security") else SUITES:
                yield f"deb {address} {codename}{suffix} main"


def update(private):
    """Update apt's lists. A suite may be absent, but an unreachable one might hide a release."""
    try:
        private.run("apt-get", "update", "--error-on=any")
    except PibeError as error:
        complaints = re.findall(r"\bE: .*", str(error))
        if not complaints or not all("does not have a Release file" in c for c in complaints):
            raise


@cache
def offered():
    """Return the trees by release, oldest first, each from the release's newest package."""
    with tempfile.TemporaryDirectory() as work:
        private = apt.Apt(Path(work), sorted(set(sources())))
        update(private)

        def download(version, scratch):
            private.run("apt-get", "download", f"{PACKAGE}={version}")
            [archive] = Path(work).glob("*.deb")
            run(["dpkg-deb", "--extract", archive, scratch])
            archive.unlink()
            return scratch / DEBIAN_TARBALL.relative_to("/")

        newest_first = re.findall(r"\| *(\S+) *\|", private.run("apt-cache", "madison", PACKAGE))
        versions = {version.partition("-")[0]: version for version in reversed(newest_first)}
        return {
            release: cached(version, lambda scratch, version=version: download(version, scratch))
            for release, version in versions.items()
        }


def linked_copy(tree, to):
    """Copy a tree by hard links. Replace its files, since writing to one changes the cache."""
    return shutil.copytree(tree, to, symlinks=True, copy_function=link_or_copy)


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


if __name__ == "__main__":
    installed()
    print("Debian offers Linux", ", ".join(offered()))
