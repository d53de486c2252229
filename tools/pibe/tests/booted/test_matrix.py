# SPDX-License-Identifier: GPL-2.0
"""Test the properties that every kernel of "make test-full" must have.

Each kernel boots once on each of its emulated machines, and the tests share those boots.
"""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from pibe.lab.kernels.definitions import KERNELS
from pibe.lab.workloads import workload
from support import ktap
from support.counting import bare_places, count_briefly, every_test
from support.guest_scripts import EVERY_SUITE, TIMEOUT, VULNERABILITIES
from support.kernel_files import symbols
from support.selftests import (
    KUNIT,
    LIVE_SWITCHES,
    LIVE_TEXT,
    MACHINES,
    PIBE,
    as_text,
    parse_status,
    stock_thunk,
    switched_sites,
)

SAFE_RET = ("srso", "srso-alias")


class Subject(NamedTuple):
    entry: str
    stock: str
    """An unoptimised kernel of the same configuration. If it is hardened, it gets pibe=off."""
    machines: tuple[str, ...] = tuple(MACHINES)


# Which thunk a CPU gets depends on the defences and on the stock options, and on little else.
SUBJECTS = {
    "retpoline-only": Subject("defences", "defended"),
    "return-only": Subject("defences", "defended"),
    "lvi-only": Subject("defences", "defended"),
    "misled": Subject("profiles", "defended", ("no-thunk", "srso")),
    "debug-profile": Subject("debug", "debug-profile", ("no-thunk",)),
    "debug": Subject("debug", "debug-profile", ("no-thunk", "srso", "call-depth")),
    "tracing": Subject("tracing", "tracing-baseline"),
    "defconfig-profile": Subject("defconfig", "defconfig-baseline", ("no-thunk",)),
    "defconfig-pibe": Subject("defconfig", "defconfig-baseline"),
}
OPTIMISED = [name for name in SUBJECTS if KERNELS[name].profile]
PROFILING = [name for name in SUBJECTS if name not in OPTIMISED]
# test_defences.py covers the kernels that have only one defence.
ALL_DEFENCES = [name for name in OPTIMISED if SUBJECTS[name].entry != "defences"]
# defconfig has no KUnit.
WITH_KUNIT = [name for name in SUBJECTS if SUBJECTS[name].entry != "defconfig"]

BOOT_LOG = "dmesg -r >/out/boot-log\n"


def each(names, *also):
    """Run a test on each of these kernels, as part of its entry, and on the demo's in `also`."""
    marked = (pytest.param(n, marks=getattr(pytest.mark, SUBJECTS[n].entry)) for n in names)
    return pytest.mark.parametrize("name", [*also, *marked])


def each_machine(names):
    cases = [
        pytest.param(name, machine, marks=getattr(pytest.mark, SUBJECTS[name].entry))
        for name in names
        for machine in SUBJECTS[name].machines
    ]
    return pytest.mark.parametrize(("name", "machine"), cases)


@pytest.fixture(scope="module")
def booted(run, kernel):
    """booted(NAME, MACHINE) runs the selftests and KUnit, and returns the files that they left.

    It fails if the kernel prints a warning.
    """

    @cache
    def on_machine(name, machine):
        cpu, cmdline, _ = MACHINES[machine]
        script = BOOT_LOG + LIVE_SWITCHES + LIVE_TEXT + KUNIT * kernel(name).has("KUNIT")
        return as_text(run(name, script, cpu=cpu, cmdline=cmdline, timeout=TIMEOUT).files)

    return on_machine


@pytest.fixture(scope="module")
def stock(boot, kernel):
    """stock(NAME, MACHINE) returns the boot log and the vulnerabilities with PIBE turned off."""

    @cache
    def on_machine(name, machine):
        cpu, cmdline, _ = MACHINES[machine]
        cmdline += " pibe=off" * kernel(name).has("PIBE_HARDEN")
        result = boot(name, BOOT_LOG + VULNERABILITIES, cpu=cpu, cmdline=cmdline, timeout=TIMEOUT)
        return as_text(result.check().files)

    return lambda name, machine: on_machine(SUBJECTS[name].stock, machine)


