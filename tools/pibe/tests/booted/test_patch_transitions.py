# SPDX-License-Identifier: GPL-2.0
"""Test that sleeping tasks hold up a live patch on "fleet" exactly when they do on stock Linux.

A task holds up the patch of a function while it is inside that function. On "fleet" it may be
inside a copy, which has no frame of its own, or in a function that has a copy somewhere else.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import pytest

from pibe.explain.decisions import read_decisions
from pibe.lab.workloads import workload
from support import live_patches
from support.guest_scripts import TRACEFS
from support.live_patches import MAX_FUNCTIONS, arguments, targets
from support.paths import DATA
from support.selftests import as_text
from support.traceable import VMLINUX, parts

pytestmark = pytest.mark.fleet

# A name may stand for several functions, so this leaves room in the patch.
BATCH = MAX_FUNCTIONS * 3 // 4

PRELUDE = f"""
mount -t tracefs tracefs {TRACEFS}
echo 'file transition.c format unreliable +p' >/proc/dynamic_debug/control
sleep {workload.IDLE_SECONDS}

# Workers come and go, so only the other kernel threads can be compared by name.
for task in /proc/[0-9]*; do
    read -r name <$task/comm
    case $name in init | sh | kworker/[0-9u]*) ;; *) echo ${{task##*/}} kernel:$name ;; esac
done >/out/tasks

start_sleepers() {{ sleepers >/tmp/started; sed "s/ / $1:/" /tmp/started >>/out/tasks; }}
while_tracing() {{
    printf '%s\\n' $1 >{TRACEFS}/set_ftrace_filter
    echo function >{TRACEFS}/current_tracer
    $2
    echo nop >{TRACEFS}/current_tracer
}}
save_stacks() {{
    sleep 3
    while read -r pid _; do grep -H . /proc/$pid/stack; done </out/tasks >/out/stacks
}}
# Livepatch tries again every second, which clears the tasks that were only passing through.
blockers() {{
    if in_transition; then sleep 2; fi
    grep -l '^0' /proc/[0-9]*/patch_state | cut -d/ -f3
}}
"""


class Sleep(NamedTuple):
    """What became of the sleeping tasks in one guest."""

    stacks: dict[str, list[str]]
    """Each task's frames, innermost first."""
    blockers: dict[str, set[str]]
    """For each patch, the tasks that did not switch to it."""
    unreliable: str
    """What livepatch logged about stacks that it could not walk."""


def let_sleep(kernel, script):
    """Run a script that starts sleepers, and saves the blockers of patches in /out/patch/."""
    sources = DATA / "sleepers.c", workload.SOURCES / "driver/fixtures.c"
    result = live_patches.boot(
        kernel,
        f"{PRELUDE}\nmkdir /out/patch\n{script}\ndmesg | sed -n /unreliable.stack/p >/out/log",
        {"bin/sleepers": workload.compile_c("-static", *sources)},
    )
    files = as_text(result.files)
    tasks = dict(line.split() for line in files["tasks"].splitlines())
    stacks = defaultdict(list)
    for line in files["stacks"].splitlines():
        stacks[tasks[line.split("/")[2]]].append(line.split()[1].partition("+")[0])
    blockers = {
        path.removeprefix("patch/"): {tasks[pid] for pid in text.split() if pid in tasks}
        for path, text in files.items()
        if path.startswith("patch/")
    }
    return Sleep(dict(stacks), blockers, files["log"])


@pytest.fixture(scope="module")
def copies(kernel):
    """For each function of the vmlinux of "fleet", those that it holds a copy of."""
    rows = read_decisions(kernel("fleet").decisions).rows
    return defaultdict(set, {host: {r.callee for r in rows[host] if r.inlined} for host in rows})


@pytest.fixture(scope="module")
def stock_stacks(kernel):
    return let_sleep(kernel("fleet-baseline"), "start_sleepers closed; save_stacks").stacks


@pytest.fixture(scope="module")
def sleeps(kernel, copies, stock_stacks):
    """The Sleep of the baseline and that of "fleet", under the same patches.

    Each function that a task sleeps in is patched alone. All the other inlined functions are
    patched in batches, which therefore no task should hold up.
    """
    kernels = kernel("fleet-baseline"), kernel("fleet")
    vmlinux = [parts(each)[VMLINUX] for each in kernels]

    def patchable(names):
        return sorted(name for name in names if all(part.traced_named(name) for part in vmlinux))

    inlined = set().union(*copies.values())
    # /proc/PID/stack leaves out the scheduler's functions, so any of them may be on a stack.
    scheduler = vmlinux[0].binary.between("__sched_text_start", "__sched_text_end")
    alone = {name for name in inlined if (vmlinux[0].binary.address_of(name) or 0) in scheduler}
    alone = alone.union(*stock_stacks.values())
    patches = {name: [name] for name in patchable(alone)}
    others = patchable(inlined - alone)
    for start in range(0, len(others), BATCH):
        patches[f"batch-from-{others[start]}"] = others[start : start + BATCH]

    # A task that comes through an open gate is in a real call, which may itself be in a copy.
    script = "start_sleepers closed\n"
    for label, depths in (
        ("open", slice(None)),
        ("odd", slice(1, None, 2)),
        ("even", slice(0, None, 2)),
    ):
        names = patchable({name for frames in stock_stacks.values() for name in frames[depths]})
        script += f"while_tracing '{' '.join(names)}' 'start_sleepers {label}'\n"
    script += "save_stacks\n"

    def patch_each(kernel):
        return "".join(
            f"start_patch {arguments(targets(kernel, *names))}\n"
            f"blockers >/out/patch/{label}\nrevert_patch\n"
            for label, names in patches.items()
        )

    return [let_sleep(each, script + patch_each(each)) for each in kernels]


def differences(expected, seen):
    return {
        patch: {"missing": sorted(tasks - seen[patch]), "extra": sorted(seen[patch] - tasks)}
        for patch, tasks in expected.items()
        if tasks != seen[patch]
    }


def test_the_same_tasks_hold_up_each_patch(sleeps):
    baseline, fleet = sleeps
    assert not differences(baseline.blockers, fleet.blockers)


def test_on_stock_linux_a_patch_waits_for_the_tasks_that_have_its_frame(sleeps):
    """This shows that the comparison above can tell a task that waits from one that does not."""
    baseline, _ = sleeps
    in_frame = {
        patch: {task for task, frames in baseline.stacks.items() if patch in frames}
        for patch in baseline.blockers
    }
    visible = {
        patch: tasks for patch, tasks in in_frame.items() if tasks or patch.startswith("batch-")
    }
    assert "closed:pipe-read" in visible["vfs_read"]
    assert not differences(visible, baseline.blockers)


def test_tasks_sleep_inside_copies_and_nested_copies(sleeps, copies):
    baseline, fleet = sleeps
    inside, nested = set(), set()
    for task, frames in fleet.stacks.items():
        frameless = set().union(*(copies[frame] for frame in frames)) - set(frames)
        frameless &= set(baseline.stacks[task])
        held = {name for name in frameless if task in fleet.blockers.get(name, ())}
        inside |= held
        nested |= {name for name, outer in pairwise(baseline.stacks[task]) if {name, outer} <= held}
    print(f"inside copies of {sorted(inside)}\nnested: {sorted(nested)}")
    assert len(inside) >= 10
    assert nested


def test_tasks_sleep_beside_copies(sleeps, copies, kernel):
    _, fleet = sleeps
    beside = {
        (task, name)
        for task, frames in fleet.stacks.items()
        for frame in frames
        for name in copies[frame]
        if task not in fleet.blockers.get(name, ()) and targets(kernel("fleet"), name)
    }
    assert any(task.startswith("kernel:") for task, _ in beside)
    assert len({name for _, name in beside}) >= 50


def test_every_stack_is_reliable(sleeps):
    baseline, fleet = sleeps
    assert baseline.unreliable == fleet.unreliable == ""
    assert {task: frames[-1] for task, frames in fleet.stacks.items()} == {
        task: frames[-1] for task, frames in baseline.stacks.items()
    }
