# SPDX-License-Identifier: GPL-2.0
"""Test "pibe cost": how it reads sysfs, its statistics, its estimate and its command line."""

import json
import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from pibe.cost import estimate, prices, timing
from pibe.cost.mitigations import Mitigations, When
from pibe.cost.operations import OPERATIONS
from pibe.lab.cost import check
from pibe.support.errors import PibeError
from pibe_kbuild.profile import parse_profile
from support import fake_zen3
from support.fake_zen3 import PROFILE, READINGS, ZEN_3

cost = fake_zen3.cost

SKYLAKE = {
    "mds": "Mitigation: Clear CPU buffers; SMT vulnerable",
    "meltdown": "Mitigation: PTI",
    "mmio_stale_data": "Vulnerable: Clear CPU buffers attempted, no microcode; SMT vulnerable",
    "retbleed": "Mitigation: IBRS",
    "spectre_v2": "Mitigation: IBRS; IBPB: conditional; STIBP: conditional; RSB filling",
}
ICE_LAKE = {
    "indirect_target_selection": "Mitigation: Aligned branch/return thunks",
    "spectre_v2": "Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; "
    "PBRSB-eIBRS: SW sequence; BHI: SW loop, KVM: SW loop",
}
ZEN_2 = ZEN_3 | {
    "retbleed": "Mitigation: untrained return thunk; SMT disabled",
    "tsa": "Vulnerable",
}
STUFFING = {"retbleed": "Mitigation: Stuffing", "spectre_v2": "Mitigation: Retpolines"}
LINUX_5_4 = {"spectre_v2": "Mitigation: Full AMD retpoline, IBPB: conditional, RSB filling"}
NEARLY = {
    "indirect_target_selection": "Mitigation: Vulnerable, KVM: Not affected",
    "spec_rstack_overflow": "Vulnerable: Microcode, no safe RET",
    "spectre_v2": "Vulnerable; IBPB: disabled; BHI: Retpoline",
}
GUESTS_ONLY = {
    "spec_rstack_overflow": "Mitigation: IBPB on VMEXIT only",
    "tsa": "Mitigation: Clear CPU buffers: VM",
}


@pytest.mark.parametrize(
    ("states", "returns", "calls", "entry"),
    [
        (ZEN_3, "safe_return", "safe_retpoline", {"verw": 1}),
        (ZEN_2, "safe_return", "safe_retpoline", {}),
        (SKYLAKE, None, None, {"verw": 1, "cr3_switch": 2, "ibrs": 1}),
        (ICE_LAKE, "placed_return", "aligned_call", {"bhb_clear": 1}),
        (STUFFING, "depth_return", "depth_retpoline", {}),
        (LINUX_5_4, None, "lfence_call", {}),
        ({"retbleed": "Mitigation: IBPB; SMT disabled"}, None, None, {"ibpb": 1}),
        (NEARLY, None, None, {}),
        (GUESTS_ONLY, None, None, {}),
    ],
)
def test_sysfs_tells_what_runs(states, returns, calls, entry):
    found = Mitigations(states)
    assert (found.return_thunk, found.call_thunk) == (returns, calls)
    assert found.at_each(When.SYSTEM_CALL) == entry


def test_a_mitigation_is_on_if_it_is_claimed_or_paid_for():
    assert Mitigations(ZEN_3).on == ["spec_rstack_overflow", "spectre_v2", "tsa"]
    assert Mitigations(SKYLAKE).on == list(SKYLAKE)
    assert Mitigations(NEARLY).on == []
    assert Mitigations({"new_bug": "Mitigation: Something new"}).on == ["new_bug"]


def test_only_the_thunk_that_runs_is_charged():
    assert Mitigations(ZEN_2).operations("retbleed") == []
    assert Mitigations(ZEN_2).operations("spectre_v2") == ["safe_retpoline", "rsb_fill", "ibpb"]


MACHINES = (ZEN_3, ZEN_2, SKYLAKE, ICE_LAKE, STUFFING, LINUX_5_4, NEARLY, GUESTS_ONLY)
NAMES = st.sampled_from(sorted({name for machine in MACHINES for name in machine}))
STATES = st.sampled_from(sorted({state for machine in MACHINES for state in machine.values()}))


