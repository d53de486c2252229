# SPDX-License-Identifier: GPL-2.0
"""Estimate the targets of each call, and the share of its runs that each target gets."""

from collections import Counter
from collections.abc import Iterable, Mapping

import iced_x86
from iced_x86 import Mnemonic, OpKind

from pibe.image import thunk_list
from pibe.image.code import Instruction
from pibe.image.frames import Frames
from pibe.image.space import Function
from pibe.sampling.timer.fit import Fit
from pibe.sampling.timer.program import Program
from pibe.sampling.timer.sightings import Sightings

# Waking a task and switching to it are hot on any machine, and go through pointers while
# interrupts are off. No timer sees those targets, but they are the same nearly everywhere.
_SCHEDULER = "kernel/sched/"
_USUAL_CLASS = "fair_sched_class"
_WAKER = "kernel/sched/wait.c:__wake_up_common"
_WAKE_FUNCTIONS = (
    "autoremove_wake_function",
    "ep_poll_callback",
    "pollwake",
    "receiver_wake_function",
    "woken_wake_function",
)
_POINTER_BYTES = 8
_REGISTERS = [getattr(iced_x86.Register, name.upper()) for name in thunk_list.REGISTERS]


class Targets:
    def __init__(self, program: Program, sightings: Sightings, fits: Mapping[Function, Fit]):
        self._program = program
        self._frames = Frames(program.space)
        self._thunks = {
            self._address_of(entry.name): _REGISTERS[entry.register]
            for entry in thunk_list.entries()
            if entry.symbol == thunk_list.LINKED_INDIRECT_THUNKS and entry.register is not None
        }
        under = Counter[Function]()
        for seen in sightings.calls.values():
            under.update(seen.under_callee)

        # Samples are in proportion to calls only among the callers of one target.
        self._shares: dict[Instruction, dict[Function, float]] = {}
        for call, seen in sightings.calls.items():
            calls = {f: fits[f].entries * n / under[f] for f, n in seen.under_callee.items()}
            if total := sum(calls.values()):
                self._shares[call] = {function: n / total for function, n in calls.items()}

    def of(self, call: Instruction) -> dict[Function, float]:
        """Return each target's share."""
        callee = self._program.callee(call)
        return {callee: 1} if callee else self._shares.get(call, {})

    def suppose(self, calls: Iterable[Instruction]) -> None:
        """Give the usual targets to those of `calls` that are the scheduler's, and have none."""
        unknown = {c.address: c for c in calls if not c.symbol and c not in self._shares}
        for address, chain in self._frames.look_up(unknown).items():
            source = chain[-1].function if chain else ""
            starts = []
            if source == _WAKER:
                starts = [self._address_of(name) for name in _WAKE_FUNCTIONS]
            elif source.startswith(_SCHEDULER):
                starts = [self._method(unknown[address])]
            found = [
                f for start in starts if start and (f := self._program.space.function_at(start))
            ]
            self._shares[unknown[address]] = {function: 1 / len(found) for function in found}

    def _address_of(self, name: str) -> int | None:
        space = self._program.space
        linked = space.vmlinux.address_of(name)
        return linked and linked + space.offset

    def _method(self, call: Instruction) -> int | None:
        vmlinux = self._program.space.vmlinux
        slot = self._slot(call)
        for table in vmlinux.symbols.get(_USUAL_CLASS, ()):
            if slot is not None and slot < table.size:
                linked = int.from_bytes(
                    vmlinux.read(table.address + slot, _POINTER_BYTES), "little"
                )
                return linked and linked + self._program.space.offset
        return None

    def _slot(self, call: Instruction) -> int | None:
        """Return the offset in a structure from which `call` got its target."""
        function = self._program.space.function_at(call.address)
        assert function
        size = call.address + call.size - function.start
        content = function.binary.read(function.start - function.bias, size)
        *before, last = iced_x86.Decoder(64, content, ip=function.start)
        if last.op0_kind == OpKind.MEMORY:
            return last.memory_displacement

        register = self._thunks.get(last.near_branch_target, last.op0_register)
        for load in reversed(before):
            if load.mnemonic == Mnemonic.MOV and load.op0_register == register:
                return load.memory_displacement if load.op1_kind == OpKind.MEMORY else None
        return None
