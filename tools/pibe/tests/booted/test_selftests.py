# SPDX-License-Identifier: GPL-2.0
"""Test booted kernels with PIBE's kselftests and KUnit suites."""

import re

import pytest

from pibe.lab.guest import GuestError
from pibe_kbuild.profile import format_profile, parse_profile
from support import ktap
from support.selftests import (
    HARDENED,
    KUNIT,
    LIVE_TEXT,
    MACHINES,
    PIBE,
    WITH_PIBE,
    files_left_by,
    parse_edges,
    parse_status,
    stock_thunk,
)


@pytest.fixture(scope="module")
def live_text(run):
    return files_left_by(run, LIVE_TEXT)


def test_counts(run):
    """Only CPUs that really run at once could lose a count."""
    for attempts_left in reversed(range(3)):
        try:
            ktap.assert_passed(run("profile", "./counts_test", cpus=2, parallel=True).output)
            return
        except GuestError as error:
            if not (attempts_left and error.met_stale_breakpoint()):
                raise


def test_controls_of_the_counters(run):
    ktap.assert_passed(run("profile", "./controls_test", cpus=2).output)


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
        """Return the edges whose counts the script fixes, unlike those of timers and allocators."""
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
