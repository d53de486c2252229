# SPDX-License-Identifier: GPL-2.0
"""Find an optimised build, and its links: vmlinux and each module are linked separately."""

import os
from pathlib import Path
from typing import NamedTuple

from pibe.explain.decisions import RELINK
from pibe.support.errors import PibeError
from pibe.support.paths import build_root


class LinkFiles(NamedTuple):
    binary: Path
    """vmlinux or a module."""

    @property
    def is_module(self) -> bool:
        return self.binary.suffix == ".ko"

    def report(self, kind: str) -> Path:
        """Return a file that the link left, as Makefile.link names it."""
        linked = self.binary.name if self.is_module else "vmlinux.o"
        return self.binary.with_name(f".{linked}.pibe-{kind}")


def find_links(build: Path | None) -> list[LinkFiles]:
    """Return the links that left a record of decisions, vmlinux first.

    `build` is a build directory or a single binary.
    """
    build = build or _default_build()
    if not build.exists():
        raise PibeError(f"{build} does not exist; name a kernel's build directory")
    links = [LinkFiles(build)] if build.is_file() else _links_in(build)
    if not links:
        raise PibeError(
            f"{build} has no vmlinux and no modules; name the directory that O= or M= named"
        )
    if recorded := [link for link in links if link.report("decisions").is_file()]:
        return recorded
    raise PibeError(
        f"{links[0].binary} has no record of an optimising link beside it; "
        f"name the directory that it was built in, or {RELINK}"
    )


def _links_in(directory: Path) -> list[LinkFiles]:
    order = directory / "modules.order"
    if order.is_file():
        modules = [(directory / name).with_suffix(".ko") for name in order.read_text().split()]
    else:
        modules = sorted(directory.glob("modules/*.ko"))
    return [LinkFiles(path) for path in (directory / "vmlinux", *modules) if path.is_file()]


def _default_build() -> Path:
    here = [Path.cwd(), *Path.cwd().parents]
    output = [Path(os.environ["KBUILD_OUTPUT"])] if os.environ.get("KBUILD_OUTPUT") else []
    demo = build_root() / "kernels/pibe"
    # Each directory of a tree has a modules.order, with names that start at the top.
    for directory in (*here, *output, demo):
        if _links_in(directory):
            return directory
    raise PibeError(
        "there is no kernel build in this directory or above it; name one with --build DIR"
    )
