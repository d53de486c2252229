# SPDX-License-Identifier: GPL-2.0
"""Estimate how often each block of the sampled functions ran, in samples per instruction."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pibe.image.code import Flow, Instruction
from pibe.image.space import Function
from pibe.sampling.timer.blindness import find_blind_blocks
from pibe.sampling.timer.circulation import Arc, likeliest_flow
from pibe.sampling.timer.graph import Block, Graph, Steps
from pibe.sampling.timer.program import Interrupts, Program
from pibe.sampling.timer.sightings import Sightings

# An instruction with far more samples than those around it stalled, and ran no more often.
_NEIGHBOURS = 8
_STALL = 8
_NOISE = 3
# Evidence that code ran, but not of how often, counts as this many samples.
_PROOF = 0.3
# A function that has no sample is assumed to run this many instructions.
_UNSAMPLED_LENGTH = 10
_DISTRUST_OF_LOOPS = 3


class Reading(NamedTuple):
    """A block's samples, and how many instructions each run gave them to land on."""

    time: float = 0
    samples: float = 0


@dataclass
class Fit:
    graph: Graph
    readings: dict[Block, Reading]
    blind: set[Block]
    """The blocks that run with interrupts off."""
    entries: float = 0
    steps: Steps = field(default_factory=dict)

    @property
    def samples(self) -> float:
        return sum(reading.samples for reading in self.readings.values())


def fit_functions(program: Program, sightings: Sightings) -> dict[Function, Fit]:
    """First fit each function to its own samples, then also to those in its callees."""
    fits = {
        function: _read(program, function, sightings.instructions[function], blind)
        for function, blind in find_blind_blocks(program, sightings).items()
    }
    proofs = {
        block: Reading(0, _PROOF)
        for fit in fits.values()
        for block in fit.graph.blocks
        if block.last in sightings.calls
    }
    _solve(fits, proofs)
    _solve(fits, _read_calls(program, sightings, fits))
    return fits


def _read(program: Program, function: Function, counts: Counter[int], blind: set[Block]) -> Fit:
    graph = program.graph(function)
    sampled = {b for b in graph.blocks if any(i.address in counts for i in b.instructions)}

    # All the time with interrupts off lands just after they come on. Returns are counted apart.
    ignored = set()
    for block in graph.blocks:
        if program.effect(function, block.last) is Interrupts.ENABLES:
            ignored |= {i.address for way in block.successors for i in way.instructions[:2]}
        if block.last.flow is Flow.CALL:
            ignored.add(block.last.address + block.last.size)

    addresses = [i.address for block in graph.blocks for i in block.instructions]
    raw = np.array([0 if address in ignored else counts[address] for address in addresses])
    around = np.convolve(raw, np.ones(2 * _NEIGHBOURS + 1))[_NEIGHBOURS:-_NEIGHBOURS] - raw
    limit = _NOISE + _STALL * around / min(2 * _NEIGHBOURS, len(raw))
    kept = dict(zip(addresses, np.minimum(raw, limit).tolist(), strict=True))

    readings = {}
    for block in graph.blocks:
        usable = [i.address for i in block.instructions if i.address not in ignored]
        samples = sum(kept[address] for address in usable) or _PROOF * (block in sampled)
        readings[block] = Reading(0 if block in blind else len(usable), samples)
    return Fit(graph, readings, blind)


