# SPDX-License-Identifier: GPL-2.0
"""Test the kernel's sampler on replayed windows, since QEMU has no branch records.

test_selftests.py runs the sampler's KUnit suite, and checks its files under lockdown.
"""

import re

import pytest

from support import ktap
from support.kernel_files import address_of, build_id
from support.samples import window
from support.selftests import MACHINES, PIBE, WITH_PIBE

REPLAY = "/sys/kernel/debug/pibe_replay"
LOCATION = r"(\[unknown\]|\w+(#\d+)?:[\w.]+(#\d+)?\+0x[0-9a-f]{1,6}/0x[0-9a-f]{1,6})"
LINE = re.compile(rf"[1-9]\d*\t(branch|range)\t{LOCATION}\t{LOCATION}")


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
