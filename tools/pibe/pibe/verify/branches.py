# SPDX-License-Identifier: GPL-2.0
"""Find the near calls, jumps and returns in a text."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from iced_x86 import FlowControl, Instruction, Mnemonic

from pibe.verify.text import MAX_INSTRUCTION_BYTES, Ranges, Text, decoder

_PADDING = b"\xcc\x00"
FALLS_THROUGH = (
    *(FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH),
    *(FlowControl.CALL, FlowControl.INDIRECT_CALL),
)


class Kind(Enum):
    DIRECT = "direct branch"
    RETURN = "bare return"
    INDIRECT_CALL = "bare indirect call"
    INDIRECT_JUMP = "bare indirect jump"
    INVALID = "this is no instruction, so what follows may hide a branch"


class Branch(NamedTuple):
    kind: Kind
    address: int
    end: int
    target: int
    """Where a direct branch leads, or where an indirect one finds its pointer; otherwise 0."""
    flow: int
    """A FlowControl."""


def find_branches(
    text: Text, starts: Collection[int], watched: Ranges, landings: Iterable[int] = ()
) -> Iterator[Branch]:
    """Yield the bare branches, and the direct ones that lead into `watched`.

    Decoding starts afresh from each of `starts`, so that data in one function spoils no other.
    `landings` are further addresses at which code may start to run.
    """
    targets = set(landings)
    decoded = {base: bytearray(len(code)) for base, code in text.regions.items()}

    def select(instructions: Iterable[Instruction]) -> Iterator[Branch]:
        for instruction in instructions:
            if target := instruction.near_branch_target:
                targets.add(target)
            if (not target or target in watched) and (branch := as_branch(instruction)):
                yield branch

    ordered = sorted(starts)
    for base, code in text.regions.items():
        inside = ordered[bisect_left(ordered, base) : bisect_left(ordered, base + len(code))]
        yield from select(_sweep(code, base, inside, decoded[base]))

    # A jump into the middle of an instruction runs others, which the sweep has not seen.
    while targets:
        address = targets.pop()
        if (home := text.base_of(address)) is not None and not decoded[home][address - home]:
            decoded[home][address - home] = True
            hidden = text.instruction_at(address)
            yield from select([hidden])
            if hidden.flow_control in FALLS_THROUGH:
                targets.add(hidden.next_ip)


def _sweep(
    code: bytes, base: int, starts: Iterable[int], decoded: bytearray
) -> Iterator[Instruction]:
    """Mark the first byte of each instruction, and yield those that may not just fall through."""
    offsets = {start - base for start in starts}
    uneventful = FlowControl.NEXT
    for start, stop in pairwise(sorted({0, *offsets, len(code)})):
        # Megabytes of padding align the sections of a kernel.
        end = start + len(code[start:stop].rstrip(_PADDING))
        # The last instruction may end in what looks like padding.
        for instruction in decoder(code[start : end + MAX_INSTRUCTION_BYTES], base + start):
            if (offset := instruction.ip - base) >= end:
                break
            decoded[offset] = True
            if instruction.flow_control != uneventful:
                yield instruction


def as_branch(instruction: Instruction) -> Branch | None:
    if target := instruction.near_branch_target:
        kind = Kind.DIRECT
    elif instruction.mnemonic == Mnemonic.RET:
        kind = Kind.RETURN
    elif instruction.is_call_near_indirect:
        kind, target = Kind.INDIRECT_CALL, instruction.memory_displacement
    elif instruction.is_jmp_near_indirect:
        kind, target = Kind.INDIRECT_JUMP, instruction.memory_displacement
    elif instruction.is_invalid:
        kind = Kind.INVALID
    else:
        return None
    return Branch(kind, instruction.ip, instruction.next_ip, target, instruction.flow_control)


def bare_kind_at(text: Text, address: int) -> Kind | None:
    """Return what the instruction there is, if it is a bare branch."""
    branch = as_branch(text.instruction_at(address))
    return branch.kind if branch and branch.kind not in (Kind.DIRECT, Kind.INVALID) else None
