# SPDX-License-Identifier: GPL-2.0
"""Judge a site of the running kernel that leads into a switch stub."""

import fnmatch
import re
from functools import cache

from iced_x86 import FlowControl

from pibe.image import thunk_list
from pibe.image.thunk_list import EntryKind, Sites
from pibe.verify.branches import Branch
from pibe.verify.kcore import LiveText
from pibe.verify.stubs import Miss, Stub, StubError, StubReader
from pibe.verify.thunks import Judge, Layout

_CALL_SIZES = (5, 2, 3)
# What a static call becomes when it has no target, or one that returns 0.
_FORMER_CALLS = (b"\x0f\x1f\x44\x00\x00", b"\x2e\x2e\x2e\x31\xc0")


class Switches:
    def __init__(self, text: LiveText, layout: Layout, judge: Judge) -> None:
        self._text = text
        self._layout = layout
        self._judge = judge
        self._reader = StubReader(text, layout.stubs, cache(text.read_data))
        self._never_switched = _any_of(thunk_list.never_switched())
        self._register_savers = _any_of(thunk_list.register_savers())
        self.stubs: dict[int, Stub] = {}
        """The stubs that have been found sound so far, by their start."""

    def flaw_of(self, site: Branch) -> str:
        """Return what is wrong with the way from the site to its targets, or nothing."""
        try:
            if site.target not in self.stubs:
                self.stubs[site.target] = self._read(site.target)
        except StubError as error:
            return f"in its switch, {error}"

        stub = self.stubs[site.target]
        names = self._text.names_at(site.address)
        is_in_saver = any(self._register_savers.match(name.split()[0]) for name in names)
        if stub.assumes_c and is_in_saver:
            return "its switch does not keep and guard every register, as this function must"
        if not stub.targets or stub.register is not None:
            return ""
        if site.flow != FlowControl.UNCONDITIONAL_BRANCH:
            return "it enters a return switch, but is no return"
        if any(self._never_switched.match(name.split()[0]) for name in names):
            return "this return is a mitigation, and must not be switched"
        return ""

    def _read(self, start: int) -> Stub:
        stub = self._reader.read(start)
        for miss in stub.misses:
            self._check_miss(stub, miss)
        is_return = stub.register is None
        for target in stub.targets:
            # The copy lacks the BPF programs that kallsyms does not list.
            if self._text.base_of(target) is None:
                continue
            if target in self._layout.thunks or target in self._layout.stubs:
                raise StubError("an arm leads into a thunk or a stub")
            if not (self._follows_call(target) if is_return else self._starts_function(target)):
                what = "a return address" if is_return else "a function"
                raise StubError(f"an arm leads to {self._text.place(target)}, which is not {what}")
        return stub

    def _check_miss(self, stub: Stub, miss: Miss) -> None:
        thunk = miss.branch.target
        entry = self._layout.entry_of(miss.branch, self._judge.open_to - {Sites.PRIVATE})
        if (
            not entry
            or entry.kind is EntryKind.UNTRAINING
            or entry.is_named != miss.is_named
            or (stub.targets and entry.register != stub.register)
        ):
            raise StubError("a miss does not go to its thunk")
        if flaw := self._judge.flaw_of(thunk):
            raise StubError(f"a miss goes to {entry.name}, which {flaw}")
        # A switch leaves an entry on the return stack buffer, which no later return may use.
        if entry.register is None and not self._judge.sets_trap(thunk):
            raise StubError(f"a miss goes to {entry.name}, which uses the return stack buffer")

    def _follows_call(self, address: int) -> bool:
        calls = (self._text.instruction_at(address - size) for size in _CALL_SIZES)
        return any(
            each.next_ip == address and (each.is_call_near or each.is_call_near_indirect)
            for each in calls
        ) or any(self._text.read(address - len(code), len(code)) == code for code in _FORMER_CALLS)

    def _starts_function(self, address: int) -> bool:
        return self._text.start_of(address) == address


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))
