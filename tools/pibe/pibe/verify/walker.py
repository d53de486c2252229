# SPDX-License-Identifier: GPL-2.0
"""What a thunk really does, found by running its instructions on symbolic values."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from iced_x86 import (
    Code,
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from pibe.image.thunk_list import Entry
from pibe.verify.operands import (
    WORD_BYTES,
    RegisterId,
    addresses_stack,
    drops_word,
    is_plain_memory,
    number_of,
)
from pibe.verify.text import Text

# The walk gives up after this many steps, which ends a loop. No real thunk needs as many.
_MAX_STEPS = 250
_MINUS_ENDBR = -0xFA1E0FF3 % 2**32
_TRAPS = (Mnemonic.INT3, Mnemonic.UD2)
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.NO_MEM_ACCESS)


class _Value(Enum):
    OTHER = auto()
    TARGET = auto()
    OPCODE = auto()
    """The four bytes at the target."""
    MISMATCH = auto()
    """The four bytes at the target, minus the bytes of ENDBR64."""


class Path(NamedTuple):
    """One way from a thunk's entry to the branch that leaves it."""

    trapped: bool = False
    """A RET leaves, with a speculation trap on top of the return stack buffer."""
    fenced: bool = False
    """The target is loaded and fenced directly before that RET, or before the CPU's thunk."""
    passes_cpu_thunk: bool = False
    checks_endbr: bool = False
    """It is taken only if the target starts with ENDBR64."""
    stops_straight_line: bool = True
    """An INT3 follows each of its unconditional jumps, and its RET."""
    arrives: bool = False
    """It leaves for the target, with the stack as the target expects it."""


class _State(NamedTuple):
    address: int
    stack: tuple[_Value, ...]
    """What the thunk must take off the stack, with the top last."""
    registers: Mapping[int | None, _Value]
    path: Path
    previous: Instruction

    def value_of(self, register: RegisterId) -> _Value:
        return self.registers.get(number_of(register), _Value.OTHER)

    def setting(self, register: RegisterId, value: _Value) -> "_State":
        return self._replace(registers={**self.registers, number_of(register): value})


