# SPDX-License-Identifier: GPL-2.0
"""Estimate the x86 kernel's time from its exact counts.

User-Mode Linux has no x86 entry code and runs on one CPU, so its times are always shown beside this
estimate. The model works out the price of an instruction and of a thunk from those times, and
applies the prices to what the x86 kernel was counted to execute.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from pibe.lab.bench.figures import OperationFigures
from pibe.lab.bench.rounds import Timings

Counted = Mapping[str, OperationFigures]

# The model is fitted to these tests. They make the same system calls in User-Mode Linux as in the
# x86 guest, and never switch tasks.
_ALIKE = ("read", "write", "stat", "open")


@dataclass(frozen=True)
class Prices:
    """Prices in ticks of the TSC. A switch has no price of its own, as its instructions count."""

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
    """Return the prices that explain the times of both kernels, given their counts.

    The baseline has no thunks, so it gives the price of an instruction. The time of the defended
    kernel that instructions do not explain is put down to its thunks.
    """
    instruction = _ticks(baseline[0]) / sum(baseline[1][test].instructions for test in _ALIKE)
    counts = [defended[1][test] for test in _ALIKE]
    unexplained = _ticks(defended[0]) - instruction * sum(test.instructions for test in counts)
    return Prices(instruction, unexplained / sum(test.thunks for test in counts))
