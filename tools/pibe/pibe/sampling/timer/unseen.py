# SPDX-License-Identifier: GPL-2.0
"""Add to the fits what no sample could show: code with interrupts off, and all that it calls."""

from collections import defaultdict
from collections.abc import Mapping

from pibe.image.code import Flow
from pibe.image.space import Function
from pibe.sampling.timer.fit import Fit
from pibe.sampling.timer.graph import Step, Steps
from pibe.sampling.timer.program import Program
from pibe.sampling.timer.sightings import Sightings
from pibe.sampling.timer.targets import Targets

NEGLIGIBLE = 2e-3
"""Fewer runs than this are ignored. The unit is samples per instruction."""

# With fewer samples, a function's own say less about it than its callers and a guess do.
_ENOUGH_SAMPLES = 8
_LUCK = 3
_MAX_DEPTH = 16


def makes_call(step: Step) -> bool:
    block, way = step
    return block.last.flow is Flow.CALL or (block.last.flow is Flow.TAIL_CALL and way is None)


def complete(
    program: Program, sightings: Sightings, fits: Mapping[Function, Fit], targets: Targets
) -> Steps:
    visible: Steps = {}
    blind: Steps = {}
    shapes: dict[Function, Steps] = {}
    for function, fit in fits.items():
        fitted, guessed = _split(fit, sightings)
        visible |= fitted
        blind |= guessed
        if fit.samples >= _ENOUGH_SAMPLES and fit.entries:
            shapes[function] = {s: min(n / fit.entries, 1) for s, n in (fitted | guessed).items()}

    targets.suppose(step[0].last for step in blind if makes_call(step))
    owed = _entries(blind, targets)
    for function, entries in _entries(visible, targets).items():
        if function not in fits:
            owed[function] += entries
        elif function not in shapes:
            # It may have run more often than it seems, but only so much more.
            fit = fits[function]
            owed[function] += max(min(entries, _LUCK * fit.entries) - fit.entries, 0)

    total = defaultdict(float, visible | blind)
    for _ in range(_MAX_DEPTH):
        added: Steps = {}
        for function, entries in owed.items():
            if entries < NEGLIGIBLE:
                continue
            if function not in shapes:
                graph = program.graph(function)
                shapes[function] = graph.guess({graph.blocks[0]: 1}, set(graph.blocks))
            added |= {step: entries * share for step, share in shapes[function].items()}
        for step, runs in added.items():
            total[step] += runs
        targets.suppose(step[0].last for step in added if makes_call(step))
        owed = _entries(added, targets)
    return total


def _entries(steps: Steps, targets: Targets) -> dict[Function, float]:
    entries: dict[Function, float] = defaultdict(float)
    for step in filter(makes_call, steps):
        for target, share in targets.of(step[0].last).items():
            entries[target] += steps[step] * share
    return entries


def _split(fit: Fit, sightings: Sightings) -> tuple[Steps, Steps]:
    """Return the steps that samples bear on, as fitted, and the others, as guessed."""
    blind = {block for block in fit.blind if block.last not in sightings.calls}
    fitted = {step: runs for step, runs in fit.steps.items() if step[0] not in blind}
    arrivals = defaultdict(float, {fit.graph.blocks[0]: fit.entries})
    for (_, way), runs in fitted.items():
        if way:
            arrivals[way] += runs
    return fitted, fit.graph.guess(arrivals, blind)
