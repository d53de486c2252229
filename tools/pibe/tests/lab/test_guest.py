# SPDX-License-Identifier: GPL-2.0
"""Test booting guests in QEMU: what they report, and how crashes, warnings and timeouts show."""

import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pytest

from pibe.lab import guest
from pibe.support.errors import PibeError
from support.processes import eventually


def qemu_is_running(token):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            program, _, arguments = path.read_bytes().partition(b"\0")
            if b"qemu-system" in program and token.encode() in arguments:
                return True
    return False


def test_reports_output_status_and_files(boot):
    script = "nproc; echo oh >&2; mkdir /out/d; cp /in/data /out/d/copy; exit 3"
    result = boot("baseline", script, files={"in/data": b"\0\r\n\xff"}, cpus=2)
    assert (result.output, result.status) == ("2\noh\n", 3)
    assert result.files == {"d/copy": b"\0\r\n\xff"}
    assert "Linux version" in result.console
    assert result.splats == []
    with pytest.raises(guest.GuestError, match="status 3"):
        result.check()


def test_megabytes_come_out_intact(boot):
    numbers = random.Random(0)
    data = "".join(f"{numbers.randrange(999)}\tfs/file.c:caller\n" for _ in range(200_000)).encode()
    assert boot("baseline", "cp /data /out", files={"data": data}).files == {"data": data}


def test_reproducible_guests_agree_to_the_nanosecond(boot):
    script = "sleep 1; cat /proc/sys/kernel/random/uuid; grep 'now at' /proc/timer_list"
    options = {"reproducible": True, "cmdline": "noapictimer"}
    first, second = (boot("baseline", script, **options).check() for _ in range(2))
    assert first.output == second.output


def test_a_guest_that_does_not_report_has_crashed(boot):
    with pytest.raises(guest.GuestError, match="before it reported") as caught:
        boot("baseline", "echo last words; sleep 1; reboot -f")
    assert caught.value.output == "last words\n"


def test_a_kernel_warning_fails_the_check(boot):
    result = boot("baseline", "echo 'WARNING: CPU: 0 PID: 1 at a.c:1' >/dev/kmsg")
    assert result.status == 0
    with pytest.raises(guest.GuestError, match=r"WARNING: CPU: 0 PID: 1 at a\.c:1"):
        result.check()


def test_a_timeout_stops_qemu(boot):
    token = uuid4().hex
    with pytest.raises(guest.GuestError, match="no report after 3 seconds"):
        boot("baseline", "sleep 1000", cmdline=token, timeout=3)
    assert not qemu_is_running(token)


def test_qemu_dies_with_its_parent(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    token = uuid4().hex
    program = (
        "import pathlib, sys, pibe.lab.guest;"
        "pibe.lab.guest.boot(pathlib.Path(sys.argv[1]), 'sleep 100', cmdline=sys.argv[2])"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, kernel("baseline").image, token]
    ) as parent:
        started = eventually(lambda: qemu_is_running(token))
        parent.kill()
    assert started
    assert eventually(lambda: not qemu_is_running(token))


@pytest.mark.parametrize(
    ("line", "is_splat"),
    [
        ("[    1.000000] BUG: unable to handle page fault", True),
        ("Oops: general protection fault", True),
        ("kernel BUG at mm/slub.c:1!", True),
        ("rcu: INFO: rcu_sched self-detected stall on CPU", True),
        ("RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable", False),
    ],
)
def test_splats(line, is_splat):
    assert guest.Result(f"a\n{line}\nb\n", "", 0, {}).splats == ([line] if is_splat else [])


def test_a_missing_image_is_named(tmp_path):
    with pytest.raises(PibeError, match="bzImage does not exist"):
        guest.boot(tmp_path / "bzImage", "true")


@pytest.mark.parametrize(
    ("oops", "opcode", "stale"),
    [("int3", "0f", True), ("int3", "cc", False), ("invalid opcode", "0f", False)],
)
def test_only_a_breakpoint_that_has_gone_is_blamed_on_the_emulator(oops, opcode, stale):
    console = f"Oops: {oops}: 0000 [#1]\nRIP: 0010:f+0x1/0x9\nCode: 00 cc 00 {opcode} <1f> 44 00\n"
    assert guest.GuestError("it crashed", console, "").met_stale_breakpoint() == stale
