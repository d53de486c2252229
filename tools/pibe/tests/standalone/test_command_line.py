# SPDX-License-Identifier: GPL-2.0
"""Test what every subcommand must do alike: help, progress, errors, and ending on a signal."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from pibe import cli
from pibe.collector import build
from pibe.profiles import output
from pibe.support.interruption import interruptible, supervised
from pibe.support.progress import Steps, spinner, with_bar
from pibe_kbuild.dispatch import add_subcommands
from support import fake_project
from support.paths import REPOSITORY
from support.processes import PIBE, eventually

project = fake_project.project

PARSER = argparse.ArgumentParser(prog="pibe")
add_subcommands(PARSER, cli.SUBCOMMANDS)
COMMANDS = PARSER._subparsers._group_actions[0].choices
SIGNALS = [signal.SIGINT, signal.SIGTERM]


def processes_using(directory):
    """Return the command lines of the processes that work in `directory`, or name it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_text(errors="replace")
            if str(directory) in f"{command} {(process / 'cwd').readlink()}":
                found.append(command)
    return found


@pytest.fixture
def ctrl_c_works():
    """Restore SIGINT, which is ignored if a shell has started pytest in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_option_and_has_examples_that_parse(name):
    parser = COMMANDS[name]
    assert parser.description
    assert [action.dest for action in parser._actions if not action.help] == []
    examples = re.findall(r"^  [^#\n]*?\bpibe ([^|&<>)\n]+)", parser.epilog or "", re.MULTILINE)
    parsed = [PARSER.parse_args(shlex.split(example)) for example in examples]
    assert parser.get_default("run") in [args.run for args in parsed]


def test_the_manual_lists_every_subcommand():
    manual = (REPOSITORY / "Documentation/pibe/command.rst").read_text()
    assert [name for name in COMMANDS if f"``pibe {name}``" not in manual] == []


def test_completion_offers_every_subcommand(tmp_path):
    variables = {"_ARGCOMPLETE": "1", "_ARGCOMPLETE_IFS": " ", "COMP_LINE": "pibe "}
    variables |= {"COMP_POINT": "5", "_ARGCOMPLETE_STDOUT_FILENAME": str(tmp_path / "offered")}
    subprocess.run(PIBE, env=variables, check=True)
    assert set((tmp_path / "offered").read_text().split()) == set(COMMANDS)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_moves_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with Steps() as steps, steps.step("Building"):
        pass
    with spinner("Resolving"):
        pass
    assert list(with_bar([1, 2], "Merging")) == [1, 2]
    shown = capsys.readouterr().err
    assert "Building: done" in shown
    assert [word in shown for word in ("\x1b", "Resolving", "Merging")] == [is_terminal] * 3


@pytest.mark.parametrize("path", ["absent/collector", "absent/"])
def test_the_collector_checks_its_output_before_it_compiles(path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(build, "compile_collector", lambda: pytest.fail("it compiled"))
    assert cli.main(["collector", "-o", f"{tmp_path}/{path}"]) == 1
    assert "cannot write" in capsys.readouterr().err


def test_an_unusable_path_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path / "file"))
    assert cli.main(["demo"]) == 1
    assert f"{tmp_path}/file/locks: Not a directory; check that path" in capsys.readouterr().err


def test_a_missing_package_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "argcomplete", None)
    assert cli.main(["completion", "bash"]) == 1
    assert "needs the Python package argcomplete; install" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_writing_keeps_the_old_file(number, tmp_path, monkeypatch):
    (tmp_path / "out").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    before = signal.signal(number, signal.SIG_DFL)
    with pytest.raises(SystemExit, match=str(128 + number)), interruptible():
        output.write(str(tmp_path / "out"), b"new")
    assert signal.signal(number, before) == signal.SIG_DFL
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old"}


def test_nohup_holds():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with interruptible():
        during = signal.signal(signal.SIGHUP, before)
    assert during == signal.SIG_IGN


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_stops_make(number, project, ctrl_c_works):
    project.write("build/faults", "hang thunks")
    log = project.workspace.objects / "defended.log"

    def interrupt():
        eventually(lambda: log.exists() and "vmlinux.o" in log.read_text())
        signal.pthread_kill(threading.main_thread().ident, number)

    with pytest.raises((KeyboardInterrupt, SystemExit)), interruptible():
        threading.Thread(target=interrupt).start()
        project.build("defended")
    assert processes_using(project.root) == []
    assert not project.workspace.kernel("defended").directory.exists()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_stops_the_guests_of_all_threads(number, kernel, tmp_path, ctrl_c_works):
    scratch, kernels = tmp_path / "scratch", tmp_path / "kernels"
    scratch.mkdir()
    kernels.mkdir()
    for name in ("baseline", "defended", "pibe"):
        (kernels / name).symlink_to(kernel(name).directory)
    bench = subprocess.Popen(
        [*PIBE, "bench", "--no-build"],
        env={**os.environ, "PIBE_BUILD": str(tmp_path), "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
    )
    with supervised(bench):
        while not any("qemu-system" in line for line in processes_using(scratch)):
            assert bench.poll() is None, bench.stderr.read()
            time.sleep(0.2)
        bench.send_signal(number)
        _, complaints = bench.communicate()
    assert bench.returncode == 128 + number
    assert all(line.endswith(" ...") for line in complaints.splitlines()), "a step went on"
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []
