# SPDX-License-Identifier: GPL-2.0
"""Apply and revert pibe_livepatch.ko in a guest. It counts calls, and changes nothing else."""

from typing import NamedTuple

from pibe.lab import guest
from support.traceable import parts

PATCH = "/sys/kernel/livepatch/pibe_livepatch"
CALLS = "/sys/module/pibe_livepatch/parameters/calls"
# As in selftests/pibe/module/livepatch.h.
MAX_FUNCTIONS = 128

# After 15 seconds, livepatch wakes the tasks that hold up a transition. They get two chances.
FUNCTIONS = f"""
await() {{
    for _ in $(seq 160); do eval "$1" && return; sleep 0.25; done
    return 1
}}
in_transition() {{ read -r pending <{PATCH}/transition; [ $pending = 1 ]; }}
start_patch() {{ insmod /pibe_livepatch.ko "$@"; }}
apply_patch() {{ start_patch "$@" && await '! in_transition'; }}
revert_patch() {{
    echo 0 >{PATCH}/enabled
    await '[ ! -e {PATCH} ] && rmmod pibe_livepatch 2>/dev/null'
}}
"""


class Target(NamedTuple):
    """A function, as a live patch names it."""

    object: str
    function: str
    sympos: int = 0


def files(kernel):
    return {"pibe_livepatch.ko": kernel.modules / "pibe_livepatch.ko"}


def boot(kernel, script, other_files=None):
    """Run `script` with the patch and its commands, in a guest that skips the time it is idle."""
    return guest.boot(
        kernel.image,
        FUNCTIONS + script,
        files=files(kernel) | (other_files or {}),
        # Calibrating the APIC timer would take the emulator longer than all the rest of the boot.
        cmdline="noapictimer log_buf_len=1M",
        reproducible=True,
        timeout=1800,
    ).check()


def targets(kernel, *names):
    """Return every function that has one of these names and an ftrace entry."""
    found = []
    for part in parts(kernel).values():
        for name in names:
            namesakes = [symbol.address for symbol in part.binary.symbols.get(name, ())]
            found += [
                Target(part.name, name, namesakes.index(address) + 1 if namesakes[1:] else 0)
                for address in part.traced_named(name)
            ]
    return found


def arguments(patched):
    """Return the module's parameters for these targets, in which each object's are adjacent."""
    columns = zip(Target._fields, zip(*patched, strict=True), strict=True)
    return " ".join(f"{key}={','.join(map(str, values))}" for key, values in columns)
