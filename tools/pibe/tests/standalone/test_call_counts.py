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
        ("files 91 91 91", "files: [91, 91, 91] instead of [90, 90, 90]"),
        ("refused", "only one kernel refuses it"),
        ("", "files: [0] instead of [90, 90, 90]"),
        ("files 90 90 90\nnew 1 1", "new: [1, 1, 0] instead of [0, 0, 0]"),
        ("files 90 90 90\nafter vfs_read", "vfs_read stays open"),
    ],
)
def test_one_call_too_few_or_too_many_or_an_open_gate_is_a_fault(output, fault):
    assert faults(["files 90 90 90"], [output]) == [fault]


def test_a_count_that_varies_must_lie_in_the_range_of_the_repeats():
    baseline = ["files 43 43 43", "files 43 43 43\nfiles 41 41 41\nfiles 43 43 43"]
    assert faults(baseline, ["files 42 42 42"]) == []
    assert not Comparison(Replay(), baseline, ["files 42 42 42"]).is_exact("tracer")
    assert faults(baseline, ["files 40 40 40"])
