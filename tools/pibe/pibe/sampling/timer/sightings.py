# SPDX-License-Identifier: GPL-2.0
"""Count the sampled stacks by instruction, and by the calls that they pass through."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pibe.image.code import Flow, Instruction
from pibe.image.space import Function
from pibe.sampling.samples import Samples
from pibe.sampling.timer.program import Program


@dataclass
class Call:
    """What was sampled under one call or tail call."""

    in_callee: Counter[Function] = field(default_factory=Counter)
    """The samples in each target's own code."""
    under_callee: Counter[Function] = field(default_factory=Counter)
    """The samples in each target, or in anything that it called."""
    in_transit: int = 0
    """The samples in a thunk or just after one. They grow with the calls, not with their length."""


class Sightings:
    def __init__(self, program: Program, samples: Samples) -> None:
        self._program = program
        self.instructions: dict[Function, Counter[int]] = defaultdict(Counter)
        """The samples of each function that was on a stack, but for those in transit."""
        self.calls: dict[Instruction, Call] = defaultdict(Call)

        for (address, caller), count in samples.leaves.items():
            self._add_leaf(address, self._call_before(caller), count)
        for (address, caller), count in samples.frames.items():
            # The frame of an interrupt or a fault holds an address that follows no call.
            if function := program.space.function_at(address - 1):
                self.instructions.setdefault(function, Counter())
                if not function.is_tracer and (call := self._call_before(caller)):
                    self.calls[call].under_callee[function] += count
        for call in list(self.calls):
            if call.flow is Flow.CALL:
                self._restore_tail_calls(call)

    def _call_before(self, address: int) -> Instruction | None:
        """Return the call before `address`. Once patched, it may be shorter than the file's."""
        call = self._program.code.at(address - 1)
        return call if call and call.flow is Flow.CALL else None

    def _add_leaf(self, address: int, call: Instruction | None, count: int) -> None:
        if self._program.in_thunk(address):
            if call:
                self.calls[call].in_transit += count
            return
        function = self._program.space.function_at(address)
        if function is None or function.is_tracer:
            return
        own = self.instructions[function]
        if call:
            self.calls[call].under_callee[function] += count

        # A hardened kernel finishes an interrupted thunk, so its samples show at its target.
        returned_from = self._call_before(address) if address > function.start else None
        if returned_from and returned_from.address + returned_from.size == address:
            self.calls[returned_from].in_transit += count
        elif call and not call.symbol and address == function.start:
            self.calls[call].in_transit += count
        elif instruction := self._program.code.at(address):
            own[instruction.address] += count
            if call:
                self.calls[call].in_callee[function] += count

    def _restore_tail_calls(self, call: Instruction) -> None:
        """Put back the tail calls under `call`.

        A function that made a tail call is on no stack, so its callee seems to be that of `call`.
        """
        seen, callee = self.calls[call], self._program.callee(call)
        jumpers = self._jumpers([callee] if callee else list(seen.under_callee))
        indirect = [
            (function, jump)
            for function in dict.fromkeys([callee, *seen.under_callee] if callee else [])
            for jump in self._program.tail_calls(function)
            if not self._program.callee(jump)
        ]

        direct = self.calls[call] = Call(in_transit=seen.in_transit)
        for target, count in seen.under_callee.items():
            own, visited = seen.in_callee[target], {target}
            while target != callee:
                ways = [w for w in jumpers.get(target) or indirect if w[0] not in visited]
                if not ways:
                    break
                function = max(ways, key=lambda way: seen.under_callee[way[0]])[0]
                for jump in (jump for owner, jump in ways if owner == function):
                    self.calls[jump].under_callee[target] += count
                    self.calls[jump].in_callee[target] += own
                self.instructions.setdefault(function, Counter())
                target, own = function, 0
                visited.add(function)
            if callee in (None, target):
                direct.under_callee[target] += count
                direct.in_callee[target] += own

    def _jumpers(self, roots: list[Function]) -> dict[Function, list[tuple[Function, Instruction]]]:
        """Return the direct tail calls to each function that they lead to from `roots`."""
        found = defaultdict(list)
        reached = list(roots)
        for function in reached:
            for jump in self._program.tail_calls(function):
                if target := self._program.callee(jump):
                    if target not in found and target not in roots:
                        reached.append(target)
                    found[target].append((function, jump))
        return found
