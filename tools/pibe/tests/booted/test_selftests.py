# SPDX-License-Identifier: GPL-2.0
"""Run the kselftests and the KUnit suites on booted kernels."""

import re
import subprocess
from functools import cache

import pytest

import ktap
from pibe_kbuild.profile import format_profile, parse_profile

PIBE = "/sys/kernel/debug/pibe"
HARDENED = ["defended", "pibe"]
WITH_PIBE = ["defended", "profile", "pibe"]

# QEMU's CPU model, boot options, and the return thunk that stock Linux selects for them.
MACHINES = {
    "no-thunk": ("max", "", None),
    "srso": ("EPYC-Rome", "", "srso_return_thunk"),
    "srso-alias": ("EPYC-Milan", "", "srso_alias_return_thunk"),
    "retbleed": ("EPYC-Rome", "spec_rstack_overflow=off", "retbleed_return_thunk"),
    "its": ("Skylake-Client", "", "its_return_thunk"),
    "call-depth": (
        "Skylake-Client",
        "spectre_v2=retpoline retbleed=stuff",
        "call_depth_return_thunk",
    ),
}

LIVE_TEXT = f"""
cat {PIBE}/status >/out/status.txt
grep -r . /sys/devices/system/cpu/vulnerabilities | sort >/out/vulnerabilities
./live_text_test >/out/without-module 2>&1 || true
insmod module/pibe_selftest.ko
./live_text_test >/out/with-module 2>&1 || true
"""

KUNIT = """
insmod /modules/kunit.ko enable=1
for suite in /modules/pibe*kunit.ko; do
    dmesg -c >/dev/null
    insmod $suite
    dmesg >/out/${suite##*/}
done
"""


@cache
def selftest_programs(workspace, scratch):
    output = scratch / "selftest-programs"
    output.mkdir()
    source = workspace.source / "tools/testing/selftests/pibe"
    # Each kernel comes with its own build of the module.
    options = [f"OUTPUT={output}", "LDFLAGS=-static", "USERCFLAGS=-Werror", "TEST_GEN_MODS_DIR="]
    subprocess.run(["make", "-C", source, *options], check=True)
    return {f"selftests/{path.name}": path for path in output.glob("*_test")}


@pytest.fixture(scope="module")
def run(workspace, kernel, boot, tmp_path_factory):
    """run(NAME, SCRIPT, ...) runs SCRIPT among the selftests, and fails on a kernel warning."""

    def by_name(name, script, *, files=None, **options):
        module = kernel(name).modules / "pibe_selftest.ko"
        programs = selftest_programs(workspace, tmp_path_factory.getbasetemp())
        files = {**programs, f"selftests/module/{module.name}": module, **(files or {})}
        result = boot(name, f"cd /selftests\n{script}", files=files, **options)
        print(result.output)
        return result.check()

    return by_name


def as_text(files):
    return {path: content.decode() for path, content in files.items()}


def files_left_by(run, script):
    """Return a function of (NAME, MACHINE, OPTIONS) that gives the script's files, as text."""

    @cache
    def on_machine(name, machine, options=""):
        cpu, cmdline, _ = MACHINES[machine]
        result = run(name, script, cpu=cpu, cmdline=f"{cmdline} {options}")
        return as_text(result.files)

    return on_machine


@pytest.fixture(scope="module")
def live_text(run):
    return files_left_by(run, LIVE_TEXT)


def parse_status(text):
    return dict(line.split(": ", 1) for line in text.splitlines())


def stock_thunk(status):
    thunks = parse_status(status)["return-thunk"].split(", then ")
    return next((name for name in thunks if name != "none" and not name.startswith("pibe_")), None)


def parse_edges(profile):
    lines = [line.split("\t") for line in profile.decode().splitlines() if line[0] != "#"]
    edges = {tuple(edge): int(count) for count, *edge in lines}
    assert len(edges) == len(lines), "equal edges were not merged"
    return edges


@pytest.mark.parametrize("program", ["counts_test", "controls_test"])
def test_counters(run, program):
    ktap.assert_passed(run("profile", f"./{program}", cpus=2).output)


@pytest.mark.parametrize("name", WITH_PIBE)
def test_lockdown(run, name):
    ktap.assert_passed(run(name, "./lockdown_test", cmdline="lockdown=integrity").output)


@pytest.mark.parametrize("name", WITH_PIBE)
def test_kunit(run, kernel, name):
    suites = [path.name for path in kernel(name).modules.glob("pibe*kunit.ko")]
    assert suites
    logs = run(name, KUNIT, cpus=2).files
    for suite in suites:
        ktap.assert_passed(logs[suite].decode())


