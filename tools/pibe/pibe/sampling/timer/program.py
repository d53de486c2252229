# SPDX-License-Identifier: GPL-2.0
"""What the code tells without samples: its graphs, its tail calls, and where interrupts are off."""

import re
from enum import Flag, auto
from functools import cache

from pibe.image import patches
from pibe.image.code import Code, Flow, Instruction
from pibe.image.space import AddressSpace, Function
from pibe.sampling.timer.graph import Graph


class Interrupts(Flag):
    """What code does to the interrupt flag. Code that does both is taken to restore it."""

    UNTOUCHED = 0
    DISABLES = auto()
    ENABLES = auto()


# CLI, STI and POPF.
_OPCODES = {b"\xfa": Interrupts.DISABLES, b"\xfb": Interrupts.ENABLES, b"\x9d": Interrupts.ENABLES}
# A callee's own callees count if they are as small as spin_lock_irq() and its wrappers.
_WRAPPERS = 3
_WRAPPER_BYTES = 256
# What a healthy kernel calls seldom or never.
_RARE = re.compile(
    r"_printk(_deferred)?|__warn_printk|panic|dump_stack|__stack_chk_fail|__fortify_panic"
    r"|refcount_warn_saturate|___ratelimit|__schedule_bug|__ubsan_handle_.*|.*_slowpath"
)


class Program:
    def __init__(self, space: AddressSpace, code: Code) -> None:
        self.space = space
        self.code = code
        self._thunks = space.thunks
        self.graph = cache(self._graph)
        self.tail_calls = cache(self._tail_calls)
        self._switches = cache(self._find_switches)
        self._effect = cache(self._find_effect)
        self._alternatives = cache(patches.alternatives)

    def callee(self, call: Instruction) -> Function | None:
        """Return the call's one fixed target, or None if it has none or that is a trampoline."""
        if not call.calls or call.target is None or self.in_thunk(call.target):
            return None
        return self.space.function_at(call.target)

    def in_thunk(self, address: int) -> bool:
        return any(address in extent for extent in self._thunks)

    def _graph(self, function: Function) -> Graph:
        listing = self.code.instructions(function)
        errors = {i.address for i in listing if i.flow is Flow.TRAP or _RARE.fullmatch(i.symbol)}
        return Graph(listing, self.code.jump_labels(function), self._switches(function), errors)

    def _tail_calls(self, function: Function) -> list[Instruction]:
        return [i for i in self.code.instructions(function) if i.flow is Flow.TAIL_CALL]

    def _find_switches(self, function: Function) -> dict[int, Interrupts]:
        """Find the instructions that switch interrupts on or off.

        Under paravirtualisation, such an instruction is an alternative that replaces a call.
        """
        binary, found = function.binary, {}
        for instruction in self.code.instructions(function):
            address = instruction.address - function.bias
            choices = [range(address, address + 1)] if instruction.size == 1 else []
            if instruction.patched:
                choices += [a.replacement for a in self._alternatives(binary).get(address, ())]
            for choice in choices:
                if effect := _OPCODES.get(binary.read(choice.start, len(choice))):
                    found[instruction.address] = effect
        return found

    def _find_effect(self, function: Function, depth: int) -> Interrupts:
        effect = Interrupts.UNTOUCHED
        for switch in self._switches(function).values():
            effect |= switch
        for callee in filter(None, map(self.callee, self.code.instructions(function))):
            if depth and callee.end - callee.start <= _WRAPPER_BYTES:
                effect |= self._effect(callee, depth - 1)
        return effect

    def effect(self, function: Function, instruction: Instruction) -> Interrupts:
        if instruction.address in self._switches(function):
            return self._switches(function)[instruction.address]
        callee = self.callee(instruction)
        effect = self._effect(callee, _WRAPPERS) if callee else Interrupts.UNTOUCHED
        return effect if len(effect) == 1 else Interrupts.UNTOUCHED

    def enables(self, function: Function) -> bool:
        """Does it switch interrupts on, itself or in a tail call?"""
        tails = (self.callee(jump) for jump in self.tail_calls(function))
        return any(
            Interrupts.ENABLES in self._switches(each).values()
            for each in (function, *filter(None, tails))
        )
