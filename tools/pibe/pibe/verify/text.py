# SPDX-License-Identifier: GPL-2.0
"""Machine code at its addresses, whether it comes from a file or from a running kernel."""

from bisect import bisect_right, insort
from collections.abc import Iterable

from iced_x86 import Decoder, DecoderOptions, Instruction

MAX_INSTRUCTION_BYTES = 15
DISPLACEMENT_BYTES = 4
PAGE_BYTES = 4096
INT3 = b"\xcc"


def decoder(code: bytes, address: int) -> Decoder:
    # An instruction with a prefix that would make it trap still has its length.
    return Decoder(64, code, DecoderOptions.NO_INVALID_CHECK, ip=address)


def displacement(origin: int, target: int) -> bytes:
    return ((target - origin) % 2**32).to_bytes(DISPLACEMENT_BYTES, "little")


class Ranges:
    """A set of addresses."""

    def __init__(self, ranges: Iterable[range]) -> None:
        self._bounds: list[int] = []
        for start, stop in sorted((each.start, each.stop) for each in ranges if each):
            if self._bounds and start <= self._bounds[-1]:
                self._bounds[-1] = max(self._bounds[-1], stop)
            else:
                self._bounds += start, stop

    def __contains__(self, address: int) -> bool:
        return bisect_right(self._bounds, address) % 2 == 1

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges([*self.ranges, *other.ranges])

    @property
    def ranges(self) -> list[range]:
        return list(map(range, self._bounds[::2], self._bounds[1::2]))


class Text:
    def __init__(self, regions: dict[int, bytes]) -> None:
        self.regions = regions
        """Each stretch of code, by its address."""
        self._bases = sorted(regions)

    def add(self, base: int, code: bytes) -> None:
        """Add a region that overlaps no other."""
        self.regions[base] = code
        insort(self._bases, base)

    def base_of(self, address: int) -> int | None:
        """Return the start of the region that holds `address`, if any does."""
        if not (index := bisect_right(self._bases, address)):
            return None
        base = self._bases[index - 1]
        return base if address - base < len(self.regions[base]) else None

    def read(self, address: int, size: int) -> bytes:
        """Return `size` bytes from `address`: fewer at the end of a region, and none outside."""
        base = self.base_of(address)
        return b"" if base is None else self.regions[base][address - base : address - base + size]

    def write(self, address: int, code: bytes) -> None:
        """Change those of the bytes that this copy holds."""
        for base, old in self.regions.items():
            start, stop = address - base, address - base + len(code)
            if stop > 0 and start < len(old):
                new = old[: max(start, 0)] + code[max(-start, 0) :] + old[stop:]
                self.regions[base] = new[: len(old)]

    def instruction_at(self, address: int) -> Instruction:
        """Return the instruction at `address`, or an invalid one if that is outside the text."""
        return decoder(self.read(address, MAX_INSTRUCTION_BYTES), address).decode()

    def is_trapped(self, branch: Instruction) -> bool:
        """Does an INT3 stop a CPU that speculates straight past this branch?"""
        return self.read(branch.next_ip, len(INT3)) == INT3
