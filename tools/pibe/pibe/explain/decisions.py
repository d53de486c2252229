# SPDX-License-Identifier: GPL-2.0
"""Read the record of decisions that the LLVM plugin writes at each optimising link."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pibe.image.frames import SLOW_PATH_SUFFIX
from pibe.support.errors import PibeError

RELINK = "run 'make pibe-optimize' again"

_FORMAT = "1"
_CHAIN = re.compile(r"[^>]*:[0-9]+\*?(?:>[^>]*:[0-9]+\*?)*")
_COUNT = re.compile(r"[0-9]{1,30}(?:\.[0-9])?")


class Source(NamedTuple):
    """A C function, as it came to the plugin."""

    symbols: list[str]
    """The function's own symbol, and then its aliases."""
    name: str
    """FILE:NAME."""
    entries: float
    estimated_bytes: int
    opt_out: str
    """The option that keeps it from being optimised, without the prefix CONFIG_PIBE_."""


class Place(NamedTuple):
    """One frame of an inline chain."""

    function: str
    line: int
    inlined: bool
    """Whether it was PIBE, rather than the compiler, that inlined the call on this line."""


class Row(NamedTuple):
    """One target of a call that ran in the profile, or that the plugin changed."""

    inlined: bool
    host: str
    """The symbol in whose code the call is."""
    callee: str
    """A symbol; empty for the unknown targets of an indirect call."""
    kind: str
    runs: float
    chain: str
    refusal: str = ""
    reason: str = ""


@dataclass
class Decisions:
    policy: str
    has_switches: bool
    inlined_list_crc: int
    sources: list[Source] = field(default_factory=list)
    by_symbol: dict[str, Source] = field(default_factory=dict)
    new_bytes: dict[str, int] = field(default_factory=dict)
    """The plugin's estimate for each function that it changed."""
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """The rows, by the symbol in whose code their call is."""


def bare(function: str) -> str:
    return function.rpartition(":")[2]


def parent(function: str) -> str:
    """Return the function that a slow path was split from. Any other name is returned as it is."""
    return SLOW_PATH_SUFFIX.sub("", function)


def is_same_function(first: str, second: str) -> bool:
    """A module's line tables and its record may name a file from different directories."""
    shorter, longer = sorted((f"/{first}", f"/{second}"), key=len)
    return longer.endswith(shorter)


@cache
def parse_chain(chain: str) -> tuple[Place, ...]:
    frames = (frame.rpartition(":") for frame in chain.split(">"))
    return tuple(
        Place(parent(function), int(line.removesuffix("*")), line.endswith("*"))
        for function, _, line in frames
    )


def read_decisions(path: Path) -> Decisions:
    header, *lines = path.read_text(errors="replace").removesuffix("\n").split("\n")
    number = 1
    try:
        magic, version, *settings = header.split("\t")
        if (magic, version) != ("pibe-decisions", _FORMAT):
            raise PibeError(f"{path}: another version of PIBE wrote this; use that version's pibe")
        policy, switches, crc = settings
        decisions = Decisions(policy, switches == "switches", int(crc))
        if lines[-1:] != ["end"]:
            raise PibeError(f"{path}:{len(lines) + 1}: the record is cut off; {_remake(path)}")
        for number, line in enumerate(lines[:-1], 2):  # noqa: B007 (for the error)
            _add(decisions, line.split("\t"))
    except ValueError:
        raise PibeError(f"{path}:{number}: malformed line; {_remake(path)}") from None
    return decisions


def _add(decisions: Decisions, fields: list[str]) -> None:
    match fields:
        case ["function", symbols, name, entries, size, opt_out] if _COUNT.fullmatch(entries):
            source = Source(symbols.split(" "), name, float(entries), int(size), opt_out)
            decisions.sources.append(source)
            for symbol in source.symbols:
                decisions.by_symbol[symbol] = source
        case ["resized", symbol, size]:
            decisions.new_bytes[symbol] = int(size)
        case [("inlined" | "kept") as fate, host, callee, kind, runs, chain, *why] if (
            len(why) == 2 * (fate == "kept") and _COUNT.fullmatch(runs) and _CHAIN.fullmatch(chain)
        ):
            row = Row(fate == "inlined", host, callee, kind, float(runs), chain, *why)
            decisions.rows[host].append(row)
        case _:
            raise ValueError


def _remake(path: Path) -> str:
    linked = path.name.removeprefix(".").removesuffix(".pibe-decisions").replace(".ko", ".o")
    return f"remove {path.with_name(linked)} and {RELINK}"
