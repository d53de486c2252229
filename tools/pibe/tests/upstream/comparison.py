# SPDX-License-Identifier: GPL-2.0
"""The rule by which PIBE passes or fails a suite."""

from collections import Counter
from dataclasses import dataclass, field

from upstream.outcome import PASS

REPEATS = 3
# The stack may grow by this much: the optimiser's limit on one frame's locals, plus some registers.
STACK_ALLOWANCE = 1024


@dataclass
class Comparison:
    baseline: list
    """The Outcome of each command's first run."""
    pibe: list
    faults: list = field(default_factory=list)
    flaky: list = field(default_factory=list)


def tally(outcomes):
    return sum((outcome.tally for outcome in outcomes), Counter())


def stack_depth(outcomes):
    return max((outcome.stack_depth for outcome in outcomes), default=0)


def compare(suite, run_baseline, run_pibe, *, stacks=True):
    """Each `run` maps (COMMANDS, ATTEMPT) to {command: Outcome}, in a fresh guest.

    `stacks` tells whether the kernels report how deep their stacks have been.
    """
    commands = suite.commands
    baseline, pibe = run_baseline(commands, 0), run_pibe(commands, 0)
    result = Comparison(list(baseline.values()), list(pibe.values()))
    for side, outcomes in ("the baseline", result.baseline), ("PIBE", result.pibe):
        if not tally(outcomes)[PASS]:
            result.faults.append(f"nothing passed on {side}")

    before, after = stack_depth(result.baseline), stack_depth(result.pibe)
    if stacks and not 0 < after <= before + STACK_ALLOWANCE:
        result.faults.append(f"the deepest stack has {after} bytes on PIBE, {before} without")

    differing = [
        command
        for command in commands
        if baseline[command].passed - pibe[command].passed
        or pibe[command].warnings - baseline[command].warnings
    ]
    attempts = range(1, REPEATS + 1) if differing else ()
    baselines = [baseline, *(run_baseline(differing, attempt) for attempt in attempts)]
    pibes = [pibe, *(run_pibe(differing, attempt) for attempt in attempts)]
    for command in differing:
        before, after = ([run[command] for run in runs] for runs in (baselines, pibes))
        _judge_cases(result, command, before, after)
        for warning in sorted(_warnings(after) - _warnings(before)):
            result.faults.append(f"{command}: only on PIBE: {warning}")
    return result


def _judge_cases(result, command, baseline, pibe):
    runs = len(baseline)
    for case in sorted(baseline[0].passed - pibe[0].passed):
        before, after = (sum(case in run.passed for run in side) for side in (baseline, pibe))
        text = f"{command}: {case}: passed {before} of {runs} runs on the baseline, {after} on PIBE"
        if after == REPEATS or (before < runs and after > 0):
            result.flaky.append(text)
        else:
            result.faults.append(text)


def _warnings(outcomes):
    return {warning for outcome in outcomes for warning in outcome.warnings}
