# SPDX-License-Identifier: GPL-2.0
"""Test the runner of upstream suites: crashes, resuming, and a setup that fails."""

from dataclasses import replace

import pytest

from pibe.lab import guest
from upstream.outcome import CRASH
from upstream.runner import Runner, Suite

pytestmark = pytest.mark.upstream


def test_a_run_outlives_a_crash_and_resumes(kernel, tmp_path, monkeypatch):
    warn = "echo 'BUG: pretended' >/dev/kmsg; exit 3"
    suite = Suite("suite", ["echo first", "reboot -f", warn])
    outcomes = Runner(suite, kernel("baseline"), tmp_path)(suite.commands, 0)
    assert [(each.status, each.output.strip(), each.warnings) for each in outcomes.values()] == [
        (0, "first", set()),
        (None, "", {CRASH}),
        (3, "", {"BUG: pretended"}),
    ]

    monkeypatch.delattr(guest, "boot")
    assert Runner(suite, kernel("baseline"), tmp_path)(suite.commands, 0) == outcomes


def test_results_are_not_shared_between_inputs(kernel, tmp_path):
    suite = Suite("suite", ["true"], {"file": b"1"})
    suites = [suite, replace(suite, files={"file": b"2"}), replace(suite, setup="true")]
    runners = [
        Runner(each, kernel(name), tmp_path) for each in suites for name in ("baseline", "pibe")
    ]
    assert len({runner.directory.name.split("-")[-1] for runner in runners}) == len(runners)


def test_a_failed_setup_is_an_error(kernel, tmp_path):
    suite = Suite("suite", ["true"], setup="false")
    with pytest.raises(guest.GuestError, match="suite did not start"):
        Runner(suite, kernel("baseline"), tmp_path)(suite.commands, 0)
