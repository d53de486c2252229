# SPDX-License-Identifier: GPL-2.0
"""Turn the timer's rounds into the price of each operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from statistics import median

from pibe.cost.operations import OPERATIONS
from pibe.cost.timing import Round

# The timer also reports these, which are not operations: the ticks in a core cycle and in a second.
_UNITS = ("cycle", "second")


@dataclass(frozen=True)
class Price:
    """The time of one operation, in ticks of the time-stamp counter."""

    ticks: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Prices:
    measured: dict[str, Price]
    not_measured: dict[str, str]
    """For each operation that has no price, the reason."""
    units: dict[str, float]

    def __getitem__(self, operation: str) -> float:
        return self.measured[operation].ticks

    def nanoseconds(self, ticks: float) -> float:
        return ticks / self.units["second"] * 1e9


def summarize(samples: Sequence[float]) -> Price:
    """Return the median with its 95% interval, which a few disturbed rounds do not move."""
    ordered, count = sorted(samples), len(samples)
    # The number of samples below the true median is binomial, which gives the interval's ends.
    outside = 0
    while sum(comb(count, below) for below in range(outside + 1)) <= 0.025 * 2**count:
        outside += 1
    return Price(median(ordered), (ordered[outside - 1], ordered[-outside]) if outside else None)


def _samples(rounds: Sequence[Round], name: str, over: str = "") -> list[float] | str:
    samples = []
    for readings in rounds:
        reading, reference = readings[name], readings[over] if over else 0.0
        if isinstance(reading, str):
            return reading
        if isinstance(reference, str):
            return reference
        samples.append(reading - reference)
    return samples


def from_rounds(rounds: Sequence[Round], privileged: Round) -> Prices:
    prices = Prices({}, {}, {})
    for name, operation in OPERATIONS.items():
        samples = _samples([privileged] if name in privileged else rounds, name, operation.over)
        if isinstance(samples, str):
            prices.not_measured[name] = samples
        else:
            prices.measured[name] = summarize(samples)
    for name in _UNITS:
        if not isinstance(samples := _samples(rounds, name), str):
            prices.units[name] = median(samples)
    return prices
