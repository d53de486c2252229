# SPDX-License-Identifier: GPL-2.0
"""Read the switches that objtool planned from their table in vmlinux."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache

from pibe.image.binary import Binary
from pibe.image.switch_plan import ENTRY, TABLE_BOUNDS, EntryType
from pibe.support.paths import OVERLAY

SWITCHABLE = "scripts/pibe/objtool/switchable.h"


class Switches:
    def __init__(self, binary: Binary) -> None:
        self.returning_to: dict[int, set[int]] = defaultdict(set)
        """For a return address, the starts of the functions that have an arm for it."""
        self.targets: dict[int, set[int]] = defaultdict(set)
        """For an indirect branch, the targets that its switch has an arm for."""

        table = binary.between(*TABLE_BOUNDS)
        entries = ENTRY.iter_unpack(binary.read(table.start, table.stop - table.start))
        site, site_kind, function = 0, EntryType.CALL, None
        for field, (offset, kind, _, _) in zip(table[:: ENTRY.size], entries, strict=True):
            if kind != EntryType.ARM:
                site, site_kind = field + offset, kind
                function = binary.function_at(site)
            elif site_kind == EntryType.CALL:
                self.targets[site].add(field + offset)
            elif function:
                self.returning_to[field + offset].add(function.address)


@cache
def _listed() -> list[tuple[str, str]]:
    return re.findall(r'^(\w+)\("(.+)"\)$', (OVERLAY / SWITCHABLE).read_text(), re.MULTILINE)


def may_switch_returns(symbols: list[str], is_c: bool) -> bool:
    listings = {how for how, glob in _listed() for name in symbols if fnmatchcase(name, glob)}
    return "NEVER_SWITCH" not in listings and (is_c or bool(listings))
