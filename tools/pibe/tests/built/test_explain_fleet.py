# SPDX-License-Identifier: GPL-2.0
"""Test "pibe explain" and "pibe report" on `fleet`, which has gates and repeated names."""

import json
from collections import Counter
from itertools import groupby

import pytest

from pibe.cli import main
from pibe.explain.builds import find_links
from pibe.explain.fates import Fates
from pibe.explain.link import Link
from pibe.image import patches
from pibe.report.of_kernel import kernel_figures
from pibe_kbuild.profile import read_profile
from support.traceable import parts

pytestmark = pytest.mark.fleet


@pytest.fixture(scope="module")
def fleet(kernel):
    return kernel("fleet")


@pytest.fixture(scope="module", params=["vmlinux", "ext4.ko"])
def link(fleet, request):
    [files] = [each for each in find_links(fleet.directory) if each.binary.name == request.param]
    return Link(files)


def inlined_in(link):
    return {row.callee for rows in link.decisions.rows.values() for row in rows if row.inlined}


def test_each_function_of_the_record_is_found_in_its_own_object(fleet, link):
    """The record lists the functions object by object, and then the slow paths."""
    part = parts(fleet)[link.files.binary.name.removesuffix(".ko")]
    found = [
        (source.symbols[0], function)
        for source in link.decisions.sources
        if (function := link.function(source.symbols[0]))
    ]
    assert len(found) == len({function for _, function in found})
    # The plugin may remove what no tracer can attach to, and a module's init code is not read.
    lost = {source.symbols[0] for source in link.decisions.sources} - {s for s, _ in found}
    init = link.binary.section(".init.text")
    assert lost - inlined_in(link) <= {f.name for f in link.binary.functions if f.address in init}
    assert sum(symbol != function.name for symbol, function in found) >= 3

    objects = {symbol: part.source_at(function.start) for symbol, function in found}
    whole = [name for symbol, name in objects.items() if name and ".part.slow" not in symbol]
    runs = Counter(name for name, _ in groupby(whole))
    assert [name for name, count in runs.items() if count > 1] == []
    for symbol, name in objects.items():
        assert name == objects[symbol.partition(".part.slow")[0]]


def test_each_gate_has_a_real_call_that_no_row_is_taken_for(link):
    gates = Counter(link.symbol_of(link.function_at(at)) for at in patches.gates(link.binary))
    inlined = inlined_in(link)
    fates = Fates(link, [])
    # The backend merges a few of the calls.
    assert sum(len(link.real_calls(host)) for host in gates) >= 0.95 * gates.total() > 0
    for host in gates:
        real = link.real_calls(host)
        assert {call.callee for call in real} <= inlined, host
        assert not any(call.branch in real for call in fates.other_calls(host))


@pytest.mark.parametrize("function", ["vfs_read", "ext4_file_write_iter"])
def test_a_hot_function_is_entered_as_often_as_its_callers_call(fleet, capsys, function):
    assert main(["explain", "--json", "-C", str(fleet.directory), function]) == 0
    account = json.loads(capsys.readouterr().out)
    assert account["entries"] and any(call["runs"] for call in account["calls"])
    if function == "vfs_read":
        assert account["calls_behind_gates"]
        runs = sum(call["runs"] for call in account["callers"])
        assert runs == pytest.approx(account["entries"], rel=0.05)


def test_the_report_accounts_for_the_profile_and_the_text(fleet):
    figures = kernel_figures(fleet.directory)
    callers = {caller for caller, _ in figures.edges}
    counts = read_profile(fleet.profile).counts
    profiled = sum(count for edge, count in counts.items() if edge.caller in callers)
    assert sum(t.total() for t in figures.edges.values()) == pytest.approx(profiled, rel=0.2)
    size = sum(subsystem.size for subsystem in figures.subsystems.values())
    assert 0.8 < size / figures.kernel.counted["text-bytes"] <= 1
