# SPDX-License-Identifier: GPL-2.0
"""Test the commands on a small program that is linked as a kernel with tracing is.

Its inlined copies stand behind gates, and its static functions share their names.
"""

import json
from collections import Counter
from itertools import combinations

import pytest

from pibe.cli import main
from pibe.explain.builds import LinkFiles
from pibe.explain.link import Link
from pibe.image import patches
from pibe.image.binary import Binary
from pibe.image.code import Flow
from pibe.image.space import AddressSpace
from pibe.report.of_kernel import kernel_figures
from pibe.sampling.resolver import Resolver
from pibe.sampling.samples import Samples
from pibe_kbuild.profile import parse_profile
from support.explained_kernel import TRACEABLE, link_tools, traceable  # noqa: F401 (fixtures)

OF_VMLINUX = {
    edge: count
    for edge, count in parse_profile(TRACEABLE.profile.encode(), "").counts.items()
    if not edge.caller.startswith("module/")
}


@pytest.fixture
def build(traceable):  # noqa: F811
    return traceable


@pytest.fixture
def explain(build, capsys):
    def account(function):
        assert main(["explain", "--json", "-C", str(build), function]) == 0
        return json.loads(capsys.readouterr().out)

    return account


def fates(calls):
    return [(call["in"], call["callee"], call["runs"], call["return"]) for call in calls]


@pytest.mark.parametrize("directory", ["fs", "mm"])
def test_namesakes_have_their_own_callers_and_code(build, explain, directory):
    twin = f"{directory}/dir.c:twin"
    account = explain(twin)
    assert account["symbols"] == [twin]
    assert fates(account["callers"]) == [(f"{directory}_entry", twin, 1000, "switched")]
    assert fates(account["calls"]) == [(twin, "shared", 1000, "switched")] * (directory == "mm")
    smaller, larger = sorted(each.size for each in Binary(build / "vmlinux").symbols["twin"])
    assert account["bytes"] == (larger if directory == "mm" else smaller)


def test_namesakes_in_a_module(explain):
    assert fates(explain("first_entry")["calls"]) == [
        ("first_entry", "module/first.c:twin", 100, "thunked"),
        ("first_entry", "second_entry", 100, "inlined"),
        ("first_entry", "module/second.c:twin", 100, "thunked"),
    ]
    assert explain("first.c:twin")["calls"] == []
    assert fates(explain("second.c:twin")["calls"]) == [
        ("module/second.c:twin", "shared", 100, "thunked")
    ]


def test_copies_of_a_function_in_a_header_stay_apart(explain):
    assert fates(explain("in_header")["callers"]) == [
        (caller, "traceable.h:in_header", 1000, "switched") for caller in ("fs_entry", "mm_entry")
    ]


@pytest.mark.parametrize("typed", ["split", "split.part.slow+0x9/0x90", "split.part.slow.7"])
def test_slow_paths_of_namesakes(explain, typed):
    account = explain(f"mm/dir.c:{typed}")
    slow = "mm/dir.c:split.part.slow"
    assert account["slow_paths"] == [slow]
    assert {call["in"] for call in account["calls"] if call["callee"] == "rare"} == {slow}
    to_slow = {call["in"]: call["return"] for call in account["calls"] if call["callee"] == slow}
    assert to_slow == {"mm_entry": "thunked", "mm/dir.c:split": "thunked"}


def test_calls_behind_gates_are_no_calls_of_the_profile(explain):
    assert fates(explain("start_kernel")["calls"]) == [
        ("start_kernel", "outer", 1000, "inlined"),
        ("start_kernel", "inner", 1000, "inlined"),
        ("start_kernel", "shared", 1000, "switched"),
        ("start_kernel", "empty", 1000, "inlined"),
        ("start_kernel", "target", 1000, "inlined"),
        ("start_kernel", "fs_entry", 1000, "switched"),
        ("start_kernel", "mm_entry", 1000, "switched"),
        ("start_kernel", None, 0, "thunked"),
    ]
    account = explain("outer")
    assert fates(account["callers"]) == [("start_kernel", "outer", 1000, "inlined")]
    assert (account["calls_behind_gates"], account["returns_switched_behind_gates"]) == (1, 1)
    assert sum(call["runs"] for call in account["calls"] if call["in"] == "outer") == 0


def test_a_call_that_never_ran_is_not_taken_for_one_behind_a_gate(explain):
    assert fates(explain("seldom")["calls"]) == [("seldom", "outer", 0, "thunked")]


def test_the_report_has_the_profile_and_no_more(build):
    figures = kernel_figures(build)
    expected = {(edge.caller, edge.callee): count for edge, count in OF_VMLINUX.items()}
    assert {edge: tally.total() for edge, tally in figures.edges.items()} == expected
    assert set(figures.thunks) == {"init/main.c:start_kernel"}

    link = Link(LinkFiles(build / "vmlinux"))
    sizes = Counter()
    for address, chain in link.locate(link.binary.functions).items():
        if chain:
            sizes[chain[0].function.partition("/")[0]] += link.binary.function_at(address).size
    assert [figures.subsystems[name].size for name in ("fs", "mm")] == [sizes["fs"], sizes["mm"]]


def run_once(space, code, open_gates):
    """Return the samples of one run of start_kernel(), in which no condition holds."""
    samples, stack = Samples("test"), []
    start = address = space.vmlinux.address_of("start_kernel")
    while True:
        this = code.at(address)
        address += this.size
        if this.address in open_gates:
            address = open_gates[this.address]
        elif this.flow is Flow.PLAIN or this.conditional:
            continue
        elif this.flow is Flow.RETURN:
            address = stack.pop() if stack else None
        else:
            stack += [address] * (this.flow is Flow.CALL)
            address = this.target
        samples.ranges[start, this.address] += 1
        if address is None:
            return samples
        samples.branches[this.address, address] += 1
        start = address


def test_a_sampled_call_counts_once_whichever_gates_are_open(build):
    space = AddressSpace(Binary(build / "vmlinux"))
    resolver = Resolver(space)
    gates = patches.jump_labels(space.vmlinux).items()
    assert len(gates) == 6
    closed = run_once(space, resolver.code, {})
    twice = {(edge.caller, edge.callee, edge.kind): 2 for edge in OF_VMLINUX}
    for count in range(len(gates) + 1):
        for opened in combinations(gates, count):
            samples = run_once(space, resolver.code, dict(opened))
            samples.ranges += closed.ranges
            samples.branches += closed.branches
            counts = resolver.profile(samples).counts
            assert len(counts) == len(twice)
            assert {(e.caller, e.callee, e.kind): n for e, n in counts.items()} == twice
