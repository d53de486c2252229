# SPDX-License-Identifier: GPL-2.0
"""Run the kernel's sampler in guests, on replayed windows: no emulator has branch records.

test_selftests.py runs its KUnit suite, and checks its files under lockdown.
"""

import re
import struct

import pytest
from elftools.elf.elffile import ELFFile

import ktap
import test_selftests
from test_selftests import MACHINES, PIBE, WITH_PIBE

run = test_selftests.run

REPLAY = "/sys/kernel/debug/pibe_replay"
LOCATION = r"(\[unknown\]|\w+(#\d+)?:[\w.]+(#\d+)?\+0x[0-9a-f]{1,6}/0x[0-9a-f]{1,6})"
LINE = re.compile(rf"[1-9]\d*\t(branch|range)\t{LOCATION}\t{LOCATION}")


@pytest.fixture(scope="module")
def run_with_replay(run, kernel):
    def by_name(name, script, *, files=None, **options):
        module = {"selftests/module/pibe_replay.ko": kernel(name).modules / "pibe_replay.ko"}
        return run(name, script, files={**module, **(files or {})}, **options)

    return by_name


def build_id(path):
    with path.open("rb") as file:
        notes = (note for s in ELFFile(file).iter_sections("SHT_NOTE") for note in s.iter_notes())
        return next(note.n_desc for note in notes if note.n_type == "NT_GNU_BUILD_ID")


def address_of(built, symbol):
    symbols = (built.directory / "System.map").read_text()
    return int(re.search(rf"^(\w+) . {symbol}$", symbols, re.MULTILINE)[1], 16)


def window(*records):
    """The stream of one window, from its records in the order in which they ran."""
    words = [word for record in reversed(records) for word in record]
    return struct.pack(f"<{1 + len(words)}Q", len(records), *words)


@pytest.mark.parametrize("name", WITH_PIBE)
def test_controls_cpus_and_modules(run_with_replay, name):
    ktap.assert_passed(run_with_replay(name, "./sampler_test", cpus=2).output)


@pytest.mark.parametrize("name", WITH_PIBE)
def test_access(run, name):
    ktap.assert_passed(run(name, "./access_test").output)


def test_access_fails_on_a_file_that_others_may_read(run):
    output = run("defended", f"chmod o+r {PIBE}/samples; ./access_test || true").output
    assert {verdict for _, verdict in ktap.verdicts(output)} == {"not ok"}


@pytest.mark.parametrize("machine", ["no-thunk", "call-depth"])
def test_every_part_of_the_text(run_with_replay, machine):
    cpu, cmdline, _ = MACHINES[machine]
    result = run_with_replay("pibe", "./sampled_text_test", cpu=cpu, cmdline=cmdline)
    ktap.assert_passed(result.output)


@pytest.mark.parametrize("cpu", ["max", "Skylake-Client", "EPYC-Milan"])
def test_start_without_branch_records(run, cpu):
    result = run("defended", "./lbr_test", cpu=cpu)
    assert dict(ktap.verdicts(result.output)) == {
        "lbr.hardware_finds_a_hot_system_call": "SKIP",
        "lbr.refusal_names_cause_and_alternatives": "ok",
    }
    assert re.search(r"pibe: cannot sample: .*LBR.*COUNTERS.*--source timer", result.console)


def test_samples_of_a_stream(run_with_replay, kernel):
    built = kernel("defended")
    caller, callee, thunk = (
        address_of(built, name) for name in ("ksys_read", "vfs_read", "pibe_return_thunk")
    )
    stream = 1000 * window(
        (caller + 0x10, callee), (callee + 0x20, thunk), (thunk + 0x13, caller + 0x15)
    )
    script = f"""
    insmod module/pibe_replay.ko period=5000
    echo 1 >{PIBE}/sample
    insmod module/pibe_selftest.ko
    rmmod pibe_selftest
    dd if=/windows of={REPLAY} bs=37
    cat /too-deep >{REPLAY} 2>/out/error || true
    cat {PIBE}/samples >/out/samples
    uname -r >/out/release
    """
    files = {"windows": stream, "too-deep": window(*65 * [(caller, callee)])}
    out = run_with_replay("defended", script, files=files, cmdline="nokaslr").files
    assert b"Invalid argument" in out["error"]

    lines = out["samples"].decode().splitlines()
    assert all(LINE.fullmatch(line) for line in lines if not line.startswith("#"))
    assert [re.sub(r"/0x\w+", "", line) for line in lines] == [
        "# pibe-samples 1",
        f"# kernel {out['release'].decode().strip()}",
        "# period 5000",
        "# windows 1000",
        "# throttled 0",
        "# dropped 0",
        f"# object vmlinux {build_id(built.vmlinux)}",
        f"# object pibe_replay {build_id(built.modules / 'pibe_replay.ko')}",
        f"# object pibe_selftest {build_id(built.modules / 'pibe_selftest.ko')}",
        "1000\tbranch\tvmlinux:ksys_read+0x10\tvmlinux:vfs_read+0x0",
        "1000\tbranch\tvmlinux:vfs_read+0x20\tvmlinux:ksys_read+0x15",
        "1000\trange\tvmlinux:vfs_read+0x0\tvmlinux:vfs_read+0x20",
    ]
