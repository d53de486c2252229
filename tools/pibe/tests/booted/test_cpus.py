# SPDX-License-Identifier: GPL-2.0
"""Test what PIBE selects at boot on CPUs with IBRS, eIBRS, RRSBA, BHI, ITS or AutoIBRS.

QEMU emulates none of these, so support/described_cpu.py imitates them. Each boot is compared with
the same kernel under pibe=off, since the kernel `baseline` has no thunks to select.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cache, partial

import pytest

from support import ktap
from support.described_cpu import CPUS, ArchCap, Cpu, SpecCtrl, observe
from support.intel_cpus import EIBRS_ALONE, ITS, LEGACY_IBRS, RRSBA_CONTROLLED, RRSBA_UNCONTROLLED
from support.selftests import PIBE, parse_status, stock_thunk

IBRS, RRSBA_DIS_S, BHI_DIS_S = SpecCtrl.IBRS, SpecCtrl.RRSBA_DIS_S, SpecCtrl.BHI_DIS_S
NOTHING = SpecCtrl(0)


AUTOIBRS = Cpu(
    "EPYC-Milan,model=17,xlevel=0x80000021",
    ("amd_ibpb", "amd_ibrs", "amd_stibp", "autoibrs", "ibpb_brtype"),
)


@dataclass(frozen=True)
class Case:
    cpu: Cpu
    cmdline: str = ""

    # What stock Linux selects.
    spec_ctrl: SpecCtrl = NOTHING
    autoibrs: bool = False
    sequence: str | None = None
    thunk: str | None = None

    # What PIBE changes, beyond forcing its thunks and disabling RRSBA.
    new_thunk: str | None = None
    superseded: str | None = None
    """The feature that retpolines take the place of."""
    new_reports: dict[str, str] = field(default_factory=dict)


BHB_LOOP = {"spec_ctrl": IBRS, "sequence": "clear_bhb_loop"}
IBPB = {"autoibrs": True, "sequence": "entry_ibpb"}
BHI_RETPOLINE = {"spectre_v2/BHI": "Retpoline"}

EVERY_RUN = {
    "legacy-ibrs": Case(LEGACY_IBRS, spec_ctrl=IBRS),
    "eibrs": Case(EIBRS_ALONE, **BHB_LOOP),
    "rrsba-controlled": Case(RRSBA_CONTROLLED, spec_ctrl=IBRS | BHI_DIS_S),
    "rrsba-uncontrolled": Case(RRSBA_UNCONTROLLED, **BHB_LOOP),
    "its": Case(ITS, **BHB_LOOP, thunk="its_return_thunk", superseded="INDIRECT_THUNK_ITS"),
    "autoibrs": Case(AUTOIBRS, autoibrs=True, thunk="srso_alias_return_thunk"),
}

BOOT_OPTIONS = {
    "eibrs,lfence": Case(
        RRSBA_CONTROLLED,
        "spectre_v2=eibrs,lfence",
        spec_ctrl=IBRS | BHI_DIS_S | RRSBA_DIS_S,
        superseded="RETPOLINE_LFENCE",
    ),
    # Stock Linux gives up on ITS in the LFENCE modes.
    "its-eibrs,lfence": Case(
        ITS,
        "spectre_v2=eibrs,lfence",
        **BHB_LOOP,
        new_thunk="its_return_thunk",
        superseded="RETPOLINE_LFENCE",
        new_reports={"indirect_target_selection": "Mitigation: Aligned branch/return thunks"},
    ),
    "retpoline,lfence": Case(
        RRSBA_CONTROLLED,
        "spectre_v2=retpoline,lfence",
        spec_ctrl=BHI_DIS_S,
        superseded="RETPOLINE_LFENCE",
    ),
    "v2-off": Case(RRSBA_CONTROLLED, "spectre_v2=off", new_reports=BHI_RETPOLINE),
    "v2-off-rrsba-uncontrolled": Case(RRSBA_UNCONTROLLED, "spectre_v2=off"),
    "bhi-vmexit": Case(
        EIBRS_ALONE, "spectre_bhi=vmexit", spec_ctrl=IBRS, new_reports=BHI_RETPOLINE
    ),
    "bhi-vmexit-rrsba-uncontrolled": Case(RRSBA_UNCONTROLLED, "spectre_bhi=vmexit", spec_ctrl=IBRS),
    # Stuffing needs retpolines, so under eIBRS stock Linux falls back on its default.
    "its-stuff": Case(
        ITS,
        "indirect_target_selection=stuff",
        **BHB_LOOP,
        thunk="its_return_thunk",
        new_thunk="call_depth_return_thunk",
        superseded="INDIRECT_THUNK_ITS",
        new_reports={"indirect_target_selection": "Mitigation: Retpolines, Stuffing RSB"},
    ),
    "srso-ibpb": Case(AUTOIBRS, "spec_rstack_overflow=ibpb", **IBPB),
    "retbleed-ibpb": Case(AUTOIBRS, "retbleed=force,ibpb", **IBPB),
    # Retbleed selects its thunk, and SRSO then takes return thunks away again.
    "srso-ibpb-after-retbleed": Case(AUTOIBRS, "retbleed=force spec_rstack_overflow=ibpb", **IBPB),
}

CASES = EVERY_RUN | BOOT_OPTIONS


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.defences)


each_case = pytest.mark.parametrize(
    ("name", "case"),
    [
        *(("pibe", case) for case in EVERY_RUN),
        *(slow("pibe", case) for case in BOOT_OPTIONS),
        *(slow("defended", case) for case in EVERY_RUN),
    ],
)

# Unlike /proc/cpuinfo, the alias lists the features that have no public name.
STATE = """
cd /sys/devices/system/cpu
cat modalias >/out/modalias
cat online >/out/online
grep -r . vulnerabilities >/out/vulnerabilities
"""
STATUS = f"cat {PIBE}/status >/out/status\n"
LIVE_TEXT = "/selftests/live_text_test >/out/live-text 2>&1 || true\n"


@pytest.fixture(scope="module")
def machine(run, kernel):
    """machine(NAME, CASE) boots that kernel on the case's CPU, and returns what gdb observed.

    With stock=True it boots under pibe=off.
    """

    @cache
    def boot(name, case, stock=False):
        cmdline = CASES[case].cmdline + (" pibe=off" if stock else "")
        script = STATE + STATUS + ("" if stock else LIVE_TEXT)
        seen = observe(partial(run, name, script), kernel(name).vmlinux, CASES[case].cpu, cmdline)
        assert text(seen, "online") == f"0-{CPUS - 1}\n"
        return seen

    return boot


@pytest.fixture(scope="module")
def features(workspace):
    """features(OBSERVED) names the kernel's X86_FEATURE_* bits."""
    header = (workspace.source / "arch/x86/include/asm/cpufeatures.h").read_text()
    defined = re.findall(r"#define X86_FEATURE_(\w+)\s+\(\s*(\d+)\s*\*\s*32\s*\+\s*(\d+)\)", header)
    names = {32 * int(word) + int(bit): name for name, word, bit in defined}

    def of(seen):
        numbers = re.findall(r",([0-9A-F]{4})\b", text(seen, "modalias"))
        return {names.get(int(number, 16), number) for number in numbers}

    return of


