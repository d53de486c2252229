# SPDX-License-Identifier: GPL-2.0
"""Test how "pibe bench --tracing" computes its figures, on made-up counts."""

from collections import Counter
from types import SimpleNamespace

import pytest

from pibe.lab.bench.counting import Counts
from pibe.lab.bench.tracing import costs
from pibe.lab.bench.tracing.command import check_runs
from pibe.lab.bench.tracing.runs import BASELINE, FLEET, Run
from pibe.support.errors import PibeError

READ, GATE, WRITE, TRACER = 1, 2, 3, 4
OWNERS = {READ: "read", GATE: "read", WRITE: "write", TRACER: "tracer"}
CODE = SimpleNamespace(
    gates={GATE},
    function_names=set(OWNERS.values()),
    owners=lambda addresses, _: {address: OWNERS[address] for address in addresses},
    tracers_own=lambda addresses: {TRACER} & set(addresses),
    place=OWNERS.get,
)


def counts(executions=None, thunks=(), bare=()):
    executions, thunks, bare = map(Counter, (executions or {READ: 1}, thunks, bare))
    return Counts(1, executions.total(), bare.total(), 0, thunks, bare, Counter(), executions)


def run(calls=(), **tests):
    return Run({"suite": tests}, CODE, dict(calls))


GATED = run(small=counts({READ: 110, GATE: 10, WRITE: 80}), large=counts({READ: 1000}))
UNGATED = run(small=counts({READ: 60, WRITE: 40}), large=counts({READ: 1000, WRITE: 1000}))


def test_extra_instructions_and_gates_are_fractions_of_the_reference():
    extra = costs.extra(GATED.measurement["suite"], UNGATED.measurement["suite"], CODE.gates)
    assert extra.tests == {"small": costs.Extra(1, 0.1), "large": costs.Extra(-0.5, 0)}
    assert (extra.mean.instructions, extra.mean.gates) == pytest.approx((0, 0.05))


def test_each_function_has_its_part_of_the_extra_instructions():
    ranked = costs.extra_by_function(GATED, UNGATED, UNGATED)["suite"]
    assert list(ranked) == ["read", "write"]
    assert [each.instructions for each in ranked.values()] == pytest.approx([0.3, -0.05])
    assert [each.gates for each in ranked.values()] == pytest.approx([0.05, 0])


HOOKED = run(test=counts(thunks={READ: 4, WRITE: 1, TRACER: 95}))
HOOKED_BASELINE = run(test=counts(bare={READ: 60, WRITE: 40, TRACER: 100}))


def test_the_tracers_are_left_out_on_both_kernels():
    figures = costs.attached(HOOKED, HOOKED_BASELINE)["suite"]
    assert (figures.residual, figures.residual_with_tracers) == pytest.approx((0.05, 0.5))


def test_the_places_add_up_to_the_residual_outside_the_tracers():
    sites = costs.thunk_sites(HOOKED, HOOKED_BASELINE, 10)["suite"]
    assert {site.place: site.residual for site in sites} == {"read": 0.04, "write": 0.01}


def test_a_bare_branch_is_an_error_even_in_a_tracer():
    check_runs({(BASELINE, "fentry"): HOOKED_BASELINE, (FLEET, "fentry"): HOOKED})
    with pytest.raises(PibeError, match=r"fleet is hardened, .* bare branch at tracer"):
        check_runs({(FLEET, "fentry"): run(test=counts(bare={TRACER: 1}))})


def test_a_hook_that_sees_nothing_is_an_error():
    blind = run({"vfs_read": 3, "ip_output": 0}, test=counts())
    with pytest.raises(PibeError, match=r"on fleet, kprobe saw no call of ip_output$"):
        check_runs({(FLEET, "kprobe"): blind})
