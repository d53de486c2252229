# SPDX-License-Identifier: GPL-2.0
"""Test the estimate of calls from timer samples, on a few functions whose true counts are known."""

import subprocess
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe.image.binary import Binary
from pibe.image.code import Code
from pibe.image.space import AddressSpace
from pibe.sampling import timer
from pibe.sampling.samples import UNKNOWN, Samples
from pibe.sampling.timer.circulation import Arc, likeliest_flow
from pibe.support.programs import require

FUNCTIONS = {
    "short_and_long": "work 9; call short; work 9; call long; work 9; ret",
    "sometimes": "work 20; jz 1f; work 5; call short; work 5; 1: work 20; ret",
    "locked": """work 20; call lock; work 50; call hidden; jz 1f; call _printk
                 1: sti; work 20; ret""",
    "dispatch": "work 20; call *%rax; work 20; ret",
    "through_wrapper": "work 20; call wrapper; work 20; ret",
    "wrapper": "jmp short",
    "short": "work 10; ret",
    "long": "work 200; ret",
    "lock": "cli; ret",
    "hidden": "work 30; call long; ret",
    "_printk": "ret",
    "return_to_handler": "work 10; call long; ret",
}


class Machine:
    """Samples as a timer would: each instruction that runs with interrupts on gets its share."""

    def __init__(self, space):
        self.space, self.code, self.samples = space, Code(space), Samples("timer")

    def listing(self, name):
        return self.code.instructions(self.space.function_at(self.space.vmlinux.address_of(name)))

    def after_call(self, name, nth=0):
        call = [i for i in self.listing(name) if i.calls][nth]
        return call.address + call.size

    def run(self, name, times, caller=UNKNOWN, part=slice(None)):
        for instruction in self.listing(name)[part]:
            self.samples.leaves[instruction.address, caller] += times

    def calls(self):
        """Return the estimated calls by (caller, callee), in the unit of the argument `times`."""
        calls = Counter()
        estimated = timer.estimate(self.samples, self.space, self.code)
        for (source, target), count in estimated.branches.items():
            if self.code.at(source).calls:
                names = tuple(self.space.function_at(end).name for end in (source, target))
                calls[names] += count / 1000
        return calls


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    source = tmp_path_factory.mktemp("timer") / "kernel.s"
    functions = (
        f".type {name}, @function\n{name}: {body}\n.size {name}, . - {name}\n"
        for name, body in FUNCTIONS.items()
    )
    source.write_text(".macro work n\n.rept \\n\ninc %rbx\n.endr\n.endm\n" + "".join(functions))
    flags = ["-g", "-nostdlib", "-static", "-Wl,-e,0"]
    subprocess.run([require("clang", "clang-22"), *flags, source], cwd=source.parent, check=True)
    return AddressSpace(Binary(source.with_name("a.out")))


@pytest.fixture
def machine(space):
    return Machine(space)


def about(counts):
    return pytest.approx(counts, rel=0.1)


@pytest.mark.parametrize("stall", [0, 50_000])
def test_calls_are_counted_and_not_time(machine, stall):
    machine.run("short_and_long", 50)
    machine.run("short", 50, machine.after_call("short_and_long", 0))
    machine.run("long", 50, machine.after_call("short_and_long", 1))
    machine.run("long", stall, machine.after_call("short_and_long", 1), slice(100, 101))
    expected = {("short_and_long", "short"): 50, ("short_and_long", "long"): 50}
    assert machine.calls() == about(expected)


def test_conditional_call_gets_its_share(machine):
    machine.run("sometimes", 100, part=slice(21))
    machine.run("sometimes", 20, part=slice(21, 32))
    machine.run("sometimes", 100, part=slice(32, None))
    machine.run("short", 20, machine.after_call("sometimes"))
    assert machine.calls() == about({("sometimes", "short"): 20})


def test_path_without_samples_did_not_run(machine):
    machine.run("sometimes", 100, part=slice(21))
    machine.run("sometimes", 100, part=slice(32, None))
    assert machine.calls() == {}


def test_calls_with_interrupts_off_are_inferred(machine):
    machine.run("locked", 40, part=slice(21))
    machine.run("lock", 40, machine.after_call("locked"), slice(1))
    machine.run("locked", 40, part=slice(-20, None))
    machine.run("locked", 40 * 290, part=slice(-20, -19))
    expected = {("locked", "lock"): 40, ("locked", "hidden"): 40, ("hidden", "long"): 40}
    assert machine.calls() == about(expected)


def test_indirect_targets_share_by_calls(machine):
    machine.run("dispatch", 100)
    machine.run("short", 75, machine.after_call("dispatch"))
    machine.run("long", 25, machine.after_call("dispatch"))
    assert machine.calls() == about({("dispatch", "short"): 75, ("dispatch", "long"): 25})


def test_a_tracer_on_the_way_back_is_no_target(machine):
    machine.run("dispatch", 100)
    machine.run("short", 100, machine.after_call("dispatch"))
    machine.run("return_to_handler", 100, machine.after_call("dispatch"))
    stack = machine.after_call("return_to_handler"), machine.after_call("dispatch")
    machine.samples.frames[stack] = 900
    made = {callee: n for (caller, callee), n in machine.calls().items() if caller == "dispatch"}
    assert made == about({"short": 100})


def test_tail_call_that_no_stack_shows(machine):
    machine.run("through_wrapper", 60)
    machine.run("short", 60, machine.after_call("through_wrapper"))
    expected = {("through_wrapper", "wrapper"): 60, ("wrapper", "short"): 60}
    # A function without any sample counts against its call.
    assert machine.calls() == pytest.approx(expected, rel=0.25)
    machine.run("wrapper", 60, machine.after_call("through_wrapper"))
    assert machine.calls() == about(expected)


def test_samples_outside_any_function_give_nothing(machine):
    machine.samples.leaves[UNKNOWN, UNKNOWN] = machine.samples.frames[1, 2] = 10
    assert machine.calls() == {}


def test_flow_of_a_diamond():
    arcs = [Arc(0, 1, 10, 1000), Arc(1, 0, 5, 150), Arc(1, 0, 20, 1400), Arc(1, 2, 1, 5)]
    assert likeliest_flow(arcs).tolist() == pytest.approx([100, 30, 70, 0], rel=0.01)


NODES = st.integers(0, 7)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.builds(Arc, NODES, NODES, st.integers(0, 500), st.integers(0, 10**7))))
def test_any_flow_is_conserved(arcs):
    flow = likeliest_flow(arcs)
    balance = np.zeros(8)
    for arc, amount in zip(arcs, flow, strict=True):
        balance[arc.tail] -= amount
        balance[arc.head] += amount
    assert (flow >= 0).all()
    assert abs(balance).max() <= 1e-4 * flow.max(initial=1)
