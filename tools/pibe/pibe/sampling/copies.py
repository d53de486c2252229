# SPDX-License-Identifier: GPL-2.0
"""Count how often each copy that PIBE inlined into one function ran.

In a kernel with tracing most copies have a gate, and run whenever that is passed closed. An open
gate leads to a real call, which has a branch record like any other and is not counted here.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pibe.image.frames import Chain, Mark
from pibe.sampling.blocks import Block
from pibe.sampling.entries import EntryCounter

_INLINED_CALL = (Mark.INLINED, Mark.INLINED | Mark.WAS_INDIRECT)

# The functions, places and marks of a chain, without the last frame's mark of inlining.
_Site = tuple[tuple[str, str, Mark], ...]


class Copy(NamedTuple):
    chain: Chain
    """Where the call was."""
    callee: str


class Passage(NamedTuple):
    """How control went through one gate."""

    copy: Copy
    closed: int
    """How often it went on into the copy."""
    target: int
    """Where it went the other times."""


def count_copies(
    blocks: list[Block], chains: Mapping[int, Chain], passages: list[Passage]
) -> Iterator[tuple[Copy, float]]:
    """`chains` has every instruction of `blocks`."""
    ran = {i.address: chains[i.address] for block in blocks for i in block.instructions}
    gated, opened = set(), defaultdict(set)
    for copy, closed, target in passages:
        yield copy, closed
        gated.add((_site(copy.chain), copy.callee))
        if target in ran:
            opened[_site(copy.chain)].add(target)

    copies = {c: code for c, code in _find(ran).items() if (_site(c.chain), c.callee) not in gated}
    if not copies:
        return
    unplaced = {address for address, chain in ran.items() if not chain or chain[-1].place == "0"}
    counter = EntryCounter(blocks, unplaced)
    for copy, code in copies.items():
        # The compiler may move some of a copy's code out from behind the gate of an outer copy.
        # That code also runs while the gate is open, so take away the runs that go that way.
        outer = (_site(copy.chain[:depth]) for depth in range(1, len(copy.chain) + 1))
        detours = set[int]().union(*(opened.get(site, ()) for site in outer))
        runs = counter.entries(code | detours) - (counter.entries(detours) if detours else 0)
        yield copy, max(runs, 0)


def _site(chain: Chain) -> _Site:
    *outer, last = chain
    frames = (*outer, last._replace(marks=last.marks & ~Mark.INLINED))
    return tuple((frame.function, frame.place, frame.marks) for frame in frames)


def _find(chains: Mapping[int, Chain]) -> dict[Copy, set[int]]:
    """Return the addresses of each copy's code, with that of the copies inside it."""
    scopes: dict[tuple[Chain, str], set[int]] = defaultdict(set)
    for address, chain in chains.items():
        if len(chain) > 1:
            scopes[chain[:-1], chain[-1].function].add(address)

    copies: dict[Copy, set[int]] = defaultdict(set)
    for (outer, innermost), code in scopes.items():
        callees = [*(frame.function for frame in outer[1:]), innermost]
        for depth, (frame, callee) in enumerate(zip(outer, callees, strict=True), 1):
            if frame.marks in _INLINED_CALL:
                copies[Copy(outer[:depth], callee)] |= code
    return copies
