# SPDX-License-Identifier: GPL-2.0
"""Gather all that "pibe bench --tracing" reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from pibe.lab.bench.comparison import Outcome, compare_kernels
from pibe.lab.bench.tracing import costs
from pibe.lab.bench.tracing.costs import Attached, Extra, SuiteExtra, ThunkSite
from pibe.lab.bench.tracing.hooks import KINDS
from pibe.lab.bench.tracing.runs import BASELINE, DETACHED, FLEET, NOTHING, UNTRACEABLE, Run
from pibe.lab.kernels.workspace import Kernel


@dataclass(frozen=True)
class Results:
    """The figures. The manual's section on JSON lists the keys of each dictionary."""

    kernels: dict[str, Outcome]
    """Each kernel against the baseline, with nothing attached."""
    module_text_bytes: dict[str, int]
    idle: dict[str, SuiteExtra]
    """FLEET against UNTRACEABLE, with nothing attached."""
    attached: dict[str, dict[str, Attached]]
    calls: dict[str, dict[str, dict[str, int]]]
    detached: dict[str, SuiteExtra]
    """FLEET after the hooks have gone, against FLEET that never had any."""
    functions: dict[str, dict[str, Extra]]
    sites: dict[str, dict[str, list[ThunkSite]]]


def gather(
    kernels: Mapping[str, Kernel], runs: Mapping[tuple[str, str], Run], sites: int
) -> Results:
    """Work out the figures from every run of RUNS. `sites` is how many places to name."""
    baseline, untraceable, fleet = (runs[name, NOTHING] for name in (BASELINE, UNTRACEABLE, FLEET))
    counted = {name: runs[name, NOTHING].measurement for name in kernels}
    functions = costs.extra_by_function(fleet, untraceable, baseline) if sites else {}
    return Results(
        kernels=compare_kernels(list(kernels.values()), counted, 0),
        module_text_bytes={name: runs[name, NOTHING].code.module_text_bytes() for name in kernels},
        idle={
            name: costs.extra(suite, untraceable.measurement[name], fleet.code.gates)
            for name, suite in fleet.measurement.items()
        },
        attached={kind: costs.attached(runs[FLEET, kind], runs[BASELINE, kind]) for kind in KINDS},
        calls={
            kind: {name: runs[name, kind].calls for name in (BASELINE, FLEET)} for kind in KINDS
        },
        detached={
            name: costs.extra(suite, fleet.measurement[name])
            for name, suite in runs[FLEET, DETACHED].measurement.items()
        },
        functions={name: dict(islice(each.items(), sites)) for name, each in functions.items()},
        sites={
            kind: costs.thunk_sites(runs[FLEET, kind], runs[BASELINE, kind], sites)
            for kind in (NOTHING, *KINDS)
            if sites
        },
    )
