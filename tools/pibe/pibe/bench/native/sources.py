# SPDX-License-Identifier: GPL-2.0
"""Put the benchmark's kernel code into a tree. It is no part of the overlay that users install."""

from pathlib import Path

from pibe.installer import git
from pibe_kbuild.atomic import write_if_changed

_FILES = Path(__file__).with_name("um")
_PATCH = Path(__file__).with_name("um.patch")
_DIRECTORY = "arch/um/pibe"
_APPLIED_PATCH = f"{_DIRECTORY}/applied.patch"


def read() -> dict[str, bytes]:
    """Return the files by their names in the tree."""
    paths = [path for path in _FILES.glob("[!.]*[!~]") if path.is_file()]
    files = {f"{_DIRECTORY}/{path.name}": path.read_bytes() for path in paths}
    return {**files, _APPLIED_PATCH: _PATCH.read_bytes()}


def _patch_stock_files(tree: Path) -> dict[str, bytes]:
    """Return them with this patch in place of the one that was applied before."""
    applied = [tree / _APPLIED_PATCH] if (tree / _APPLIED_PATCH).exists() else []
    found = {name: (tree / name).read_bytes() for name in git.patched_names([*applied, _PATCH])}
    return git.apply([_PATCH], git.apply(applied, found, "--reverse"))


def install(tree: Path) -> None:
    """Files that are current keep their times, and a patch that does not apply changes none."""
    files = read()
    patched = _patch_stock_files(tree)

    directory = tree / _DIRECTORY
    directory.mkdir(exist_ok=True)
    for name, content in (files | patched).items():
        write_if_changed(tree / name, content)
    for obsolete in set(directory.iterdir()) - {tree / name for name in files}:
        obsolete.unlink()
    (directory / "objtool.sh").chmod(0o755)
