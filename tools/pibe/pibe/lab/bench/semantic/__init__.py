# SPDX-License-Identifier: GPL-2.0
"""Estimate, from counts, what the special kinds of switch in the JumpSwitches paper could gain.

"Search" speeds up the dispatch of system calls. "Instance" gives each process a switch of its own.
"Registration" is told of its possible targets, such as seccomp filters, when they are created.
"""

from pathlib import Path

from pibe.lab.bench.counting import Counts, count_script, record
from pibe.lab.bench.image import Image
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import workload

_SUITE = "lmbench"
# A hit on the first arm runs a compare, a branch, six guards and the jump.
_FIRST_ARM_INSTRUCTIONS = 9


def _count(kernel: Kernel) -> dict[str, Counts]:
    script, prepare = workload.driver_command([_SUITE]), workload.learning_script([_SUITE])
    files = workload.guest_programs()
    return record(kernel, script, files, prepare=prepare, by_address=True).measurement[_SUITE]


def _within(extent: range, counts: Counts) -> int:
    return sum(number for address, number in counts.executions.items() if address in extent)


def search_bound(jumpswitch: Kernel) -> dict[str, float]:
    """Return each test's share of instructions that a free system call dispatch would save."""
    dispatch = Image(jumpswitch.vmlinux).extent("x64_sys_call")
    return {test: _within(dispatch, c) / c.instructions for test, c in _count(jumpswitch).items()}


def instance_bound(call_switches: Kernel) -> dict[str, float]:
    """Return each test's share of instructions saved if every call hit its switch's first arm."""
    (stubs,) = Image(call_switches.vmlinux).switches
    return {
        test: max(0, _within(stubs, c) - _FIRST_ARM_INSTRUCTIONS * c.switches.total())
        / c.instructions
        for test, c in _count(call_switches).items()
    }


def guest_programs() -> dict[str, bytes]:
    return {"bin/filtered": workload.compile_c("-static", Path(__file__).with_name("filtered.c"))}


def thunks_per_filter(kernel: Kernel) -> float:
    """Return the thunks that one more seccomp filter adds to a system call."""
    script = "echo 1 >/proc/sys/net/core/bpf_jit_enable; filtered 1; filtered 9"
    one, nine = count_script(kernel, script, guest_programs())["filtered"].values()
    return (nine.thunks.total() - one.thunks.total()) / one.iterations / 8
