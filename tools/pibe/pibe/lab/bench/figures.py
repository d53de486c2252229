# SPDX-License-Identifier: GPL-2.0
"""Turn counts into the figures that compare a kernel with the baseline.

The main one is the residual: the thunks that a kernel enters plus the bare branches that it
executes, divided by the returns and indirect branches that the baseline executes.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from pibe.lab.bench.counting import Counts


@dataclass(frozen=True)
class OperationFigures:
    """One test's figures. The residual is a fraction, and the others are counts per operation."""

    residual: float
    instructions: float
    branches: float
    thunks: float
    bare: float
    switches: float


@dataclass(frozen=True)
class SuiteFigures:
    residual: float
    """The mean of the tests' residuals."""
    instructions: float
    """The ratio of its instructions to the baseline's, as a geometric mean over the tests."""
    bare: int
    """The bare branches of the whole suite. This is a total, so that even a single one shows."""
    unfenced: int
    tests: dict[str, OperationFigures]


@dataclass(frozen=True)
class Site:
    """An instruction that entered a thunk, or that is a bare branch."""

    address: int
    residual: float
    """This site's part of the suite's residual."""
    switched: bool
    """Whether it has a switch. If so, it entered the thunk only when the switch missed."""
    worst_test: str


def _weight(counts: Counts, baseline: Counts) -> float:
    """Return what one thunk or bare branch adds to the residual of a test."""
    return baseline.iterations / baseline.branches / counts.iterations


def _compare_test(counts: Counts, baseline: Counts) -> OperationFigures:
    return OperationFigures(
        residual=(counts.thunks.total() + counts.bare.total()) * _weight(counts, baseline),
        instructions=counts.instructions / counts.iterations,
        branches=counts.branches / counts.iterations,
        thunks=counts.thunks.total() / counts.iterations,
        bare=counts.bare.total() / counts.iterations,
        switches=counts.switches.total() / counts.iterations,
    )


def compare(suite: Mapping[str, Counts], baseline: Mapping[str, Counts]) -> SuiteFigures:
    """Return the figures of a suite, from a kernel's and the baseline's counts by test."""
    tests = {name: _compare_test(counts, baseline[name]) for name, counts in suite.items()}
    return SuiteFigures(
        residual=fmean(test.residual for test in tests.values()),
        instructions=geometric_mean(
            test.instructions * baseline[name].iterations / baseline[name].instructions
            for name, test in tests.items()
        ),
        bare=sum(counts.bare.total() for counts in suite.values()),
        unfenced=sum(counts.unfenced for counts in suite.values()),
        tests=tests,
    )


def rank_sites(suite: Mapping[str, Counts], baseline: Mapping[str, Counts]) -> list[Site]:
    """Return the places that make up the residual, largest part first."""
    parts: defaultdict[int, dict[str, float]] = defaultdict(dict)
    for name, counts in suite.items():
        weight = _weight(counts, baseline[name]) / len(suite)
        for address, number in (counts.thunks + counts.bare).items():
            parts[address][name] = number * weight
    switched = {address for counts in suite.values() for address in counts.switches}
    sites = [
        Site(address, sum(tests.values()), address in switched, max(tests, key=tests.__getitem__))
        for address, tests in parts.items()
    ]
    return sorted(sites, key=lambda site: (-site.residual, site.address))
