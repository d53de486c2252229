# SPDX-License-Identifier: GPL-2.0
"""Test "pibe record" and "pibe export" on a directory that stands in for debugfs."""

import errno
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pibe
import pibe_kbuild
from pibe.cli import main
from pibe.record import recording
from support.profiles import CLEAN

ENABLE, RESET, EDGES = (Path("debug/pibe", name) for name in ("enable", "reset", "edges"))
OUT = Path("out")
WAITING = ["sh", "-c", "echo started; exec cat"]


@pytest.fixture(autouse=True)
def debugfs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packages = [str(Path(package.__file__).parent.parent) for package in (pibe, pibe_kbuild)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(packages))
    ENABLE.parent.mkdir(parents=True)
    ENABLE.write_text("0\n")
    RESET.write_text("")
    EDGES.write_bytes(CLEAN)


def command_line(subcommand, *rest, output=OUT):
    # -S leaves only the standard library.
    options = ["--debugfs", "debug", "-o", output]
    return [sys.executable, "-S", "-m", "pibe", subcommand, *options, *rest]


def run(*arguments, **options):
    return subprocess.run(command_line(*arguments, **options), capture_output=True, timeout=60)


def start_recording(stdin=subprocess.PIPE):
    """Start "pibe record", and return once its command runs. That ends when its input does."""
    session = ["env", "--default-signal", "setsid", *["--ctty"] * (stdin != subprocess.PIPE)]
    process = subprocess.Popen(
        [*session, *command_line("record", "--", *WAITING)],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert process.stdout.readline() == b"started\n"
    return process


@pytest.mark.parametrize("before", ["0\n", "1\n"])
def test_record_counts_during_the_command_and_restores_counting(before):
    ENABLE.write_text(before)
    EDGES.rename("later")
    result = run("record", "--", "sh", "-c", f"cat {ENABLE} {RESET}; cp later {EDGES}")
    assert (result.returncode, result.stdout) == (0, b"1\n1\n")
    assert b"3 events were dropped" in result.stderr
    assert OUT.read_bytes() == CLEAN
    assert ENABLE.read_text() == before
    assert sorted(map(str, Path().iterdir())) == ["debug", "later", "out"]


def test_arguments_reach_the_command_unchanged():
    assert run("record", "--", "echo", "-o", "--", "a  $b").stdout == b"-o -- a  $b\n"


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -PIPE $$", 141)])
def test_failing_command_is_saved_and_gives_its_status(script, status):
    assert run("record", "--", "sh", "-c", script).returncode == status
    assert OUT.read_bytes() == CLEAN


def assert_stopped_cleanly(process, status):
    with process:
        assert process.wait(timeout=60) == status
        assert b"Traceback" not in process.stderr.read()
    assert OUT.read_bytes() == CLEAN
    assert ENABLE.read_text() == "0\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_ends_the_command_and_saves(number):
    process = start_recording()
    process.send_signal(number)
    assert_stopped_cleanly(process, 128 + number)


def test_ctrl_c_at_a_terminal():
    keyboard, terminal = pty.openpty()
    process = start_recording(terminal)
    os.write(keyboard, b"\x03")
    assert_stopped_cleanly(process, 130)
    os.close(keyboard)
    os.close(terminal)


def test_second_recording_is_refused_and_disturbs_nothing():
    first = start_recording()
    RESET.write_text("")
    second = run("record", "--", "true", output="second")
    assert second.returncode == 1 and b"another 'pibe record'" in second.stderr
    assert (ENABLE.read_text(), RESET.read_text()) == ("1\n", "")
    first.stdin.close()
    assert_stopped_cleanly(first, 0)


@pytest.mark.parametrize(
    ("output", "command", "message"),
    [
        ("absent/out", ["touch", "ran"], b"cannot write absent/out"),
        ("debug", ["touch", "ran"], b"names a directory"),
        ("out", ["./absent"], b"not found or not executable"),
        ("out", [], b"no command"),
    ],
)
def test_bad_arguments_leave_the_counters_alone(output, command, message):
    result = run("record", "--", *command, output=output)
    assert result.returncode == 1 and message in result.stderr
    assert RESET.read_text() == ""
    assert list(Path().iterdir()) == [Path("debug")]


@pytest.mark.parametrize("arguments", [["export"], ["record", "--", "touch", "ran"]])
def test_missing_counters_are_explained(arguments):
    for path in (ENABLE, RESET, EDGES):
        path.unlink()
    assert b"CONFIG_PIBE_PROFILE=y" in run(*arguments).stderr
    shutil.rmtree("debug/pibe")
    assert b"mount -t debugfs" in run(*arguments).stderr
    assert list(Path().iterdir()) == [Path("debug")]


@pytest.mark.parametrize(
    ("user", "code", "remedy"), [(1000, errno.EACCES, "as root"), (0, errno.EPERM, "lockdown")]
)
def test_refused_access_is_explained(monkeypatch, capfd, user, code, remedy):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: user)
        patch.setattr(Path, "open", refuse)
        assert main(["record", "--debugfs", "debug", "-o", "out", "--", "touch", "ran"]) == 1
    assert remedy in capfd.readouterr().err
    assert not Path("ran").exists()


