# SPDX-License-Identifier: GPL-2.0
"""95% confidence intervals of times and their ratios, by Student's t on the logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy import stats

from pibe.support.charts import Bar


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    @property
    def bar(self) -> Bar:
        return Bar(self.mean, (self.low, self.high))

    def percent(self, separator: str = " ") -> str:
        return f"{self.mean:+.1%}{separator}({self.low:+.1%} to {self.high:+.1%})"


@dataclass(frozen=True)
class _LogMean:
    value: float
    variance: float
    freedom: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "_LogMean":
        logs = [math.log(value) for value in values]
        return cls(fmean(logs), variance(logs) / len(logs), len(logs) - 1)

    def bounds(self) -> tuple[float, float, float]:
        margin = math.sqrt(self.variance) * float(stats.t.ppf(0.975, self.freedom))
        return self.value, self.value - margin, self.value + margin


def geometric_mean(values: Sequence[float]) -> Interval:
    return Interval(*map(math.exp, _LogMean.of(values).bounds()))


def paired_overhead(times: Sequence[float], baseline: Sequence[float]) -> Interval:
    """Return the overhead, comparing the times within each round so that drift cancels."""
    ratios = [time / base for time, base in zip(times, baseline, strict=True)]
    return Interval(*map(math.expm1, _LogMean.of(ratios).bounds()))


def unpaired_overhead(times: Sequence[float], baseline: Sequence[float]) -> Interval:
    """Return the overhead with Welch's interval, for times that were not taken in turn."""
    both = ours, base = _LogMean.of(times), _LogMean.of(baseline)
    total = ours.variance + base.variance
    freedom = total**2 / sum(m.variance**2 / m.freedom for m in both) if total else 1
    return Interval(*map(math.expm1, _LogMean(ours.value - base.value, total, freedom).bounds()))
