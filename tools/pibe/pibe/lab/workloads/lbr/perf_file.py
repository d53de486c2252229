# SPDX-License-Identifier: GPL-2.0
"""Write windows as `perf record -a -j any` would, for perf itself to read.

The layout is that of tools/perf/Documentation/perf.data-file-format.txt and linux/perf_event.h.
"""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pibe.image.binary import Binary
from pibe.lab.workloads.lbr.windows import Records
from pibe.sampling.perf_data import MAGIC
from pibe.sampling.perf_text import KERNEL_FILE

_HEADER = struct.Struct("<8s2Q6Q32s")
_ATTR_SIZE, _BRANCH_SAMPLE_TYPE_OFFSET = 128, 72
_TYPE_HARDWARE, _BRANCH_INSTRUCTIONS, _PERIOD = 0, 4, 1009
_SAMPLE_IP, _SAMPLE_TID, _SAMPLE_BRANCH_STACK = 1 << 0, 1 << 1, 1 << 11
_BRANCH_KERNEL, _BRANCH_ANY = 1 << 1, 1 << 3
_PREDICTED = 1 << 1
_RECORD_MMAP, _RECORD_SAMPLE = 1, 9
_MISC_KERNEL, _MISC_BUILD_ID_SIZE = 1, 1 << 15
_HEADER_BUILD_ID, _HEADER_OSRELEASE, _HEADER_BRANCH_STACK = 2, 4, 15


class Text(NamedTuple):
    """Where the code of the kernel or of a module lies. The kernel's `file` is KERNEL_FILE."""

    file: str
    extent: range
    build_id: str
    filed_under: str = ""
    """The file name under which perf.data lists its build ID, if that is not `file`."""


def kernel_text(vmlinux: Binary, offset: int = 0) -> Text:
    extent = range(vmlinux.text.start + offset, vmlinux.text.stop + offset)
    return Text(KERNEL_FILE, extent, vmlinux.build_id or "")


def write(path: Path, windows: Records, texts: Sequence[Text], release: str) -> None:
    attr = struct.pack(
        "<IIQQQ",
        _TYPE_HARDWARE,
        _ATTR_SIZE,
        _BRANCH_INSTRUCTIONS,
        _PERIOD,
        _SAMPLE_IP | _SAMPLE_TID | _SAMPLE_BRANCH_STACK,
    ).ljust(_BRANCH_SAMPLE_TYPE_OFFSET, b"\0")
    attr += struct.pack("<Q", _BRANCH_KERNEL | _BRANCH_ANY)
    # An empty section of event IDs follows it.
    attr = attr.ljust(_ATTR_SIZE + 16, b"\0")

    data = b"".join([*map(_mapping, texts), *map(_sample, windows)])
    features = {
        _HEADER_BUILD_ID: b"".join(map(_build_id, texts)),
        _HEADER_OSRELEASE: struct.pack("<I", len(_string(release))) + _string(release),
        _HEADER_BRANCH_STACK: b"",
    }
    data_start = _HEADER.size + len(attr)
    position, index = data_start + len(data) + 16 * len(features), b""
    for content in features.values():
        index += struct.pack("<QQ", position, len(content))
        position += len(content)

    present = sum(1 << feature for feature in features).to_bytes(32, "little")
    sections = (_HEADER.size, len(attr), data_start, len(data), 0, 0)
    header = _HEADER.pack(MAGIC, _HEADER.size, len(attr), *sections, present)
    with path.open("wb") as file:
        file.writelines([header, attr, data, index, *features.values()])


def _record(kind: int, body: bytes, misc: int = _MISC_KERNEL) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def _string(text: str) -> bytes:
    return text.encode() + bytes(64 - len(text.encode()) % 64)


def _mapping(text: Text) -> bytes:
    start, stop = text.extent.start, text.extent.stop
    name, offset = (f"{KERNEL_FILE}_text", start) if text.file == KERNEL_FILE else (text.file, 0)
    body = struct.pack("<iIQQQ", -1, 0, start, stop - start, offset)
    return _record(_RECORD_MMAP, body + _string(name))


def _sample(window: Records) -> bytes:
    entries = np.insert(window, 2, _PREDICTED, axis=1).tobytes()
    return _record(_RECORD_SAMPLE, struct.pack("<QIIQ", window[0, 1], 1, 1, len(window)) + entries)


def _build_id(text: Text) -> bytes:
    build_id = bytes.fromhex(text.build_id)
    body = struct.pack("<i20sB3x", -1, build_id, len(build_id))
    body += _string(text.filed_under or text.file)
    return _record(0, body, _MISC_KERNEL | _MISC_BUILD_ID_SIZE)
