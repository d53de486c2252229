# SPDX-License-Identifier: GPL-2.0
"""Test "pibe bench --apps" with the real programs in guests, and limit what PIBE may cost them."""

import json
import sys
from dataclasses import replace

import pytest

from pibe.lab.workloads.apps import session
from pibe.lab.workloads.apps.programs import PROGRAMS
from pibe.support.programs import run


@pytest.fixture(scope="module")
def bench(kernel):
    def measure(kernels, *options):
        for name in kernels:
            kernel(name)
        command = [sys.executable, "-m", "pibe", "bench", "--apps", "--no-build", "--json"]
        return json.loads(run([*command, *options]))

    return measure


@pytest.fixture(scope="module")
def default(bench):
    return bench(["baseline", "apps-pibe", "apps-paper", "apps-llvm-pgo", "jumpswitch"])


@pytest.mark.apps
def test_every_window_holds_the_work_of_its_test(default):
    assert default["summary"]["baseline"]["residual"] == pytest.approx(1)
    stock = default["programs"]["baseline"]
    assert {name: list(each["tests"]) for name, each in stock.items()} == {
        name: [test.name for test in program.tests] for name, program in PROGRAMS.items()
    }
    # These two would be as cheap as null if the window were on the loop that LMBench subtracts.
    cost = {name: test["instructions"] for name, test in stock["lmbench"]["tests"].items()}
    assert min(cost, key=cost.get) == "null"
    assert cost["sig_dispatch"] > 5 * cost["null"]
    assert cost["page_fault"] > 50 * cost["null"]


@pytest.mark.apps
@pytest.mark.parametrize("program", PROGRAMS)
def test_pibe_beats_its_peers_and_costs_no_instructions(default, program):
    assert default["against_best_peer"][program] <= 0.5
    assert default["programs"]["pibe"][program]["instructions"] <= 1


@pytest.mark.apps
@pytest.mark.parametrize("name", ["nginx-pibe", "dbench-pibe"])
def test_a_profile_of_one_program_serves_the_others(bench, name):
    summary = bench(["baseline", name], "--kernel", name)["summary"]
    assert summary[name]["residual_on_others"] <= 0.10


@pytest.mark.defconfig
def test_the_general_profile_serves_programs_that_it_never_saw(bench):
    result = bench(["defconfig-baseline", "defconfig-pibe"], "--kernel", "defconfig-pibe")
    assert max(each["residual"] for each in result["programs"]["defconfig-pibe"].values()) <= 0.10


@pytest.mark.apps
def test_work_that_was_not_done_is_not_counted(boot):
    nginx = PROGRAMS["nginx"]
    brief = replace(nginx, tests=(replace(nginx.tests[0], units=200),))
    no_page = replace(brief, setup=f"{nginx.setup}; rm /tmp/www/index.html")
    script = "\n".join(
        f"sh -ec \"$(cat /{name})\" || echo '{name} failed'" for name in ("no-server", "no-page")
    )
    scripts = {"no-server": replace(brief, setup=""), "no-page": no_page}
    files = {name: session.script(program).encode() for name, program in scripts.items()}
    output = boot("baseline", script, files=session.files() | files).check().output
    assert "nginx stopped before the end of its test get\nno-server failed" in output
    assert " 404 " in output
    assert output.endswith("no-page failed\n")
