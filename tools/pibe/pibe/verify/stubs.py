# SPDX-License-Identifier: GPL-2.0
"""Read a switch stub of the running kernel, along every way from where a site enters it.

The only ways out are an arm and a miss:

    arm:    cmp $TARGET, OPERAND; jne PAST_THE_ARM; guard; [lea 8(%rsp), %rsp]; jmp TARGET; int3
    guard:  [mov $POISON, %r11]; cmovne...
    miss:   [push $NAME]; jmp THUNK; int3  |  call RECORDER; int3
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from iced_x86 import Code, ConditionCode, Instruction, OpKind, Register

from pibe.image.switch_plan import POISON
from pibe.image.thunk_list import REGISTERS
from pibe.verify.branches import Branch, as_branch
from pibe.verify.operands import WORD_BYTES, addresses_stack, drops_word, number_of
from pibe.verify.text import INT3, Ranges, Text

_R11 = REGISTERS.index("r11")
# The registers that code at a wrongly guessed target could use, which a guard must poison.
_AFTER_RETURN = ("rax", "rdx", "rbx", "rsp", "rbp", "r12", "r13", "r14", "r15")
_AFTER_CALL = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")


class StubError(Exception):
    """The first thing that is wrong with a stub."""


class Miss(NamedTuple):
    branch: Branch
    is_named: bool
    """A word that names the site has been pushed."""


@dataclass
class Stub:
    register: int | None = None
    """What every arm compares: a register's number, or None for the return address."""
    targets: list[int] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    assumes_c: bool = False
    """Some arm changes %r11, or guards only the registers that C code would use."""


class StubReader:
    def __init__(self, text: Text, area: Ranges, read_data: Callable[[int, int], bytes]) -> None:
        self._text = text
        self._area = area
        self._read_data = read_data

    def read(self, start: int) -> Stub:
        stub, pending, seen = Stub(), [start], set()
        while pending:
            if (address := pending.pop()) not in seen:
                seen.add(address)
                pending += self._read_step(stub, self._at(address))
        if not stub.misses:
            raise StubError("a miss never reaches a thunk")
        return stub

    def _at(self, address: int) -> Instruction:
        if address not in self._area:
            raise StubError("a path leaves the stubs unguarded")
        return self._text.instruction_at(address)

    def _read_step(self, stub: Stub, this: Instruction) -> list[int]:
        """Read one step of the stub's search, and return the addresses at which it goes on."""
        if this.code == Code.CMP_RM64_IMM32:
            return [self._read_arm(stub, this)]
        if this.is_jcc_short_or_near:
            return [this.near_branch_target, this.next_ip]

        is_named = this.code == Code.PUSHQ_IMM32
        if is_named:
            this = self._at(this.next_ip)
        branch = as_branch(this)
        if not branch or not (this.is_jmp_short_or_near or this.is_call_near):
            raise StubError("an arm does not start with a 64-bit compare")
        self._require_trap(this)
        if branch.target in self._area and not is_named and not this.is_call_near:
            return [branch.target]
        stub.misses.append(Miss(branch, is_named or this.is_call_near))
        return []

    def _read_arm(self, stub: Stub, compare: Instruction) -> int:
        """Read one arm, and return the address at which it ends."""
        is_return = compare.op0_kind != OpKind.REGISTER
        if is_return and not addresses_stack(compare):
            raise StubError("an arm compares neither a register nor the return address")
        register = None if is_return else number_of(compare.op0_register)
        if stub.targets and register != stub.register:
            raise StubError("the arms compare different operands")
        stub.register = register

        skip = self._at(compare.next_ip)
        if not skip.is_jcc_short_or_near or skip.condition_code != ConditionCode.NE:
            raise StubError("an arm does not test for equality")
        this = self._read_guard(stub, self._at(skip.next_ip))
        if is_return:
            if not drops_word(this):
                raise StubError("an arm does not drop the return address")
            this = self._at(this.next_ip)
        if not this.is_jmp_short_or_near or this.near_branch_target != compare.immediate(1):
            raise StubError("an arm does not jump to what it compared")
        self._require_trap(this)
        if skip.near_branch_target != this.next_ip + len(INT3):
            raise StubError("a miss does not go to the end of its arm")
        stub.targets.append(this.near_branch_target)
        return skip.near_branch_target

    def _read_guard(self, stub: Stub, this: Instruction) -> Instruction:
        """Read an arm's guard, and return the instruction after it."""
        poisoned: set[int | None] = set()
        if this.code == Code.MOV_RM64_IMM32 and this.op0_register == Register.R11:
            if stub.register not in (None, _R11):
                raise StubError("a guard changes %r11 while it may be live")
            if this.immediate(1) != POISON:
                raise StubError("a guard's constant is not the poison")
            poisoned.add(_R11)
            stub.assumes_c = True
            this = self._at(this.next_ip)

        while this.code == Code.CMOVNE_R64_RM64:
            if self._moves_poison(this, poisoned):
                poisoned.add(number_of(this.op0_register))
            else:
                poisoned.discard(number_of(this.op0_register))
            this = self._at(this.next_ip)
        usable = _AFTER_RETURN if stub.register is None else _AFTER_CALL
        if not poisoned.issuperset(map(REGISTERS.index, usable)):
            raise StubError("a guard leaves a register unpoisoned")
        stub.assumes_c |= len(poisoned) < len(REGISTERS)
        return this

    def _moves_poison(self, move: Instruction, poisoned: set[int | None]) -> bool:
        if move.op1_kind == OpKind.REGISTER:
            return number_of(move.op1_register) in poisoned
        if move.memory_base != Register.RIP or move.segment_prefix != Register.NONE:
            return False
        word = self._read_data(move.memory_displacement, WORD_BYTES)
        return int.from_bytes(word, "little") == POISON

    def _require_trap(self, jump: Instruction) -> None:
        if not self._text.is_trapped(jump):
            raise StubError("no INT3 follows a jump")