@pytest.mark.parametrize("arguments", [["export"], ["record", "--", "true"]])
def test_invalid_profile_does_not_replace_the_output(arguments):
    OUT.write_text("precious")
    EDGES.write_text("# pibe-profile 1\n# edges 0\n")
    result = run(*arguments)
    assert result.returncode == 1 and b"no edges" in result.stderr
    assert (OUT.read_text(), ENABLE.read_text()) == ("precious", "0\n")


def test_export_leaves_the_counters_alone():
    ENABLE.write_text("1\n")
    assert run("export").returncode == 0
    assert (OUT.read_bytes(), ENABLE.read_text(), RESET.read_text()) == (CLEAN, "1\n", "")


def test_standard_output_holds_only_the_profile():
    assert run("export", output="-").stdout == CLEAN
    assert run("record", "--", "echo", "noise", output="-").stdout == CLEAN


def test_output_goes_through_a_link_and_into_a_pipe():
    OUT.symlink_to("target")
    run("export")
    assert OUT.is_symlink() and Path("target").read_bytes() == CLEAN

    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run("export", output="pipe")
        assert reader.read() == CLEAN


SAMPLE, SAMPLES, PERIOD, SLOTS = (
    Path("debug/pibe", name) for name in ("sample", "samples", "period", "sample_slots")
)
UNRESOLVABLE = b"# pibe-samples 1\n# object vmlinux 00ff\n1\tbranch\t[unknown]\t[unknown]\n"


@pytest.fixture
def sampler():
    SAMPLE.write_text("0\n")
    SAMPLES.write_bytes(UNRESOLVABLE)
    PERIOD.write_text("200000\n")
    SLOTS.write_text("131072\n")


def test_counters_come_before_the_sampler(sampler):
    result = run("record", "--period", "5000", "--", "true")
    assert b"source counters" in result.stderr and b"no use for --period" in result.stderr
    assert OUT.read_bytes() == CLEAN


def test_sampler_is_next_and_is_left_as_it_was(sampler):
    ENABLE.unlink()
    result = run("record", "--raw", "-c", "5000", "--", "cat", SAMPLE, PERIOD, RESET)
    assert (result.returncode, result.stdout) == (0, b"1\n5000\n1\n")
    assert b"not counters: " in result.stderr and b"source lbr" in result.stderr
    assert OUT.read_bytes() == UNRESOLVABLE
    assert (SAMPLE.read_text(), PERIOD.read_text()) == ("0\n", "200000\n")


def test_missing_source_is_refused():
    result = run("record", "--source", "lbr", "--", "touch", "ran")
    assert result.returncode == 1 and not Path("ran").exists()
    assert b"CONFIG_PIBE_PROFILE_SAMPLER=y; without --source" in result.stderr


def test_standard_library_alone_is_pointed_to_raw(sampler):
    result = run("record", "--source", "lbr", "--", "touch", "ran")
    assert result.returncode == 1 and not Path("ran").exists()
    assert b"needs the Python package" in result.stderr and b"--raw" in result.stderr
    assert SAMPLE.read_text() == "0\n"


def record_lbr(*rest):
    return main(["record", "--debugfs", "debug", "--source", "lbr", "-o", "out", *rest])


def test_other_kernels_vmlinux_is_refused_before_the_command(sampler, monkeypatch, capfd):
    monkeypatch.setattr(recording, "_running_build_id", lambda: "00ff")
    assert record_lbr("--vmlinux", "/bin/sh", "--", "touch", "ran") == 1
    assert "build ID 00ff" in capfd.readouterr().err
    assert list(Path().iterdir()) == [Path("debug")]


def test_samples_outlive_a_failure_to_resolve(sampler, monkeypatch, capfd):
    monkeypatch.setattr(recording, "_check_resolvable", lambda _: None)
    for kept in ("out.samples", "out.2.samples"):
        assert record_lbr("--", "true") == 1
        assert f"pibe import {kept}" in capfd.readouterr().err
        assert Path(kept).read_bytes() == UNRESOLVABLE
    assert not OUT.exists()
