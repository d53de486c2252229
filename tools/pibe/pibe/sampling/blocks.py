# SPDX-License-Identifier: GPL-2.0
"""The parts of one function that ran, as a graph of blocks with counts."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from pibe.image.code import Flow, Instruction
from pibe.sampling.samples import Pair


@dataclass(eq=False)
class Block:
    """Instructions that all ran equally often."""

    instructions: list[Instruction]
    runs: int
    taken: int
    """How often its last instruction took a branch."""
    inflow: Counter["Block"] = field(default_factory=Counter)
    """How often it followed each other block."""


def find_blocks(
    listing: list[Instruction], ranges: Mapping[Pair, int], jumps: Mapping[Pair, int]
) -> list[Block]:
    """Return the blocks by address. Both ends of all `ranges` and `jumps` are in the function."""
    addresses = [instruction.address for instruction in listing]

    def holding(address: int) -> int:
        return max(bisect_right(addresses, address) - 1, 0)

    # A recursive call does not count as a jump within the function.
    jumps = {
        pair: count
        for pair, count in jumps.items()
        if listing[holding(pair[0])].flow not in (Flow.CALL, Flow.RETURN)
    }
    starting, ending = Counter[int](), Counter[int]()
    for (first, last), count in ranges.items():
        if (start := bisect_left(addresses, first)) <= holding(last):
            starting[start] += count
            ending[holding(last) + 1] += count
    cuts = sorted(starting | ending)
    all_runs = accumulate(starting[cut] - ending[cut] for cut in cuts)

    jumped = Counter[int]()
    for (source, _), count in jumps.items():
        jumped[holding(source) + 1] += count

    by_start: dict[int, Block] = {}
    by_end: dict[int, Block] = {}
    last_end = 0
    for (start, end), runs in zip(pairwise(cuts), all_runs, strict=False):
        if not runs:
            continue
        block = Block(listing[start:end], runs, ending[end])
        # A call that was patched in can return past several of the file's instructions.
        if last_end and all(skipped.patched for skipped in listing[last_end:start]):
            before = by_end[last_end]
            left = before.taken
            if listing[last_end - 1].flow in (Flow.CALL, Flow.PLAIN):
                # A call ends a range too, but comes back.
                left = min(left, jumped[last_end])
            if fell := before.runs - left:
                block.inflow[before] = fell
        by_start[start] = by_end[end] = block
        last_end = end

    for (source, target), count in jumps.items():
        origin, destination = by_end.get(holding(source) + 1), by_start.get(holding(target))
        if origin and destination:
            destination.inflow[origin] += count
    return list(by_start.values())
