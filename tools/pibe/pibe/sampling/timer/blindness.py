# SPDX-License-Identifier: GPL-2.0
"""Find the blind blocks: those that run with interrupts off, where a timer takes no samples."""

from collections import defaultdict

from pibe.image.code import Instruction
from pibe.image.space import Function
from pibe.sampling.timer.graph import Block
from pibe.sampling.timer.program import Interrupts, Program
from pibe.sampling.timer.sightings import Sightings


def find_blind_blocks(program: Program, sightings: Sightings) -> dict[Function, set[Block]]:
    """Return the blind blocks of each function that was on a sampled stack.

    The last of them may be a call that switches interrupts on, and has samples under it.
    """
    entry_text = program.space.between("__entry_text_start", "__entry_text_end")
    callers: dict[Function, set[Instruction]] = defaultdict(set)
    for call, seen in sightings.calls.items():
        for callee in seen.under_callee:
            callers[callee].add(call)

    blind: dict[Function, set[Block]] = {function: set() for function in sightings.instructions}
    blind_calls = {call for call in sightings.calls if call.address in entry_text}
    todo = set(sightings.instructions)
    while todo:
        function = todo.pop()
        entered_blind = function.start in entry_text or (
            bool(callers[function]) and callers[function] <= blind_calls
        )
        blind[function] = _flood(program, sightings, function, entered_blind)
        for call in {block.last for block in blind[function]} - blind_calls:
            if call in sightings.calls:
                blind_calls.add(call)
                todo.update(sightings.calls[call].under_callee)
    return blind


def _flood(
    program: Program, sightings: Sightings, function: Function, entered_blind: bool
) -> set[Block]:
    blocks, sampled = program.graph(function).blocks, sightings.instructions[function]

    def after(effect: Interrupts) -> list[Block]:
        switching = (block for block in blocks if program.effect(function, block.last) is effect)
        return [way for block in switching for way in block.successors]

    # Restoring the flag is a jump around STI, and both ways meet right after it.
    enabled, todo = set(after(Interrupts.ENABLES)), after(Interrupts.DISABLES)
    if entered_blind:
        todo.append(blocks[0])
    blind = set()
    while todo:
        block = todo.pop()
        if block in blind or block in enabled:
            continue
        if not any(instruction.address in sampled for instruction in block.instructions):
            blind.add(block)
            if block.last not in sightings.calls:
                todo += block.successors
    return blind
