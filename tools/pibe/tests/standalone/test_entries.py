# SPDX-License-Identifier: GPL-2.0
"""Test how "make test-full" reports failures and resumes, with stand-ins for builds and pytest."""

import re
from pathlib import Path

import pytest

import run_entries
from entries import ENTRIES
from pibe.lab.kernels.definitions import KERNELS
from support.paths import REPOSITORY

REPORT = '<testsuites><testsuite tests="3" failures="{}" errors="0" skipped="1"/></testsuites>'


class Full:
    """Runs run_entries.py without building or testing anything.

    Each of `faults` is an entry whose tests fail, "build KERNEL" for a kernel that does not
    build, or "stop ENTRY" for a Ctrl-C.
    """

    def __init__(self, top, monkeypatch):
        self.top, self.faults, self.tested = top, set(), []
        for directory in ("tools", "Documentation"):
            (top / directory).mkdir()
        (top / "tools/debian-packages.txt").write_text("# Always there\ndpkg\n")
        monkeypatch.setenv("PIBE_BUILD", str(top / "build"))
        monkeypatch.delenv("PIBE_NO_BUILD", raising=False)
        monkeypatch.setattr(run_entries, "TOP", top)
        monkeypatch.setattr(run_entries, "python", self._python)

    def _python(self, module, *arguments):
        if module == "pibe.kernels":
            return not any(f"build {name}" in self.faults for name in arguments)
        _, entry, report = arguments
        if f"stop {entry}" in self.faults:
            raise KeyboardInterrupt
        self.tested.append(entry)
        Path(report.partition("=")[2]).write_text(REPORT.format(int(entry in self.faults)))
        return entry not in self.faults

    def run(self, *arguments, faults=()):
        """Return the exit status, and the entries that were tested."""
        self.faults, self.tested = set(faults), []
        return run_entries.main(arguments or ["--resume"]), self.tested


@pytest.fixture
def full(tmp_path, monkeypatch):
    return Full(tmp_path, monkeypatch)


def test_failures_stop_nothing_and_alone_run_again(full, capsys):
    others = [entry for entry in ENTRIES if "debug" not in ENTRIES[entry]]
    assert full.run(faults=["defences", "build debug"]) == (1, others)
    report = capsys.readouterr().out
    assert re.search(r"defences +FAILED +3 tests, 1 failed, 1 skipped", report)
    assert re.search(r"debug +FAILED +a kernel did not build", report)
    assert full.run() == (0, ["defences", "debug", "llvm19"])
    assert full.run() == (0, [])


def test_an_interrupted_run_resumes(full):
    entries = list(ENTRIES)
    with pytest.raises(KeyboardInterrupt):
        full.run(faults=[f"stop {entries[3]}"])
    assert full.run() == (0, entries[3:])


def test_a_pass_lasts_until_an_input_changes(full, monkeypatch):
    full.run()
    (full.top / "Documentation/pibe.rst").write_text("new")
    assert full.run() == (0, [])
    (full.top / "tools/test_new.py").write_text("new")
    assert full.run() == (0, list(ENTRIES))
    monkeypatch.setenv("PIBE_FLAGS", "-anything")
    assert full.run() == (0, list(ENTRIES))


def test_a_named_entry_always_runs_and_its_failure_undoes_its_pass(full):
    full.run()
    assert full.run("debug", faults=["debug"]) == (1, ["debug"])
    assert full.run() == (0, ["debug"])


def test_a_pass_on_kernels_that_may_be_stale_is_not_kept(full, monkeypatch):
    monkeypatch.setenv("PIBE_NO_BUILD", "1")
    assert full.run(faults=["build debug"]) == (0, list(ENTRIES))
    assert full.run() == (0, list(ENTRIES))


def test_every_entry_has_its_kernels_and_its_make_target():
    assert {name for names in ENTRIES.values() for name in names} <= KERNELS.keys()
    targets = re.search(r"addprefix test-,(.*)\)", (REPOSITORY / "Makefile").read_text())[1]
    assert targets.split() == list(ENTRIES)
