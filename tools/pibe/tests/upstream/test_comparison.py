# SPDX-License-Identifier: GPL-2.0
"""Test that the comparison of two kernels reports each kind of regression, and nothing else."""

import pytest

from upstream.comparison import REPEATS, STACK_ALLOWANCE, compare
from upstream.outcome import Outcome
from upstream.runner import Suite

WARNING = "WARNING: CPU: 0 PID: 7 at mm/slub.c:10 kfree+0x1/0x20"
BOOT = "init (1) used greatest stack depth: 14000 bytes left"
RUNS = {
    "b": Outcome(0, "", BOOT),
    "+": Outcome(0, "ok 1 case", ""),
    "-": Outcome(0, "not ok 1 case", ""),
    "s": Outcome(0, "ok 1 case # SKIP", ""),
    "0": Outcome(0, "", ""),
    "x": Outcome(1, "ok 1 case", ""),
    "w": Outcome(0, "ok 1 case", WARNING),
    "c": Outcome(None, "ok 1 case", ""),
}


def judge(baseline, pibe):
    """Compare two made-up kernels, each given as one letter of RUNS for each attempt.

    A second command is added, so that something in the suite always passes.
    """

    def runner(letters):
        def run(commands, attempt):
            assert attempt == 0 or commands == ["test"]
            return {each: RUNS[letters[attempt] if each == "test" else "b"] for each in commands}

        return run

    suite = Suite("suite", ["control", "test"])
    return compare(suite, runner(baseline), runner(pibe))


@pytest.mark.parametrize(("baseline", "pibe"), ["++", "--", "-+", "ss", "ww", "w+", "cc"])
def test_no_loss_needs_no_second_run(baseline, pibe):
    result = judge(baseline, pibe)
    assert result.faults == result.flaky == []


@pytest.mark.parametrize("letter", "-s0xwc")
def test_a_steady_loss_is_a_fault(letter):
    assert judge("+" * (1 + REPEATS), letter * (1 + REPEATS)).faults


@pytest.mark.parametrize(
    ("baseline", "pibe", "is_fault"),
    [
        ("++++", "-+++", False),
        ("+-++", "--+-", False),
        ("++++", "-+-+", True),
        ("+---", "----", True),
    ],
)
def test_flakiness_is_told_from_regression(baseline, pibe, is_fault):
    result = judge(baseline, pibe)
    assert (len(result.faults), len(result.flaky)) == (is_fault, not is_fault)


@pytest.mark.parametrize("letter", "wc")
def test_one_warning_or_crash_is_a_fault_unless_the_baseline_has_it_too(letter):
    assert judge("++++", f"{letter}+++").faults
    assert not judge(f"+++{letter}", f"{letter}+++").faults


@pytest.mark.parametrize("letter", "sc")
def test_a_suite_in_which_nothing_passed_is_a_fault(letter):
    outcome = Outcome(RUNS[letter].status, "ok 1 case # SKIP", "")

    def run(commands, attempt):
        return dict.fromkeys(commands, outcome)

    for commands in [], ["test"]:
        faults = compare(Suite("suite", commands), run, run).faults
        assert faults[:2] == ["nothing passed on the baseline", "nothing passed on PIBE"]


@pytest.mark.parametrize(
    ("output", "log", "is_fault"),
    [
        ("", BOOT.replace("14000", str(14000 - STACK_ALLOWANCE)), False),
        ("", BOOT.replace("14000", str(14000 - STACK_ALLOWANCE - 8)), True),
        ("  0)     5000      16   kfree+0x4/0x20", BOOT, True),
        ("", "no report", True),
    ],
)
def test_stacks_are_measured_and_grow_only_so_much(output, log, is_fault):
    def run(outcome):
        return lambda commands, attempt: {"test": outcome}

    result = compare(Suite("suite", ["test"]), run(RUNS["b"]), run(Outcome(0, output, log)))
    assert len(result.faults) == is_fault
