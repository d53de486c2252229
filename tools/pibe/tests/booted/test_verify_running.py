# SPDX-License-Identifier: GPL-2.0
"""Test "pibe verify" on running kernels, with this machine's Python in the guest."""

import json
import pickle
from itertools import islice

import elftools
import iced_x86
import pytest

import pibe
import pibe_kbuild
from pibe import cli
from pibe.image.binary import Binary
from pibe.image.switch_plan import POISON
from pibe.lab import guest_programs
from pibe.verify import running
from pibe.verify.branches import find_branches
from pibe.verify.findings import DEFENCES
from pibe.verify.live import check_copy
from pibe.verify.text import Ranges, decoder
from support import agents, attachments, still_guest
from support.mutants import CALL, INT3, JUMP, LFENCE, NOP, RET, LiveCopy, relative
from support.selftests import MACHINES
from support.verdicts import STATUSES

ALL_ON = "retpoline: on\nreturn-retpoline: on\nlvi: on\nmodules: checked\npolicy: guarded\n"
PROLOGUE = """
verify() {
    name=$1; shift
    python3 -m pibe verify --json "$@" >/out/$name.json && status=0 || status=$?
    echo $status >/out/$name.status
}
# A status that claims every defence, so that only the text can tell otherwise.
mkdir -p /tmp/claims/pibe
sed -E 's/^(retpoline|return-retpoline|lvi): .*/\\1: on/' /sys/kernel/debug/pibe/status \\
    >/tmp/claims/pibe/status || true
insmod /modules/pibe_selftest.ko || true
"""
COPY_TEXT = """
cp /sys/kernel/debug/pibe/status /out/pibe-status
python3 -c '
import pickle, sys
from pibe.verify.kcore import LiveText
pickle.dump(LiveText(), sys.stdout.buffer)' >/out/text
"""


@pytest.fixture(scope="module")
def boot_python(boot):
    """boot_python(NAME, SCRIPT, ...) gives the files that the script left."""
    python = guest_programs.python(pibe, pibe_kbuild, iced_x86, elftools)

    def run(name, script, files=None, **options):
        files = python | (files or {})
        return boot(name, script, files=files, memory=1024, timeout=1800, **options).check().files

    return run


@pytest.fixture(scope="module")
def verify_in(boot_python):
    """verify_in(NAME, SCRIPT, ...) gives the findings of each `verify LABEL OPTION...`."""

    def run(name, script, **options):
        files = boot_python(name, PROLOGUE + script, **options)
        results = {}
        for label in (path.removesuffix(".json") for path in files if path.endswith(".json")):
            [results[label]] = json.loads(files[f"{label}.json"])["targets"]
            assert int(files[f"{label}.status"]) == STATUSES[results[label]["verdict"]]
        return results

    return run


def causes(findings):
    return {fault["cause"].rpartition(", ")[2] for fault in findings["faults"]}


def assert_protected(findings):
    assert findings["verdict"] == "protected", (findings["faults"][:5], findings["doubts"][:5])
    assert "the live text of vmlinux and of 1 modules" in findings["checked"][1]


@pytest.mark.defences
@pytest.mark.parametrize("machine", MACHINES)
def test_an_optimised_kernel_is_protected(verify_in, machine):
    cpu, cmdline, _ = MACHINES[machine]
    assert_protected(verify_in("pibe", "verify live", cpu=cpu, cmdline=cmdline)["live"])


@pytest.mark.jumpswitch
@pytest.mark.parametrize("name", ["jumpswitch", "pibe-jumpswitch"])
def test_a_kernel_is_protected_while_it_learns(verify_in, name):
    assert_protected(verify_in(name, "verify live")["live"])


@pytest.mark.jumpswitch
@pytest.mark.parametrize("machine", ["no-thunk", "call-depth"])
def test_a_kernel_is_protected_while_it_checks_for_endbr(verify_in, machine):
    cpu, cmdline, _ = MACHINES[machine]
    script = "grep -x 'endbr-check: on' /sys/kernel/debug/pibe/status; verify live"
    assert_protected(verify_in("gcc", script, cpu=cpu, cmdline=f"{cmdline} pibe=endbr")["live"])


@pytest.mark.tracing
def test_a_kernel_with_tracers_and_cfi_is_protected(verify_in):
    assert_protected(verify_in("tracing", "verify live")["live"])


def hiding_a_return(vmlinux):
    """Yield places in the VFS where the rest of a probed instruction would read as a return."""
    for name, start, size, is_global in vmlinux.functions:
        if is_global and name.startswith("vfs_"):
            instructions = decoder(vmlinux.read(start, size), start)
            moves = (i.ip for i in instructions if vmlinux.read(i.ip, i.len) == b"\x89" + RET)
            yield from (f"{name}+{address - start}" for address in islice(moves, 1))


