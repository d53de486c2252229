# SPDX-License-Identifier: GPL-2.0
"""Count how often the code of an inlined call was entered.

That code is scattered among its caller's, so control goes in and out of it several times in one
call, and its first instruction need not be the one at its lowest address. A run of one of its
blocks starts a call only if control has not met the code yet, since the function was entered or
since a loop of the caller's went round.
"""

from collections import defaultdict
from collections.abc import Set

from pibe.image.code import Flow
from pibe.sampling.blocks import Block


class EntryCounter:
    def __init__(self, blocks: list[Block], unplaced: Set[int]) -> None:
        """The instructions in `unplaced` have no source line, and may belong to any call."""
        self._order = _in_flow_order(blocks)
        self._rank = {block: rank for rank, block in enumerate(self._order)}
        self._block_at = {i.address: block for block in blocks for i in block.instructions}
        self._loops = {
            (latch, header): self._loop(latch, header)
            for header in blocks
            for latch in header.inflow
            if self._rank[latch] >= self._rank[header]
        }
        self._deciders = {
            ends: {
                instruction.address
                for block in body
                for instruction in block.instructions
                if (instruction.conditional or instruction.flow is Flow.CALL)
                and instruction.address not in unplaced
            }
            for ends, body in self._loops.items()
        }

    def _loop(self, latch: Block, header: Block) -> set[Block]:
        body, todo = {header}, [latch]
        while todo:
            if (block := todo.pop()) not in body and self._rank[block] > self._rank[header]:
                body.add(block)
                todo += block.inflow
        return body

    def entries(self, addresses: Set[int]) -> float:
        own = {self._block_at[address] for address in addresses}
        ranks = [self._rank[block] for block in own]
        # Of the runs that leave each block, the share that has met the code.
        met: dict[Block, float] = {}
        total = 0.0
        for block in self._order[min(ranks) : max(ranks) + 1]:
            arrived = seen = 0.0
            for before, count in block.inflow.items():
                if (before, block) not in self._loops:
                    seen += count * met.get(before, 0)
                elif own.isdisjoint(self._loops[before, block]):
                    continue
                elif self._deciders[before, block] <= addresses:
                    # The loop is the callee's own: nothing in it branches or calls for the caller.
                    seen += count
                arrived += count
            share = seen / arrived if arrived else 0
            met[block] = 1 if block in own else share
            if block in own:
                total += block.runs * (1 - share)
        return total


def _in_flow_order(blocks: list[Block]) -> list[Block]:
    """Reverse postorder: each block after those that lead to it, but for loops."""
    successors = defaultdict(list)
    for block in blocks:
        for before in block.inflow:
            successors[before].append(block)

    finished, visited = [], set()
    for root in [*blocks[:1], *(block for block in blocks if not block.inflow), *blocks]:
        if root in visited:
            continue
        visited.add(root)
        path = [(root, iter(successors[root]))]
        while path:
            block, rest = path[-1]
            if following := next((after for after in rest if after not in visited), None):
                visited.add(following)
                path.append((following, iter(successors[following])))
            else:
                finished.append(block)
                path.pop()
    return finished[::-1]
