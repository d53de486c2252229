# SPDX-License-Identifier: GPL-2.0
"""Undo what kprobes do to the instructions in a copy of the text.

A kprobe overwrites the start of an instruction. The bytes that are left never run, but they can
decode as anything.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from iced_x86 import Instruction, Mnemonic

from pibe.verify.generated import Reader, read_code
from pibe.verify.text import INT3, MAX_INSTRUCTION_BYTES, PAGE_BYTES, Text, decoder

SLOT_PAGE = "kprobe_insn_page"
"""kallsyms gives this name to each page that holds copies of probed instructions."""


class _Slot(NamedTuple):
    """The copy of a probed instruction."""

    code: bytes
    instruction: Instruction
    resumes_at: int
    """Where the jump after it leads, or 0 if an INT3 follows it."""


def parse_probes(listing: str) -> set[int]:
    """Return the addresses in debugfs's kprobes/list."""
    return {int(line.split()[0], 16) for line in listing.splitlines()}


def remove_probes(text: Text, probes: Iterable[int], pages: Iterable[int], read: Reader) -> None:
    slots = [slot for page in pages for slot in _slots(page, read(page, PAGE_BYTES))]
    for probe in probes:
        first = text.instruction_at(probe)
        if text.read(probe, len(INT3)) == INT3:
            _restore(text, probe, slots)
        elif first.is_jmp_near and text.base_of(first.near_branch_target) is None:
            _add_detour(text, first.next_ip, first.near_branch_target, read)


def _slots(page: int, content: bytes) -> Iterator[_Slot]:
    """Yield what looks like a copy. Unused slots hold whatever was in the page before."""
    for offset in range(0, PAGE_BYTES, MAX_INSTRUCTION_BYTES):
        code = content[offset : offset + MAX_INSTRUCTION_BYTES]
        instructions = decoder(code, page + offset)
        copy, after = instructions.decode(), instructions.decode()
        if not copy.is_invalid and (after.is_jmp_near or after.mnemonic == Mnemonic.INT3):
            yield _Slot(code[: copy.len], copy, after.near_branch_target)


def _restore(text: Text, probe: int, slots: list[_Slot]) -> None:
    """Put back the first byte, from the copy that agrees best with the other bytes."""
    rest = text.read(probe + len(INT3), MAX_INSTRUCTION_BYTES)

    def fits(slot: _Slot) -> bool:
        code = slot.code[:1] + rest
        # A copy that addresses memory relative to %rip has another displacement.
        return slot.resumes_at in (0, probe + len(slot.code)) and (
            code.startswith(slot.code) or decoder(code, probe).decode() == slot.instruction
        )

    if fitting := list(filter(fits, slots)):
        best = max(fitting, key=lambda slot: (bool(slot.resumes_at), len(slot.code)))
        text.write(probe, best.code[:1])


def _add_detour(text: Text, after_jump: int, detour: int, read: Reader) -> None:
    """An optimised probe jumps to a detour, which runs what the jump replaced and jumps back."""
    code = read_code(read, detour, detour + PAGE_BYTES)
    text.add(detour, code)
    *_, back = decoder(code, detour)
    if 0 < (left := back.near_branch_target - after_jump) < MAX_INSTRUCTION_BYTES:
        text.write(after_jump, INT3 * left)
