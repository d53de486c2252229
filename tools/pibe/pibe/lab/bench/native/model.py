# SPDX-License-Identifier: GPL-2.0
"""Estimate the x86 kernel's time from its exact counts.

User-Mode Linux has no entry code and no locks to take, so its timings never stand alone. The
model prices an instruction and a thunk from them, and applies the prices to the x86 counts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from pibe.lab.bench.figures import OperationFigures
from pibe.lab.bench.rounds import Timings

Counted = Mapping[str, OperationFigures]

# The tests that make the same system calls in both benchmarks, and never switch tasks.
_ALIKE = ("read", "write", "stat", "open")


@dataclass(frozen=True)
class Prices:
    """In ticks. A switch is priced by its instructions."""

    instruction: float
    thunk: float

    def time(self, counts: OperationFigures) -> float:
        return counts.instructions * self.instruction + counts.thunks * self.thunk

    def overhead(self, counted: Counted, baseline: Counted) -> float:
        return geometric_mean(self.time(counted[t]) / self.time(baseline[t]) for t in baseline) - 1


def _ticks(rounds: Sequence[Timings]) -> float:
    return fmean(sum(timings[test] for test in _ALIKE) for timings in rounds)


def fit(
    baseline: tuple[Sequence[Timings], Counted], defended: tuple[Sequence[Timings], Counted]
) -> Prices:
    """Return the prices that explain both kernels' times."""
    instruction = _ticks(baseline[0]) / sum(baseline[1][test].instructions for test in _ALIKE)
    counts = [defended[1][test] for test in _ALIKE]
    unexplained = _ticks(defended[0]) - instruction * sum(test.instructions for test in counts)
    return Prices(instruction, unexplained / sum(test.thunks for test in counts))
