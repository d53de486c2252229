# SPDX-License-Identifier: GPL-2.0
"""Test the counters and the switches under lockdep, KASAN and DEBUG_ENTRY, while NMIs arrive."""

import re

import pytest

from pibe.lab.workloads import workload
from pibe.support.programs import require
from pibe.support.programs import run as run_program
from support.guest_scripts import TIMEOUT
from support.kernel_files import symbols
from support.selftests import PIBE, as_text, parse_edges

pytestmark = pytest.mark.debug

NMIS = 500

# Lockdep turns itself off at its first complaint, or when it runs out of room.
UNDER_NMIS = f"""
insmod module/pibe_selftest.ko
{{start}}
(trap 'touch /tmp/done' EXIT; driver 500 lmbench held-out >/dev/null) &
load=$!
rounds=0
until [ -e /tmp/done ]; do
    echo {NMIS} >/sys/kernel/debug/pibe_selftest/run_nmis
    rounds=$((rounds + 1))
    {{meanwhile}}
done
wait $load
echo $rounds >/out/rounds
cat /proc/interrupts /proc/lockdep_stats >/out/statistics
{{finish}}
"""


def under_nmis(run, name, start="", meanwhile="", finish=""):
    """Return the guest's files and the number of NMIs. Fail unless KASAN and lockdep were on."""
    script = UNDER_NMIS.format(start=start, meanwhile=meanwhile, finish=finish)
    result = run(name, script, files=workload.guest_programs(), cpus=2, timeout=TIMEOUT)
    files = as_text(result.files)
    sent = NMIS * int(files["rounds"])
    assert "KernelAddressSanitizer initialized" in result.console
    assert re.search(r"debug_locks: +1\n", files["statistics"])
    assert sum(map(int, re.search(r"NMI: +(\d+) +(\d+)", files["statistics"]).groups())) == sent > 0
    return result.files, sent


def test_the_counters_run_and_are_read_under_nmis(run):
    files, sent = under_nmis(
        run,
        "debug-profile",
        start=f"echo 1 >{PIBE}/enable",
        meanwhile=f"cat {PIBE}/edges >/dev/null",
        finish=f"echo 0 >{PIBE}/enable; cat {PIBE}/edges >/out/edges",
    )
    edges = parse_edges(files["edges"])

    def calls(caller, callee):
        return sum(
            count
            for (source, target, *_), count in edges.items()
            if source.endswith(caller) and target.endswith(callee)
        )

    assert calls(":on_nmi", ":call_pair") == sent
    assert calls("", ":lock_acquire") > 0, "lockdep's own calls are counted too"


def test_the_optimised_kernel_runs_under_nmis(run):
    files, _ = under_nmis(run, "debug", finish=f"cat {PIBE}/status >/out/status.txt")
    assert b"return-switches: on" in files["status.txt"]


@pytest.mark.parametrize("name", ["debug-profile", "debug"])
def test_the_checkers_are_built_in(kernel, name):
    options = "KASAN", "PROVE_LOCKING", "DEBUG_ENTRY", "NOINSTR_VALIDATION", "PREEMPT"
    assert [option for option in options if not kernel(name).has(option)] == []
    assert kernel(name).has("CC_OPTIMIZE_FOR_SIZE")


@pytest.mark.parametrize("made", [r"asan\.module_ctor.*", r".*\.slow\b.*"], ids=["kasan", "split"])
def test_functions_without_source_return_through_the_thunk(kernel, made):
    names = [name for name, _ in symbols(kernel("debug")) if re.fullmatch(made, name)]
    assert names
    objdump = [require("llvm-objdump", "llvm-22"), f"--disassemble-symbols={','.join(names)}"]
    code = run_program([*objdump, kernel("debug").vmlinux])
    assert "<__x86_return_thunk>" in code
    assert not re.search(r"\tret", code)
