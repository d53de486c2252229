# SPDX-License-Identifier: GPL-2.0
"""The tables that say where a kernel rewrites its own code, at link-time addresses."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from pibe.sampling.binary import Binary

# struct alt_instr and struct jump_entry.
_ALTERNATIVE = np.dtype(
    [("site", "<i4"), ("replacement", "<i4"), ("flags", "<u4"), ("size", "u1"), ("new_size", "u1")]
)
_JUMP_LABEL = np.dtype([("site", "<i4"), ("target", "<i4"), ("key", "<i8")])


class Alternative(NamedTuple):
    size: int
    replacement: range
    condition: int
    """The CPU feature that selects it, with its flags in the upper 16 bits."""


def alternatives(binary: Binary) -> dict[int, list[Alternative]]:
    """Return what may replace the code that starts at each address."""
    found = defaultdict(list)
    for site, start, condition, size, new_size in _rows(
        binary, binary.section(".altinstructions"), _ALTERNATIVE
    ):
        found[site].append(Alternative(size, range(start, start + new_size), condition))
    return dict(found)


def jump_labels(binary: Binary) -> dict[int, int]:
    """Return the target of each instruction that a static key flips between NOP and jump."""
    table = binary.section("__jump_table") or binary.between(
        "__start___jump_table", "__stop___jump_table"
    )
    return {site: target for site, target, _ in _rows(binary, table, _JUMP_LABEL)}


def sites(binary: Binary, section: str) -> set[int]:
    """Return the branches that .return_sites or .retpoline_sites tells the kernel to patch."""
    table = binary.section(section)
    distances = np.frombuffer(binary.content_of(section), "<i4").tolist()
    return {_follow(binary, *row) for row in zip(table[::4], distances, strict=True)}


def _follow(binary: Binary, field: int, distance: int) -> int:
    relocation = binary.relocations.get(field)
    return relocation.offset if relocation else field + distance


def _rows(binary: Binary, table: range, layout: np.dtype[np.void]) -> list[tuple[int, ...]]:
    """Each row starts with two addresses, which it holds as distances from their fields."""
    content = binary.read(table.start, table.stop - table.start)
    rows = np.frombuffer(content, layout, len(content) // layout.itemsize).tolist()
    return [
        (_follow(binary, address, first), _follow(binary, address + 4, second), *rest)
        for address, (first, second, *rest) in zip(table[:: layout.itemsize], rows, strict=False)
    ]