def _read_calls(
    program: Program, sightings: Sightings, fits: Mapping[Function, Fit]
) -> dict[Block, Reading]:
    """The samples in a callee, and on the way there and back, also time the call's block."""
    calls = {
        block: (function, runs)
        for function, fit in fits.items()
        for block, runs in _runs(fit.steps).items()
        if block.last.calls and (block not in fit.blind or block.last in sightings.calls)
    }
    in_transit = {
        block: sightings.calls[block.last].in_transit if block.last in sightings.calls else 0
        for block, (function, _) in calls.items()
        if block.last.flow is Flow.CALL and not _may_delay(program, sightings, block.last)
    }
    # A thunk's time differs widely between CPUs, so take it from this recording.
    samples, runs = Counter[bool](), defaultdict[bool, float](float)
    for block in in_transit:
        samples[bool(block.last.symbol)] += in_transit[block]
        runs[bool(block.last.symbol)] += calls[block][1]

    callees = {function: _as_callee(fit) for function, fit in fits.items()}
    readings = {}
    for block in calls:
        call, time, count = block.last, 0.0, 0.0
        if block in in_transit:
            time, count = samples[bool(call.symbol)] / runs[bool(call.symbol)], in_transit[block]
        seen = sightings.calls.get(call)
        if (callee := program.callee(call)) in callees and callee:
            own = sightings.instructions[callee].total()
            time += callees[callee].time
            count += callees[callee].samples * seen.in_callee[callee] / own if seen and own else 0
        elif callee:
            time += _UNSAMPLED_LENGTH
        readings[block] = Reading(time, max(count, _PROOF) if seen else 0)
    return readings


def _may_delay(program: Program, sightings: Sightings, call: Instruction) -> bool:
    """Could the callee switch interrupts on as it returns?"""
    seen = sightings.calls.get(call)
    callees = [program.callee(call), *(seen.under_callee if seen else ())]
    return any(program.enables(callee) for callee in callees if callee)


def _as_callee(fit: Fit) -> Reading:
    """Return the time of one call and the samples of all, both as far as they are trusted."""
    looped = sum(runs for step, runs in fit.steps.items() if fit.graph.loops_back(step))
    if not fit.entries or fit.samples < 1:
        return Reading(_UNSAMPLED_LENGTH, fit.samples)
    # Its loops may go round more often for one caller than for another.
    trust = fit.entries / (fit.entries + _DISTRUST_OF_LOOPS * looped)
    time = sum(fit.readings[block].time * runs for block, runs in _runs(fit.steps).items())
    return Reading(trust * time / fit.entries, trust * fit.samples)


def _runs(steps: Steps) -> dict[Block, float]:
    runs: dict[Block, float] = defaultdict(float)
    for (block, _), count in steps.items():
        runs[block] += count
    return runs


def _solve(fits: Mapping[Function, Fit], more: Mapping[Block, Reading]) -> None:
    """Each function is a circulation: an arc from its exit to its entry carries its calls."""
    arcs: list[Arc] = []
    entry_arcs, step_arcs, nodes = [], [], 0
    for fit in fits.values():
        into = {block: nodes + index for index, block in enumerate(fit.graph.blocks, 1)}
        exit_node, nodes = nodes, nodes + len(into) + 1
        entry_arcs.append(len(arcs))
        # A proof needs some time beside it, or the flow could be anything.
        is_timed = fit.samples >= 1 and fit.graph.blocks[0] not in fit.blind
        time = 0.0 if is_timed else _UNSAMPLED_LENGTH
        arcs.append(Arc(exit_node, into[fit.graph.blocks[0]], time, _PROOF))

        out_of = {}
        for block, (time, samples) in fit.readings.items():
            extra = more.get(block, Reading())
            time, samples = time + extra.time, samples + extra.samples
            if samples:
                arcs.append(Arc(into[block], nodes, time, samples))
                out_of[block], nodes = (nodes, 0.0), nodes + 1
            else:
                out_of[block] = into[block], time
        step_arcs.append(len(arcs))
        for block, way in fit.graph.steps():
            tail, time = out_of[block]
            arcs.append(Arc(tail, into[way] if way else exit_node, time))

    flow = likeliest_flow(arcs).tolist()
    for fit, entry, first in zip(fits.values(), entry_arcs, step_arcs, strict=True):
        fit.entries = flow[entry]
        fit.steps = {step: flow[i] for i, step in enumerate(fit.graph.steps(), first) if flow[i]}
