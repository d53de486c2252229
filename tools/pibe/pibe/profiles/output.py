# SPDX-License-Identifier: GPL-2.0
"""Write a command's result to a file, a pipe, a device or standard output."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

from pibe.profiles import formats, inputs
from pibe.support.errors import PibeError
from pibe_kbuild.atomic import write_atomically
from pibe_kbuild.gzipped import GZIP_MAGIC

STDOUT = "-"


def check_writable(
    output: str, written: formats.Format = formats.PROFILE, *, made_from: str | None = None
) -> None:
    """Fail now if write() would fail later, or would replace `made_from`. Leave nothing behind."""
    if output == STDOUT:
        return
    path = Path(output)
    if output.endswith("/") or path.is_dir():
        raise _unwritable(output, "it names a directory")
    formats.check_name(output, written)
    if made_from and made_from != inputs.STDIN and _is_same_file(path, Path(made_from)):
        raise PibeError(f"cannot write {output}: it is the input; give -o another file")
    if path.exists() and not os.access(path, os.W_OK):
        raise _unwritable(output, "it is read-only")
    if not _is_stream(path):
        try:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
        except OSError as error:
            raise _unwritable(output, error.strerror) from None


def write(
    output: str, content: bytes, remedy: str = "give -o another file", mode: int | None = None
) -> None:
    """Write `content` to the output, in gzip if the name ends in .gz."""
    if output == STDOUT:
        sys.stdout.buffer.write(content)
        return
    path = Path(output)
    if formats.wants_gzip(output) and not content.startswith(GZIP_MAGIC):
        content = compress(content)
    try:
        if _is_stream(path):
            path.write_bytes(content)
        else:
            write_atomically(Path(os.path.realpath(path)), content, mode)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PibeError(f"cannot write {output}: {error.strerror}; {remedy}") from None


def compress(content: bytes) -> bytes:
    """Compress with gzip, without a time stamp, so that equal content gives equal files."""
    return gzip.compress(content, compresslevel=6, mtime=0)


def _is_same_file(first: Path, second: Path) -> bool:
    return first.is_file() and second.exists() and first.samefile(second)


def _is_stream(path: Path) -> bool:
    """Return whether this is a pipe or a device, which an atomic rename would destroy."""
    return path.exists() and not path.is_file()


def _unwritable(output: str, cause: str | None) -> PibeError:
    return PibeError(f"cannot write {output}: {cause}; give -o a file in a writable directory")
