# SPDX-License-Identifier: GPL-2.0
"""Where a kernel's thunks are, and whether each gives the defences that are asked of it."""

from collections.abc import Callable, Container, Iterator
from functools import cache
from typing import NamedTuple

from iced_x86 import FlowControl

from pibe.image import thunk_list
from pibe.image.switch_plan import STUB_BOUNDS
from pibe.image.thunk_list import (
    CALL_DEPTH_THUNK,
    LINKED_RETURN_THUNK,
    REGISTERS,
    Entry,
    EntryKind,
    Sites,
)
from pibe.support.errors import PibeError
from pibe.verify.branches import Branch
from pibe.verify.findings import LVI, RETPOLINE, RETURN_RETPOLINE
from pibe.verify.text import Ranges, Text
from pibe.verify.walker import Path, Walker


class Layout:
    """Where a kernel's thunks, their entries and the switch stubs are.

    `extent_of` gives the addresses of a symbol of vmlinux, or None if there is no such symbol.
    """

    def __init__(self, extent_of: Callable[[str], range | None]) -> None:
        def between(first: str, end: str) -> range:
            start, stop = extent_of(first), extent_of(end)
            if start is None or stop is None or stop.start < start.start:
                raise PibeError(f"the symbols {first} and {end} do not say where the thunks are")
            return range(start.start, stop.start)

        outliers = filter(None, map(extent_of, thunk_list.outliers()))
        self.thunks = Ranges([between(*thunk_list.text_bounds()), *outliers])
        self.stubs = Ranges([between(*STUB_BOUNDS)])
        self.entries = {
            extent.start + entry.offset: entry
            for entry in thunk_list.entries()
            if (extent := extent_of(entry.symbol)) is not None
        }
        self.addresses = {entry.name: address for address, entry in self.entries.items()}
        """The address of each entry, by its name."""

    def entry_of(self, branch: Branch, allowed: Container[Sites]) -> Entry | None:
        """Return the entry that a direct branch leads to, if it may."""
        entry = self.entries.get(branch.target)
        if not entry or entry.sites not in allowed:
            return None
        # After a jump, the bare RET of an untraining sequence would be the site's return.
        is_call = branch.flow == FlowControl.CALL
        return entry if is_call or entry.kind is not EntryKind.UNTRAINING else None

    def copy_thunks(self, text: Text) -> Text:
        return Text({each.start: text.read(each.start, len(each)) for each in self.thunks.ranges})


class Machine(NamedTuple):
    """What boot has chosen for a CPU."""

    cpu_thunk: str | None
    """The return thunk that stock Linux selects."""
    checks_endbr: bool

    @property
    def tracks_call_depth(self) -> bool:
        return self.cpu_thunk == CALL_DEPTH_THUNK


class Judge:
    """Decides whether each thunk gives the wanted defences, from its code as it is after boot."""

    def __init__(
        self, thunks: Text, layout: Layout, machine: Machine, wanted: frozenset[str]
    ) -> None:
        self._layout = layout
        self._machine = machine
        self._wanted = wanted
        self._walker = Walker(thunks, layout.addresses.get(machine.cpu_thunk or ""))
        self.open_to = {Sites.LINKED, Sites.PATCHED, Sites.LEARNED}
        """The kinds of site that can enter a thunk on this machine."""
        if machine.tracks_call_depth:
            self.open_to |= {Sites.CALL_DEPTH, Sites.PRIVATE}
        self._paths_from = cache(self._walk)
        self.flaw_of = cache(self._find_flaw)
        """Return what the way from an entry's address to the target lacks, or nothing."""

    def open_entries(self) -> Iterator[int]:
        """Yield the entries that a site may yet use, even if none does now."""
        for address, entry in self._layout.entries.items():
            # Boot takes every return away from the thunk that it was linked to.
            if entry.sites in self.open_to - {Sites.PATCHED} and entry.name != LINKED_RETURN_THUNK:
                yield address

    def sets_trap(self, address: int) -> bool:
        return all(path.trapped for path in self._paths_from(address))

    def _walk(self, address: int) -> list[Path]:
        return list(self._walker.paths(address, self._layout.entries[address]))

    def _find_flaw(self, address: int) -> str:
        entry = self._layout.entries[address]
        trap = RETURN_RETPOLINE if entry.register is None else RETPOLINE
        if not self._wanted & {trap, LVI}:
            return ""
        paths = self._paths_from(address)
        if entry.kind is EntryKind.UNTRAINING:
            return "" if all(path.arrives for path in paths) else "does not return to its caller"
        # Nothing branches through %rsp, so its thunk may be a mere trap.
        if not paths and entry.register != REGISTERS.index("rsp"):
            return "never reaches the target"
        return next(filter(None, (self._flaw_on(path, entry, trap) for path in paths)), "")

    def _flaw_on(self, path: Path, entry: Entry, trap: str) -> str:
        machine, is_indirect = self._machine, entry.register is not None
        # Call depth tracking counts returns only, and a private one has been counted.
        is_uncounted = machine.tracks_call_depth and (is_indirect or entry.sites is Sites.PRIVATE)
        if trap in self._wanted and not path.trapped:
            return "sets no speculation trap"
        if LVI in self._wanted and not path.fenced:
            return "has no fence before it leaves"
        if not path.arrives:
            return "does not lead to the target"
        if machine.cpu_thunk and not is_uncounted and not path.passes_cpu_thunk:
            return f"bypasses the CPU's own thunk {machine.cpu_thunk}"
        if machine.checks_endbr and is_indirect and not path.checks_endbr:
            return "does not check that the target is an ENDBR"
        if not path.stops_straight_line:
            return "has an exit that no INT3 follows"
        return ""
