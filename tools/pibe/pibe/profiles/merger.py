# SPDX-License-Identifier: GPL-2.0
"""Add up profiles one at a time, in memory that grows only with the distinct edges."""

from array import array
from collections import defaultdict
from collections.abc import MutableSequence
from fractions import Fraction
from typing import Literal

from pibe.support.errors import PibeError
from pibe_kbuild.profile import MAX_COUNT, Parser, Profile, Rows

Normalize = Literal["source", "file", "none"]

# Files are normalised to this total, so that the sums are integers, whose order cannot matter.
_FILE_TOTAL = 2**128


class _Source:
    """The files that one kind of recording made. Their counts are in the same unit."""

    def __init__(self) -> None:
        # By edge id. An array misses the cache far less often than a list of objects does.
        self.sums: MutableSequence[int] = array("Q")
        self.weighted_total = 0
        self.total = 0  # without the weights, which normalising must not undo

    def add(self, rows: Rows, total: int, factor: int, edge_count: int) -> None:
        self.total += total
        self.weighted_total += total * factor
        if self.weighted_total > MAX_COUNT and isinstance(self.sums, array):
            self.sums = list(self.sums)
        sums = self.sums
        sums.extend([0] * (edge_count - len(sums)))
        for edge_id, count in zip(rows.edge_ids, rows.counts, strict=True):
            sums[edge_id] += count * factor


class Merger:
    def __init__(self, normalize: Normalize) -> None:
        self._normalize = normalize
        self._parser = Parser()
        self._sources: defaultdict[str, _Source] = defaultdict(_Source)
        self._headers = Profile()
        self._largest_file_total = 0
        self.files = 0

    def add(self, content: bytes, path: str, weight: int) -> None:
        """Add one file's profile. If it is refused, the sums stay as they were."""
        rows = self._parser.parse(content, path)
        headers, total = rows.headers, sum(rows.counts)
        factor = weight * (_FILE_TOTAL // total) if self._normalize == "file" else weight
        source = self._sources["+".join(sorted(headers.sources)) or "counters"]
        source.add(rows, total, factor, self._parser.edge_count)

        self._headers.kernels |= headers.kernels
        self._headers.sources |= headers.sources
        self._headers.dropped += headers.dropped
        self._largest_file_total = max(self._largest_file_total, total)
        self.files += 1

    def scales(self) -> dict[str, Fraction]:
        """Return each source's multiplier. Scaling up to the largest loses no cold edge."""
        if self._normalize == "source":
            largest = max(source.total for source in self._sources.values())
            return {name: Fraction(largest, each.total) for name, each in self._sources.items()}
        if self._normalize == "file":
            return dict.fromkeys(self._sources, Fraction(self._largest_file_total, _FILE_TOTAL))
        return dict.fromkeys(self._sources, Fraction(1))

    def shares(self) -> dict[str, float]:
        """Return how much of the result's weight each source has."""
        weights = {
            name: self._sources[name].weighted_total * by for name, by in self.scales().items()
        }
        return {name: float(weights[name] / sum(weights.values())) for name in sorted(weights)}

    def result(self) -> Profile:
        merged = [0] * self._parser.edge_count
        for name, scale in self.scales().items():
            numerator, denominator = scale.as_integer_ratio()
            for edge_id, count in enumerate(self._sources[name].sums):
                merged[edge_id] += (count * numerator + denominator // 2) // denominator
        headers = self._headers
        if max(*merged, headers.dropped) > MAX_COUNT:
            raise PibeError(
                "a merged count does not fit in 64 bits; use smaller weights or fewer profiles"
            )
        counts = {edge: n for edge, n in zip(self._parser.edges(), merged, strict=True) if n}
        return Profile(counts, headers.kernels, headers.sources, headers.dropped)
