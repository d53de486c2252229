# SPDX-License-Identifier: GPL-2.0
"""What the semantic kinds of JumpSwitch would gain over the generic ones, counted."""

from pathlib import Path

from pibe.lab.bench.counting import Counts, count_script
from pibe.lab.bench.image import Image
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import workload

_SUITE = "lmbench"
# Compare, branch, six guards and the jump.
_FIRST_ARM_INSTRUCTIONS = 9


def _watch(kernel: Kernel, extent: range) -> dict[str, Counts]:
    script, prepare = workload.driver_command([_SUITE]), workload.learning_script([_SUITE])
    files = workload.guest_programs()
    return count_script(kernel, script, files, prepare=prepare, watch=extent)[_SUITE]


def search_bound(jumpswitch: Kernel) -> dict[str, float]:
    """By test, the share of instructions that a free dispatch of system calls would save."""
    counted = _watch(jumpswitch, Image(jumpswitch.vmlinux).extent("x64_sys_call"))
    return {test: counts.watched / counts.instructions for test, counts in counted.items()}


def instance_bound(call_switches: Kernel) -> dict[str, float]:
    """By test, the share of instructions saved if every call hit the first arm of its switch."""
    (stubs,) = Image(call_switches.vmlinux).switches
    return {
        test: max(0, c.watched - _FIRST_ARM_INSTRUCTIONS * c.switches.total()) / c.instructions
        for test, c in _watch(call_switches, stubs).items()
    }


def guest_programs() -> dict[str, bytes]:
    return {"bin/filtered": workload.compile_c("-static", Path(__file__).with_name("filtered.c"))}


def thunks_per_filter(kernel: Kernel) -> float:
    """Return the thunks that one more seccomp filter adds to a system call."""
    script = "echo 1 >/proc/sys/net/core/bpf_jit_enable; filtered 1; filtered 9"
    one, nine = count_script(kernel, script, guest_programs())["filtered"].values()
    return (nine.thunks.total() - one.thunks.total()) / one.iterations / 8
