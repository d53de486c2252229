# SPDX-License-Identifier: GPL-2.0
"""Which files the overlay has, where they go in a kernel tree, and what builds add to them."""

import gzip
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pibe.installer import table
from pibe.support.errors import PibeError

HOOKS = "scripts/pibe/hooks"
RECORD = ".pibe-install.json"
_SOURCES = (
    "Documentation/pibe.rst",
    "Documentation/pibe/**/*",
    "Kconfig.pibe",
    "arch/x86/include/asm/pibe*.h",
    "arch/x86/pibe/**/*",
    "include/asm-generic/pibe*.h",
    "include/linux/pibe*.h",
    "kernel/pibe/**/*",
    "scripts/pibe/**/*",
    "selftests/pibe/**/*",
)
_LEFT_OUT = re.compile(rf"^{HOOKS}/|^scripts/pibe/plugin/test/|/__pycache__/|/\.[^/]*/|~$")
_MOVED = {
    "scripts/pibe/objtool/": "tools/objtool/pibe/",
    "selftests/pibe/": "tools/testing/selftests/pibe/",
}

# What an in-tree build writes into PIBE's directories, and what PIBE makes it write elsewhere.
_PRODUCTS = (
    *("*.[ao]", "*.ko", "*.so", "*.mod", "*.mod.c", "*.dwo", "*.gcno", "*.pyc"),
    *(".*.cmd", ".*.d", ".*.tmp", ".*.pibe-*", "modules.order", "Module.symvers"),
    "scripts/pibe/general.txt",
    "scripts/pibe/profile.txt",
    "tools/testing/selftests/pibe/inat-tables.c",
)
PRODUCTS_ELSEWHERE = (".vmlinux.o.pibe-*", "include/generated/pibe-profile.h")


class File(NamedTuple):
    content: bytes
    mode: int


class Layer(NamedTuple):
    """All that one install puts into a tree."""

    files: dict[str, File]
    table: table.Table
    record: str = RECORD
    """The file in the tree that says what was done there."""


def overlay_for(tree: Path, overlay: Path) -> Layer:
    version = kernel_version(tree)
    line = ".".join(version.split(".")[:2])
    if not (overlay / HOOKS / line).is_dir():
        supported = ", ".join(sorted(path.name for path in (overlay / HOOKS).iterdir()))
        raise PibeError(f"{tree} is Linux {version}, which is not supported; use Linux {supported}")
    hooks = table.load(sorted((overlay / HOOKS / line).rglob("*.toml")))
    return Layer(overlay_files(overlay), hooks)


def overlay_files(overlay: Path) -> dict[str, File]:
    """Return the overlay's files by their names in a kernel tree."""
    files = {}
    for pattern in _SOURCES:
        for path in sorted(overlay.glob(pattern)):
            name = path.relative_to(overlay).as_posix()
            if path.is_file() and not _LEFT_OUT.search(name):
                mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
                content = path.read_bytes()
                # A kernel tree holds only text, since a patch can carry nothing else.
                if path.suffix == ".gz":
                    name, content = name.removesuffix(".gz"), gzip.decompress(content)
                files[_destination(name)] = File(content, mode)
    return files


def _destination(name: str) -> str:
    for source, destination in _MOVED.items():
        if name.startswith(source):
            return destination + name.removeprefix(source)
    return name


def kernel_version(tree: Path) -> str:
    """Return the version in full, such as 6.12.95 or 7.1.0-rc2."""
    makefile = tree / "Makefile"
    if makefile.is_file() and (tree / "Kconfig").is_file():
        text = makefile.read_text(encoding="latin-1")
        fields = dict(reversed(re.findall(r"^([A-Z]+)[ \t]*:?=[ \t]*([^\s#]*)", text, re.M)))
        if "VERSION" in fields and "PATCHLEVEL" in fields:
            numbers = (fields.get(name) for name in ("VERSION", "PATCHLEVEL", "SUBLEVEL"))
            return ".".join(filter(None, numbers)) + str(fields.get("EXTRAVERSION", ""))
    raise PibeError(
        f"{tree} is not a kernel source tree; name the directory with Kconfig and the top Makefile"
    )


def is_build_product(name: str, installed: Collection[str]) -> bool:
    """Return whether a build made this file. That includes programs such as PIBE's selftests."""
    return f"{name}.c" in installed or any(map(PurePosixPath(name).match, _PRODUCTS))
