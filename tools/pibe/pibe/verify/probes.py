# SPDX-License-Identifier: GPL-2.0
"""Undo what kprobes do to the instructions in a copy of the text.

A kprobe overwrites the start of an instruction. The bytes that are left never run, but they can
decode as anything.
"""

from collections.abc import Iterable

from pibe.verify.generated import Reader, read_code
from pibe.verify.text import INT3, MAX_INSTRUCTION_BYTES, PAGE_BYTES, Text, decoder

SLOT_PAGE = "kprobe_insn_page"
"""kallsyms gives this name to each page that holds copies of probed instructions."""


def parse_probes(listing: str) -> set[int]:
    """Return the addresses in debugfs's kprobes/list."""
    return {int(line.split()[0], 16) for line in listing.splitlines()}


def remove_probes(text: Text, probes: Iterable[int], pages: Iterable[int], read: Reader) -> None:
    slots = {
        page + offset: content[offset : offset + MAX_INSTRUCTION_BYTES]
        for page, content in ((page, read(page, PAGE_BYTES)) for page in pages)
        for offset in range(0, PAGE_BYTES, MAX_INSTRUCTION_BYTES)
    }
    used = {address: slot for address, slot in slots.items() if any(slot)}
    for probe in probes:
        first = text.instruction_at(probe)
        if text.read(probe, len(INT3)) == INT3:
            _restore(text, probe, used)
        elif first.is_jmp_near and text.base_of(first.near_branch_target) is None:
            _add_detour(text, first.next_ip, first.near_branch_target, read)


def _restore(text: Text, probe: int, slots: dict[int, bytes]) -> None:
    """Put back the first byte, from the longest copy that agrees with the other bytes."""
    rest = text.read(probe + len(INT3), MAX_INSTRUCTION_BYTES)
    fitting = []
    for address, slot in slots.items():
        copy, code = decoder(slot, address).decode(), slot[:1] + rest
        # A copy that addresses memory relative to %rip has another displacement.
        if code.startswith(slot[: copy.len]) or decoder(code, probe).decode() == copy:
            fitting.append((copy.len, slot[:1]))
    if fitting:
        text.write(probe, max(fitting)[1])


def _add_detour(text: Text, after_jump: int, detour: int, read: Reader) -> None:
    """An optimised probe jumps to a detour, which runs what the jump replaced and jumps back."""
    code = read_code(read, detour, detour + PAGE_BYTES)
    text.add(detour, code)
    *_, back = decoder(code, detour)
    if 0 < (left := back.near_branch_target - after_jump) < MAX_INSTRUCTION_BYTES:
        text.write(after_jump, INT3 * left)