@seed(1)
@settings(deadline=None, database=None)
@given(st.dictionaries(NAMES, STATES | st.text() | st.builds(str.__add__, STATES, st.text())))
def test_any_sysfs_gives_operations_that_are_timed(states):
    found = Mitigations(states)
    assert {found.return_thunk, found.call_thunk} <= {None, *OPERATIONS}
    for name in states:
        assert set(found.operations(name)) <= set(OPERATIONS)
        assert found.is_on(name) or not found.operations(name)


def test_disturbed_rounds_move_neither_the_price_nor_its_interval():
    assert prices.summarize([10.0] * 12 + [500.0] * 3) == prices.Price(10, (10, 10))
    assert prices.summarize(range(1, 16)) == prices.Price(8, (4, 12))
    assert prices.summarize([1, 2, 3, 4, 5]).interval is None


def test_the_interval_holds_the_median_95_times_in_100():
    draw = random.Random(1).gauss
    rounds = ([draw(0, 1) for _ in range(timing.ROUNDS)] for _ in range(2000))
    intervals = [prices.summarize(samples).interval for samples in rounds]
    assert 0.95 <= sum(low <= 0 <= high for low, high in intervals) / 2000 < 0.99


NOT_LOADED = dict.fromkeys(("cr3_switch", "ibpb", "ibrs", "kernel_verw"), "not loaded")
PRICES = prices.from_rounds([READINGS] * 7, NOT_LOADED)

EVENTS = estimate.Events(1000, 200, 800, 100, 10)


def test_a_profile_gives_its_events():
    assert estimate.count_events(parse_profile(PROFILE, "p")) == EVENTS


def test_the_estimate_prices_each_event():
    result = estimate.estimate(EVENTS, PRICES, Mitigations(ZEN_3))
    assert (result.unprotected_ticks, result.time_is_assumed) == (10_000, True)
    with_pibe = 250 * (0.8 * 2 + 0.2 * 6) + 200 * 1
    ticks = {
        "running": 1000 * 15 + 200 * 30,
        "defended": 1000 * 32 + 200 * 50,
        "pibe": with_pibe,
        "pibe_at_best": with_pibe - 750 * 4,
        "pibe_untrained": 0.9 * with_pibe + 100 * (32 + 10) + 20 * (50 + 5),
    }
    assert result.branches == pytest.approx({name: t / 10_000 for name, t in ticks.items()})
    assert result.boundary == pytest.approx((100 * 50 + 10 * 100) / 10_000)
    assert result.against_running("defended") == pytest.approx(58 / 37 - 1)


def test_a_measured_time_includes_the_running_mitigations():
    result = estimate.estimate(EVENTS, PRICES, Mitigations(ZEN_3), 127_000)
    assert result.unprotected_ticks == pytest.approx(100_000)
    assert result.overhead("running") == pytest.approx(0.27)


def test_a_time_too_short_for_the_calls_is_refused():
    with pytest.raises(PibeError, match=r"1,000 calls alone take 0\.031 seconds"):
        estimate.estimate(EVENTS, PRICES, Mitigations(ZEN_3), 30_000)


def test_the_boundary_names_what_it_lacks_and_takes_the_modules_prices():
    assert estimate.estimate(EVENTS, PRICES, Mitigations(SKYLAKE)).left_out == [
        "cr3_switch",
        "ibrs",
    ]
    module = {"cr3_switch": 200.0, "ibpb": 1.0, "ibrs": 300.0, "kernel_verw": 500.0}
    loaded = prices.from_rounds([READINGS], module)
    result = estimate.estimate(EVENTS, loaded, Mitigations(SKYLAKE))
    assert result.left_out == []
    assert result.boundary == pytest.approx((100 * 1200 + 10 * 100) / 10_000)


