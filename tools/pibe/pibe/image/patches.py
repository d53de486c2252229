# SPDX-License-Identifier: GPL-2.0
"""The tables that say where a kernel rewrites its own code, at link-time addresses.

A table does not state its layout, and neither does the release, since vendors backport. So a
layout is taken only if each row then makes sense.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pibe.image.binary import Binary
from pibe.support.errors import PibeError

_Layout = np.dtype[np.void]
_Rows = list[tuple[int, ...]]

# struct alt_instr: since 6.3, since 5.13 and in later 5.10 releases, and before.
_PLACES = [("site", "<i4"), ("replacement", "<i4")]
_SIZES = [("size", "u1"), ("new_size", "u1")]
_ALTERNATIVES = (
    np.dtype([*_PLACES, ("condition", "<u4"), *_SIZES]),
    np.dtype([*_PLACES, ("condition", "<u2"), *_SIZES]),
    np.dtype([*_PLACES, ("condition", "<u2"), *_SIZES, ("padding", "u1")]),
)
# struct paravirt_patch_site. Since 6.8 these sites are alternatives.
_PARAVIRT = np.dtype([("address", "<u8"), ("operation", "u1"), ("size", "u1"), ("padding", "V6")])
# struct jump_entry.
_JUMP_LABEL = np.dtype([("site", "<i4"), ("target", "<i4"), ("key", "<i8")])
# A row of the tables in kernel/pibe/tracing/tables.h.
_PIBE_ROW = np.dtype([("from", "<i4"), ("to", "<i4")])


class Alternative(NamedTuple):
    size: int
    replacement: range
    condition: int
    """The CPU feature that selects it, with its flags in the upper 16 bits."""


def alternatives(binary: Binary) -> dict[int, list[Alternative]]:
    """Return what may replace the code that starts at each address."""
    found = defaultdict(list)
    table = binary.section(".altinstructions")
    for row in _rows(binary, "alternatives", table, _ALTERNATIVES, _are_alternatives):
        site, start, condition, size, new_size = row[:5]
        found[site].append(Alternative(size, range(start, start + new_size), condition))

    table = binary.section(".parainstructions")
    # The last row may lack its padding.
    table = range(table.start, table.stop + -(table.stop - table.start) % _PARAVIRT.itemsize)
    for site, _, size, _ in _rows(binary, "paravirt sites", table, [_PARAVIRT]):
        found[site].append(Alternative(size, range(0), 0))
    return dict(found)


def _are_alternatives(binary: Binary, rows: _Rows) -> bool:
    """The replacements are in their section, if there is one, and each fits its site."""
    section = binary.section(".altinstr_replacement")
    replacements = [(row[1], *row[3:5]) for row in rows if row[4]]
    return bool(replacements or not section) and all(
        start in section and new_size <= min(size, section.stop - start)
        for start, size, new_size in replacements
    )


def jump_labels(binary: Binary) -> dict[int, int]:
    """Return the target of each instruction that a static key flips between NOP and jump."""
    table = binary.section("__jump_table") or binary.between(
        "__start___jump_table", "__stop___jump_table"
    )
    return {site: target for site, target, _ in _rows(binary, "jump labels", table, [_JUMP_LABEL])}


def gates(binary: Binary) -> dict[int, tuple[int, set[int]]]:
    """Return each gate's target, and the functions that open it."""
    openers = defaultdict(set)
    for gate, function in _pibe_table(binary, "openers"):
        openers[gate].add(function)
    return {gate: (target, openers[gate]) for gate, target in _pibe_table(binary, "gates")}


def _pibe_table(binary: Binary, name: str) -> _Rows:
    table = binary.section(f".pibe_table.{name}") or binary.between(
        f"__start_pibe_{name}", f"__stop_pibe_{name}"
    )
    return _rows(binary, name, table, [_PIBE_ROW])


def sites(binary: Binary, section: str) -> set[int]:
    """Return the branches that .return_sites or .retpoline_sites tells the kernel to patch."""
    table = binary.section(section)
    distances = np.frombuffer(binary.content_of(section), "<i4").tolist()
    return {_follow(binary, *row) for row in zip(table[::4], distances, strict=True)}


def _follow(binary: Binary, field: int, distance: int) -> int:
    relocation = binary.relocations.get(field)
    return relocation.offset if relocation else field + distance


def _rows(
    binary: Binary,
    name: str,
    table: range,
    layouts: Sequence[_Layout],
    are_sound: Callable[[Binary, _Rows], bool] = lambda *_: True,
) -> _Rows:
    """Read the table in the first layout that gives each row a site, and passes `are_sound`."""
    for layout in layouts:
        if (table.stop - table.start) % layout.itemsize:
            continue
        rows = _read(binary, table, layout)
        has_sites = all(site not in table and binary.holds(site) for site, *_ in rows)
        if has_sites and are_sound(binary, rows):
            return rows
    raise PibeError(
        f"{binary.path}: its table of {name} is damaged, or has a layout that PIBE does not know; "
        "copy the file again, or upgrade PIBE"
    )


def _read(binary: Binary, table: range, layout: _Layout) -> _Rows:
    """A row starts with an address, or with two that it holds as distances from their fields."""
    size = table.stop - table.start
    rows = np.frombuffer(binary.read(table.start, size).ljust(size, b"\0"), layout).tolist()
    placed = zip(table[:: layout.itemsize], rows, strict=True)
    if layout == _PARAVIRT:
        return [(_follow(binary, at, site - at), *rest) for at, (site, *rest) in placed]
    return [
        (_follow(binary, at, first), _follow(binary, at + 4, second), *rest)
        for at, (first, second, *rest) in placed
    ]
