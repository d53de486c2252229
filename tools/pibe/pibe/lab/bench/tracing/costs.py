# SPDX-License-Identifier: GPL-2.0
"""Turn the runs into figures: what tracing costs while idle, while attached, and afterwards."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean

from pibe.lab.bench.counting import Counts, Measurement
from pibe.lab.bench.figures import compare, rank_sites
from pibe.lab.bench.tracing.runs import Run

Suite = Mapping[str, Counts]


@dataclass(frozen=True)
class Extra:
    """More instructions than in another run of the same work, as fractions of that run's."""

    instructions: float
    gates: float
    """The NOPs of closed gates. Savings elsewhere can make the total smaller than this."""


@dataclass(frozen=True)
class SuiteExtra:
    mean: Extra
    tests: dict[str, Extra]


@dataclass(frozen=True)
class Attached:
    """A suite's figures with hooks attached, against the baseline with the same hooks."""

    residual: float
    """This leaves out the tracers' own code, on both kernels."""
    residual_with_tracers: float
    instructions: float


@dataclass(frozen=True)
class ThunkSite:
    place: str
    function: str
    """The function whose source it comes from, which may have been inlined."""
    residual: float
    switched: bool
    worst_test: str


def _executed(addresses: Container[int], counts: Counts) -> int:
    return sum(number for address, number in counts.executions.items() if address in addresses)


def extra(suite: Suite, reference: Suite, gates: Container[int] = ()) -> SuiteExtra:
    tests = {
        name: Extra(
            counts.instructions / reference[name].instructions - 1,
            _executed(gates, counts) / reference[name].instructions,
        )
        for name, counts in suite.items()
    }
    mean = geometric_mean(1 + test.instructions for test in tests.values()) - 1
    return SuiteExtra(Extra(mean, fmean(test.gates for test in tests.values())), tests)


def extra_by_function(run: Run, reference: Run, baseline: Run) -> dict[str, dict[str, Extra]]:
    """Return each function's part in each suite's extra instructions, largest part first.

    Functions are those that the baseline has, with the helpers that any compiler inlines.
    """
    own, other = (
        each.code.owners(_addresses(each.measurement, "executions"), baseline.code.function_names)
        for each in (run, reference)
    )

    def rank(suite: Suite, reference_suite: Suite) -> dict[str, Extra]:
        instructions, gates = defaultdict[str, float](float), defaultdict[str, float](float)
        for name, counts in suite.items():
            weight = 1 / reference_suite[name].instructions / len(suite)
            for address, number in counts.executions.items():
                instructions[own[address]] += number * weight
                gates[own[address]] += number * weight * (address in run.code.gates)
            for address, number in reference_suite[name].executions.items():
                instructions[other[address]] -= number * weight
        ranked = sorted(instructions, key=lambda function: (-instructions[function], function))
        return {function: Extra(instructions[function], gates[function]) for function in ranked}

    return {
        name: rank(suite, reference.measurement[name]) for name, suite in run.measurement.items()
    }


def _addresses(measurement: Measurement, *events: str) -> set[int]:
    tests = (counts for suite in measurement.values() for counts in suite.values())
    return {address for counts in tests for event in events for address in getattr(counts, event)}


def outside_tracers(run: Run) -> Measurement:
    """Return a run's counts without the thunks and bare branches of the tracers' own code."""
    own = run.code.tracers_own(_addresses(run.measurement, "thunks", "bare"))

    def outside(events: Counter[int]) -> Counter[int]:
        return Counter({address: n for address, n in events.items() if address not in own})

    def trimmed(counts: Counts) -> Counts:
        bare = outside(counts.bare)
        branches = counts.branches - counts.bare.total() + bare.total()
        return replace(counts, branches=branches, thunks=outside(counts.thunks), bare=bare)

    return {
        name: {test: trimmed(counts) for test, counts in suite.items()}
        for name, suite in run.measurement.items()
    }


def attached(run: Run, baseline: Run) -> dict[str, Attached]:
    """Return the figures of each suite, from two runs with the same hooks."""
    outside, baseline_outside = outside_tracers(run), outside_tracers(baseline)
    figures = {}
    for name, suite in run.measurement.items():
        whole = compare(suite, baseline.measurement[name])
        residual = compare(outside[name], baseline_outside[name]).residual
        figures[name] = Attached(residual, whole.residual, whole.instructions)
    return figures


def thunk_sites(run: Run, baseline: Run, limit: int) -> dict[str, list[ThunkSite]]:
    """Return the places that add most to each suite's residual outside the tracers' own code."""
    baseline_outside = outside_tracers(baseline)
    ranked = {
        name: rank_sites(suite, baseline_outside[name])[:limit]
        for name, suite in outside_tracers(run).items()
    }
    addresses = [site.address for sites in ranked.values() for site in sites]
    owners = run.code.owners(addresses, baseline.code.function_names)
    return {
        name: [
            ThunkSite(
                run.code.place(s.address), owners[s.address], s.residual, s.switched, s.worst_test
            )
            for s in sites
        ]
        for name, sites in ranked.items()
    }
