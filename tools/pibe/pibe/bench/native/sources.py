# SPDX-License-Identifier: GPL-2.0
"""Put the benchmark's kernel code into a tree. It is no part of the overlay that users install."""

import shutil
from pathlib import Path

from pibe.programs import require, run
from pibe_kbuild.atomic import write_if_changed

_HERE = Path(__file__).parent
_DIRECTORY = "arch/um/pibe"
_APPLIED_PATCH = f"{_DIRECTORY}/applied.patch"


def read() -> dict[str, bytes]:
    """Return the files by their names in the tree."""
    files = {f"{_DIRECTORY}/{path.name}": path.read_bytes() for path in (_HERE / "um").iterdir()}
    return {**files, _APPLIED_PATCH: (_HERE / "um.patch").read_bytes()}


def install(tree: Path) -> None:
    """Files that are current keep their times, so that nothing is rebuilt."""
    files = read()
    applied = tree / _APPLIED_PATCH
    patch = [require("patch", "patch"), "--strip=1", "--batch", "--no-backup-if-mismatch"]
    if applied.exists() and applied.read_bytes() != files[_APPLIED_PATCH]:
        run([*patch, "--reverse", "--input", applied], cwd=tree)
        applied.unlink()
    if not applied.exists():
        run([*patch, "--forward", "--input", _HERE / "um.patch"], cwd=tree)

    applied.parent.mkdir(exist_ok=True)
    for name, content in files.items():
        write_if_changed(tree / name, content)
    shutil.copymode(_HERE / "um/objtool.sh", tree / _DIRECTORY / "objtool.sh")
