# SPDX-License-Identifier: GPL-2.0
"""Measure several kernels, and gather everything that is reported about each."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pibe.lab.bench.counting import Measurement, count
from pibe.lab.bench.figures import Site, SuiteFigures, compare, rank_sites
from pibe.lab.bench.image import Image
from pibe.lab.kernels.definitions import BASELINE, KERNELS
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads.workload import learning_script
from pibe.support.errors import PibeError
from pibe.support.progress import Steps

DEFENDED = "defended"


@dataclass(frozen=True)
class NamedSite:
    """A site, with its symbol and its place in the source."""

    site: Site
    symbol: str
    source: str


@dataclass(frozen=True)
class Outcome:
    """One kernel's results. The keys of `suites` and `sites` are the names of the suites."""

    baseline: str
    suites: dict[str, SuiteFigures]
    sites: dict[str, list[NamedSite]]
    text_bytes: int
    link_seconds: float | None
    leaks: list[str]
    """The places where it executed a bare branch, although its defences promise none."""


def baseline_of(name: str) -> str:
    """Name the kernel to compare this one with. An unknown one gets the demo's baseline."""
    return KERNELS[name].tree.baseline if name in KERNELS else BASELINE


def with_baselines(names: Sequence[str]) -> list[str]:
    """Return the names without repeats, and with each kernel's baseline added before it."""
    return list(dict.fromkeys(each for name in names for each in (baseline_of(name), name)))


def measure(
    kernels: Sequence[Kernel],
    suites: Sequence[str],
    steps: Steps,
    cache: ResultCache,
    *,
    sites: int = 0,
) -> dict[str, Outcome]:
    """Count `suites` on each kernel, and compare it with its baseline.

    `kernels` must include the baselines. `sites` is how many of the hottest places to name.
    """

    def count_one(kernel: Kernel) -> Measurement:
        with steps.step(f"Counting on {kernel.name}"):
            if not kernel.has("PIBE_JUMPSWITCH"):
                return count(kernel, suites, cache=cache)
            # Each suite gets its own boot, so that none gains from what another taught the kernel.
            return {
                suite: count(kernel, [suite], prepare=learning_script([suite]), cache=cache)[suite]
                for suite in suites
            }

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        counted = dict(zip((k.name for k in kernels), pool.map(count_one, kernels), strict=True))
    return compare_kernels(kernels, counted, sites)


def compare_kernels(
    kernels: Sequence[Kernel], counted: Mapping[str, Measurement], sites: int
) -> dict[str, Outcome]:
    """Compare each kernel with its baseline. `counted` has the counts by the kernel's name."""
    return {
        kernel.name: _outcome(
            kernel, counted[kernel.name], counted[baseline_of(kernel.name)], sites
        )
        for kernel in kernels
    }


def _promises_no_bare_branch(kernel: Kernel) -> bool:
    both_retpolines = kernel.has("PIBE_RETPOLINE") and kernel.has("PIBE_RETURN_RETPOLINE")
    return both_retpolines or kernel.has("PIBE_LVI")


def _outcome(kernel: Kernel, counted: Measurement, baseline: Measurement, sites: int) -> Outcome:
    image = Image(kernel.vmlinux)
    bare = sum((test.bare for suite in counted.values() for test in suite.values()), Counter[int]())
    leaks = sorted(bare) if _promises_no_bare_branch(kernel) else []
    return Outcome(
        baseline=baseline_of(kernel.name),
        suites={name: compare(suite, baseline[name]) for name, suite in counted.items()},
        sites={
            name: _name_sites(image, rank_sites(suite, baseline[name])[:sites])
            for name, suite in counted.items()
            if sites and counted is not baseline
        },
        text_bytes=image.text_bytes(),
        link_seconds=kernel.read_record().link_seconds,
        leaks=[symbol for symbol, _ in image.describe(leaks)],
    )


def _name_sites(image: Image, sites: Sequence[Site]) -> list[NamedSite]:
    places = image.describe([site.address for site in sites])
    return [NamedSite(site, *place) for site, place in zip(sites, places, strict=True)]


def check_no_leaks(outcomes: dict[str, Outcome]) -> None:
    """Raise an error if a hardened kernel executed a branch outside every thunk."""
    for name, outcome in outcomes.items():
        if outcome.leaks:
            raise PibeError(
                f"{name} is hardened, yet it executed bare branches at {len(outcome.leaks)} "
                f"places, among them {', '.join(outcome.leaks[:5])}"
            )
