# SPDX-License-Identifier: GPL-2.0
"""The build IDs that perf.data has for the host's kernel and modules.

perf files the kernel's under whatever vmlinux it found while recording, and `perf buildid-list`
does not print the flag that tells it from a program's. The layout is that of
tools/perf/Documentation/perf.data-file-format.txt.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from pibe.sampling import locate
from pibe.sampling.perf_text import KERNEL_FILE
from pibe.support.errors import PibeError

# The magic, the header's size; the data's offset and size; the first byte of the features' bitmap.
_PIPE_HEADER = struct.Struct("<8xQ")
_FILE_HEADER = struct.Struct("<40xQQ16xB")
_SECTION = struct.Struct("<QQ")
_FEATURE_BUILD_ID = 1 << 2

_RECORD = struct.Struct("<IHH")
_RECORD_BUILD_ID = 67
# After the record's header and a PID: the ID, padded with zeroes, and its size. The name follows.
_BUILD_ID = struct.Struct("<12x20sB3x")
_MISC_MODE, _MISC_HOST_KERNEL, _MISC_HAS_SIZE = 7, 1, 1 << 15

_MODULE = re.compile(r"\[(?!kernel\.).*\]|.*\.ko(\.\w+)?")


def read(path: Path, name: str) -> dict[str, str]:
    """Return the modules' build IDs by module_name(), and the kernel's under KERNEL_FILE."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            return dict(
                _entry(misc, record)
                for misc, record in _records(content)
                if misc & _MISC_MODE == _MISC_HOST_KERNEL
            )
        except struct.error:
            raise PibeError(f"{name}: the file is cut off or damaged; copy it again") from None


def _entry(misc: int, record: bytes) -> tuple[str, str]:
    build_id, size = _BUILD_ID.unpack_from(record)
    file = record[_BUILD_ID.size :].partition(b"\0")[0].decode(errors="replace")
    owner = locate.module_name(file) if _MODULE.fullmatch(file) else KERNEL_FILE
    return owner, (build_id[:size] if misc & _MISC_HAS_SIZE else build_id).hex()


def _records(content: mmap.mmap) -> Iterator[tuple[int, bytes]]:
    """Yield the records that hold build IDs.

    A file has them in a table of their own. Output that was piped has them among the samples.
    """
    is_piped = _PIPE_HEADER.unpack_from(content)[0] == _PIPE_HEADER.size
    start, stop = (_PIPE_HEADER.size, len(content)) if is_piped else _table(content)
    while start + _RECORD.size <= stop:
        kind, misc, size = _RECORD.unpack_from(content, start)
        if size < _RECORD.size:
            return
        if kind == _RECORD_BUILD_ID or not is_piped:
            yield misc, content[start : start + size]
        start += size


def _table(content: mmap.mmap) -> tuple[int, int]:
    """Return the start and the end of the table of build IDs.

    The samples are followed by the position of each feature that the header's bitmap lists.
    """
    data_start, data_size, features = _FILE_HEADER.unpack_from(content)
    if not features & _FEATURE_BUILD_ID or not data_size:
        return 0, 0
    earlier = (features & (_FEATURE_BUILD_ID - 1)).bit_count()
    entry = min(data_start + data_size + earlier * _SECTION.size, len(content))
    start, size = _SECTION.unpack_from(content, entry)
    return min(start, len(content)), start + size
