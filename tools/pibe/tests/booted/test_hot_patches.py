# SPDX-License-Identifier: GPL-2.0
"""Test that a live patch on "fleet" runs on every call, as it does on stock Linux."""

from functools import partial

import pytest

from support import live_patches
from support.attachments import events
from support.call_counts import Comparison, Experiment
from support.live_patches import CALLS, PATCH, arguments, targets
from support.selftests import PIBE
from support.traceable import by_heat, hottest

pytestmark = pytest.mark.fleet

HOTTEST = 100
# Kernel threads never leave a few functions, such as schedule(), so no kernel can patch those.
SPARE = 5
COUNT = events("p:seen/call pibe_livepatch:pibe_count_call")


def patch_and_count(kernel, name):
    return f"""
    start_patch {arguments(targets(kernel, name))}
    if await '! in_transition'; then {COUNT} else echo stuck 1; fi
    revert_patch
    """


def experiment(tracers, early=""):
    return Experiment(tracers, early=live_patches.FUNCTIONS + early, files=live_patches.files)


@pytest.fixture(scope="module")
def compare(kernel):
    def run(tracers, early=""):
        return Comparison(experiment(tracers, early), kernel("fleet-baseline"), kernel("fleet"))

    return run


@pytest.fixture(scope="module")
def candidates(kernel):
    return hottest(kernel("fleet"), kernel("fleet-baseline"), HOTTEST + SPARE)


@pytest.fixture(scope="module")
def calls(compare, candidates):
    return compare({name: partial(patch_and_count, name=name) for name in candidates})


@pytest.fixture(scope="module")
def hot(calls, candidates):
    """The hottest functions that stock Linux can patch."""
    names = [name for name in candidates if "stuck" not in calls.expected[name].counts]
    assert len(names) >= HOTTEST
    return names[:HOTTEST]


def test_a_patch_of_each_hot_function_runs_on_every_call(calls, hot):
    """A transition that does not end is a fault too, and so is a gate that stays open."""
    assert calls.faults(hot) == {}


def test_the_hot_functions_are_called_inlined_and_counted_exactly(calls, hot):
    idle = [name for name in hot if not calls.expected[name].total]
    inexact = [name for name in hot if not calls.is_exact(name)]
    gated = [name for name in hot if name in calls.seen[name].during]
    print(f"never called: {idle}\ninexact: {inexact}\ninlined: {len(gated)}")
    assert len(idle) <= HOTTEST // 20
    assert len(inexact) <= HOTTEST // 20
    assert len(gated) > HOTTEST // 2


def test_old_sympos_chooses_the_same_function(kernel):
    """Several files of /proc have functions with these names."""

    def patch_each(kernel):
        script = "".join(
            f"""
            apply_patch {arguments([target])}
            cat /proc/self/maps /proc/self/mounts /proc/modules /proc/self/stat >/dev/null
            cat {CALLS} >>/out/calls
            cat {PIBE}/attached >>/out/attached 2>/dev/null || true
            revert_patch
            """
            for target in targets(kernel, "m_next", "proc_single_open")
        )
        return live_patches.boot(kernel, script).files

    baseline, fleet = patch_each(kernel("fleet-baseline")), patch_each(kernel("fleet"))
    assert fleet["calls"] == baseline["calls"]
    assert len(set(fleet["calls"].split())) > 2
    assert fleet["attached"]


def test_one_patch_can_have_every_hot_function(kernel, calls, hot):
    def patch_all(kernel):
        return f"""
        apply_patch {arguments(targets(kernel, *hot))}
        observe count buffer | sed -n /^during/p
        echo calls $(tr , ' ' <{CALLS})
        revert_patch
        """

    fleet = kernel("fleet")
    seen = experiment({"all": patch_all}).run(fleet, ["all"])["all"]
    counts = zip(targets(fleet, *hot), seen.counts["calls"], strict=True)
    called = {target.function for target, count in counts if count}
    assert called >= {name for name in hot if calls.seen[name].total}
    assert set(seen.during) == {name for name in hot if name in calls.seen[name].during}
    assert seen.after == []


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_patch_runs_on_every_call_in_a_module(compare, kernel, when):
    """The patch is loaded before or after the modules, and has the hottest function of each."""
    hottest_of = {}
    for name in by_heat(kernel("fleet")):
        match targets(kernel("fleet-baseline"), name):
            case [target] if target.object in ("ext4", "overlay", "bridge", "nf_conntrack"):
                hottest_of.setdefault(target.object, target)
    apply = f"apply_patch {arguments(hottest_of.values())}\n"
    script = f"{apply * (when == 'after')}{COUNT}\nrevert_patch"

    calls = compare({when: lambda _kernel: script}, early=apply * (when == "before"))
    assert calls.faults([when]) == {}
    assert calls.seen[when].total
    assert calls.seen[when].during


def test_a_patch_of_a_security_hook_runs_in_1000_of_1000_calls(kernel):
    hook = "security_socket_sendmsg"
    script = f"""
    grep -x {hook} {PIBE}/inlined
    apply_patch function={hook}
    ping -q -A -c 1000 127.0.0.1 >/dev/null
    cat {PIBE}/attached {CALLS}
    echo 0 >{PATCH}/enabled
    await '[ ! -e {PATCH} ]'
    ping -q -A -c 1000 127.0.0.1 >/dev/null
    cat {PIBE}/attached {CALLS}
    """
    assert live_patches.boot(kernel("fleet"), script).output.split() == [hook, hook, "1000", "1000"]