@pytest.mark.parametrize("name", WITH_PIBE)
def test_boot_log_and_status_agree(run, name):
    result = run(name, f"cat {PIBE}/status")
    assert "".join(re.findall(r"(?<![\w/])pibe: (.*\n)", result.console)) == result.output

    status = parse_status(result.output)
    assert status["counters"] == ("off" if name == "profile" else "none")
    if name == "pibe":
        assert re.match(r"\S+ sha256:[0-9a-f]{64} ", status["profile"])
        assert status["policy"] == "guarded"
    else:
        assert status["profile"] == status["policy"] == "none"


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", HARDENED)
def test_live_text(live_text, name, machine):
    files = live_text(name, machine)
    status = parse_status(files["status.txt"])
    assert [status[key] for key in ("retpoline", "return-retpoline", "lvi")] == ["on"] * 3
    ktap.assert_passed(files["without-module"])
    ktap.assert_passed(files["with-module"])


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", HARDENED)
def test_stock_mitigations_are_unchanged(live_text, name, machine):
    on, off = live_text(name, machine), live_text(name, machine, "pibe=off")
    assert "spectre_v2" in on["vulnerabilities"]
    assert on["vulnerabilities"] == off["vulnerabilities"]
    assert stock_thunk(on["status.txt"]) == stock_thunk(off["status.txt"]) == MACHINES[machine][2]


@pytest.mark.parametrize("machine", MACHINES)
def test_live_text_fails_on_the_stock_thunks(live_text, machine):
    verdicts = dict(ktap.verdicts(live_text("defended", machine, "pibe=off")["with-module"]))
    assert verdicts["global.all_text_decodes"] == "ok"
    assert verdicts["global.every_return_gets_every_defence"] == "not ok"
    assert verdicts["global.every_register_has_a_whole_thunk"] == "not ok"


@pytest.mark.parametrize("case", ["no_bare_return", "no_bare_indirect_branch"])
def test_live_text_finds_bare_branches_in_vmlinux_and_modules(live_text, case):
    files = live_text("defended", "no-thunk", "pibe=off spectre_v2=off")

    def faults(output):
        assert dict(ktap.verdicts(output))[f"global.{case}"] == "not ok"
        return int(re.search(rf"global\.{case} \.\.\..*?(\d+) faults", output, re.DOTALL)[1])

    assert 0 < faults(files["without-module"]) < faults(files["with-module"])


def test_kaslr_boots_give_the_same_edges(run):
    script = f"""
    grep -w _stext /proc/kallsyms
    echo 1 >{PIBE}/enable
    for load in 1 2; do
        insmod module/pibe_selftest.ko
        for file in run_pairs run_wide run_static; do
            echo 3 >/sys/kernel/debug/pibe_selftest/$file
        done
        rmmod pibe_selftest
        dd if=/dev/zero of=/dev/null count=100 2>/dev/null
    done
    echo 0 >{PIBE}/enable
    cat {PIBE}/edges >/out/edges
    """
    # Two boots in a few hundred share their base address.
    by_base = {}
    for _ in range(4):
        result = run("profile", script)
        by_base[result.output] = result.files["edges"]
        if len(by_base) == 2:
            break
    first, second = map(parse_edges, by_base.values())
    merged = parse_edges(format_profile(parse_profile(b"".join(by_base.values()), "both")))

    def driven(edges):
        """The edges that the script decides, unlike those of timers and allocators."""
        callees = r":(direct_target|indirect_target|\w+_static_target|wide_\d+|read_zero)$"
        return {edge: count for edge, count in edges.items() if re.search(callees, edge[1])}

    assert len(driven(first)) > 300
    assert driven(first) == driven(second)
    assert driven(merged) == {edge: 2 * count for edge, count in driven(first).items()}
    for edges, others in (first, second), (second, first):
        shared = sum(count for edge, count in edges.items() if edge in others)
        assert shared > 0.99 * sum(edges.values())


def test_a_full_table_says_so(run):
    script = f"""
    insmod module/pibe_selftest.ko
    echo 1 >{PIBE}/enable
    echo 1 >/sys/kernel/debug/pibe_selftest/run_wide
    echo 0 >{PIBE}/enable
    cat {PIBE}/status >/out/full
    cat {PIBE}/edges >/out/edges
    echo 1 >{PIBE}/reset
    cat {PIBE}/status >/out/reset
    """
    files = run("profile", script, cmdline="pibe.slots=100").files
    status = parse_status(files["full"].decode())
    assert status["slots"] == "128 of 128"
    assert f"\n# dropped {status['dropped']}\n" in files["edges"].decode()

    edges = parse_edges(files["edges"])
    counted = sum(count for (caller, *_), count in edges.items() if caller.endswith(":call_wide"))
    made = sum(range(100, 400))
    assert counted < made <= counted + int(status["dropped"])
    assert parse_status(files["reset"].decode())["dropped"] == "0"


def test_a_bad_table_size_is_refused(run):
    result = run("profile", f"cat {PIBE}/status", cmdline="pibe.slots=0")
    assert "invalid for parameter `pibe.slots'" in result.console
    assert parse_status(result.output)["slots"] == "0 of 65536"
