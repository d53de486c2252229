# SPDX-License-Identifier: GPL-2.0
"""A function's control-flow graph, and a guess at the flow where the timer sees nothing."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pibe.image.code import Flow, Instruction

# The compiler lets the likelier way fall through, and moves unlikely code behind the return.
_CHANCE_OF_JUMP = 0.4
_CHANCE_OF_UNLIKELY = 0.1
_CHANCE_OF_STATIC_KEY = 0.02


@dataclass(eq=False)
class Block:
    """A basic block. Only its last instruction can branch, call, or switch interrupts."""

    instructions: list[Instruction]
    successors: list["Block"] = field(default_factory=list)
    """The blocks that can follow it. The one that it falls through to comes first."""
    leaves: bool = False
    """It can return, make a tail call, or call a function that does not come back."""

    @property
    def start(self) -> int:
        return self.instructions[0].address

    @property
    def last(self) -> Instruction:
        return self.instructions[-1]


Step = tuple[Block, Block | None]
"""From a block to the next, or out of the function."""
Steps = dict[Step, float]


class Graph:
    def __init__(
        self,
        listing: list[Instruction],
        jump_labels: Mapping[int, int],
        ends: Container[int],
        errors: Container[int],
    ) -> None:
        """A block also ends at each address in `ends`. Those in `errors` are guessed not to run."""
        jumps = {i.address: i.target for i in listing if i.flow is Flow.JUMP} | dict(jump_labels)
        targets = set(jumps.values())
        self.blocks: list[Block] = []
        ended = True
        for instruction in listing:
            address = instruction.address
            if ended or address in targets:
                self.blocks.append(Block([]))
            self.blocks[-1].instructions.append(instruction)
            ended = instruction.flow is not Flow.PLAIN or address in jumps or address in ends

        self._jump_labels = jump_labels
        self._errors = errors
        self._link(jumps)

    def _link(self, jumps: Mapping[int, int | None]) -> None:
        at: dict[int | None, Block] = {block.start: block for block in self.blocks}
        for block in self.blocks:
            last = block.last
            ways = []
            is_key = last.address in self._jump_labels
            if last.flow in (Flow.PLAIN, Flow.CALL) or last.conditional or is_key:
                ways.append(at.get(last.address + last.size))
            if last.address in jumps:
                ways.append(at.get(jumps[last.address]))
            block.successors = [way for way in dict.fromkeys(ways) if way]
            block.leaves = last.flow in (Flow.RETURN, Flow.TAIL_CALL) or None in ways

        # What nothing else leads to may be in the table of an indirect jump.
        reached = {self.blocks[0], *(way for block in self.blocks for way in block.successors)}
        cases = [b for b in self.blocks if b not in reached and b.last.flow is not Flow.TRAP]
        for block in self.blocks:
            last = block.last
            if last.flow is Flow.TAIL_CALL and not last.symbol and not last.conditional:
                block.successors += cases

    def steps(self) -> Iterator[Step]:
        for block in self.blocks:
            yield from ((block, successor) for successor in block.successors)
            if block.leaves:
                yield block, None

    @cached_property
    def _rank(self) -> dict[Block, int]:
        """Reverse postorder: but for loops, a block comes after all that lead to it."""
        finished, entry = [], self.blocks[0]
        visited, path = {entry}, [(entry, iter(entry.successors))]
        while path:
            block, rest = path[-1]
            if following := next((way for way in rest if way not in visited), None):
                visited.add(following)
                path.append((following, iter(following.successors)))
            else:
                finished.append(block)
                path.pop()
        return {block: rank for rank, block in enumerate(reversed(finished))}

    def loops_back(self, step: Step) -> bool:
        source, target = step
        return target is not None and self._rank.get(target, 0) <= self._rank.get(source, -1)

    def guess(self, arrivals: Mapping[Block, float], within: Collection[Block]) -> Steps:
        """Return where `arrivals` go until they leave `within`. A loop runs once."""
        runs = defaultdict(float, arrivals)
        steps: Steps = {}
        for block in self._rank:
            if block in within and runs[block]:
                for way, chance in self._chances(block).items():
                    steps[block, way] = runs[block] * chance
                    if way:
                        runs[way] += steps[block, way]
        return steps

    def _chances(self, block: Block) -> dict[Block | None, float]:
        ways: list[Block | None] = [*block.successors, *[None] * block.leaves]
        weights = {way: self._weight(block, way) for way in ways}
        total = sum(weights.values())
        return {way: weight / total for way, weight in weights.items() if weight}

    def _weight(self, block: Block, way: Block | None) -> float:
        last = block.last
        if way is None:
            return 0 if last.address in self._errors else _CHANCE_OF_JUMP
        if way in self._doomed or self.loops_back((block, way)):
            return 0
        falls = way.start == last.address + last.size
        if last.address in self._jump_labels and falls == (last.flow is Flow.JUMP):
            return _CHANCE_OF_STATIC_KEY
        if falls:
            return 1 - _CHANCE_OF_JUMP
        return _CHANCE_OF_UNLIKELY if block.start <= self._return < way.start else _CHANCE_OF_JUMP

    @cached_property
    def _doomed(self) -> set[Block]:
        """The blocks from which every way meets an error."""
        doomed = set()
        for block in reversed(self._rank):
            if block.last.address in self._errors or (
                not block.leaves and all(way in doomed for way in block.successors)
            ):
                doomed.add(block)
        return doomed

    @cached_property
    def _return(self) -> int:
        """The address of the first instruction that always leaves the function."""
        ends = (b.last.address for b in self.blocks if b.leaves and not b.last.conditional)
        return next(ends, self.blocks[-1].last.address)
