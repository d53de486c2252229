# SPDX-License-Identifier: GPL-2.0
"""Write the text form of LLVM's sample profiles, which -fprofile-sample-use reads.

LLVM too names a place by its line offset and base discriminator in each inlined frame. It
expects a count for every line, and gets one for the lines with calls; it infers the others.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pibe.support.errors import PibeError
from pibe_kbuild.profile import Edge, Profile

MAX_FRAMES = 200

# LLVM would take another name, such as [unknown], for a part of its syntax.
_SYMBOL = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)
_OFFSET_MASK = 0xFFFF
# LLVM cuts a call's count, and a discriminator, down to this.
_UINT32_MAX = 2**32 - 1


class _Place(NamedTuple):
    offset: int
    discriminator: int = 0

    def __str__(self) -> str:
        return f"{self.offset}.{self.discriminator}" if self.discriminator else str(self.offset)


class _Frame(NamedTuple):
    file: str
    name: str
    place: _Place


@dataclass
class _Body:
    """One function, or one inlined copy of it."""

    counts: Counter[_Place] = field(default_factory=Counter)
    targets: dict[_Place, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    inlined: dict[tuple[_Place, str], "_Body"] = field(default_factory=lambda: defaultdict(_Body))

    @cached_property
    def total(self) -> int:
        return self.counts.total() + sum(body.total for body in self.inlined.values())

    @cached_property
    def entries(self) -> int:
        """Guess how often it was entered: as often as its hottest call ran."""
        return max([*self.counts.values(), *(body.entries for body in self.inlined.values())])

    def lines(self, indent: str) -> Iterator[str]:
        for place, count in sorted(self.counts.items()):
            targets = "".join(f" {name}:{n}" for name, n in sorted(self.targets[place].items()))
            yield f"{indent}{place}: {count}{targets}\n"
        for place, name in sorted(self.inlined):
            body = self.inlined[place, name]
            yield f"{indent}{place}: {name}:{body.total}\n"
            yield from body.lines(f"{indent} ")


def _frames(edge: Edge) -> list[_Frame]:
    frames = []
    for text in f"{edge.caller}:{edge.place}".split(">"):
        function, _, place = text.rpartition(":")
        file, _, name = function.rpartition(":")
        offset, _, discriminator = place.partition(".")
        numbers = int(offset[-20:]) & _OFFSET_MASK, int(discriminator[-20:] or 0) & _UINT32_MAX
        frames.append(_Frame(file, name, _Place(*numbers)))
    if len(frames) > MAX_FRAMES:
        raise PibeError(f"a call in {edge.caller} has over {MAX_FRAMES} frames; remove its line")
    return frames


def _findable_chains(frames: Sequence[_Frame]) -> Iterator[Sequence[_Frame]]:
    """Yield the whole chain, and each end of it that LLVM might not find from the start.

    Offset 0 also stands for text that was included from before the function's line, such as
    the first entries of the system call table. LLVM numbers that otherwise.
    """
    yield frames
    for inner in range(1, len(frames)):
        outer = frames[inner - 1]
        if not outer.place.offset and outer.file != frames[inner].file:
            yield frames[inner:]


def _add_call(body: _Body, frames: Sequence[_Frame], callee: str, count: int) -> None:
    for outer, inner in pairwise(frames):
        body = body.inlined[outer.place, inner.name]
    body.counts[frames[-1].place] += count
    if _SYMBOL.fullmatch(callee):
        body.targets[frames[-1].place][callee] += count


def _scaled(counts: Mapping[Edge, int]) -> dict[Edge, int]:
    divisor = math.ceil(2 * sum(counts.values()) / _UINT32_MAX)
    return {edge: max(count // divisor, 1) for edge, count in counts.items()}


def format_llvm_sample(profile: Profile) -> bytes:
    """Return the profile in LLVM's format.

    LLVM knows functions by name alone, so static functions of the same name are added up.
    """
    functions = defaultdict[str, _Body](_Body)
    entries = Counter[str]()
    for edge, count in _scaled(profile.counts).items():
        callee = edge.callee.rpartition(":")[2]
        if _SYMBOL.fullmatch(callee):
            entries[callee] += count
        for frames in _findable_chains(_frames(edge)):
            if all(_SYMBOL.fullmatch(frame.name) for frame in frames):
                _add_call(functions[frames[0].name], frames, callee, count)
    # LLVM ignores a function that has no line.
    for leaf in entries.keys() - functions.keys():
        functions[leaf].counts[_Place(0)] = entries[leaf]
    if not functions:
        raise PibeError("no edge names a function that LLVM could know; record a new profile")

    lines = []
    for name in sorted(functions):
        body = functions[name]
        lines += [f"{name}:{body.total}:{entries[name] or body.entries}\n", *body.lines(" ")]
    return "".join(lines).encode()