@pytest.mark.fleet
def test_a_fleet_is_protected_with_its_gates_closed_and_with_agents_attached(kernel, verify_in):
    places = list(hiding_a_return(Binary(kernel("fleet").vmlinux)))
    assert places
    script = f"""
    verify closed
    {agents.ATTACH}
    cd /sys/kernel/debug
    for place in {" ".join(places)}; do
        echo p:inside/${{place%+*}} $place >>tracing/kprobe_events
    done
    echo 1 >tracing/events/inside/enable
    with_probe fentry {attachments.btf_id(kernel("fleet"), "security_file_permission")} sleep 999 &
    sleep 10
    grep OPTIMIZED kprobes/list
    grep bpf_prog_.*bpf] /proc/kallsyms
    grep -v -e OPTIMIZED -e FTRACE kprobes/list
    verify attached
    """
    results = verify_in("fleet", script, files=still_guest.programs(), reproducible=True)
    for label in ("closed", "attached"):
        assert_protected(results[label])
        assert (int(results[label]["checked"][2].split()[0]) >= 3) == (label != "closed")


@pytest.mark.defences
def test_bare_branches_are_found_whatever_the_status_says(verify_in):
    script = "verify honest; verify forged --debugfs /tmp/claims"
    results = verify_in("defended", script, cmdline="pibe=off spectre_v2=off")
    assert "lvi is off (pibe=off)" in causes(results["honest"])
    assert causes(results["forged"]) >= {"bare return", "bare indirect call", "bare indirect jump"}
    assert any("[pibe_selftest]" in fault["place"] for fault in results["forged"]["faults"])


@pytest.mark.defences
def test_the_stock_thunks_alone_do_not_pass(verify_in):
    script = "verify forged --debugfs /tmp/claims"
    results = verify_in("defended", script, cpu="Skylake-Client", cmdline="pibe=off")
    assert causes(results["forged"]) >= {
        "sets no speculation trap",
        "has no fence before it leaves",
    }


@pytest.fixture(scope="module")
def copied(boot_python):
    """Copy the live text and status from a kernel with switches, on a CPU that needs a thunk."""
    files = boot_python("pibe", COPY_TEXT, cpu=MACHINES["its"][0])
    text = pickle.loads(files["text"])
    # The guest has ended, so answer reads of data here. The check reads only the poison value.
    text.read_data = lambda _, size: POISON.to_bytes(size, "little")
    return LiveCopy(text), running.parse_status(files["pibe-status"].decode())


@pytest.fixture
def live(copied):
    copied[0].restore()
    return copied[0]


@pytest.fixture
def faults(copied):
    def check(wanted=DEFENCES, **claims):
        found = check_copy(copied[0].text, copied[1] | claims, frozenset(wanted))
        assert not found.doubts
        return "\n".join(map(str, found.faults))

    return check


def sites_into(live, first, end):
    text, extent = live.text, range(live.address_of(first), live.address_of(end))
    ordinary = range(live.address_of("_stext"), live.address_of("__x86_indirect_thunk_array"))
    branches = find_branches(text, text.starts, Ranges([extent]))
    return [each for each in branches if each.target in extent and each.address in ordinary]


def first_return(live):
    return sites_into(live, "pibe_return_thunk", "pibe_fenced_return")[0].address


def first_return_switch(live):
    sites = sites_into(live, "__pibe_switches_start", "__pibe_switches_end")
    return next(each for each in sites if live.read(each.target, 4) == b"\x48\x81\x3c\x24")


@pytest.mark.defences
def test_returns_must_pass_the_thunk_of_the_cpu(live, faults):
    assert faults() == ""
    live.write(live.address_of("pibe_thunk_exit"), RET + INT3)
    found = faults()
    assert "its thunk, pibe_return_thunk, bypasses the CPU's own thunk its_return_thunk" in found
    assert "__x86_indirect_thunk_r15: it bypasses the CPU's own" in found


@pytest.mark.defences
def test_thunks_must_check_for_endbr_if_the_status_says_so(live, faults):
    assert "__x86_indirect_thunk_r15: it does not check that" in faults(**{"endbr-check": "on"})


@pytest.mark.defences
@pytest.mark.parametrize(
    ("symbol", "old", "new", "flaw"),
    [
        ("pibe_fenced_return", LFENCE, NOP, "has no fence"),
        ("pibe_thunk_exit", INT3, NOP, "no INT3 follows"),
        ("__x86_indirect_thunk_rsp", CALL, RET, "rsp: it sets no speculation trap"),
    ],
)
def test_a_changed_live_thunk_is_refused(live, faults, symbol, old, new, flaw):
    live.replace(symbol, old, new)
    assert flaw in faults()


