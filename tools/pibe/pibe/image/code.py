# SPDX-License-Identifier: GPL-2.0
"""Decode a function's instructions, and say what each means for the flow of control.

A jump to the return thunk counts as a return, and a call to a retpoline as an indirect call.
Instructions that the kernel may rewrite while it runs are marked as patched.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import iced_x86
from iced_x86 import FlowControl

from pibe.image import patches, thunk_list
from pibe.image.space import AddressSpace, Function

STATIC_CALL_PREFIX = "__SCT__"
# The compiler makes calls to these of its own accord.
BUILTINS = ("memcpy", "memmove", "memset")

_FTRACE_HOOK = "__fentry__"
_DISPLACEMENT_BYTES = 4


class Flow(Enum):
    PLAIN = auto()
    JUMP = auto()
    CALL = auto()
    TAIL_CALL = auto()
    """Without a target, this may also be a jump through a table."""
    RETURN = auto()
    TRAP = auto()


class Instruction(NamedTuple):
    address: int
    size: int
    flow: Flow = Flow.PLAIN
    conditional: bool = False
    target: int | None = None
    """None if the branch is indirect, or leads to a module that is not loaded."""
    symbol: str = ""
    """The callee of a direct call."""
    patched: bool = False
    """The running kernel may have another instruction here."""

    @property
    def calls(self) -> bool:
        return self.flow is Flow.CALL or self.flow is Flow.TAIL_CALL


class Gate(NamedTuple):
    """The NOP before an inlined copy. It jumps to a real call while the callee is traced."""

    address: int
    target: int
    call: Instruction


_FLOWS = {
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.CONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.TAIL_CALL,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.INTERRUPT: Flow.TRAP,
    FlowControl.EXCEPTION: Flow.TRAP,
}


class Code:
    """Decodes only the functions that are asked for, and each of them once."""

    def __init__(self, space: AddressSpace, *, sparse: bool = False) -> None:
        """With `sparse`, list only the instructions that may leave a function.

        That is quicker, but at() cannot be used.
        """
        self._space = space
        self._sparse = sparse
        self._alternatives = cache(patches.alternatives)
        self._jump_labels = cache(patches.jump_labels)
        self._gates = cache(lambda binary: sorted(patches.gates(binary).items()))
        self._decoded: dict[Function, list[Instruction]] = {}
        self._alternative_calls: dict[Function, dict[range, Instruction]] = {}

    def instructions(self, function: Function) -> list[Instruction]:
        if function not in self._decoded:
            self._decoded[function] = self._decode_function(function)
        return self._decoded[function]

    def at(self, address: int) -> Instruction | None:
        """Return the instruction that holds `address`."""
        function = self._space.function_at(address)
        if function is None or address < function.start:
            return None
        listing = self.instructions(function)
        return listing[bisect_right(listing, address, key=lambda i: i.address) - 1]

    def jump_labels(self, function: Function) -> dict[int, int]:
        labels, bias = self._jump_labels(function.binary), function.bias
        return {
            instruction.address: labels[instruction.address - bias] + bias
            for instruction in self.instructions(function)
            if instruction.address - bias in labels
        }

    def gates(self, function: Function) -> Iterator[Gate]:
        gates, bias = self._gates(function.binary), function.bias
        first, end = (bisect_left(gates, (at - bias,)) for at in (function.start, function.end))
        for site, (target, openers) in gates[first:end]:
            call = self._next_call(function, target + bias)
            # The backend may have expanded the call, as it can one to memcmp().
            if call and call.target is not None and call.target - bias in openers:
                yield Gate(site + bias, target + bias, call)

    def _next_call(self, function: Function, start: int) -> Instruction | None:
        """Follow the code that sets up a call's arguments, which may copy a structure."""
        followed = set()
        while function.start <= start < function.end and start not in followed:
            followed.add(start)
            for each in self._decode(function, range(start, function.end)):
                if each.calls and each.symbol not in BUILTINS:
                    return each
                if each.flow not in (Flow.PLAIN, Flow.CALL) and not each.conditional:
                    start = each.target or start
                    break
        return None

    def alternative_calls(self, function: Function) -> dict[range, Instruction]:
        """Return the alternatives that make a call on some CPU, each with its first call."""
        self.instructions(function)
        return self._alternative_calls[function]

    def can_take(self, source: int, target: int) -> bool:
        """Could the instruction at `source` have gone to `target`?"""
        function, instruction = self._space.function_at(source), self.at(source)
        # ftrace rewrites its own code, and no table says where.
        if function is None or instruction is None or function.is_tracer:
            return function is not None
        if instruction.patched or instruction.symbol.startswith(STATIC_CALL_PREFIX):
            return True
        if instruction.calls and instruction.target is None:
            # Without retpolines, the call to a thunk becomes a few shorter instructions.
            return True
        if source != instruction.address:
            return False
        if instruction.calls and target != instruction.target:
            callee = self._space.function_at(target)
            return callee is not None and target < callee.start == instruction.target
        return instruction.flow is Flow.RETURN or target == instruction.target

    def _decode_function(self, function: Function) -> list[Instruction]:
        alternatives = self._alternatives(function.binary)
        labels = self._jump_labels(function.binary)
        listing = list(self._decode(function, range(function.start, function.end), self._sparse))
        calls = self._alternative_calls[function] = {}

        for index, first in enumerate(listing):
            address = first.address - function.bias
            if address in labels:
                listing[index] = first._replace(patched=True)
            if address not in alternatives:
                continue
            extent = range(
                first.address, first.address + max(a.size for a in alternatives[address])
            )
            original = [i for i in listing[index : index + len(extent)] if i.address in extent]
            choices = original + [
                instruction
                for _, code, _ in alternatives[address]
                for instruction in self._decode(
                    function, range(code.start + function.bias, code.stop + function.bias)
                )
            ]
            if call := next((i for i in choices if i.flow is Flow.CALL), None):
                calls[extent] = call
            for offset, instruction in enumerate(original):
                listing[index + offset] = _as_patched(instruction, choices, function)
        return listing

    def _decode(
        self, function: Function, extent: range, sparse: bool = False
    ) -> Iterator[Instruction]:
        content = function.binary.read(extent.start - function.bias, extent.stop - extent.start)
        decoder = iced_x86.Decoder(64, content, ip=extent.start)
        for decoded in self._leaving(function, decoder) if sparse else decoder:
            flow = _FLOWS.get(decoded.flow_control)
            if flow is None:
                yield Instruction(decoded.ip, decoded.len)
            elif decoded.near_branch_target:
                yield self._direct(function, decoded, flow)
            elif decoded.flow_control == FlowControl.CALL:  # SYSCALL, VMCALL and the like
                yield Instruction(decoded.ip, decoded.len)
            else:
                yield Instruction(decoded.ip, decoded.len, flow)

    def _leaving(
        self, function: Function, decoder: iced_x86.Decoder
    ) -> Iterator[iced_x86.Instruction]:
        """Yield the calls, the branches that may leave the function, and each alternative's start.

        In a module that includes every jump, since any of them may be relocated.
        """
        alternatives, bias = self._alternatives(function.binary), function.bias
        inside = range(0) if function.binary.is_module else range(function.start + 1, function.end)
        for decoded in decoder:
            may_leave = decoded.flow_control in _FLOWS and decoded.near_branch_target not in inside
            if may_leave or decoded.is_call_near or decoded.ip - bias in alternatives:
                yield decoded

    def _direct(self, function: Function, decoded: iced_x86.Instruction, flow: Flow) -> Instruction:
        conditional = decoded.flow_control == FlowControl.CONDITIONAL_BRANCH
        target, symbol = self._destination(function, decoded)
        if flow is Flow.JUMP and target is not None and function.start <= target < function.end:
            return Instruction(decoded.ip, decoded.len, flow, conditional, target)

        branch = Instruction(decoded.ip, decoded.len, flow, conditional)
        callee = None if target is None else self._space.function_at(target)
        symbol = symbol or (callee.name if callee else "")
        if symbol == thunk_list.LINKED_RETURN_THUNK:
            return branch._replace(flow=Flow.RETURN)
        if symbol == _FTRACE_HOOK:
            return branch._replace(flow=Flow.PLAIN, patched=True)
        leaves = branch._replace(flow=Flow.TAIL_CALL) if flow is Flow.JUMP else branch
        if symbol.startswith(thunk_list.STOCK_INDIRECT_PREFIX):
            return leaves
        if target is None or (callee and target == callee.start):
            return leaves._replace(target=target, symbol=symbol)
        return branch._replace(target=target)

    def _destination(
        self, function: Function, decoded: iced_x86.Instruction
    ) -> tuple[int | None, str]:
        """Return a direct branch's target, and its name if that is in another link."""
        field = decoded.next_ip - _DISPLACEMENT_BYTES
        relocation = function.binary.relocations.get(field - function.bias)
        if relocation is None or field <= decoded.ip:
            return decoded.near_branch_target, ""
        base = self._space.address_of(relocation.symbol) if relocation.symbol else function.bias
        if base is None:
            return None, relocation.symbol
        return base + relocation.offset + _DISPLACEMENT_BYTES, relocation.symbol


def _as_patched(
    instruction: Instruction, choices: list[Instruction], function: Function
) -> Instruction:
    """static_cpu_has() jumps to init code, until it becomes a NOP or a jump in the function."""
    if instruction.flow is not Flow.JUMP:
        return instruction._replace(patched=True)
    inside = range(function.start, function.end)
    targets = [i.target for i in choices if i.flow is Flow.JUMP and i.target and i.target in inside]
    if not targets:
        return Instruction(instruction.address, instruction.size, patched=True)
    return instruction._replace(conditional=True, target=targets[0], patched=True)
