# SPDX-License-Identifier: GPL-2.0
"""Unpack a module or a vmlinux that a distribution has compressed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xopen import xopen

from pibe.support.errors import PibeError

MAX_UNPACKED_BYTES = 2**31
SUFFIXES = (".gz", ".xz", ".zst")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield a temporary copy, or `path` if it is not compressed. Errors do not name the file."""
    if path.suffix not in SUFFIXES:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="pibe-unpacked-") as scratch:
        yield _unpack(path, Path(scratch, "plain"))


def _unpack(path: Path, plain: Path) -> Path:
    size = 0
    try:
        with xopen(path, "rb", threads=0) as packed, plain.open("wb") as file:
            while size <= MAX_UNPACKED_BYTES and (chunk := packed.read(2**20)):
                size += file.write(chunk)
    except Exception as error:  # each format's library has exceptions of its own
        raise PibeError(f"it cannot be unpacked ({error}); copy or build it again") from None
    if size > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES >> 30} GiB"
        raise PibeError(f"it unpacks to more than the limit of {limit}; unpack it yourself")
    return plain