def test_the_check_weights_each_loop_by_its_time(tmp_path):
    def overheads(short, long):
        return {"short": {"mean": short}, "long": {"mean": long}}

    results = {
        "baseline_ticks": {"short": 0.25, "long": 1.75, "mix": 2},
        "tests": {"defended": overheads(9, 1), "pibe": overheads(0.8, 0)},
        "summary": {"defended": {"mix": {"mean": 1.5}}, "pibe": {"mix": {"mean": 0}}},
    }
    path = tmp_path / "native.json"
    path.write_text(json.dumps(results))
    rows = check.compare(EVENTS, PRICES, check.read_timed(path))
    assert rows[0] == check.Row("loops", "defended", 2, 38_000 / 20_000, 3.8)
    assert rows[3] == check.Row("mix", "defended", 1.5, 38_000 / 40_000, 3.8)

    path.write_text("{}")
    with pytest.raises(PibeError, match="is not what 'pibe bench --native --json' prints"):
        check.read_timed(path)


def test_tables_and_chart(cost, tmp_path):
    status, out, _ = cost("--profile", "p", "--chart", "chart.svg")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert "spec_rstack_overflow Mitigation: Safe RET" in rows
    assert "return: safe-RET +15.0 15.0 to 15.0 +15000.0 spec_rstack_overflow" in rows
    assert "all defences, without PIBE +420% +60% +480% +57%" in rows
    assert "meltdown" not in out and "and call depth tracking" not in out
    assert "is not loaded" in out and "assumes 20 cycles" in out
    assert "+480%" in (tmp_path / "chart.svg").read_text()


def test_json_has_every_operation_once(cost, tmp_path):
    (tmp_path / "parameters").mkdir()
    (tmp_path / "parameters/cr3_switch").write_text("210\n")
    (tmp_path / "parameters/ibpb").write_text("- the CPU or hypervisor lacks IBPB\n")
    (tmp_path / "parameters/ibrs").write_text("\n")
    report = json.loads(cost("--json", "--profile", "p", "--kernel-seconds", "0.127")[1])
    assert sorted([*report["costs"], *report["not_measured"]]) == sorted(OPERATIONS)
    assert report["costs"]["cr3_switch"]["ticks"] == 210
    assert report["not_measured"]["ibpb"] == "the CPU or hypervisor lacks IBPB"
    assert "no result yet" in report["not_measured"]["ibrs"]
    assert report["mitigations"]["tsa"] == {"state": ZEN_3["tsa"], "on": True, "runs": ["verw"]}
    assert report["estimate"]["overhead"]["running"] == pytest.approx(0.27)


def test_an_emulated_cpu_gives_no_figure(cost, tmp_path):
    emulated = dict.fromkeys(READINGS, "the CPU is emulated")
    status, out, err = cost("--json", "--profile", "p", "--chart", "c.svg", readings=emulated)
    report = json.loads(out)
    assert (status, report["costs"], report["estimate"]) == (0, {}, None)
    assert report["not_measured"]["estimate"] == "the CPU is emulated"
    assert "is not drawn" in err and not (tmp_path / "c.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--kernel-seconds 1", "--kernel-seconds needs --profile"),
        ("--cpu max", "--cpu needs --attribute"),
        ("--profile sampled --kernel-seconds 1", "sampled is not from counters"),
        ("--profile missing", "missing"),
        ("--chart missing/c.svg", "missing is not a directory"),
        ("--write-module p", "cannot write to p"),
        ("--write-module m --json", "measures nothing"),
    ],
)
def test_bad_options_fail_before_anything_is_timed(cost, arguments, message):
    status, out, err = cost(*arguments.split())
    assert (status, out) == (1, "")
    assert message in err and "Timing" not in err


def test_writing_the_module_keeps_the_users_files(cost, tmp_path):
    status, out, _ = cost("--write-module", "a module")
    assert status == 0 and f"M='{tmp_path}/a module' modules" in out
    assert cost("--write-module", "a module")[0] == 0
    (tmp_path / "a module/Kbuild").write_text("mine")
    assert "Kbuild exists and differs" in cost("--write-module", "a module")[2]
    assert (tmp_path / "a module/Kbuild").read_text() == "mine"
