# SPDX-License-Identifier: GPL-2.0
"""Replace a file so that a reader sees all of the old content or all of the new."""

from __future__ import annotations

import os
from pathlib import Path

# A writer that is killed leaves a file of this name beside its target. "make clean" removes it.
TEMPORARY_GLOB = ".pibe-*.tmp"


def write_atomically(path: Path, content: bytes, mode: int | None = None) -> None:
    """Replace the file at `path` with `content` in one step.

    Without `mode`, the file keeps its permissions, or gets the umask's if it is new.
    """
    if mode is None and path.exists():
        mode = path.stat().st_mode & 0o7777
    temporary = path.with_name(TEMPORARY_GLOB.replace("*", f"{os.getpid()}-{os.urandom(4).hex()}"))
    try:
        with temporary.open("xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_if_changed(path: Path, content: bytes) -> None:
    """Write the file only if its content differs, so that make rebuilds nothing needlessly."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)