# objtool knows KASAN's checks by their aliases, which LTO resolves, with or without PIBE.
_KASAN_ALIAS = re.compile(r"call to __asan_(load|store)\d+\(\) with UACCESS enabled")


def build_warnings(log):
    warnings = re.findall(r"^(?:.*\bwarning: |WARNING: ).*", log, re.MULTILINE)
    return [warning for warning in warnings if not _KASAN_ALIAS.search(warning)]


@each(SUBJECTS, "defended", "profile", "pibe")
def test_the_build_has_no_warning(kernel, name):
    log = kernel(name).log.read_text()
    assert "LD      vmlinux.o" in log and "MODPOST" in log
    assert build_warnings(log) == []


@pytest.mark.parametrize(
    "warning",
    [
        "vmlinux.o: warning: objtool: f+0x4: call to g() leaves .noinstr.text section",
        "WARNING: modpost: vmlinux: section mismatch in reference: f+0x4 -> g",
        "ld.lld: warning: fs/select.c:7:0: stack frame size (2824) exceeds limit (2048) in 'f'",
    ],
)
def test_a_build_warning_would_not_pass(warning):
    assert build_warnings(f"  LD      vmlinux.o\n{warning}\n  MODPOST x\n") == [warning]


# These warnings mean only that the host was busy.
_SLOW_HOST = re.compile(
    r"hrtimer: interrupt took|tsc: |clocksource: |TSC found unstable|sched: DL replenish lagged"
    r"|APIC calibration not consistent|APIC timer disabled due to verification failure"
    r"|workqueue: .* hogged CPU"
)


def boot_warnings(log):
    """Return the messages of `dmesg -r` at the level of a warning or worse, without numbers."""
    messages = re.findall(r"^<[0-4]>(?:\[[^\]]*\] )?(.*)", log, re.MULTILINE)
    return {re.sub(r"\w*\d\w*", "N", text) for text in messages if not _SLOW_HOST.match(text)}


@each_machine(SUBJECTS)
def test_the_boot_has_no_new_warning(booted, stock, name, machine):
    log = booted(name, machine)["boot-log"]
    assert "Linux version" in log, "the start of the log is lost"
    assert boot_warnings(log) <= boot_warnings(stock(name, machine)["boot-log"])


def test_a_boot_warning_would_not_pass():
    log = "<6>[ 0.1] news\n<4>[ 0.2] CPU0 is odd\n<3>it broke\n<4>hrtimer: interrupt took 5 ns\n"
    assert boot_warnings(log) == {"N is odd", "it broke"}


@each_machine(SUBJECTS)
def test_the_stock_mitigations_are_kept(booted, stock, name, machine):
    ours, theirs = booted(name, machine), stock(name, machine)
    assert "spectre_v2" in ours["vulnerabilities"]
    assert ours["vulnerabilities"] == theirs["vulnerabilities"]
    *_, chosen = None, *re.findall(r"active return thunk: (\w+)", theirs["boot-log"])
    assert stock_thunk(ours["status.txt"]) == chosen == MACHINES[machine][2]


@each_machine(SUBJECTS)
def test_status_is_true(kernel, booted, name, machine):
    built, files = kernel(name), booted(name, machine)
    status = parse_status(files["status.txt"])
    defences = {
        "retpoline": built.has("PIBE_RETPOLINE") or built.has("PIBE_LVI"),
        "return-retpoline": built.has("PIBE_RETURN_RETPOLINE"),
        "lvi": built.has("PIBE_LVI"),
    }
    for defence, on in defences.items():
        assert status[defence] == ("on" if on else "off (not configured)")
    for kind, sites in zip(("return", "call"), switched_sites(files), strict=True):
        assert status[f"{kind}-switches"].startswith(f"on ({sites} sites)" if sites else "off (")

    if name in OPTIMISED:
        digest = hashlib.sha256(built.profile.read_bytes()).hexdigest()
        assert status["profile"].startswith(f"{Path(KERNELS[name].profile).name} sha256:{digest} ")
    else:
        assert status["profile"] == "none"


def not_passed(*logs):
    return {result for log in logs for result in ktap.verdicts(log) if result[1] != "ok"}


