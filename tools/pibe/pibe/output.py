# SPDX-License-Identifier: GPL-2.0
"""Where record and export put a profile: a file, a pipe or device, or standard output."""

import os
import sys
import tempfile
from pathlib import Path

from pibe.errors import PibeError
from pibe_kbuild.atomic import write_atomically

STDOUT = "-"


def check_writable(output: str) -> None:
    """Fail now if write() would fail later, and leave nothing behind."""
    if output == STDOUT:
        return
    path = Path(output)
    if output.endswith("/") or path.is_dir():
        raise _unwritable(output, "it names a directory")
    if path.exists() and not os.access(path, os.W_OK):
        raise _unwritable(output, "it is read-only")
    if not _is_stream(path):
        try:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
        except OSError as error:
            raise _unwritable(output, error.strerror) from None


def write(output: str, content: bytes) -> None:
    if output == STDOUT:
        sys.stdout.buffer.write(content)
        return
    path = Path(output)
    try:
        if _is_stream(path):
            path.write_bytes(content)
        else:
            write_atomically(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise PibeError(
            f"cannot write {output}: {error.strerror}; "
            "the kernel still has the counts, so save them elsewhere with 'pibe export -o FILE'"
        ) from None


def _is_stream(path: Path) -> bool:
    """Renaming a file over a pipe or a device would destroy it."""
    return path.exists() and not path.is_file()


def _unwritable(output: str, cause: str | None) -> PibeError:
    return PibeError(f"cannot write {output}: {cause}; give -o a file in a writable directory")
