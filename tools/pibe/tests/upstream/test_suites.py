# SPDX-License-Identifier: GPL-2.0
"""Test that every upstream test which passes on the baseline also passes with PIBE."""

import pytest

from upstream.comparison import compare
from upstream.kselftests import Selftests
from upstream.outcome import without_numbers
from upstream.runner import Runner
from upstream.suites import FLEET_SUITES, SUITES

KERNELS = ("tracing-baseline", "tracing")


def cases(name, suites, mark):
    return [pytest.param(name, each, marks=mark, id=f"{name}-{each.__name__}") for each in suites]


@pytest.mark.parametrize(
    ("name", "describe"),
    cases("tracing", SUITES, pytest.mark.upstream)
    + cases("fleet", FLEET_SUITES, pytest.mark.fleet),
)
def test_suite(name, describe, kernel, workspace, comparisons):
    baseline, pibe = kernel(f"{name}-baseline"), kernel(name)
    directory = workspace.root / "upstream"
    suite = describe(Selftests(workspace.source, directory), baseline)
    runners = [Runner(suite, each, directory / "results") for each in (baseline, pibe)]

    result = compare(suite, *runners, stacks=pibe.has("DEBUG_STACK_USAGE"))
    comparisons[f"{suite.name} on {name}"] = result
    if result.faults:
        logs = (f"logs: {runner.directory}" for runner in runners)
        pytest.fail("\n".join([*result.faults, *logs]), pytrace=False)


@pytest.mark.upstream
def test_the_kernels_differ_as_they_should(kernel):
    baseline, pibe = (set(kernel(name).config.read_text().splitlines()) for name in KERNELS)
    assert {"CONFIG_PIBE_HARDEN=y", "CONFIG_PIBE_OPTIMIZE=y"} <= pibe - baseline
    assert [line for line in baseline ^ pibe if "CONFIG_" in line and "PIBE" not in line] == []


@pytest.mark.upstream
def test_booting_prints_no_new_complaint(boot):
    def complaints(name):
        output = boot(name, "dmesg -r", cmdline="noapictimer", reproducible=True).check().output
        assert "<5>" in output
        lines = [line.partition(">") for line in output.splitlines()]
        return {without_numbers(text) for level, _, text in lines if level <= "<4"}

    baseline, pibe = map(complaints, KERNELS)
    assert pibe <= baseline
