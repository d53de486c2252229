# SPDX-License-Identifier: GPL-2.0
"""Judge the thunks of a vmlinux as boot will leave them, on each kind of CPU.

As linked, they lead nowhere safe. This does to a copy what apply_returns(), apply_alternatives()
and arch/x86/pibe/harden/{select,patch}.c do to the kernel; change it with them.
"""

from collections.abc import Iterator, Set
from itertools import combinations, product

from iced_x86 import Instruction

from pibe.image import patches, thunk_list
from pibe.image.thunk_list import EntryKind, Sites
from pibe.support.errors import PibeError
from pibe.verify import features
from pibe.verify.findings import LVI, RETURN_RETPOLINE, Fault, Findings
from pibe.verify.image import Image
from pibe.verify.text import DISPLACEMENT_BYTES, INT3, Text, decoder, displacement
from pibe.verify.thunks import Judge, Machine

_NOP = b"\x90"
_JUMP = b"\xe9"
_JUMP_BYTES = len(_JUMP) + DISPLACEMENT_BYTES
# call 1f; int3; 1:
_TRAP = b"\xe8\x01\x00\x00\x00\xcc"
_STORE_BYTES = 4
_RETPOLINE_BYTES = 32

_PANICS = "sets no speculation trap that boot can find"
# Each further feature doubles the combinations to check. Linux 6.12 has two.
_MAX_OTHER_FEATURES = 6


def check_thunks(
    image: Image, built: frozenset[str], wanted: frozenset[str], findings: Findings
) -> None:
    boot = _Boot(image, built)
    faults: dict[tuple[int, str], Fault] = {}
    machines = list(boot.machines())
    for machine, others in product(machines, boot.other_features()):
        judge = Judge(boot.thunks_on(machine, others), image.layout, machine, wanted & built)
        for address in [boot.return_thunk(machine), *judge.open_entries()]:
            if flaw := _PANICS if address in boot.trapless else judge.flaw_of(address):
                fault = Fault(f"it {flaw}{_when(machine)}", image.layout.entries[address].name)
                faults.setdefault((address, flaw), fault)
    findings.faults += faults.values()
    findings.checked.append(f"its thunks, as boot will patch them on {len(machines)} kinds of CPU")


def _when(machine: Machine) -> str:
    needs = [machine.cpu_thunk, "IBT" if machine.checks_endbr else None]
    return f", on a CPU with {' and '.join(filter(None, needs))}" if any(needs) else ""


