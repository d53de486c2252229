# SPDX-License-Identifier: GPL-2.0
"""Unpack gzip data as a stream, with a bound on the work that one read can take."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import IO, TYPE_CHECKING

from pibe_kbuild.errors import PibeError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

GZIP_MAGIC = b"\x1f\x8b"
# Padding, headers and empty members unpack to nothing. A limit on the unpacked size would never
# stop an endless run of them, so they have a limit of their own.
MAX_IDLE_BYTES = 2**20

_PIECE_BYTES = 2**16


def unpacked(packed: IO[bytes], name: str) -> IO[bytes]:
    """Return a stream of the unpacked data.

    If the data is bad, reading raises a PibeError whose message starts with `name`.
    """
    return io.BufferedReader(_Unpacked(packed, name), _PIECE_BYTES)


class _Packed:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.idle_bytes = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.idle_bytes += len(data)
        if self.idle_bytes > MAX_IDLE_BYTES:
            raise gzip.BadGzipFile(f"more than {MAX_IDLE_BYTES >> 20} MiB of it holds nothing")
        return data


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: IO[bytes], name: str) -> None:
        self._packed = _Packed(packed)
        self._file = gzip.GzipFile(fileobj=self._packed, mode="rb")
        self._name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        self._packed.idle_bytes = 0
        try:
            return self._file.readinto1(memoryview(buffer)[:_PIECE_BYTES])
        except EOFError:
            fault = "cut off"
        except (gzip.BadGzipFile, zlib.error) as error:
            fault = f"damaged ({error})"
        raise PibeError(f"{self._name}: the gzip data is {fault}; copy or record it again")