def text(seen, path):
    return seen.result.files[path].decode()


def reports(seen):
    """Return each vulnerability's line, with spectre_v2's part on BHI under a key of its own."""
    lines = dict(re.findall(r"vulnerabilities/(\w+):(.*)", text(seen, "vulnerabilities")))
    lines["spectre_v2"], lines["spectre_v2/BHI"] = lines["spectre_v2"].split("; BHI: ")
    return lines


def untrue_reports(cpu, seen):
    """Return the keys of reports() that claim a mitigation which was not observed."""

    def everywhere(bit):
        return all(bit in value for value in seen.spec_ctrl)

    thunk = stock_thunk(text(seen, "status"))
    retpolines = all(verdict == "ok" for _, verdict in ktap.verdicts(text(seen, "live-text")))
    no_rrsba = not cpu.arch_capabilities & ArchCap.RRSBA or everywhere(RRSBA_DIS_S)
    evidence = {
        r"\bIBRS\b": everywhere(IBRS) or all(seen.autoibrs),
        "^BHI_DIS_S": everywhere(BHI_DIS_S),
        "^SW loop": "clear_bhb_loop" in seen.sequences,
        "^Retpoline": retpolines and no_rrsba,
        "^Mitigation: IBPB(;|$)": "entry_ibpb" in seen.sequences,
        "Aligned branch/return thunks": retpolines and thunk == "its_return_thunk",
        "Retpolines, Stuffing RSB": retpolines and thunk == "call_depth_return_thunk",
        "Safe RET": thunk in ("srso_return_thunk", "srso_alias_return_thunk"),
    }
    return {
        key
        for key, line in reports(seen).items()
        for claim, holds in evidence.items()
        if re.search(claim, line) and not holds
    }


