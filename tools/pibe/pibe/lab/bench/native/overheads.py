# SPDX-License-Identifier: GPL-2.0
"""Turn the timings of interleaved boots into overheads with confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from pibe.lab.bench.intervals import Interval, paired_overhead
from pibe.lab.bench.rounds import Timings
from pibe.lab.workloads.user_mode import MIX


@dataclass(frozen=True)
class Overheads:
    """One kernel's extra time, as fractions of the baseline's time."""

    loops: Interval
    """The geometric mean over the ten loops."""
    mix: Interval
    tests: dict[str, Interval]
    """The overhead of each of the ten loops, by name."""

    @property
    def worst(self) -> str:
        return max(self.tests, key=lambda test: self.tests[test].mean)


def compare(rounds: Sequence[Timings], baseline: Sequence[Timings]) -> Overheads:
    def overhead(*tests: str) -> Interval:
        ours, base = (
            [geometric_mean(boot[test] for test in tests) for boot in boots]
            for boots in (rounds, baseline)
        )
        return paired_overhead(ours, base)

    loops = [test for test in rounds[0] if test != MIX]
    return Overheads(overhead(*loops), overhead(MIX), {test: overhead(test) for test in loops})
