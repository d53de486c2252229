# SPDX-License-Identifier: GPL-2.0
"""Test that a tracer on any one hot function sees the same calls as on stock Linux."""

from functools import partial

import pytest

from support import attachments
from support.call_counts import Comparison, Experiment
from support.traceable import hottest

pytestmark = pytest.mark.fleet

HOTTEST = 200
# Those of memory cgroups and of spinlocks make up about half of this, depending on the build.
MOST_INEXACT = 15
# Security agents and profilers commonly attach to these.
COMMON_HOOKS = (
    *("vfs_read", "vfs_write", "do_sys_openat2", "do_filp_open", "fd_install"),
    *("security_file_open", "security_bprm_check", "wake_up_new_task"),
    *("security_socket_connect", "security_socket_sendmsg"),
    *("tcp_v4_connect", "tcp_sendmsg", "tcp_close", "udp_sendmsg", "ip_output"),
)
TRACERS = ("ftrace", "kprobe", "kretprobe", "fentry")


@pytest.fixture(scope="module")
def hot(kernel):
    return hottest(kernel("fleet"), kernel("fleet-baseline"), HOTTEST)


@pytest.fixture(scope="module")
def calls(kernel, hot):
    names = list(dict.fromkeys([*hot, *COMMON_HOOKS]))
    tracers = {
        (name, tracer): partial(getattr(attachments, tracer), name=name)
        for name in names
        for tracer in TRACERS
    }
    experiment = Experiment(tracers, prepare=attachments.number_entries(names))
    return Comparison(experiment, kernel("fleet-baseline"), kernel("fleet"))


@pytest.mark.parametrize("tracer", TRACERS)
def test_each_hot_function_shows_the_same_calls(calls, hot, tracer):
    assert len(hot) == HOTTEST
    assert calls.faults((name, tracer) for name in hot) == {}


@pytest.mark.parametrize("name", COMMON_HOOKS)
def test_a_common_hook_shows_the_same_calls(calls, name):
    keys = [(name, tracer) for tracer in TRACERS]
    assert calls.faults(keys) == {}
    assert all(calls.is_exact(key) and calls.seen[key].total for key in keys)


@pytest.mark.parametrize("tracer", TRACERS)
def test_the_workload_calls_nearly_every_hot_function(calls, hot, tracer):
    """Stock refuses a few, such as those that return a structure, to which fentry cannot attach."""
    refused = [name for name in hot if calls.expected[name, tracer].refused]
    idle = [name for name in hot if not (calls.expected[name, tracer].total or name in refused)]
    print("refused:", *refused, "\nnever called:", *idle)
    assert len(refused) <= HOTTEST // 20 and len(idle) <= HOTTEST // 20


def test_nearly_every_count_is_exact(calls, hot):
    """The others differ within the bound that call_counts.py explains."""
    inexact = {name for name in hot for tracer in TRACERS if not calls.is_exact((name, tracer))}
    print("inexact:", *sorted(inexact))
    assert len(inexact) <= MOST_INEXACT


@pytest.mark.parametrize("tracer", TRACERS)
def test_most_hot_functions_are_inlined_and_open_only_their_own_gates(calls, hot, tracer):
    opened = {name: set(calls.seen[name, tracer].during) for name in hot}
    assert {name: others for name, others in opened.items() if others - {name}} == {}
    assert sum(map(len, opened.values())) > HOTTEST // 2
