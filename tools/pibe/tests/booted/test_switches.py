# SPDX-License-Identifier: GPL-2.0
"""Test the switches of a booted kernel: their live text, interrupts in them, and stack traces."""

import re
from functools import cache

import pytest

from support import ktap
from support.kernel_files import symbols
from support.selftests import (
    HARDENED,
    INTERRUPTS,
    LIVE_SWITCHES,
    MACHINES,
    files_left_by,
    parse_status,
    switched_sites,
)

# Each of these commands waits in a different system call.
SLEEPERS = {
    "nanosleep": "sleep 100",
    "wait": "sh -c 'sleep 100; true'",
    "pipe-read": "dd if=/tmp/empty of=/dev/null",
    "pipe-write": "dd if=/dev/zero of=/tmp/full",
    "fifo-open": "cat /tmp/unopened",
    "poll": "sh -c 'read -t 100 line </tmp/empty'",
    "accept": "nc -l -p 7000",
}


@pytest.fixture(scope="module")
def live_switches(run):
    return files_left_by(run, LIVE_SWITCHES)


@pytest.fixture(scope="module")
def interrupts(boot):
    """interrupts(NAME, MACHINE, OPTIONS) is the log of the KUnit suite that interrupts thunks."""

    @cache
    def on_machine(name, machine, options=""):
        cpu, cmdline, _ = MACHINES[machine]
        return boot(name, INTERRUPTS, cpu=cpu, cmdline=f"{cmdline} {options}").check().output

    return on_machine


@pytest.mark.parametrize("machine", MACHINES)
def test_live_switches(live_switches, machine):
    files = live_switches("pibe", machine)
    ktap.assert_passed(files["switches"])

    returns, calls = switched_sites(files)
    assert returns > 100
    assert re.search(r" [1-9]\d* returns of register savers are switched", files["switches"])
    # Call depth tracking counts indirect calls in their thunks.
    assert (calls > 0) == (machine != "call-depth")


def test_every_cpu_gets_nearly_the_same_switches(live_switches):
    """A switch is left out if all its arms follow calls that the CPU's alternatives removed."""
    returns = [switched_sites(live_switches("pibe", machine))[0] for machine in MACHINES]
    assert min(returns) > 0.95 * max(returns)


def test_kaslr_moved_the_stubs(live_switches, kernel):
    bases = {int(live_switches("pibe", machine)["base"].split()[0], 16) for machine in MACHINES}
    assert len(bases - {dict(symbols(kernel("pibe")))["_stext"]}) > 1


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("pibe", "pibe=noswitch", "pibe=noswitch"),
        ("pibe", "pibe=off", "pibe=off"),
        ("pibe", "mitigations=off", "mitigations=off"),
        ("defended", "", "not configured"),
    ],
)
@pytest.mark.parametrize("machine", ["no-thunk", "srso"])
def test_switches_stay_off(live_switches, machine, name, options, reason):
    files = live_switches(name, machine, options)
    ktap.assert_passed(files["switches"])
    assert switched_sites(files) == (0, 0)

    status = parse_status(files["status.txt"])
    assert status["return-switches"] == status["call-switches"] == f"off ({reason})"


def test_noswitch_keeps_the_thunks(run):
    ktap.assert_passed(run("pibe", "./live_text_test", cmdline="pibe=noswitch").output)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", HARDENED)
def test_interrupts_are_repaired(interrupts, name, machine):
    ktap.assert_passed(interrupts(name, machine))


def test_stubs_are_read_only(interrupts):
    assert ("stubs_are_read_only", "ok") in ktap.verdicts(interrupts("pibe", "no-thunk"))


def test_interrupts_stop_inside_the_stock_retpolines(interrupts):
    log = interrupts("defended", "no-thunk", "pibe=off")
    verdicts = dict(ktap.verdicts(log))
    assert verdicts["steps_never_stop_inside_a_thunk"] == "not ok"
    assert verdicts["timers_never_stop_inside_a_thunk"] == "not ok"
    assert verdicts["nmis_never_resume_inside_a_thunk"] == "not ok"
    assert re.search(r"inside_retpoline: \d+, the last at __x86_indirect_thunk_", log)


@pytest.fixture(scope="module")
def unfit_for_wchan(kernel):
    """Return the scheduler's and the locks' functions, which wchan must never show.

    They come from the kernel "defended", whose functions PIBE has not rearranged.
    """
    listed = symbols(kernel("defended"))
    at = dict(listed)
    return {
        name
        for text in ("sched", "lock")
        for name, address in listed
        if at[f"__{text}_text_start"] <= address < at[f"__{text}_text_end"]
    }


def frames(stack):
    """Return a trace's functions, without the suffix of a clone."""
    lines = stack.decode().splitlines()
    return [re.fullmatch(r"\[<\w+>\] (\w+)[\w.]*\+0x\w+/0x\w+", line)[1] for line in lines]


@pytest.mark.parametrize("name", HARDENED)
def test_stack_traces_and_wchan(boot, unfit_for_wchan, name):
    script = """
    mkfifo /tmp/empty /tmp/full /tmp/unopened
    exec 3<>/tmp/empty 4<>/tmp/full
    cat /proc/self/stack >/out/self
    watch() {
        until grep -q '^State:.S' /proc/$2/status; do sleep 0.1; done
        cat /proc/$2/stack >/out/$1.stack
        cat /proc/$2/wchan >/out/$1.wchan
    }
    """
    script += "".join(f"{command} &\nwatch {sleeper} $!\n" for sleeper, command in SLEEPERS.items())
    files = boot(name, script).check().files
    syscall_entry = ["do_syscall_64", "entry_SYSCALL_64_after_hwframe"]

    assert len(frames(files["self"])) > len(syscall_entry)
    assert frames(files["self"])[-2:] == syscall_entry
    assert {"schedule", "_raw_spin_lock"} <= unfit_for_wchan
    for sleeper in SLEEPERS:
        trace = frames(files[f"{sleeper}.stack"])
        wchan = files[f"{sleeper}.wchan"].decode().partition(".")[0]
        assert trace[-2:] == syscall_entry, sleeper
        assert wchan == trace[0], sleeper
        assert wchan not in {*unfit_for_wchan, *syscall_entry}, sleeper
