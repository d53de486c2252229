# SPDX-License-Identifier: GPL-2.0
"""Test real pibe processes whose standard streams are closed or full, or whose memory runs out."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pibe import cli
from pibe.image import frames
from pibe.support import programs
from pibe.support.errors import PibeError
from pibe.verify.findings import Verdict
from support.processes import PIBE, eventually
from support.profiles import profile

PRINTERS = {
    "pibe --help": 1,
    "pibe top p": 1,
    "pibe merge -o - p": 1,
    "pibe verify --help": cli.VERIFY_ERROR,
    "pibe verify --json p": cli.VERIFY_ERROR,
    "pibe_kbuild --help": 1,
}
# This runs "pibe verify" with its check replaced by the Python statement in $CHECK.
STAND_IN = """
import ctypes, os, pathlib, signal, sys, tempfile, time
from pibe import cli, verify
verify.run = lambda *_: exec(os.environ["CHECK"]) or int(os.environ.get("VERDICT", 0))
sys.exit(cli.main())
"""
VERIFY = [sys.executable, "-c", STAND_IN, "verify"]


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("p").write_bytes(profile(g=1))
    Path("large").write_bytes(profile(**{f"g{number}": 1 for number in range(20_000)}))


def shell(line, before=""):
    command = ["sh", "-c", f'{before}\nexec "$0" -m {line}', sys.executable]
    return subprocess.run(command, capture_output=True, text=True)


def verify(check, **environment):
    environment = {**os.environ, "CHECK": check, **environment}
    return subprocess.run(VERIFY, env=environment, capture_output=True, text=True)


def assert_one_line(done, status, words):
    assert done.stderr.startswith("pibe: error: ") and done.stderr.count("\n") == 1, done.stderr
    assert words in done.stderr
    assert done.returncode == status


def test_the_status_of_an_error_is_no_verdict():
    assert Verdict.CANNOT_TELL.exit_status == cli.VERIFY_ERROR


@pytest.mark.parametrize("command", PRINTERS)
@pytest.mark.parametrize(
    ("redirection", "cause"), [(">&-", "Bad file descriptor"), (">/dev/full", "No space left")]
)
def test_lost_output_is_an_error(command, redirection, cause):
    done = shell(f"{command} {redirection}")
    assert_one_line(done, PRINTERS[command], f"cannot write to standard output: {cause}")


@pytest.mark.parametrize("command", ["pibe top p", "pibe verify --json p"])
@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", ">/dev/full 2>&1"])
def test_the_status_needs_no_message(command, redirection):
    assert shell(f"{command} {redirection}").returncode == PRINTERS[command]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_fills_up_halfway_is_an_error(unbuffered):
    done = shell("pibe merge -o - large >out", f"export PYTHONUNBUFFERED={unbuffered}; ulimit -f 8")
    assert_one_line(done, 1, "File too large")


def test_closed_output_is_an_error_by_its_name_too():
    assert_one_line(shell("pibe merge -o /dev/stdout p >&-"), 1, "cannot write /dev/stdout")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_lost_messages_change_nothing(redirection):
    done = shell(f"pibe merge -o - --failure-mode=all absent p {redirection}")
    assert (done.returncode, done.stdout) == (0, shell("pibe merge -o - p").stdout)


def test_a_command_that_prints_nothing_needs_no_streams():
    assert shell("pibe merge -o out p <&- >&- 2>&-").returncode == 0
    assert Path("out").read_text() == shell("pibe merge -o - p").stdout


@pytest.mark.parametrize("command", ["merge -o - large", "verify" + " p" * 1000], ids=["a", "b"])
def test_a_reader_that_goes_away_is_quiet(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen([*PIBE, *command.split()], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


@pytest.mark.parametrize(
    "command",
    ["pibe top /dev/zero", "pibe_kbuild prepare /dev/zero --srctree . --output o --header h"],
)
def test_exhausted_memory_is_an_error(command):
    assert_one_line(shell(command, "ulimit -v 100000"), 1, "out of memory")


@pytest.mark.parametrize("mebibytes", range(40, 140, 20))
def test_no_lack_of_memory_gives_a_verdict(mebibytes):
    """As the limit rises, memory runs out in Python, in the dynamic loader, then in OpenBLAS."""
    done = shell("pibe verify p", f"ulimit -v {mebibytes << 10}")
    assert done.returncode == cli.VERIFY_ERROR
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("bytes(2**60)", "out of memory"),
        ("raise ValueError('two\\nlines')", "unexpected ValueError: two lines;"),
        ("import absent", "needs the Python package absent"),
        ("from os import absent", "cannot load a library"),
        ("raise GeneratorExit", "there is no result"),
        ("sys.exit('text')", "there is no result"),
        ("ctypes.CDLL(None).exit(0)", "there is no result"),
        ("ctypes.CDLL(None).exit(1)", "there is no result"),
        ("signal.raise_signal(signal.SIGKILL)", "was killed"),
    ],
)
def test_no_failure_gives_a_verdict(check, words):
    assert_one_line(verify(check), cli.VERIFY_ERROR, words)


def test_no_verdict_follows_a_write_error_that_was_ignored():
    check = "os.close(1)\ntry: print(flush=True)\nexcept Exception: pass"
    assert_one_line(verify(check), cli.VERIFY_ERROR, "cannot write to standard output")


@pytest.mark.parametrize("verdict", Verdict)
def test_a_verdict_comes_through(verdict):
    done = verify("print('found')", VERDICT=str(verdict.exit_status))
    assert (done.returncode, done.stdout, done.stderr) == (verdict.exit_status, "found\n", "")


def test_wrong_usage_comes_through():
    assert shell("pibe verify --absent").returncode == 2


def test_the_traceback_is_there_on_request():
    done = verify("1 / 0", PIBE_TRACEBACK="1")
    assert (done.returncode, "Traceback" in done.stderr) == (cli.VERIFY_ERROR, True)


def test_a_signal_stops_the_check_through_its_clean_up(tmp_path):
    check = "with tempfile.TemporaryDirectory('held', dir='.') as name:\n"
    check += "  pathlib.Path(name, 'ready').touch(); time.sleep(600)"
    with subprocess.Popen(VERIFY, env={**os.environ, "CHECK": check}) as process:
        eventually(lambda: list(tmp_path.glob("*held/ready")))
        process.terminate()
    assert (process.returncode, list(tmp_path.glob("*held"))) == (128 + signal.SIGTERM, [])


def test_a_program_that_is_killed_is_named():
    with pytest.raises(PibeError, match=r"^sh was killed, as happens when memory runs out"):
        programs.run(["sh", "-c", "kill -KILL $$"])


def test_a_crash_of_the_symbolizer_is_one_line():
    crash = "echo 'LLVM ERROR: out of memory' >&2; echo 'Stack dump:' >&2; kill -KILL $$"
    with pytest.raises(PibeError, match=r"^llvm-symbolizer was killed.*ERROR: out of memory$"):
        frames._output_of(["sh", "-c", crash], "")