class _Boot:
    def __init__(self, image: Image, built: frozenset[str]) -> None:
        self._image = image
        self._layout = layout = image.layout
        self._built = built
        self._alternatives = {
            site: choices
            for site, choices in patches.alternatives(image.binary).items()
            if site in layout.thunks or site + max(c.size for c in choices) - 1 in layout.thunks
        }
        self._returns = patches.sites(image.binary, ".return_sites")
        self._returns_in_thunks = [site for site in self._returns if site in layout.thunks]
        self.trapless: set[int] = set()
        """The retpolines found so far that have no speculation trap, and would make boot panic."""

    def machines(self) -> Iterator[Machine]:
        thunks = (e.name for e in self._layout.entries.values() if e.kind is EntryKind.CPU_RETURN)
        has_ibt = self._image.extent_of(thunk_list.ENDBR_THUNKS) is not None
        for cpu_thunk in (None, *thunks):
            yield Machine(cpu_thunk, checks_endbr=False)
            if has_ibt:
                yield Machine(cpu_thunk, checks_endbr=True)

    def other_features(self) -> list[frozenset[int]]:
        """Return each combination of the features that patch a thunk and that PIBE leaves open."""
        used = {features.tested_by(c) for choices in self._alternatives.values() for c in choices}
        others = sorted(used - {features.RETPOLINE, features.RETPOLINE_LFENCE, features.CALL_DEPTH})
        if len(others) > _MAX_OTHER_FEATURES:
            raise PibeError(
                f"its thunks depend on {len(others)} CPU features, and the limit is "
                f"{_MAX_OTHER_FEATURES}; run 'pibe verify' once it has booted"
            )
        sizes = range(len(others) + 1)
        return [frozenset(some) for size in sizes for some in combinations(others, size)]

    def _address_of(self, name: str) -> int:
        extent = self._image.extent_of(name)
        if extent is None:
            raise PibeError(f"it lacks the symbol {name}; copy or build it again")
        return extent.start

    def _pibe_entry(self, machine: Machine) -> str | None:
        # Safe-RET is a return retpoline already.
        if RETURN_RETPOLINE in self._built and machine.cpu_thunk not in thunk_list.SAFE_RET_THUNKS:
            return thunk_list.PIBE_RETURN_THUNK
        return thunk_list.FENCED_RETURN if LVI in self._built else None

    def return_thunk(self, machine: Machine) -> int:
        """Return where the listed returns will go."""
        first = None if machine.tracks_call_depth else self._pibe_entry(machine)
        return self._address_of(first or machine.cpu_thunk or thunk_list.LINKED_RETURN_THUNK)

    def thunks_on(self, machine: Machine, others: Set[int]) -> Text:
        thunks = self._layout.copy_thunks(self._image.text)
        call_depth = {features.CALL_DEPTH} if machine.tracks_call_depth else set()
        returns_to = self.return_thunk(machine)
        for site in self._returns_in_thunks:
            if self._is_return(linked := thunks.instruction_at(site)):
                # Stock Linux adds no trap of its own.
                thunks.write(site, _jump(site, returns_to)[: linked.len])

        present = {features.RETPOLINE, *call_depth, *others}
        for site, choices in self._alternatives.items():
            size = max(choice.size for choice in choices)
            for choice in choices:
                if features.selects(present, choice):
                    code = self._moved(choice.replacement, site, returns_to)
                    thunks.write(site, code.ljust(size, _NOP))

        self._join_return_thunks(thunks, machine)
        self._fence_retpolines(thunks, machine)
        return thunks

    def _is_return(self, instruction: Instruction) -> bool:
        """Will apply_returns() redirect it?"""
        return (
            instruction.ip in self._returns
            and instruction.is_jmp_near
            and instruction.near_branch_target == self._address_of(thunk_list.LINKED_RETURN_THUNK)
        )

    def _moved(self, replacement: range, site: int, returns_to: int) -> bytes:
        """Return the code, with the branches that leave it adjusted for its new address."""
        code = bytearray(self._image.binary.read(replacement.start, len(replacement)))
        inside = range(replacement.start, replacement.stop + 1)
        for each in decoder(bytes(code), replacement.start):
            is_near = each.is_call_near or each.is_jmp_near or each.is_jcc_near
            if is_near and each.near_branch_target not in inside:
                end = each.next_ip - replacement.start
                target = returns_to if self._is_return(each) else each.near_branch_target
                code[end - DISPLACEMENT_BYTES : end] = displacement(site + end, target)
        return bytes(code)

    def _join_return_thunks(self, thunks: Text, machine: Machine) -> None:
        if machine.tracks_call_depth:
            source, target = thunk_list.PRIVATE_RETURN, self._pibe_entry(machine)
        else:
            source, target = "pibe_thunk_exit", machine.cpu_thunk
        if target:
            site = self._address_of(source)
            thunks.write(site, _jump(site, self._address_of(target)))

    def _fence_retpolines(self, thunks: Text, machine: Machine) -> None:
        in_use = (Sites.LINKED, Sites.CALL_DEPTH) if machine.tracks_call_depth else (Sites.LINKED,)
        for address, entry in self._layout.entries.items():
            if entry.register is None or entry.sites not in in_use:
                continue
            if (trap := thunks.read(address, _RETPOLINE_BYTES).find(_TRAP)) < 0:
                self.trapless.add(address)
                continue
            site = address + trap + len(_TRAP) + _STORE_BYTES
            thunks.write(site, _jump(site, self._address_of(thunk_list.FENCED_RETURN)))
            if machine.checks_endbr:
                check = self._layout.addresses[entry._replace(symbol=thunk_list.ENDBR_THUNKS).name]
                thunks.write(address + trap, _jump(address + trap, check))


def _jump(site: int, target: int) -> bytes:
    return _JUMP + displacement(site + _JUMP_BYTES, target) + INT3
