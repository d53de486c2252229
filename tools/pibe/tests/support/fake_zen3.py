# SPDX-License-Identifier: GPL-2.0
"""A made-up Zen 3 machine with fixed timings, on which the tests run "pibe cost"."""

import pytest

from pibe.cli import main
from pibe.cost import mitigations, privileged, timing
from pibe.cost.operations import OPERATIONS

ZEN_3 = {
    "meltdown": "Not affected",
    "spec_rstack_overflow": "Mitigation: Safe RET",
    "spectre_v2": "Mitigation: Retpolines; IBPB: conditional; IBRS_FW; STIBP: disabled; "
    "RSB filling; PBRSB-eIBRS: Not affected; BHI: Not affected",
    "tsa": "Mitigation: Clear CPU buffers: user/kernel boundary",
}

BARE = dict.fromkeys(("bare_return", "bare_call", "bare_wide", "store_bypass"), 4.0)
READINGS = {
    **dict.fromkeys(OPERATIONS, 14.0),
    **BARE,
    **{"defended_return": 34.0, "defended_call": 44.0},
    **{"safe_return": 19.0, "safe_retpoline": 34.0},
    **{"safe_defended_return": 36.0, "safe_defended_call": 54.0},
    **{"return_switch_hit": 6.0, "return_switch_wide": 10.0, "return_switch_miss": 44.0},
    **{"call_switch_hit": 5.0, "call_switch_miss": 49.0},
    **{"verw": 50.0, "rsb_fill": 100.0, "cycle": 0.5, "second": 1e6},
}

PROFILE = b"""# pibe-profile 1
# source counters
100\ta.c:do_syscall_64\ta.c:x64_sys_call\t1\tdirect
10\ta.c:__schedule\ta.c:finish_task_switch.isra.0\t1\tdirect
490\ta.c:f\ta.c:helper\t1\tdirect
200\ta.c:g\ta.c:helper\t1\tdirect
200\ta.c:f\ta.c:method\t2\tindirect
"""


@pytest.fixture
def cost(monkeypatch, tmp_path, capsys):
    """Runs the command on a made-up Zen 3, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p").write_bytes(PROFILE)
    (tmp_path / "sampled").write_bytes(PROFILE.replace(b"counters", b"lbr"))
    (tmp_path / "sysfs").mkdir()
    for name, state in ZEN_3.items():
        (tmp_path / "sysfs" / name).write_text(f"{state}\n")
    monkeypatch.setattr(mitigations, "SYSFS", tmp_path / "sysfs")
    monkeypatch.setattr(privileged, "PARAMETERS", tmp_path / "parameters")

    def run(*arguments, readings=READINGS):
        monkeypatch.setattr(timing, "time_probes", lambda _: [readings] * 7)
        return main(["cost", *arguments]), *capsys.readouterr()

    return run
