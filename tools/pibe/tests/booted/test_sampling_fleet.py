# SPDX-License-Identifier: GPL-2.0
"""Test that samples of `fleet` give the same calls with its gates closed and with agents on."""

from collections import Counter

import pytest

from pibe.cli import main
from pibe.collector import build
from pibe.lab.bench.lbr import accuracy
from pibe.lab.workloads import training, workload
from pibe.lab.workloads.lbr import windows
from pibe_kbuild.profile import overlap, parse_profile, read_profile
from support import agents

pytestmark = pytest.mark.fleet

WORK = workload.driver_command(["lmbench"], 16)
TRACERS = ("__fentry__", "ftrace_caller", "ftrace_regs_caller", "return_to_handler", "trampoline")


@pytest.fixture(scope="module")
def imported(kernel, tmp_path_factory):
    def run(text):
        samples, profile = (tmp_path_factory.mktemp("fleet") / name for name in ("in", "out"))
        samples.write_text(text)
        vmlinux = str(kernel("fleet").vmlinux)
        assert main(["import", str(samples), "--vmlinux", vmlinux, "-o", str(profile)]) == 0
        return read_profile(profile).counts

    return run


@pytest.fixture(scope="module")
def from_branches(kernel, imported):
    def record(prepare):
        script = f"{prepare}\nsampled {WORK}"
        recording = windows.record(
            kernel("fleet"), script, {"branches": 251}, cmdline="nokaslr noapictimer"
        )
        return imported("".join(windows.as_text(recording.windows["branches"])))

    return record(""), record(agents.ATTACH)


def name_of(function):
    return function.rpartition(":")[2]


def to_tracers(counts):
    """Only the tracers' own C code calls the C functions that are named after a trampoline."""
    return [edge for edge in counts if ":" not in edge.callee and edge.callee.endswith(TRACERS)]


def test_closed_gates_give_the_edges_of_the_counters(kernel, from_branches):
    script = training.recorded(WORK)
    counting = kernel("fleet-profile")
    exact = workload.run_workload(counting, script, cmdline="noapictimer").files["edges"]
    shares = accuracy.compare(from_branches[0], parse_profile(exact, "exact").counts, counting)
    print(shares)
    assert shares.countable >= 0.9


def test_a_traced_call_counts_once(from_branches):
    closed, attached = (Counter(), Counter())
    for calls, counts in zip((closed, attached), from_branches, strict=True):
        for edge, count in counts.items():
            calls[name_of(edge.callee)] += count
    print({name: (closed[name], attached[name]) for name in agents.HOOKS})
    assert min(closed[name] for name in agents.HOOKS) >= 20
    for name in agents.HOOKS:
        assert attached[name] == pytest.approx(closed[name], rel=0.3, abs=15), name


def test_agents_add_only_their_own_calls(from_branches):
    closed, attached = from_branches
    assert any(name_of(edge.caller) == "kprobe_ftrace_handler" for edge in attached)
    assert to_tracers(attached) == []
    share = overlap(closed, {edge: n for edge, n in attached.items() if edge in closed})
    print(share)
    assert share >= 0.9


def test_stacks_with_tracers_in_them(kernel, imported):
    collect = f"{build.NAME} --source timer --only-command --period 37000 -o /out/samples"
    files = {**workload.guest_programs(), f"bin/{build.NAME}": build.compile_collector()}
    script = f"{agents.ATTACH}\n{collect} -- {WORK}"
    samples = workload.run_workload(kernel("fleet"), script, files=files).files["samples"].decode()
    assert "vmlinux:arch_rethook_trampoline+" in samples
    counts = imported(samples)
    assert to_tracers(counts) == []
    assert {name_of(edge.callee) for edge in counts} >= {"vfs_read", "read_zero", "vfs_write"}
