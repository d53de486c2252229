# SPDX-License-Identifier: GPL-2.0
"""Test that every upstream test which passes on the baseline also passes with PIBE."""

import pytest

from upstream.comparison import compare
from upstream.kselftests import Selftests
from upstream.outcome import without_numbers
from upstream.runner import Runner
from upstream.suites import SUITES

pytestmark = pytest.mark.upstream

KERNELS = ("tracing-baseline", "tracing")


@pytest.mark.parametrize("describe", SUITES)
def test_suite(describe, kernel, workspace, comparisons):
    kernels = [kernel(name) for name in KERNELS]
    directory = workspace.root / "upstream"
    suite = describe(Selftests(workspace.source, directory), kernels[0])
    runners = [Runner(suite, each, directory / "results") for each in kernels]

    comparisons[suite.name] = result = compare(suite, *runners)
    if result.faults:
        logs = (f"logs: {runner.directory}" for runner in runners)
        pytest.fail("\n".join([*result.faults, *logs]), pytrace=False)


def test_the_kernels_differ_as_they_should(kernel):
    baseline, pibe = (set(kernel(name).config.read_text().splitlines()) for name in KERNELS)
    assert {"CONFIG_PIBE_HARDEN=y", "CONFIG_PIBE_OPTIMIZE=y"} <= pibe - baseline
    assert [line for line in baseline ^ pibe if "CONFIG_" in line and "PIBE" not in line] == []


def test_booting_prints_no_new_complaint(boot):
    def complaints(name):
        output = boot(name, "dmesg -r", cmdline="noapictimer", reproducible=True).check().output
        assert "<5>" in output
        lines = [line.partition(">") for line in output.splitlines()]
        return {without_numbers(text) for level, _, text in lines if level <= "<4"}

    baseline, pibe = map(complaints, KERNELS)
    assert pibe <= baseline
