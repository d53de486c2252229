# SPDX-License-Identifier: GPL-2.0
"""Read the text of `perf script -F brstack`, in batches of a bounded size."""

import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from pibe.sampling.windows import Windows
from pibe.support.errors import PibeError

_BATCH_RECORDS = 100_000
_IN_KERNEL = "0xffff"

# FROM/TO/FLAGS. With -F +dso a file's name follows each address, and the flags vary by release.
# A word that starts like a record and is none matches too, with no target.
_DSO = r"(?: ?\((?:[^()]|\([^()]*+\))*+\))?+"
_ADDRESS = r"[0-9a-fA-F]{1,16}+"
_RECORD = re.compile(rf"0x(?<!\S0x)({_ADDRESS}){_DSO}/(?:0x({_ADDRESS}){_DSO}(/\S*+))?")
# AMD records branches that it only speculated on. Since perf 6.15, N marks one not taken.
_NEVER_TAKEN = re.compile(r"/[MP-]?N/|.*/SPEC_WRONG_PATH")

_MAPPING = re.compile(
    r"PERF_RECORD_MMAP2? -1/-?\d+: \[(?P<start>0x[0-9a-f]+)\((?P<size>0x[0-9a-f]+)\)"
    r" @ (?P<offset>0x[0-9a-f]+|0)(?: <(?P<build_id>[0-9a-f]*)>|[^]]*)\]: \S+ (?P<file>.*\S)"
)


class Mapping(NamedTuple):
    """The kernel's or a module's text, from --show-mmap-events."""

    file: str
    extent: range
    offset: int
    build_id: str | None


def parse(lines: Iterable[str], name: str) -> Iterator[Mapping | Windows]:
    """A line is one window, newest record first. Other fields and other lines are passed over."""
    records: list[tuple[str, str, str]] = []
    line_numbers: list[int] = []
    for number, line in enumerate(lines, 1):
        if (_IN_KERNEL not in line and _IN_KERNEL not in line.lower()) or line[0] == "#":
            continue
        if "PERF_RECORD_" in line:
            if found := _MAPPING.search(line):
                start, size, offset = (int(found[key], 16) for key in ("start", "size", "offset"))
                yield Mapping(found["file"], range(start, start + size), offset, found["build_id"])
            continue
        window = _RECORD.findall(line)
        records += window[::-1]
        line_numbers += [number] * len(window)
        if len(records) >= _BATCH_RECORDS:
            yield _windows(records, line_numbers, name)
            records, line_numbers = [], []
    if records:
        yield _windows(records, line_numbers, name)


def _windows(records: list[tuple[str, str, str]], line_numbers: list[int], name: str) -> Windows:
    sources, targets, flags = (list(map(itemgetter(column), records)) for column in range(3))
    if "" in targets:
        raise PibeError(
            f"{name}:{line_numbers[targets.index('')]}: a branch record is cut off or is not "
            "0xFROM/0xTO/FLAGS; copy the file again, or make it with 'perf script -F brstack'"
        )
    was_taken = {flag: not _NEVER_TAKEN.match(flag) for flag in set(flags)}
    taken = np.fromiter(map(was_taken.get, flags), bool)
    return Windows(
        np.fromiter(map(int, sources, repeat(16)), np.uint64)[taken],
        np.fromiter(map(int, targets, repeat(16)), np.uint64)[taken],
        np.diff(np.array(line_numbers)[taken], prepend=0) == 0,
    )
