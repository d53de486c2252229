# SPDX-License-Identifier: GPL-2.0
"""Find the function in the binary that each symbol of the plugin's record stands for.

In the LTO link, every symbol is unique, since static functions that share a name get a suffix:
foo, foo.12. The record has those symbols, and so does the rest of this package. But a kernel with
tracing takes the suffixes off after the link, so its binary has several functions called foo.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from pibe.explain.decisions import Decisions, Source, is_same_function, parent
from pibe.image.binary import Binary
from pibe.image.frames import Frames

_LTO_SUFFIX = re.compile(r"^(\w+)\.[0-9]+")


class Symbols:
    def __init__(self, binary: Binary, decisions: Decisions, frames: Frames) -> None:
        self._binary = binary
        self._decisions = decisions
        self._addresses: dict[str, int] = {}

        namesakes = defaultdict(list)
        for source in decisions.sources:
            namesakes[self._final_name(source.symbols[0])].append(source)
        doubtful = {}
        for name, sources in namesakes.items():
            defined = binary.symbols.get(name, ())
            if len(sources) == len(defined) == 1:
                self._addresses[sources[0].symbols[0]] = defined[0].address
            else:
                doubtful[name] = binary.code_named(name)

        chains = frames.look_up(address for addresses in doubtful.values() for address in addresses)
        for name, addresses in doubtful.items():
            described = {a: chains[a][0].function for a in addresses if chains[a]}
            self._addresses.update(self._match(name, namesakes[name], described))
        self._symbols = {address: symbol for symbol, address in self._addresses.items()}

    def _final_name(self, symbol: str) -> str:
        return symbol if symbol in self._binary.symbols else _LTO_SUFFIX.sub(r"\1", symbol)

    def _match(
        self, name: str, sources: list[Source], described: dict[int, str]
    ) -> Iterator[tuple[str, int]]:
        """Pair the functions of one name with their addresses, by the files that define them.

        A function in a header has a copy in each object that uses it. Those are in the order of
        the link, both in the record and in the binary.
        """
        copies = defaultdict(list)
        for source in sources:
            copies[parent(source.name)].append(source.symbols[0])
        for function, symbols in copies.items():
            addresses = [a for a, other in described.items() if other == function] or [
                a for a, other in described.items() if is_same_function(other, function)
            ]
            if len(symbols) > len(addresses):
                ranked = sorted(symbols, key=lambda each: (each in self._maybe_gone, each != name))
                symbols = sorted(ranked[: len(addresses)], key=symbols.index)
            yield from zip(symbols, addresses, strict=False)

    @cached_property
    def _maybe_gone(self) -> set[str]:
        """The plugin may remove a static function when it inlines the last call to it."""
        rows = [row for rows in self._decisions.rows.values() for row in rows]
        kept = {symbol for row in rows if not row.inlined for symbol in (row.host, row.callee)}
        return {row.callee for row in rows if row.inlined} - kept

    def address_of(self, symbol: str) -> int | None:
        """Return None if the function was inlined everywhere, or is in another link."""
        if source := self._decisions.by_symbol.get(symbol):
            return self._addresses.get(source.symbols[0])
        name, _, address = symbol.partition("@")
        if address:
            return int(address, 16)
        others = [a for a in self._binary.code_named(name) if a not in self._symbols]
        preferred = self._binary.address_of(name)
        return preferred if preferred in others else next(iter(others), None)

    def at(self, address: int, name: str) -> str:
        """Return the symbol of the function at `address`, which the binary calls `name`.

        Code that the plugin never saw gets NAME@ADDRESS if its name means another function.
        """
        if address in self._symbols:
            return self._symbols[address]
        return name if self.address_of(name) == address else f"{name}@{address:x}"

    def shown(self, symbol: str) -> str:
        """Return the name that backtraces show, with its file if other functions have it too."""
        source = self._decisions.by_symbol.get(symbol)
        if source is None:
            return symbol.partition("@")[0]
        if self.address_of(symbol) is None:
            return symbol
        name = self._final_name(symbol)
        is_shared = len(self._binary.code_named(name)) > 1
        return f"{source.name.rpartition(':')[0]}:{name}" if is_shared else name
