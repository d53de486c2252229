# SPDX-License-Identifier: GPL-2.0
"""Write an install as a patch that GNU patch and git apply both take."""

import difflib
from pathlib import Path

from pibe.installer.edits import split_lines
from pibe.installer.layout import File, Layer, kernel_version
from pibe.installer.plan import plan_install
from pibe.support.errors import PibeError

# The two fields are those by which Debian describes a patch.
_HEADER = """\
Subject: Add PIBE to Linux {version}
Origin: pibe install --patch

PIBE makes retpolines, return retpolines and LVI fences nearly free.
See Documentation/pibe.rst.

"""


def of_install(tree: Path, layer: Layer) -> bytes:
    """Return the patch that installs `layer` into `tree`.

    It includes the installer's record, so that "pibe install" can later upgrade the patched tree.
    """
    if (tree / layer.record).exists():
        raise PibeError(
            f"{tree} has PIBE already, so a patch for it would not be whole; take the earlier "
            "patch off, or run pibe install --remove"
        )
    plan = plan_install(tree, layer)
    files = plan.changes | {layer.record: File(plan.new.encode(), 0o644)}
    diffs = (_diff(tree, name, file) for name, file in sorted(files.items()) if file)
    return (_HEADER.format(version=kernel_version(tree)) + "".join(diffs)).encode("latin-1")


def _diff(tree: Path, name: str, file: File) -> str:
    if b"\0" in file.content:
        raise PibeError(f"{name} is binary, which a patch cannot carry; remove it from PIBE")
    header = f"diff --git a/{name} b/{name}\n"
    if (tree / name).exists():
        old_name, old = f"a/{name}", (tree / name).read_bytes()
    else:
        old_name, old = "/dev/null", b""
        header += f"new file mode 100{file.mode:o}\n"
    lines = (split_lines(content.decode("latin-1")) for content in (old, file.content))
    return header + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(next(lines), next(lines), old_name, f"b/{name}")
    )
