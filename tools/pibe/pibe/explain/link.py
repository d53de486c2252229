# SPDX-License-Identifier: GPL-2.0
"""One optimised link: its binary, objtool's switches in it, and the plugin's record."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

from pibe.explain.builds import LinkFiles
from pibe.explain.decisions import RELINK, Place, Source, read_decisions
from pibe.explain.switches import Switches
from pibe.explain.symbols import Symbols
from pibe.image.binary import INLINED_LIST, Binary
from pibe.image.code import STATIC_CALL_PREFIX, Code, Flow, Instruction
from pibe.image.exemptions import exemptions
from pibe.image.frames import Frames, Mark
from pibe.image.space import AddressSpace, Function
from pibe.image.thunk_list import PIBE_RETURN_THUNK
from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import warn


class Branch(NamedTuple):
    """An instruction that calls, or that jumps to another function."""

    address: int
    callee: str
    """Empty if the branch is indirect."""
    is_tail: bool
    is_alternative: bool
    return_switches: frozenset[int]
    """The starts of the functions that have an arm for its return address."""

    @property
    def is_static(self) -> bool:
        return self.callee.startswith(STATIC_CALL_PREFIX)


class Link:
    def __init__(self, files: LinkFiles) -> None:
        self.files = files
        self.binary = Binary(files.binary)
        self.decisions = read_decisions(files.report("decisions"))
        self._space = AddressSpace(self.binary)
        self._check_record()
        self.switches = Switches(self.binary)
        self._code = Code(self._space, sparse=True)
        self._frames = Frames(self._space)
        self._symbols = Symbols(self.binary, self.decisions, self._frames)
        self.shown = cache(self._symbols.shown)
        self.function = cache(self._find_function)
        self.branches = cache(self._find_branches)
        self.real_calls = cache(self._find_real_calls)
        self.count_returns = cache(self._count_returns)

    def _check_record(self) -> None:
        path = self.files.binary
        if not self.binary.is_optimised:
            raise PibeError(f"{path} was last linked without a profile; {RELINK}")
        inlined = self.binary.symbols[INLINED_LIST][0]
        text = self.binary.read(inlined.address, inlined.size - 1)
        if zlib.crc32(text) != self.decisions.inlined_list_crc:
            raise PibeError(f"{path} is not from the link that left the record by it; {RELINK}")
        if not self.binary.is_module and not self.binary.mentions(PIBE_RETURN_THUNK):
            warn(f"{path} lacks CONFIG_PIBE_HARDEN, so it may take its thunks out at boot")

    def _find_function(self, symbol: str) -> Function | None:
        """Return the function, or None if it was inlined everywhere or is in another link."""
        address = self._symbols.address_of(symbol) if symbol else None
        return None if address is None else self._space.function_at(address)

    def function_at(self, address: int) -> Function | None:
        return self._space.function_at(address)

    def symbol_of(self, function: Function) -> str:
        """Return the function's symbol in the link. Its name in the binary may not be unique."""
        return self._symbols.at(function.start, function.name)

    def source_at(self, start: int) -> Source | None:
        function = self.function_at(start)
        return self.decisions.by_symbol.get(self.symbol_of(function)) if function else None

    def own_symbol(self, symbol: str) -> str:
        """Return one name for all the aliases of a function."""
        if source := self.decisions.by_symbol.get(symbol):
            return source.symbols[0]
        function = self.function(symbol)
        return self.symbol_of(function) if function else symbol

    def source_name(self, symbol: str) -> str:
        source = self.decisions.by_symbol.get(symbol)
        return source.name if source else self.shown(symbol)

    def exemption(self, symbol: str) -> str | None:
        """Return why a function may hold bare branches, or None. Nothing in a module may."""
        return self._exempt.get(symbol)

    @cached_property
    def _exempt(self) -> dict[str, str]:
        listed = () if self.binary.is_module else exemptions()
        return {self.own_symbol(each.symbol): each.reason for each in listed}

    def is_transient(self, function: Function) -> bool:
        return any(function.start in text for text in self._transient_text)

    @cached_property
    def _transient_text(self) -> list[range]:
        return [self.binary.section(name) for name in (".init.text", ".exit.text")]

    @cached_property
    def entries(self) -> dict[str, float]:
        """How often the calls that are left enter each function, by its own symbol."""
        runs: dict[str, float] = defaultdict(float)
        for rows in self.decisions.rows.values():
            for row in rows:
                if not row.inlined:
                    runs[self.own_symbol(row.callee)] += row.runs
        return runs

    def _count_returns(self, function: Function) -> int:
        return sum(each.flow is Flow.RETURN for each in self._code.instructions(function))

    def _find_real_calls(self, symbol: str) -> list[Branch]:
        """Return the calls behind the function's gates, which run only for tracers."""
        function = self.function(symbol)
        calls = {gate.call for gate in self._code.gates(function)} if function else ()
        return sorted(self._branch(c, range(c.address, c.address + c.size)) for c in calls)

    def _find_branches(self, symbol: str) -> list[Branch]:
        """Return all calls but those behind gates."""
        function = self.function(symbol)
        if function is None:
            return []
        alternatives = self._code.alternative_calls(function)
        found = [self._branch(call, extent, True) for extent, call in alternatives.items()]
        for each in self._code.instructions(function):
            is_call = each.calls and (each.symbol or each.target is None)
            if is_call and not (each.patched and any(each.address in e for e in alternatives)):
                found.append(self._branch(each, range(each.address, each.address + each.size)))
        return sorted(set(found).difference(self.real_calls(symbol)))

    def _branch(self, call: Instruction, extent: range, is_alternative: bool = False) -> Branch:
        is_tail = call.flow is Flow.TAIL_CALL
        # Where in its extent an alternative's call ends depends on the CPU.
        ends = range(extent.start + 1 if is_alternative else extent.stop, extent.stop + 1)
        arms = (self.switches.returning_to.get(end, ()) for end in ends if not is_tail)
        function = (
            self.function_at(call.target) if call.symbol and call.target is not None else None
        )
        callee = self.symbol_of(function) if function else call.symbol
        return Branch(extent.start, callee, is_tail, is_alternative, frozenset[int]().union(*arms))

    def locate(self, branches: Iterable[Branch]) -> dict[int, tuple[Place, ...]]:
        """Return the inline chain at the address of each branch, from the line tables."""
        chains = self._frames.look_up(branch.address for branch in branches)
        return {
            address: tuple(Place(f.function, f.line, Mark.INLINED in f.marks) for f in chain)
            for address, chain in chains.items()
        }
