# SPDX-License-Identifier: GPL-2.0
"""Test that an optimised kernel knows which of its functions PIBE inlined.

It must refuse live patches of those functions, and warn tracers that they will miss calls.
"""

import re

import pytest

from support.guest_scripts import COPY, TRACEFS
from support.selftests import PIBE, as_text

# This function is hot in training, but the tracing kernel names it in CONFIG_PIBE_KEEP_WHOLE.
KEPT_WHOLE = "write_null"
REMEDY = "CONFIG_PIBE_KEEP_WHOLE"

# attempt NAME COMMAND saves the kernel's log and the status of COMMAND.
ATTEMPT = f"""
attempt() {{
    dmesg -c >/dev/null
    eval "$2" 2>/tmp/errors && status=0 || status=$?
    (dmesg; echo "status $status") >/out/$1
}}
mount -t tracefs tracefs {TRACEFS}
cd {TRACEFS}
"""


def listed(boot, name, script=""):
    return boot(name, f"{script}\ncat {PIBE}/inlined").check().output.splitlines()


def test_only_an_optimised_kernel_has_a_list(boot):
    boot("defended", f"test ! -e {PIBE}/inlined").check()
    names = listed(boot, "pibe")
    assert KEPT_WHOLE in names
    assert names == sorted(set(names))


@pytest.fixture(scope="module")
def inlined(boot):
    """A function that dd calls, which is inlined somewhere and can still be traced."""
    traceable = f"mount -t tracefs tracefs {TRACEFS}; cat {TRACEFS}/available_filter_functions"
    lines = listed(boot, "tracing", traceable)
    assert lines.count(KEPT_WHOLE) == 1
    return next(name for name in ("vfs_write", "vfs_read", "fdget_pos") if lines.count(name) == 2)


@pytest.fixture(scope="module")
def attempts(boot, inlined):
    commands = {
        "filter": "echo {} >set_ftrace_filter",
        "notrace": "echo {} >set_ftrace_notrace; echo >set_ftrace_notrace",
        "graph": "echo {} >set_graph_function",
        "kprobe": "echo p {} >kprobe_events",
        "kretprobe": "echo r {} >kprobe_events",
        "fprobe": "echo f {} >dynamic_events; echo 1 >events/fprobes/enable",
        "patch": "insmod /modules/pibe_livepatch.ko function={}",
    }
    script = ATTEMPT
    for name, command in commands.items():
        # Pause between attempts, so that the log's rate limit drops no warning.
        script += f"attempt {name}-inlined '{command.format(inlined)}'; sleep 2\n"
        script += "[ ! -e events/fprobes ] || echo 0 >events/fprobes/enable\n"
        script += f"attempt {name}-whole '{command.format(KEPT_WHOLE)}'\n"
        script += "[ ! -e events/fprobes ] || echo 0 >events/fprobes/enable\n"
    script += """
    until [ "$(cat /sys/kernel/livepatch/*/transition)" = 0 ]; do sleep 1; done
    for _ in $(seq 50); do echo x 2>&1 >/dev/null || true; done >/out/writes
    echo >set_ftrace_filter
    attempt everything 'echo function >current_tracer'
    """
    return as_text(boot("tracing", script).check().files)


@pytest.mark.tracing
@pytest.mark.parametrize("tracer", ["filter", "graph", "kprobe", "kretprobe", "fprobe"])
def test_a_tracer_is_told_of_missed_calls(attempts, inlined, tracer):
    assert re.search(
        rf"miss the inlined calls to {inlined}\..*{REMEDY}", attempts[f"{tracer}-inlined"]
    )
    assert attempts[f"{tracer}-inlined"].endswith("status 0\n")
    assert "pibe:" not in attempts[f"{tracer}-whole"]
    assert attempts[f"{tracer}-whole"].endswith("status 0\n")


@pytest.mark.tracing
def test_tracing_everything_points_to_the_list(attempts):
    assert f"{PIBE}/inlined" in attempts["everything"]
    assert "pibe:" not in attempts["notrace-inlined"]


@pytest.mark.tracing
def test_a_live_patch_of_an_inlined_function_is_refused(attempts, inlined):
    assert re.search(rf"cannot live-patch {inlined}:.*{REMEDY}", attempts["patch-inlined"])
    assert not attempts["patch-inlined"].endswith("status 0\n")


@pytest.mark.tracing
def test_a_live_patch_of_a_whole_function_takes_every_call(attempts):
    assert attempts["patch-whole"].endswith("status 0\n")
    assert attempts["writes"].count("File too large") == 50


@pytest.mark.tracing
def test_a_tracer_sees_every_call_of_a_whole_function(boot):
    script = f"""{ATTEMPT}
    echo 'p:seen {KEPT_WHOLE} size=$arg3:u64' >kprobe_events
    echo 1 >events/kprobes/enable
    {COPY}
    grep -c 'size=37$' trace
    """
    assert boot("tracing", script, cpus=2).check().output == "200\n"
