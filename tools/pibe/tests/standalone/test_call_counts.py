# SPDX-License-Identifier: GPL-2.0
"""Test that the comparison of two kernels' call counts finds each kind of fault."""

import pytest

from support.call_counts import Comparison, Seen


class Replay:
    """Stands in for an Experiment. A "kernel" is the output of its first run and of its repeats."""

    tracers = ("tracer",)
    ignored = frozenset(["unshared"])

    def run(self, kernel, keys, repeats=1):
        return {key: Seen.parse(kernel[0 if repeats == 1 else -1]) for key in keys}


def faults(baseline, other):
    return Comparison(Replay(), baseline, other).faults(["tracer"]).get("tracer", [])


@pytest.mark.parametrize(
    "output",
    [
        "files 90 90 90\nduring vfs_read",
        "files 90 97 90",
        "files 90 90 90\nunshared 1 1 1",
        "files 90 90 90\nseldom 1",
    ],
)
def test_the_same_usual_counts_pass(output):
    assert faults(["files 90 90 90"], [output]) == []


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        ("files 89 89 90", "files: [89, 89, 90] instead of [90, 90, 90]"),
        ("files 180 180 180", "180 calls instead of 90"),
        ("refused", "only one kernel refuses it"),
        ("", "files: [0] instead of [90, 90, 90]"),
        ("files 90 90 90\nafter vfs_read", "vfs_read stays open"),
    ],
)
def test_one_call_too_few_or_many_too_many_or_an_open_gate_is_a_fault(output, fault):
    assert faults(["files 90 90 90"], [output])[0] == fault


def test_a_few_more_calls_pass_but_are_not_exact():
    assert faults(["files 90 90 90"], ["files 91 91 91"]) == []
    assert not Comparison(Replay(), ["files 90 90 90"], ["files 91 91 91"]).is_exact("tracer")


def test_a_count_that_varies_on_the_baseline_may_be_a_little_lower():
    baseline = ["files 43 43 43", "files 43 43 43\nfiles 41 41 41"]
    assert faults(baseline, ["files 40 40 40"]) == []
    assert faults(baseline, ["files 30 30 30"]) == ["30 calls instead of 43"]


def test_a_function_that_varies_excuses_no_other_in_a_tally():
    baseline = ["tally\nsteady 90\nrefill 9", "tally\nsteady 90 90\nrefill 9 8"]
    assert faults(baseline, ["tally\nsteady 89\nrefill 8"]) == ["steady: [89] instead of [90]"]
