# SPDX-License-Identifier: GPL-2.0
"""Measure several kernels, and gather everything that is reported about each."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pibe.bench.counting import Measurement, count
from pibe.bench.figures import Site, SuiteFigures, compare, rank_sites
from pibe.bench.image import Image
from pibe.errors import PibeError
from pibe.kernels.workspace import Kernel
from pibe.progress import Steps

BASELINE = "baseline"
DEFENDED = "defended"


@dataclass(frozen=True)
class NamedSite:
    site: Site
    symbol: str
    source: str


@dataclass(frozen=True)
class Outcome:
    """One kernel's results. The dictionaries are by suite."""

    suites: dict[str, SuiteFigures]
    sites: dict[str, list[NamedSite]]
    text_bytes: int
    link_seconds: float | None
    leaks: list[str]
    """Where a kernel that should have no bare branch executed one."""


def measure(
    kernels: Sequence[Kernel], suites: Sequence[str], steps: Steps, *, sites: int = 0
) -> dict[str, Outcome]:
    """The first kernel is the baseline. `sites` is how many of the hottest places to name."""

    def count_one(kernel: Kernel) -> Measurement:
        with steps.step(f"Counting on {kernel.name}"):
            return count(kernel, suites)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        measurements = list(pool.map(count_one, kernels))
    return {
        kernel.name: _outcome(kernel, measurement, measurements[0], sites)
        for kernel, measurement in zip(kernels, measurements, strict=True)
    }


def _outcome(kernel: Kernel, counted: Measurement, baseline: Measurement, sites: int) -> Outcome:
    image = Image(kernel.vmlinux)
    hardened = "CONFIG_PIBE_HARDEN=y" in kernel.config.read_text().splitlines()
    bare = sum((test.bare for suite in counted.values() for test in suite.values()), Counter[int]())
    return Outcome(
        suites={name: compare(suite, baseline[name]) for name, suite in counted.items()},
        sites={
            name: _name_sites(image, rank_sites(suite, baseline[name])[:sites])
            for name, suite in counted.items()
            if sites and counted is not baseline
        },
        text_bytes=image.text_bytes(),
        link_seconds=kernel.read_record().link_seconds,
        leaks=[symbol for symbol, _ in image.describe(sorted(bare))] if hardened else [],
    )


def _name_sites(image: Image, sites: Sequence[Site]) -> list[NamedSite]:
    places = image.describe([site.address for site in sites])
    return [NamedSite(site, *place) for site, place in zip(sites, places, strict=True)]


def check_no_leaks(outcomes: dict[str, Outcome]) -> None:
    for name, outcome in outcomes.items():
        if outcome.leaks:
            raise PibeError(
                f"{name} is hardened, yet it executed bare branches at {len(outcome.leaks)} "
                f"places, among them {', '.join(outcome.leaks[:5])}"
            )