class Walker:
    def __init__(self, text: Text, cpu_thunk: int | None) -> None:
        """`text` holds the thunks and nothing else. `cpu_thunk` is the one that the CPU needs."""
        self._text = text
        self._cpu_thunk = cpu_thunk
        self._info = InstructionInfoFactory()

    def paths(self, address: int, entry: Entry) -> Iterator[Path]:
        """Yield each path from a thunk's entry to its exit.

        Paths that end in a trap are left out.
        """
        in_register = entry.register is not None
        stack = (_Value.TARGET,) * (not in_register) + (_Value.OTHER,) * entry.is_named
        registers = {entry.register: _Value.TARGET} if in_register else {}
        pending = [_State(address, stack, registers, Path(), Instruction())]
        for _ in range(_MAX_STEPS):
            if not pending:
                return
            state = pending.pop()
            this = self._text.instruction_at(state.address)
            state = state._replace(path=self._note(state, this))
            if this.code == Code.RETNQ:
                yield state.path._replace(arrives=state.stack == (_Value.TARGET,))
            elif this.mnemonic in _TRAPS:
                continue
            elif successors := self._run(state, this):
                pending += (each._replace(previous=this) for each in successors)
            else:
                yield Path()
        yield Path()

    def _note(self, state: _State, this: Instruction) -> Path:
        """Return the path as it is once it has reached this instruction."""
        path, previous = state.path, state.previous
        if state.address == self._cpu_thunk:
            path = path._replace(passes_cpu_thunk=True)
        if this.is_jmp_short_or_near or this.code == Code.RETNQ:
            stops = path.stops_straight_line and self._text.is_trapped(this)
            path = path._replace(stops_straight_line=stops)

        if previous.is_call_near:
            # A call buries any earlier trap. An interrupt is repaired only for this form of one.
            catches = self._text.instruction_at(previous.next_ip).mnemonic in _TRAPS
            path = path._replace(trapped=catches and (_stores_on_top(this) or drops_word(this)))

        keeps_fence = (
            this.code == Code.RETNQ
            or (this.is_jmp_short_or_near and this.near_branch_target == self._cpu_thunk)
            or (path.passes_cpu_thunk and (this.is_call_near or drops_word(this)))
        )
        fences = this.mnemonic == Mnemonic.LFENCE and _reloads_top(previous)
        return path._replace(
            fenced=(path.fenced and keeps_fence)
            or (fences and state.stack[-1:] == (_Value.TARGET,))
        )

    def _run(self, state: _State, this: Instruction) -> list[_State]:
        """Return what may follow the instruction, or nothing if there is no telling."""
        onward = state._replace(address=this.next_ip)
        taken = state._replace(address=this.near_branch_target)
        if this.is_call_near:
            return [taken._replace(stack=(*state.stack, _Value.OTHER))]
        if this.is_jmp_short_or_near:
            return [taken]
        if this.mnemonic == Mnemonic.JRCXZ and state.value_of(Register.RCX) is _Value.MISMATCH:
            return [onward, taken._replace(path=state.path._replace(checks_endbr=True))]
        if this.is_jcc_short_or_near or this.is_jcx_short:
            return [onward, taken]
        after = self._compute(onward, this) if this.flow_control == FlowControl.NEXT else None
        return [after] if after else []

    def _compute(self, state: _State, this: Instruction) -> _State | None:
        stack = state.stack
        if this.code in (Code.PUSH_R64, Code.PUSH_RM64):
            return state._replace(stack=(*stack, state.value_of(this.op0_register)))
        if this.code == Code.POP_R64 and this.op0_register != Register.RSP and stack:
            return state.setting(this.op0_register, stack[-1])._replace(stack=stack[:-1])
        if _stores_on_top(this) and stack:
            return state._replace(stack=(*stack[:-1], state.value_of(this.op1_register)))
        if 0 < (dropped := _words_dropped(this)) <= len(stack):
            return state._replace(stack=stack[:-dropped])
        if _reloads_top(this):
            return state

        info = self._info.info(this)
        written = [each.register for each in info.used_registers() if each.access not in _READS]
        bases = [each.base for each in info.used_memory() if each.access not in _READS]
        if Register.RSP in map(RegisterExt.full_register, written + bases):
            return None
        result = _result_of(state, this)
        for register in written:
            state = state.setting(register, result)
        return state


def _result_of(state: _State, this: Instruction) -> _Value:
    """Follow the target through a copy, a load of its opcode and the comparison with ENDBR64."""
    if this.code in (Code.MOV_RM64_R64, Code.MOV_R64_RM64) and this.op1_kind == OpKind.REGISTER:
        return state.value_of(this.op1_register)
    if is_plain_memory(this):
        form = this.code, state.value_of(this.memory_base), this.memory_displacement
        if form == (Code.MOV_R32_RM32, _Value.TARGET, 0) and RegisterExt.is_gpr64(this.memory_base):
            return _Value.OPCODE
        if form == (Code.LEA_R32_M, _Value.OPCODE, _MINUS_ENDBR):
            return _Value.MISMATCH
    return _Value.OTHER


def _words_dropped(instruction: Instruction) -> int:
    """Call depth tracking drops the return addresses of its refill with an ADD."""
    if instruction.code == Code.ADD_RM64_IMM32 and instruction.op0_register == Register.RSP:
        words, rest = divmod(instruction.immediate32to64, WORD_BYTES)
        return 0 if rest else words
    return int(drops_word(instruction))


def _stores_on_top(instruction: Instruction) -> bool:
    """mov %REG, (%rsp)"""
    return instruction.code == Code.MOV_RM64_R64 and addresses_stack(instruction)


def _reloads_top(instruction: Instruction) -> bool:
    """shlq $0, (%rsp)"""
    return (
        instruction.code == Code.SHL_RM64_IMM8
        and instruction.immediate8 == 0
        and addresses_stack(instruction)
    )