def assert_controls(seen, case, added=NOTHING):
    assert seen.spec_ctrl == [case.spec_ctrl | added] * CPUS
    assert seen.autoibrs == [case.autoibrs] * CPUS
    assert seen.sequences == {case.sequence} - {None}


@each_case
def test_stock_linux_takes_the_cpu_for_what_it_is(machine, name, case):
    stock = machine(name, case, stock=True)
    assert_controls(stock, CASES[case])
    assert stock_thunk(text(stock, "status")) == CASES[case].thunk


@each_case
def test_every_cpu_keeps_its_controls_and_disables_rrsba(machine, name, case):
    can_disable = "rrsba_ctrl" in CASES[case].cpu.features
    assert_controls(machine(name, case), CASES[case], RRSBA_DIS_S if can_disable else NOTHING)


@each_case
def test_only_retpolines_supersede_a_stock_feature(machine, features, name, case):
    hardened, stock = features(machine(name, case)), features(machine(name, case, stock=True))
    assert stock - hardened == {CASES[case].superseded} - {None}
    assert hardened >= {"RETPOLINE", "RETHUNK"}


@each_case
def test_thunks_are_live_and_end_in_the_stock_one(machine, name, case):
    seen = machine(name, case)
    status = parse_status(text(seen, "status"))
    assert [status[key] for key in ("retpoline", "return-retpoline", "lvi")] == ["on"] * 3
    assert stock_thunk(text(seen, "status")) == (CASES[case].new_thunk or CASES[case].thunk)
    ktap.assert_passed(text(seen, "live-text"))


@each_case
def test_vulnerability_files_are_true(machine, name, case):
    seen, stock = machine(name, case), machine(name, case, stock=True)
    assert reports(seen) == reports(stock) | CASES[case].new_reports
    assert not untrue_reports(CASES[case].cpu, seen)


@pytest.mark.parametrize(
    ("case", "state"),
    [
        ("eibrs", "absent"),
        ("rrsba-controlled", "disabled"),
        ("rrsba-uncontrolled", "on (this CPU cannot disable it)"),
    ],
)
def test_the_boot_log_tells_of_rrsba(machine, case, state):
    # Read the boot log: the status file asks the CPU again, after gdb has stopped answering for it.
    assert f"pibe: rrsba: {state}\n" in machine("pibe", case).result.console


def test_a_control_that_one_cpu_lacks_makes_a_report_untrue(machine):
    seen = machine("pibe", "rrsba-controlled")
    forgetful = replace(seen, spec_ctrl=[seen.spec_ctrl[0], NOTHING])
    assert untrue_reports(RRSBA_CONTROLLED, forgetful) == {"spectre_v2", "spectre_v2/BHI"}


@pytest.mark.defences
def test_retpolines_alone_are_no_answer_to_bhi_under_rrsba(machine):
    assert untrue_reports(RRSBA_UNCONTROLLED, machine("pibe", "bhi-vmexit")) == {"spectre_v2/BHI"}


@pytest.mark.defences
@pytest.mark.parametrize("case", EVERY_RUN)
def test_a_kernel_without_pibe_sets_the_same_controls(boot, kernel, case):
    vmlinux = kernel("baseline").vmlinux
    seen = observe(partial(boot, "baseline", "true"), vmlinux, CASES[case].cpu, "")
    seen.result.check()
    assert_controls(seen, CASES[case])
