# SPDX-License-Identifier: GPL-2.0
"""Test what each defence promises when it is the only one, by the instructions that execute.

Retpolines promise no bare indirect branch, and return retpolines no bare return. LVI promises
both, since its fences are in the thunks. To tell the two kinds of branch apart, each machine has
stock Linux thunk one kind and leave the other to PIBE.
"""

from functools import cache

import pytest

from support.counting import bare_places, count_briefly, every_test
from support.selftests import MACHINES

pytestmark = pytest.mark.defences

# QEMU's CPU model and boot options, by the branches that stock Linux leaves bare there.
LEAVES_BARE = {
    "returns": (MACHINES["no-thunk"][0], ""),
    "calls": (MACHINES["srso"][0], "spectre_v2=off"),
    "both": (MACHINES["no-thunk"][0], "spectre_v2=off"),
}


@pytest.fixture(scope="module")
def counted(kernel):
    @cache
    def run(name, branches):
        cpu, cmdline = LEAVES_BARE[branches]
        return count_briefly(kernel(name), ["lmbench", "held-out"], cpu, cmdline, divisor=200)

    return run


@pytest.mark.parametrize(
    ("name", "branches"),
    [("retpoline-only", "calls"), ("return-only", "returns"), ("lvi-only", "both")],
)
def test_a_defence_leaves_none_of_its_branches_bare(kernel, counted, name, branches):
    assert bare_places(kernel(name), counted(name, branches)) == []


@pytest.mark.parametrize(
    ("name", "branches"), [("retpoline-only", "returns"), ("return-only", "calls")]
)
def test_a_defence_leaves_the_other_branches_to_stock_linux(kernel, counted, name, branches):
    """This also proves that stock Linux really leaves those branches bare on these machines."""
    assert bare_places(kernel(name), counted(name, branches))


@pytest.mark.parametrize(
    ("name", "branches", "fenced"), [("lvi-only", "both", True), ("return-only", "returns", False)]
)
def test_only_lvi_fences_the_thunks(counted, name, branches, fenced):
    tests = every_test(counted(name, branches)).values()
    in_thunks = sum(counts.branches for counts in tests)
    assert in_thunks > 0
    assert sum(counts.unfenced for counts in tests) == (0 if fenced else in_thunks)
