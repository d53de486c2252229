# SPDX-License-Identifier: GPL-2.0
"""Get the plain text out of a profile's file, however it was saved, at a bounded cost."""

from __future__ import annotations

import codecs
import io
from pathlib import Path
from typing import IO

from pibe_kbuild.errors import PibeError, ProfileError
from pibe_kbuild.gzipped import GZIP_MAGIC, unpacked

MAX_BYTES = 256 * 2**20
MAX_LINES = 5_000_000

RECORD = "record one with 'pibe record -o FILE -- COMMAND'"
COPY_AGAIN = "copy or record the profile again"
_SHORTEN = "leave out the profile's coldest edges, or use 'pibe merge' if you used cat"


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file)
    except FileNotFoundError:
        raise PibeError(f"{path}: no such profile; check the path, or {RECORD}") from None
    except IsADirectoryError:
        raise PibeError(f"{path}: this is a directory; name the profile's file") from None
    except OSError as error:
        raise PibeError(f"{path}: {error.strerror}; name a file that you can read") from None


def read_stream(stream: IO[bytes]) -> bytes:
    """Read the stream, but stop just past the size limit, so that check_size() refuses it."""
    # One read of the limit's size would map fresh pages for every file.
    content = io.BytesIO()
    while content.tell() <= MAX_BYTES and (chunk := stream.read(2**18)):
        content.write(chunk)
    return content.getvalue()


def plain_text(content: bytes, path: str) -> bytes:
    """Return valid UTF-8 with no byte order mark, in which only \\n ends a line."""
    if content.startswith(GZIP_MAGIC) and len(content) <= MAX_BYTES:
        content = read_stream(unpacked(io.BytesIO(content), path))
    check_size(content, path)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    _check_is_text(content, path)
    if not content.isascii():
        # Each of several concatenated files may start with a byte order mark.
        content = content.replace(codecs.BOM_UTF8, b"")
    if not content or content.isspace():
        raise ProfileError(path, 1, "the profile is empty", RECORD)
    return content


def check_size(text: bytes, path: str, remedy: str = _SHORTEN) -> None:
    def too_large(line: int, limit: str) -> ProfileError:
        return ProfileError(path, line, f"the text is larger than the limit of {limit}", remedy)

    if len(text) > MAX_BYTES:
        raise too_large(_line_at(text, MAX_BYTES), f"{MAX_BYTES >> 20} MiB")
    if len(text) > MAX_LINES:  # or else there is no need to count
        lines = text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
        if lines > MAX_LINES:
            raise too_large(MAX_LINES + 1, f"{MAX_LINES:,} lines")


def _check_is_text(content: bytes, path: str) -> None:
    remedy = "give the profile as UTF-8, either plain or all in gzip"
    try:
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        line = _line_at(content, error.start)
        raise ProfileError(path, line, "this is not UTF-8 text", remedy) from None
    if b"\0" in content:
        line = _line_at(content, content.index(0))
        raise ProfileError(path, line, "this is binary data, not UTF-8 text", remedy)


def _line_at(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1
