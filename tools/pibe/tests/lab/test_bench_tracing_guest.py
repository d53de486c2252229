# SPDX-License-Identifier: GPL-2.0
"""Test the container workload and the parts of "pibe bench --tracing" on the fleet kernels."""

from collections import Counter
from functools import cache

import pytest

from pibe.lab.bench.tracing import code, hooks, runs
from pibe.lab.bench.tracing.command import check_runs
from pibe.lab.bench.tracing.runs import BASELINE, DETACHED, FLEET, NOTHING
from pibe.lab.kernels.definitions import FLEET_PROFILE
from pibe.lab.workloads import containers
from support.counting import every_test

pytestmark = pytest.mark.fleet

# For each test of the container workload, functions that show that it takes the intended way.
LANDMARKS = {
    "start": {"copy_net_ns", "cgroup_mkdir", "veth_newlink", "ovl_copy_up_flags"},
    "exec": {"load_elf_binary", "ovl_mmap"},
    "read_image": {"ovl_read_iter", "ext4_file_read_iter"},
    "list": {"ovl_iterate", "ext4_readdir"},
    "replace": {"ovl_rename", "ext4_create"},
    "append": {"ovl_write_iter", "ext4_file_write_iter"},
    "fsync": {"jbd2_journal_commit_transaction", "loop_queue_rq"},
    "tcp_request": {"tcp_sendmsg", "nf_conntrack_in", "nf_nat_manip_pkt", "nft_do_chain"},
    "tcp_connect": {"tcp_connect", "nf_nat_setup_info", "nf_nat_masquerade_ipv4"},
    "tcp_stream": {"tcp_sendmsg", "veth_xmit", "br_forward"},
    "udp_request": {"udp_sendmsg", "nf_conntrack_udp_packet", "nf_nat_manip_pkt"},
}


@pytest.fixture(scope="module")
def counted(kernel, workspace):
    return cache(lambda name, what: runs.count(kernel(name), what, workspace.results))


def total(run, event):
    return sum((getattr(test, event) for test in every_test(run.measurement).values()), Counter())


def functions_at(run, addresses):
    return {run.code.place(address).partition("+")[0] for address in addresses}


def test_the_containers_work_through_the_modules(counted):
    run = counted(BASELINE, NOTHING)
    tests = run.measurement[containers.SUITE]
    assert tests.keys() == LANDMARKS.keys()
    for name, counts in tests.items():
        assert LANDMARKS[name] - functions_at(run, counts.executions) == set(), name


def test_a_second_boot_executes_the_same_instructions(kernel, counted):
    again = runs.count(kernel(BASELINE), NOTHING, None)
    assert again.measurement == counted(BASELINE, NOTHING).measurement


def test_every_instruction_is_counted_at_its_address(counted):
    for name, counts in every_test(counted(FLEET, NOTHING).measurement).items():
        assert counts.executions.total() == counts.instructions, name


def test_the_profile_has_the_driver_and_the_modules(kernel, workspace):
    kernel(FLEET)
    profile = (workspace.root / FLEET_PROFILE).read_text()
    for function in ("sys_getppid", "ext4_file_write_iter", "nft_do_chain", "br_handle_frame"):
        assert function in profile


def test_closed_gates_are_found_in_vmlinux_and_in_modules(counted):
    run = counted(FLEET, NOTHING)
    executed = total(run, "executions")
    passed = run.code.gates & executed.keys()
    assert {"do_syscall_64", "nf_conntrack_in"} <= functions_at(run, passed)
    # A closed gate is a NOP of five bytes, so the next instruction runs whenever it has.
    assert [run.code.place(gate) for gate in passed if gate + 5 not in executed] == []


def test_without_hooks_no_code_is_taken_for_a_trampoline(counted):
    run = counted(FLEET, NOTHING)
    own = run.code.tracers_own(total(run, "thunks"))
    assert code.UNKNOWN not in run.code.owners(own, ()).values()


def test_the_tracers_own_code_leaves_out_what_they_call(counted):
    run = counted(BASELINE, "kprobe")
    branches = total(run, "bare").keys()
    own = run.code.tracers_own(branches)
    assert {"kprobe_ftrace_handler", "get_kprobe", "trace_call_bpf"} <= functions_at(run, own)
    assert code.UNKNOWN in run.code.owners(own, ()).values()
    assert {"migrate_disable", *hooks.HOOKS[:2]} <= functions_at(run, branches - own)


@pytest.mark.parametrize("kind", hooks.KINDS)
def test_hooks_see_calls_and_bring_no_bare_branch(counted, kind):
    assert list(counted(FLEET, kind).calls) == list(hooks.HOOKS)
    check_runs({(FLEET, kind): counted(FLEET, kind)})


@pytest.mark.parametrize("test", ["read", "write", "open"])
def test_detaching_restores_the_instructions(counted, test):
    def in_every_iteration(attached):
        counts = counted(FLEET, attached).measurement["lmbench"][test]
        # A timer tick sends the odd iteration another way.
        return {at for at, number in counts.executions.items() if number > 0.9 * counts.iterations}

    assert in_every_iteration(DETACHED) == in_every_iteration(NOTHING) != set()