@each_machine(SUBJECTS)
def test_live_text(kernel, booted, name, machine):
    """A check may be skipped only if no defence that it looks for is configured."""
    built, files = kernel(name), booted(name, machine)
    skipped = []
    if not built.has("PIBE_LVI") and not built.has("PIBE_RETURN_RETPOLINE"):
        skipped += "no_bare_return", "every_return_gets_every_defence"
    if not built.has("PIBE_LVI") and not built.has("PIBE_RETPOLINE"):
        skipped += "no_bare_indirect_branch", "every_indirect_branch_gets_every_defence"
        skipped += ["every_register_has_a_whole_thunk"]
    for log in files["without-module"], files["with-module"]:
        assert not_passed(log) == {(f"global.{case}", "SKIP") for case in skipped}, log


def may_switch_returns(kernel, machine):
    return kernel.has("PIBE_SWITCH") and (
        kernel.has("PIBE_RETURN_RETPOLINE") or machine in SAFE_RET
    )


@each_machine(OPTIMISED)
def test_returns_are_switched_only_if_no_other_uses_the_rsb(kernel, booted, name, machine):
    files = booted(name, machine)
    ktap.assert_passed(files["switches"])
    returns, calls = switched_sites(files)
    if may_switch_returns(kernel(name), machine):
        assert returns > 100
    else:
        assert returns == 0
        status = parse_status(files["status.txt"])
        assert status["return-switches"] == "off (other returns use the RSB)"
    # Call depth tracking counts indirect calls in their thunks.
    assert (calls > 0) == (machine != "call-depth")


@each_machine(WITH_KUNIT)
def test_kunit(kernel, booted, name, machine):
    logs = [log for path, log in booted(name, machine).items() if path.endswith("kunit.ko")]
    assert any(("pibe_interrupt", "ok") in ktap.verdicts(log) for log in logs)

    # These two need a return switch to step through. Where there may be none, they must find none.
    skipped = set()
    if kernel(name).has("PIBE_SWITCH") and not may_switch_returns(kernel(name), machine):
        skipped = {("steps_never_stop_on_a_last_jump", "SKIP"), ("stubs_are_read_only", "SKIP")}
    assert not_passed(*logs) == skipped, "\n".join(logs)


@each(PROFILING)
@pytest.mark.parametrize("program", ["counts_test", "controls_test"])
def test_counters(run, name, program):
    ktap.assert_passed(run(name, f"./{program}", cpus=2, timeout=TIMEOUT).output)


@each(["debug", "tracing"])
def test_sampler(run_with_replay, name):
    script = "./sampler_test\n./sampled_text_test"
    ktap.assert_passed(run_with_replay(name, script, cpus=2, timeout=TIMEOUT).output)


@each(OPTIMISED, "pibe")
def test_every_suite_runs_on_two_cpus_under_kaslr_and_pti(run, kernel, name):
    """Under PTI, entry code runs on the user's page tables, where no stub is mapped."""
    script = f"""
    grep -w _stext /proc/kallsyms >/out/base
    grep -ow pti /proc/cpuinfo >/out/pti
    cat {PIBE}/status >/out/status.txt
    {EVERY_SUITE}
    """
    # One boot in a few hundred leaves the kernel where it was linked.
    linked = dict(symbols(kernel(name)))["_stext"]
    for _ in range(3):
        options = {"cpu": MACHINES["srso"][0], "cpus": 2, "cmdline": "pti=on", "timeout": TIMEOUT}
        files = as_text(run(name, script, files=workload.guest_programs(), **options).files)
        if moved := int(files["base"].split()[0], 16) - linked:
            break
    assert moved
    assert files["pti"].split() == ["pti", "pti"]
    assert parse_status(files["status.txt"])["return-switches"].startswith("on")
    assert len(files["driver"].splitlines()) > 60


@each(ALL_DEFENCES)
def test_no_bare_branch_executes(kernel, name):
    counted = count_briefly(kernel(name), ["lmbench", "held-out"], cmdline="pti=on", divisor=200)
    tests = every_test(counted).values()
    assert bare_places(kernel(name), counted) == []
    assert sum(counts.thunks.total() for counts in tests) > 0
    assert sum(counts.unfenced for counts in tests) == 0