@pytest.mark.defences
@pytest.mark.parametrize(
    ("target", "flaw"),
    [
        ("pibe_thunk_exit", "where no site may enter"),
        ("pibe_private_return", "where no site may enter"),
        ("entry_untrain_ret", "where no site may enter"),
        ("__static_call_return", "sets no speculation trap"),
        ("pibe_fenced_return", "sets no speculation trap"),
        ("its_return_thunk", "sets no speculation trap"),
    ],
)
def test_a_changed_live_site_is_refused(live, faults, target, flaw):
    site = first_return(live)
    live.redirect(site, live.address_of(target))
    [fault] = faults().splitlines()
    assert (fault.startswith(live.text.place(site)), flaw in fault) == (True, True)


@pytest.mark.defences
def test_a_switch_is_held_to_its_guard_its_targets_and_its_miss(live, faults):
    site = first_return_switch(live)
    compare = live.instruction_at(site.target)
    skip = live.instruction_at(compare.next_ip)
    hit = skip.near_branch_target - len(JUMP + relative(0, 0) + INT3)

    live.redirect(site.address, skip.next_ip)
    assert "does not start with a 64-bit compare" in faults()
    live.restore()

    guard = live.read(skip.next_ip, hit - skip.next_ip)
    live.write(skip.next_ip + guard.rindex(b"\x0f\x45"), b"\x0f\x44")
    assert "leaves a register unpoisoned" in faults()
    live.restore()

    elsewhere = live.address_of("schedule")
    live.write(compare.next_ip - 4, (elsewhere % 2**32).to_bytes(4, "little"))
    live.redirect(hit, elsewhere)
    assert "schedule+0x0, which is not a return address" in faults()
    live.restore()

    miss = skip.near_branch_target
    for thunk, flaw in [
        ("__x86_indirect_thunk_r11", "a miss does not go to its thunk"),
        ("pibe_fenced_return", "which uses the return stack buffer"),
    ]:
        live.write(miss, JUMP + relative(miss + 5, live.address_of(thunk)) + INT3)
        assert flaw in faults(["lvi"])


@pytest.mark.defences
@pytest.mark.parametrize(
    ("function", "flaw"),
    [("clear_bhb_loop", "is a mitigation"), ("__get_user_8", "keep and guard every register")],
)
def test_a_switch_may_not_stand_everywhere(live, faults, function, flaw):
    site = live.address_of(function)
    code = JUMP + relative(site + 5, first_return_switch(live).target)
    live.write(site, code.ljust(len(live.text.extent_of(function)), INT3))
    assert flaw in faults()


@pytest.mark.defences
def test_a_kernel_with_one_defence_passes_only_if_that_is_asked_for(verify_in):
    script = "verify all; verify one --without lvi --without return-retpoline"
    results = verify_in("retpoline-only", script)
    assert results["all"]["verdict"] == "not protected"
    assert_protected(results["one"])


@pytest.mark.defences
def test_without_evidence_there_is_no_verdict(verify_in):
    script = """
    echo 2 >/proc/sys/kernel/kptr_restrict
    verify hidden
    verify word --status-only
    umount /sys/kernel/debug
    verify unmounted
    """
    results = verify_in("pibe", script)
    assert results["hidden"]["verdict"] == results["unmounted"]["verdict"] == "cannot tell"
    assert "kptr_restrict" in results["hidden"]["doubts"][0]
    assert "debugfs mounted" in results["unmounted"]["doubts"][0]
    assert results["word"]["verdict"] == "protected"
    assert results["word"]["not_checked"] == ["its text"]


@pytest.mark.defences
def test_a_stock_kernel_is_not_protected(verify_in):
    results = verify_in("baseline", "verify stock")
    assert causes(results["stock"]) == {"it was built without CONFIG_PIBE_HARDEN"}


@pytest.mark.parametrize(
    ("status", "verdict"),
    [
        (ALL_ON, "protected"),
        (ALL_ON.replace("lvi: on", "lvi: off (not configured)"), "not protected"),
        (ALL_ON.replace("checked", "UNPROTECTED (an unchecked one was loaded)"), "not protected"),
        (ALL_ON.replace("guarded", "paper (unguarded, for comparison only)"), "not protected"),
        ("", "not protected"),
        (None, "cannot tell"),
    ],
)
def test_what_the_status_says(status, verdict, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "KALLSYMS", tmp_path / "absent")
    if status is not None:
        (tmp_path / "pibe").mkdir()
        (tmp_path / "pibe/status").write_text(status)
    assert cli.main(["verify", "--status-only", "--debugfs", str(tmp_path)]) == STATUSES[verdict]
    assert capsys.readouterr().out.startswith(f"the running kernel: {verdict}\n")
