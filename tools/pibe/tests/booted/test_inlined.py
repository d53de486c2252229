# SPDX-License-Identifier: GPL-2.0
"""Test that inlined functions are traced and patched on every call, under kCFI and IBT too."""

import pytest

from support import ktap, live_patches
from support.guest_scripts import TRACEFS
from support.selftests import PIBE, as_text

INLINED = "vfs_write"
# This function is hot in training, but the tracing kernel names it in CONFIG_PIBE_KEEP_WHOLE.
KEPT_WHOLE = "write_null"
WRITES = 200

# Attaching and detaching write too, so each count is taken with and without the writes of dd.
MEASURE = f"""
mount -t tracefs tracefs {TRACEFS}
cd {TRACEFS}
dmesg -c >/dev/null
events() {{ sed -n 's/^entries: //p' per_cpu/cpu0/stats; }}
patched_calls() {{ cat {live_patches.CALLS}; }}
copy() {{ dd if=/dev/zero of=/dev/null count=$1 status=none; }}
growth() {{ before=$($1); copy $2; echo $(($($1) - before)); }}
measure() {{
    echo $(($(growth $2 $((1 + {WRITES}))) - $(growth $2 1))) >/out/$1.calls
    cat {PIBE}/attached >/out/$1.during
}}
"""


def event(kind):
    attach = f"echo {kind}:seen/call {{}} >dynamic_events; echo 1 >events/seen/enable"
    return attach, "events", "echo 0 >events/seen/enable; echo >dynamic_events"


def tracer(name):
    attach = f"echo {{}} >set_ftrace_filter; echo {name} >current_tracer"
    return attach, "events", "echo nop >current_tracer"


# How each attaches to a function, reads its count, and detaches.
ATTACHMENTS = {
    "function": tracer("function"),
    "graph": tracer("function_graph"),
    "kprobe": event("p"),
    "kretprobe": event("r"),
    "fprobe": event("f"),
    "patch": ("apply_patch function={}", "patched_calls", "revert_patch"),
}


def listed(boot, name):
    return boot(name, f"cat {PIBE}/inlined").check().output.splitlines()


def test_only_an_optimised_kernel_has_a_list(boot):
    boot("defended", f"test ! -e {PIBE}/inlined").check()
    names = listed(boot, "pibe")
    assert KEPT_WHOLE in names
    assert names == sorted(set(names))


@pytest.mark.tracing
def test_a_function_that_is_kept_whole_is_not_inlined(boot):
    names = listed(boot, "tracing")
    assert INLINED in names
    assert KEPT_WHOLE not in names


@pytest.fixture(scope="module")
def seen(kernel):
    script = MEASURE
    for name, (attach, count, detach) in ATTACHMENTS.items():
        for function in INLINED, KEPT_WHOLE:
            script += f"""
            {attach.format(function)}
            measure {name}-{function} {count}
            {detach}
            cat {PIBE}/attached >/out/{name}-{function}.after
            """
    return as_text(live_patches.boot(kernel("tracing"), f"{script}dmesg >/out/log").files)


@pytest.mark.tracing
@pytest.mark.parametrize("function", [INLINED, KEPT_WHOLE])
@pytest.mark.parametrize("name", ATTACHMENTS)
def test_every_call_is_seen(seen, name, function):
    # The graph tracer records each return too.
    assert int(seen[f"{name}-{function}.calls"]) == WRITES * (2 if name == "graph" else 1)


@pytest.mark.tracing
@pytest.mark.parametrize("name", ATTACHMENTS)
def test_gates_are_open_only_while_something_is_attached(seen, name):
    assert seen[f"{name}-{INLINED}.during"] == f"{INLINED}\n"
    assert seen[f"{name}-{INLINED}.after"] == seen[f"{name}-{KEPT_WHOLE}.during"] == ""


@pytest.mark.tracing
def test_attaching_logs_nothing(seen):
    assert "livepatch:" in seen["log"]
    assert "pibe:" not in seen["log"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("tracing", "fleet")]
)
def test_the_selftest_passes(run, name):
    ktap.assert_passed(run(name, "./inlined_test").output)


def test_the_selftest_skips_a_kernel_without_tracers(run):
    assert "# SKIP" in run("pibe", "./inlined_test || [ $? = 4 ]").output


@pytest.mark.fleet
def test_the_selftest_fails_if_calls_go_unseen(run):
    """In a PID namespace, the test tells the tracers to follow a process other than itself."""
    result = run("fleet", "! unshare -p -f ./inlined_test")
    verdicts = ktap.verdicts(result.output)
    assert {verdict for _, verdict in verdicts} == {"not ok"}
