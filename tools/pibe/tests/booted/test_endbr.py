# SPDX-License-Identifier: GPL-2.0
"""Test that retpolines check for ENDBR at their target, as IBT does for a bare branch.

QEMU does not emulate IBT, so the guests ask for the check with pibe=endbr.
"""

import re

import pytest

from support import ktap
from support.jumpswitch import HELPERS, JUMPSWITCH, SELFTEST, TIMEOUT
from support.selftests import INTERRUPTS, LIVE_TEXT, MACHINES, as_text, parse_status

pytestmark = pytest.mark.jumpswitch

# The first is built by GCC without kCFI, and the second by Clang with kCFI.
KERNELS = ["gcc", "tracing-jumpswitch"]
BAD_CALL = f"""
insmod /modules/pibe_selftest.ko
sh -c 'echo 1 >{SELFTEST}/run_past_endbr' 2>/dev/null && echo survived || echo killed
"""
# Either name may appear, because GCC folds the two empty functions into one.
COMPLAINT = r"pibe: Missing ENDBR: (?:in)?direct_target\+0x4/"


@pytest.mark.parametrize("machine", ["no-thunk", "srso", "call-depth"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_call_that_ibt_would_stop_traps(boot, name, machine):
    cpu, cmdline, _ = MACHINES[machine]
    result = boot(name, BAD_CALL, cpu=cpu, cmdline=f"{cmdline} pibe=endbr cfi=off", timeout=TIMEOUT)
    assert result.output == "killed\n"
    assert re.search(COMPLAINT, result.console)
    assert re.search(r"Call Trace:.*\n +run_past_endbr\+", result.console, re.DOTALL)


def test_without_ibt_the_call_runs_as_on_stock_linux(boot):
    result = boot("gcc", BAD_CALL, timeout=TIMEOUT).check()
    assert result.output == "survived\n"


def test_ibt_warn_goes_on_and_such_a_target_is_never_learned(boot):
    script = f"""{HELPERS}
    echo 1 >/proc/sys/kernel/printk
    insmod /modules/pibe_selftest.ko
    for_epochs 2 'echo 3 >{SELFTEST}/run_past_endbr'
    dmesg -c >/dev/null
    echo 1 >{SELFTEST}/run_past_endbr
    dmesg
    grep ^call_wide {JUMPSWITCH}/sites >/out/sites
    """
    result = boot("gcc", script, cmdline="pibe=endbr ibt=warn", timeout=TIMEOUT)
    assert result.status == 0
    assert len(re.findall(COMPLAINT, result.output)) == 1
    assert b"direct_target" not in result.files["sites"]


@pytest.mark.parametrize("machine", ["no-thunk", "call-depth"])
@pytest.mark.parametrize("name", KERNELS)
def test_the_checking_thunks_have_every_defence(run, name, machine):
    cpu, cmdline, _ = MACHINES[machine]
    script = f"echo 1 >{JUMPSWITCH}/freeze{LIVE_TEXT}{INTERRUPTS}"
    result = run(name, script, cpu=cpu, cmdline=f"{cmdline} pibe=endbr", timeout=TIMEOUT)
    files = as_text(result.files)
    assert parse_status(files["status.txt"])["endbr-check"] == "on"
    ktap.assert_passed(files["with-module"])
    ktap.assert_passed(result.output)
