# SPDX-License-Identifier: GPL-2.0
"""Turn sampled addresses into the edges of a profile, as the counters would have counted them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pibe.image.code import BUILTINS, STATIC_CALL_PREFIX, Code, Flow, Instruction
from pibe.image.frames import Chain, Frames, Mark
from pibe.image.space import AddressSpace, Function
from pibe.sampling.blocks import Block, find_blocks
from pibe.sampling.copies import Copy, Passage, count_copies
from pibe.sampling.guesses import find_guesses
from pibe.sampling.samples import Pair, Samples
from pibe_kbuild.profile import Edge, Profile, build_profile

_UNKNOWN_CALLEE = "[unknown]"
_STATIC_CALL_KEY_PREFIX = "__SCK__"
# These break the C calling convention, so only inline assembly calls them. The group is their
# name in its text, where an operand supplies the size.
_CALLED_BY_ASSEMBLY = re.compile(
    r"(__(?:get|put)_user(?:_nocheck)?)_[0-9]"
    r"|(__SCT__preempt_schedule(?:_notrace)?|preempt_schedule(?:_notrace)?_thunk)"
)
# How call_on_stack() ends: pop %rsp.
_LEAVE_STACK = b"\x5c"
# The pieces into which GCC or PIBE splits a function.
_FRAGMENT = re.compile(r"\.(cold|part|slow)\b")


class Resolver:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._frames = Frames(space)
        self.code = Code(space)

    def profile(self, samples: Samples) -> Profile:
        """Return the profile.

        The branches give the calls that were made. The ranges give those that left no branch
        record, such as inlined calls.
        """
        blocks = self._blocks(samples)
        edges = self.edges(samples.branches)
        counted: list[tuple[Edge, float]] = [
            (edge, samples.branches[pair]) for pair, edge in edges.items()
        ]
        optimised = {f: its_blocks for f, its_blocks in blocks.items() if f.binary.is_optimised}
        counted += self._count_patched_out(blocks, edges)
        counted += self._count_inlined(optimised, samples.branches)
        found = {edge for edge, _ in counted}
        counted += [
            (edge, hits) for edge, hits in self._count_guesses(optimised) if edge not in found
        ]
        return build_profile(
            counted,
            kernel=self._space.vmlinux.release or "unknown",
            source=samples.source,
            dropped=samples.dropped,
        )

    def edges(self, branches: Iterable[Pair]) -> dict[Pair, Edge]:
        """Return the edge of each (source, target) that is a call from C."""
        calls = {pair: call for pair in branches if (call := self._call(*pair))}
        callees = filter(None, (self._space.function_at(target) for _, target in calls))
        chains = self._frames.look_up(
            [*(call.address for call in calls.values()), *(callee.start for callee in callees)]
        )
        return {
            (source, target): _edge(chain, *self._callee_and_kind(call, target, chains))
            for (source, target), call in calls.items()
            if (chain := chains[call.address])
        }

    def _call(self, source: int, target: int) -> Instruction | None:
        """Return the instruction that stands for the site, if the branch is a call."""
        caller, callee = self._space.function_at(source), self._space.function_at(target)
        if caller is None or (callee and (target > callee.start or _FRAGMENT.search(callee.name))):
            return None
        if (instruction := self.code.at(source)) is None or (callee and callee.is_tracer):
            return None
        if instruction.patched:
            for extent, first in self.code.alternative_calls(caller).items():
                if source in extent:
                    return first._replace(address=extent.start, patched=True)
        return instruction if instruction.calls and self.code.can_take(source, target) else None

    def _callee_and_kind(
        self, call: Instruction, target: int, chains: Mapping[int, Chain]
    ) -> tuple[str, str]:
        caller, callee = self._space.function_at(call.address), self._space.function_at(target)
        assert caller
        symbol = callee.name if callee else _UNKNOWN_CALLEE
        name = chain[0].function if callee and (chain := chains[callee.start]) else symbol

        if call.patched:
            # Any CPU's choice counts for the first. Only a paravirt call has none in the source.
            return call.symbol or symbol, "asm"
        if written := _CALLED_BY_ASSEMBLY.fullmatch(call.symbol):
            return written[1] or written[2], "asm"
        if call.flow is Flow.CALL and call.symbol and _leaves_stack(caller, call):
            return call.symbol, "asm"
        if call.symbol.startswith(STATIC_CALL_PREFIX):
            key = call.symbol.replace(STATIC_CALL_PREFIX, _STATIC_CALL_KEY_PREFIX)
            return (name, "static") if caller.binary.mentions(key) else (call.symbol, "direct")
        if not call.symbol or _kind_by_marks(chains[call.address]) == "indirect":
            return name, "indirect"
        if call.symbol in BUILTINS:
            return call.symbol, "builtin"
        # A link knows the files of its own functions only.
        return name if callee and callee.binary is caller.binary else call.symbol, "direct"

    def _blocks(self, samples: Samples) -> dict[Function, list[Block]]:
        jumps = self._by_function(samples.branches)
        return {
            function: find_blocks(self.code.instructions(function), ranges, jumps.get(function, {}))
            for function, ranges in self._by_function(samples.ranges).items()
        }

    def _by_function(self, pairs: Counter[Pair]) -> dict[Function, dict[Pair, int]]:
        """Group the pairs by function, and leave out those whose ends are not in the same one."""
        grouped: dict[Function, dict[Pair, int]] = defaultdict(dict)
        for pair, count in pairs.items():
            function = self._space.function_at(pair[0])
            if function and function == self._space.function_at(pair[1]):
                grouped[function][pair] = count
        return grouped

    def _count_patched_out(
        self, blocks: Mapping[Function, list[Block]], called: Iterable[Pair]
    ) -> Iterator[tuple[Edge, float]]:
        """Count the calls in alternatives that this CPU did not make.

        The counters count them too, since the next machine's CPU may need them.
        """
        sources = {source for source, _ in called}
        sites = {}
        for function, executed in blocks.items():
            for extent, call in self.code.alternative_calls(function).items():
                if call.symbol and sources.isdisjoint(extent):
                    sites[extent.start] = call.symbol, _runs_at(executed, extent.start)
        for address, chain in self._frames.look_up(sites).items():
            if chain:
                symbol, runs = sites[address]
                yield _edge(chain, symbol, "asm"), runs

    def _count_inlined(
        self, blocks: Mapping[Function, list[Block]], branches: Counter[Pair]
    ) -> Iterator[tuple[Edge, float]]:
        runs = {
            instruction.address: block.runs
            for executed in blocks.values()
            for block in executed
            for instruction in block.instructions
        }
        gates = {f: [gate for gate in self.code.gates(f) if gate.address in runs] for f in blocks}
        callees = (gate.call.target or 0 for passed in gates.values() for gate in passed)
        chains = self._frames.look_up([*runs, *callees])
        for function, executed in blocks.items():
            passages = [
                Passage(Copy(chain, entry[0].function), max(runs[at] - branches[at, to], 0), to)
                for at, to, call in gates[function]
                if (chain := chains[at]) and (entry := chains[call.target or 0])
            ]
            for (chain, callee), count in count_copies(executed, chains, passages):
                yield _edge(chain, callee, _kind_by_marks(chain)), count

    def _count_guesses(
        self, blocks: Mapping[Function, list[Block]]
    ) -> Iterator[tuple[Edge, float]]:
        """Count the promoted calls that only their compares show.

        PIBE's compare, unlike one in the source, has the place of an indirect call.
        """
        guesses = [
            guess
            for function, executed in blocks.items()
            for guess in find_guesses(self._space, function, executed)
        ]
        indirect = [
            call.address
            for function in (blocks if guesses else ())
            for call in self.code.instructions(function)
            if call.calls and not call.symbol
        ]
        chains = self._frames.look_up(
            [*indirect, *(g.address for g in guesses), *(g.callee.start for g in guesses)]
        )
        fallbacks = {_edge(chains[address], "", "") for address in indirect if chains[address]}
        for address, callee, hits in guesses:
            chain, entry = chains[address], chains[callee.start]
            if chain and entry and _edge(chain, "", "") in fallbacks:
                yield _edge(chain, entry[0].function, "indirect"), hits


def _edge(chain: Chain, callee: str, kind: str) -> Edge:
    """Return a call's edge. Its caller is the innermost function that PIBE inlined, if any."""
    outer = [depth for depth, frame in enumerate(chain[:-1], 1) if Mark.INLINED in frame.marks]
    caller, *inlined = chain[max(outer, default=0) :]
    place = ">".join([caller.place, *(f"{frame.function}:{frame.place}" for frame in inlined)])
    return Edge(caller.function, callee, place, kind)


def _kind_by_marks(chain: Chain) -> str:
    return "indirect" if Mark.WAS_INDIRECT in chain[-1].marks else "direct"


def _leaves_stack(function: Function, call: Instruction) -> bool:
    return function.binary.read(call.address + call.size - function.bias, 1) == _LEAVE_STACK


def _runs_at(blocks: list[Block], address: int) -> int:
    return sum(
        block.runs
        for block in blocks
        if block.instructions[0].address <= address <= block.instructions[-1].address
    )
