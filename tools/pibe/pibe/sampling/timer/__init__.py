# SPDX-License-Identifier: GPL-2.0
"""Estimate which branches were taken from timer samples, which show only where time went."""

from pibe.image.code import Code, Flow
from pibe.image.space import AddressSpace
from pibe.sampling.samples import Samples
from pibe.sampling.timer.fit import fit_functions
from pibe.sampling.timer.program import Program
from pibe.sampling.timer.sightings import Sightings
from pibe.sampling.timer.targets import Targets
from pibe.sampling.timer.unseen import NEGLIGIBLE, complete, makes_call

# Counts are multiplied by this, so that fractions of a sample become whole numbers.
_SCALE = 1000


def estimate(samples: Samples, space: AddressSpace, code: Code) -> Samples:
    """Return branches and ranges. Only the proportions of their counts mean anything."""
    program = Program(space, code)
    sightings = Sightings(program, samples)
    fits = fit_functions(program, sightings)
    targets = Targets(program, sightings, fits)

    estimated = Samples(samples.source, dropped=samples.dropped)
    for (block, way), runs in complete(program, sightings, fits, targets).items():
        if runs < NEGLIGIBLE:
            continue
        last, count = block.last, round(runs * _SCALE)
        estimated.ranges[block.start, last.address] += count
        if makes_call((block, way)):
            for target, share in targets.of(last).items():
                estimated.branches[last.address, target.start] += round(count * share)
        elif way and (last.flow is not Flow.PLAIN or len(block.successors) > 1):
            estimated.branches[last.address, way.start] += count
    return estimated
