# SPDX-License-Identifier: GPL-2.0
"""Read samples from a stream that may be huge, or endless, at a cost that follows the samples.

A fleet's samples have no natural size, so the limits are on what comes with them.
"""

import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, TYPE_CHECKING

from pibe.support.errors import PibeError
from pibe_kbuild.gzipped import GZIP_MAGIC, unpacked
from pibe_kbuild.profile_file import MAX_BYTES, MAX_LINES

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

HEAD_BYTES = 4096
MAX_LINE = 2**20
# Text may be as large as a profile, and larger by this much for each record in it. Passing over
# that much takes about as long as reading the record.
LINES_PER_RECORD, BYTES_PER_RECORD = 16, 1024
MAX_COPY_BYTES = 16 * 2**30

# This stands in each of perf's records, 0xFROM/0xTO, and in each location, NAME+0xOFFSET/0xSIZE.
_RECORD_MARK = b"/0x"
_CHUNK_BYTES = 2**16


def opened(stream: IO[bytes], name: str) -> tuple[bytes, Iterator[bytes]]:
    """Return the start of the content, which may be in gzip, and all of it in chunks."""
    head, chunks = _peek(stream)
    return _peek(unpacked(_joined(chunks), name)) if head.startswith(GZIP_MAGIC) else (head, chunks)


def lines(chunks: Iterable[bytes], name: str) -> Iterator[str]:
    content = _joined(_mostly_records(chunks, name))
    text = io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise PibeError(
                f"{name}:{number}: the line is longer than the limit of {MAX_LINE >> 20} MiB; "
                "give one sample on each line"
            )
        yield line


def copy(chunks: Iterable[bytes], name: str, file: IO[bytes]) -> None:
    """Write binary content to a temporary `file`."""
    size = padding = 0
    for chunk in chunks:
        size += len(chunk)
        if chunk == chunk[:1] * len(chunk):
            padding += len(chunk)
        if size > MAX_COPY_BYTES or padding > MAX_BYTES:
            limit = f"{MAX_COPY_BYTES >> 30} GiB, or {MAX_BYTES >> 20} MiB of padding"
            raise PibeError(
                f"{name}: it is larger than the limit for a pipe or gzip ({limit}); "
                "save it as a plain file, and name that"
            )
        file.write(chunk)
    file.flush()


def _mostly_records(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    size = line_ends = records = 0
    for chunk in chunks:
        size += len(chunk)
        line_ends += max(chunk.count(b"\n"), chunk.count(b"\r") if b"\r" in chunk else 0)
        records += chunk.count(_RECORD_MARK)
        if line_ends > MAX_LINES + LINES_PER_RECORD * records:
            limit = f"{MAX_LINES:,} lines, and {LINES_PER_RECORD}"
        elif size > MAX_BYTES + BYTES_PER_RECORD * records:
            limit = f"{MAX_BYTES >> 20} MiB, and {BYTES_PER_RECORD >> 10} KiB"
        else:
            yield chunk
            continue
        raise PibeError(
            f"{name}:{line_ends}: the text is larger than the limit of {limit} more for each of "
            f"its {records:,} records so far; leave out the lines that hold no sample"
        )


def _peek(stream: IO[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the stream's start, and all of it in chunks.

    A pipe's peek() may give just one byte.
    """
    head = stream.read(HEAD_BYTES)
    return head, chain([head], iter(partial(stream.read, _CHUNK_BYTES), b""))


def _joined(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Chunks(chunks), _CHUNK_BYTES)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if size := self._current.readinto(buffer):
            return size
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)
